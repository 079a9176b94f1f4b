//! The grammar: MySQL's queries, with Snowflake's time travel and table functions.

use std::any::TypeId;
use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{Expr, Statement};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, MySqlDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use snapflight_core::{Error, ErrorKind, Result};

/// Chains of operators parse to trees as deep as they are long, which are walked by recursion.
const MOST_OPERATORS: usize = 2000;

#[derive(Debug)]
struct Snapflight;

macro_rules! supported {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Snapflight {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || matches!(c, '_' | '$')
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        matches!(c, '`' | '"')
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        MySqlDialect {}.parse_infix(parser, left, precedence)
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        MySqlDialect {}.is_table_factor_alias(explicit, word, parser)
    }

    supported! {
        supports_table_versioning supports_string_literal_backslash_escape ignores_wildcard_escapes supports_limit_comma
         supports_table_hints supports_data_type_signed_suffix supports_select_modifiers
        supports_filter_during_aggregation supports_group_by_expr supports_select_wildcard_except
        supports_select_wildcard_exclude supports_window_function_null_treatment_arg supports_parenthesized_set_variables
        supports_left_associative_joins_without_parens
    }
}

fn syntax(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the SQL cannot be read: {}", error.to_string().trim_start_matches("sql parser error: ")))
}

/// The tokens, with each `?` numbered as `$1`, `$2` and so on.
fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(&Snapflight, sql).tokenize_with_location().map_err(syntax)?;
    let marks = tokens.iter_mut().filter(|token| matches!(&token.token, Token::Placeholder(mark) if mark == "?"));
    marks.zip(1..).for_each(|(token, number)| token.token = Token::Placeholder(format!("${number}")));
    Ok(tokens)
}

pub fn parameter_number(placeholder: &str) -> Option<usize> {
    placeholder.strip_prefix(['$', '?'])?.parse::<u16>().ok().map(usize::from).filter(|number| *number > 0)
}

pub fn count_parameters(sql: &str) -> Result<usize> {
    let number =
        |token: &TokenWithSpan| if let Token::Placeholder(mark) = &token.token { parameter_number(mark) } else { None };
    Ok(tokens(sql)?.iter().filter_map(number).max().unwrap_or(0))
}

/// The statements of a script that end in a semicolon, and what follows the last of them unless that is blank.
pub fn split_statements(script: &str) -> (Vec<&str>, Option<&str>) {
    let mut tokens = Vec::new();
    let is_whole = Tokenizer::new(&Snapflight, script).tokenize_with_location_into_buf(&mut tokens).is_ok();
    let semicolons = script.split_inclusive('\n').zip(1..).flat_map(|(line, number)| {
        let start = line.as_ptr() as usize - script.as_ptr() as usize;
        let found = line.char_indices().zip(1..).filter(|((_, c), _)| *c == ';');
        found.map(move |((at, _), column)| ((number, column), start + at))
    });
    let semicolons: HashMap<(u64, u64), usize> = semicolons.collect();
    let (mut statements, mut start, mut has_words) = (Vec::new(), 0, false);
    for token in tokens {
        match (token.token, semicolons.get(&(token.span.start.line, token.span.start.column))) {
            (Token::SemiColon, Some(end)) => {
                statements.extend(std::mem::take(&mut has_words).then(|| &script[start..*end]));
                start = end + 1;
            }
            (Token::Whitespace(_), _) => {}
            _ => has_words = true,
        }
    }
    (statements, (has_words || !is_whole).then(|| &script[start..]))
}

pub fn parse(sql: &str) -> Result<Statement> {
    let tokens = tokens(sql)?;
    let joins_terms = |token: &&TokenWithSpan| match &token.token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Whitespace(_) | Token::Comma | Token::Period | Token::LParen | Token::RParen => false,
        Token::Number(..) | Token::SingleQuotedString(_) | Token::Placeholder(_) => false,
        _ => true,
    };
    if tokens.iter().filter(joins_terms).count() > MOST_OPERATORS {
        return Err(ErrorKind::TooLarge
            .error(format!("a query may have {MOST_OPERATORS} operators and keywords; use IN, or split it")));
    }
    let statements = Parser::new(&Snapflight).with_tokens_with_locations(tokens).parse_statements().map_err(syntax)?;
    let count = statements.len();
    <[Statement; 1]>::try_from(statements)
        .map(|[only]| only)
        .map_err(|_| Error::invalid(format!("send one SQL statement, not {count}")))
}
