//! One WHEN clause of a MERGE: what it does to the rows that it applies to.

use datafusion::sql::sqlparser::tokenizer::Token;
use snapflight_core::Result;

use crate::syntax::parser::TokenParser;
use crate::syntax::snippet::Snippet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Insert,
    Update,
    Delete,
}

pub struct MergeClause {
    pub action: Action,
    /// What follows AND.
    pub condition: Option<Snippet>,
    /// The columns that get `values`. `None` stands for all.
    pub columns: Option<Vec<String>>,
    pub values: Vec<Snippet>,
}

impl MergeClause {
    pub fn delete() -> Self {
        Self { action: Action::Delete, condition: None, columns: Some(Vec::new()), values: Vec::new() }
    }

    /// Reads what follows WHEN.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Self> {
        let is_matched = !parser.consume("not");
        parser.expect("matched")?;
        let condition = parser.optional("and", TokenParser::expression)?;
        parser.expect("then")?;
        let clause = if !is_matched {
            parser.expect("insert")?;
            Self::parse_insert(parser)?
        } else if parser.consume("update") {
            Self::parse_update(parser)?
        } else if parser.consume("delete") {
            Self::delete()
        } else {
            return parser.expected("UPDATE or DELETE");
        };
        Ok(Self { condition, ..clause })
    }

    /// Reads `SET column = value, ...`.
    pub fn parse_update(parser: &mut TokenParser<'_>) -> Result<Self> {
        parser.expect("set")?;
        let mut columns = Vec::new();
        let values = parser.separated(&Token::Comma, |parser| {
            columns.push(parse_column(parser)?);
            parser.expect_token(&Token::Eq)?;
            parser.expression()
        })?;
        Ok(Self { action: Action::Update, condition: None, columns: Some(columns), values })
    }

    /// Reads `[(column, ...)] VALUES (value, ...)`.
    fn parse_insert(parser: &mut TokenParser<'_>) -> Result<Self> {
        let columns = if *parser.peek(0) == Token::LParen { Some(parser.list(parse_column)?) } else { None };
        parser.expect("values")?;
        Ok(Self { action: Action::Insert, condition: None, columns, values: parser.list(TokenParser::expression)? })
    }
}

/// Reads a column of the target. What qualifies it is ignored, as it can be of no other table.
fn parse_column(parser: &mut TokenParser<'_>) -> Result<String> {
    Ok(parser.name()?.last_part().to_owned())
}
