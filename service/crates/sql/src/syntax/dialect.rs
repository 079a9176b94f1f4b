//! The grammar: MySQL's queries, with Snowflake's time travel and table functions.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, MySqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

#[derive(Debug)]
pub struct SnapflightDialect;

/// Turns on each of the named features of the parser.
macro_rules! supported {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for SnapflightDialect {
    /// Where the parser asks for a dialect by type and not for a feature, this one passes for the most lenient.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || matches!(character, '_' | '$')
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        matches!(character, '`' | '"')
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        MySqlDialect {}.parse_infix(parser, left, precedence)
    }

    /// A colon binds as tightly as a cast, so that `a || doc:b` takes `b` from `doc`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::Colon).then(|| Ok(self.prec_value(Precedence::DoubleColon)))
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        MySqlDialect {}.is_table_factor_alias(explicit, word, parser)
    }

    supported! {
        ignores_wildcard_escapes
        supports_data_type_signed_suffix
        supports_filter_during_aggregation
        supports_group_by_expr
        supports_left_associative_joins_without_parens
        supports_limit_comma
        supports_parenthesized_set_variables
        supports_select_modifiers
        supports_select_wildcard_except
        supports_select_wildcard_exclude
        supports_string_literal_backslash_escape
        supports_table_hints
        supports_table_versioning
        supports_values_as_table_factor
        supports_window_function_null_treatment_arg
    }
}
