//! Reads statements token by token. Expressions and queries within them are checked by sqlparser, and kept as tokens.

use std::str::FromStr;

use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use snapflight_core::{Error, Result};

use super::dialect::SnapflightDialect;
use super::name::Name;
use super::snippet::Snippet;
use super::split::end_of_statement;
use super::tokens::{ByteOffsets, is_word, syntax_error, tokenize};

/// What a rule has parsed, with the tokens that it took.
pub struct WithTokens<T> {
    pub value: T,
    pub tokens: Snippet,
}

/// What a rule has parsed, with the text that it took.
pub struct WithText<T> {
    pub value: T,
    pub text: String,
}

/// A position in the tokens of a script. A `phrase` is one or more keywords with a blank between them, and matches
/// in any letter case.
pub struct TokenParser<'a> {
    text: &'a str,
    parser: Parser<'static>,
}

impl<'a> TokenParser<'a> {
    pub fn new(text: &'a str) -> Result<Self> {
        Ok(Self { text, parser: Parser::new(&SnapflightDialect).with_tokens_with_locations(tokenize(text)?) })
    }

    /// The token that lies `ahead` places after the next one.
    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    pub fn next_token(&mut self) -> Token {
        self.parser.next_token().token
    }

    pub fn is_at_end_of_statement(&self) -> bool {
        matches!(self.peek(0), Token::SemiColon | Token::EOF)
    }

    /// The line of the next token, counted from one.
    pub fn line(&self) -> u64 {
        self.parser.peek_token_ref().span.start.line
    }

    /// The tokens from the next one to the end of its statement, which may hold blocks.
    pub fn statement_ahead(&self) -> Vec<&Token> {
        let rest = (self.parser.index()..).map(|index| &self.parser.token_at(index).token);
        let rest = rest.take_while(|token| **token != Token::EOF);
        rest.clone().take(end_of_statement(rest).unwrap_or(usize::MAX)).collect()
    }

    /// Takes the tokens of [`Self::statement_ahead`] unparsed, and returns their text.
    pub fn rest_of_statement(&mut self) -> Result<String> {
        let start = self.parser.index();
        for _ in 0..self.statement_ahead().len() {
            self.parser.advance_token();
        }
        self.text_since(start)
    }

    /// Fails with an error that says `what` was expected, and what was found instead.
    pub fn expected<T>(&self, what: &str) -> Result<T> {
        self.parser.expected_ref(what, self.parser.peek_token_ref()).map_err(syntax_error)
    }

    pub fn is_at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, word)| is_word(self.peek(ahead), word))
    }

    /// Takes all words of a phrase or none, and says whether it took them.
    pub fn consume(&mut self, phrase: &str) -> bool {
        if !self.is_at(phrase) {
            return false;
        }
        for _ in phrase.split(' ') {
            self.parser.advance_token();
        }
        true
    }

    /// Takes the first of some phrases that comes next, and says whether one did.
    pub fn consume_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.consume(phrase))
    }

    pub fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.consume(phrase) { Ok(()) } else { self.expected(&phrase.to_uppercase()) }
    }

    pub fn consume_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn expect_token(&mut self, token: &Token) -> Result<()> {
        self.parser.expect_token(token).map_err(syntax_error)?;
        Ok(())
    }

    /// One part of a name, with or without quotes.
    pub fn word(&mut self) -> Result<String> {
        let word = match self.peek(0) {
            Token::Word(word) if !word.value.is_empty() && !word.value.contains(char::is_control) => word.value.clone(),
            _ => return self.expected("a name"),
        };
        self.parser.advance_token();
        Ok(word)
    }

    pub fn name(&mut self) -> Result<Name> {
        self.separated(&Token::Period, Self::word).map(Name::new)
    }

    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text) => text.clone(),
            Token::DollarQuotedString(text) => text.value.clone(),
            _ => return self.expected("a text in single quotes"),
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let Token::Number(digits, _) = self.peek(0) else { return self.expected("a number") };
        let Ok(number) = digits.parse() else { return self.expected("a smaller, whole number") };
        self.parser.advance_token();
        Ok(number)
    }

    /// The item that follows a phrase, if that phrase comes next.
    pub fn optional<T>(&mut self, phrase: &str, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.consume(phrase) { item(self).map(Some) } else { Ok(None) }
    }

    /// One or more items, with a separator between them.
    pub fn separated<T>(&mut self, separator: &Token, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.consume_token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// One or more items in parentheses, with commas between them.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = self.separated(&Token::Comma, item)?;
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// A list of columns, if one comes next and not a query in parentheses.
    pub fn column_list(&mut self) -> Result<Option<Vec<String>>> {
        let is_list = *self.peek(0) == Token::LParen && matches!(self.peek(2), Token::Comma | Token::RParen);
        if is_list { self.list(Self::word).map(Some) } else { Ok(None) }
    }

    /// Applies one of sqlparser's rules.
    pub fn parse_with<T>(
        &mut self,
        rule: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>,
    ) -> Result<WithTokens<T>> {
        let start = self.parser.index();
        let value = rule(&mut self.parser).map_err(syntax_error)?;
        let tokens = self.tokens_since(start).map(|token| token.token.clone()).collect();
        Ok(WithTokens { value, tokens: Snippet::from_tokens(tokens) })
    }

    pub fn expression(&mut self) -> Result<Snippet> {
        Ok(self.parse_with(Parser::parse_expr)?.tokens)
    }

    pub fn query(&mut self) -> Result<Snippet> {
        Ok(self.parse_with(Parser::parse_query)?.tokens)
    }

    /// Reads an item together with its text, for a definition to store. The text may hold no parameter.
    pub fn with_text<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<WithText<T>> {
        let start = self.parser.index();
        let value = item(self)?;
        Ok(WithText { value, text: self.text_since(start)? })
    }

    fn tokens_since(&self, start: usize) -> impl Iterator<Item = &TokenWithSpan> {
        let tokens = (start..self.parser.index()).map(|index| self.parser.token_at(index));
        tokens.filter(|token| token.token != Token::EOF)
    }

    fn text_since(&self, start: usize) -> Result<String> {
        let tokens: Vec<_> = self.tokens_since(start).collect();
        if tokens.iter().any(|token| matches!(token.token, Token::Placeholder(_))) {
            return Err(Error::invalid("a definition cannot hold a parameter; write its value"));
        }
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return self.expected("more") };
        let mut offsets = ByteOffsets::new(self.text);
        Ok(self.text[offsets.of(first.span.start)..offsets.of(last.span.end)].to_owned())
    }

    pub fn is_at_stage(&self) -> bool {
        match self.peek(0) {
            Token::SingleQuotedString(text) => text.starts_with('@'),
            other => other.to_string().starts_with('@'),
        }
    }

    /// What follows the `@` of `@stage/path`, which is in quotes or has no blank.
    pub fn stage_path(&mut self) -> Result<String> {
        if !self.is_at_stage() {
            return self.expected("a stage, such as @name/path");
        }
        if let Token::SingleQuotedString(_) = self.peek(0) {
            return Ok(self.string()?[1..].to_owned());
        }
        // A bare path is many tokens, so it is taken from the text, and then its tokens are skipped.
        let mut offsets = ByteOffsets::new(self.text);
        let start = offsets.of(self.parser.peek_token_ref().span.start);
        let path = self.text[start..].split(ends_bare_path).next().unwrap_or("");
        if path.contains("--") || path.contains("/*") {
            return Err(syntax_error(format_args!("{path} holds the start of a comment; put it in single quotes")));
        }
        let end = start + path.len();
        while *self.peek(0) != Token::EOF && offsets.of(self.parser.peek_token_ref().span.start) < end {
            self.parser.advance_token();
        }
        Ok(path[1..].to_owned())
    }
}

fn ends_bare_path(character: char) -> bool {
    character.is_whitespace() || "();,".contains(character)
}
