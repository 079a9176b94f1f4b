//! Pieces of SQL as tokens, from which queries are put together so that a user's text is never quoted or read anew.

use datafusion::sql::sqlparser::ast::{Expr, Statement};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::Result;

use super::dialect::SnapflightDialect;
use super::tokens::{syntax_error, tokenize};

/// A sequence of tokens. It need not be a whole expression or query until it is parsed as one.
#[derive(Clone, Debug, Default)]
pub struct Snippet(Vec<Token>);

impl Snippet {
    pub fn from_tokens(tokens: Vec<Token>) -> Self {
        Self(tokens)
    }

    /// Starts with SQL of our own, which holds no name or value of a user's.
    pub fn of(sql: &str) -> Self {
        Self::default().sql(sql)
    }

    /// Reads the text that a definition has stored.
    pub fn stored(text: &str) -> Result<Self> {
        Ok(Self(tokenize(text)?.into_iter().map(|token| token.token).collect()))
    }

    /// Appends SQL of our own, which holds no name or value of a user's.
    pub fn sql(mut self, sql: &str) -> Self {
        self.0.extend(tokenize(sql).into_iter().flatten().map(|token| token.token));
        self
    }

    /// Appends a name in quotes, whatever characters it holds.
    pub fn name(mut self, name: &str) -> Self {
        self.0.push(Token::make_word(name, Some('`')));
        self
    }

    pub fn append(mut self, other: &Self) -> Self {
        self.0.extend_from_slice(&other.0);
        self
    }

    pub fn append_in_parentheses(self, other: &Self) -> Self {
        self.sql("(").append(other).sql(")")
    }

    /// Whether the snippet is one token or a qualified column, and so cannot fail to be evaluated.
    pub fn is_column_or_literal(&self) -> bool {
        matches!(self.0[..], [_] | [_, Token::Period, _])
    }

    pub fn to_query(&self) -> Result<Statement> {
        self.parse(Parser::parse_query).map(Statement::Query)
    }

    pub fn to_expression(&self) -> Result<Expr> {
        self.parse(Parser::parse_expr)
    }

    /// Applies a rule that must take all of the tokens.
    fn parse<T>(&self, rule: fn(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        let mut parser = Parser::new(&SnapflightDialect).with_tokens(self.0.clone());
        let parsed = rule(&mut parser).map_err(syntax_error)?;
        parser.expect_token(&Token::EOF).map_err(syntax_error)?;
        Ok(parsed)
    }
}
