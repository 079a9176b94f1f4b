//! The grammar: MySQL's queries, with Snowflake's time travel and table functions.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, MySqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::mysql_forms::{self, PREFIX_PRECEDENCE};

/// How tightly the operators bind that sqlparser places otherwise than MySQL. Its `OR` is 5, `AND` 10, `=` 20, `+` 30,
/// `*` 40 and `::` 50.
const XOR: u8 = 7;
const PREDICATE: u8 = 21;
const BITWISE_OR: u8 = 22;
const BITWISE_AND: u8 = 23;
const SHIFT: u8 = 24;
const BITWISE_XOR: u8 = PREFIX_PRECEDENCE - 1;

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

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        mysql_forms::parse_prefix(parser)
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Result<Expr, ParserError>> {
        mysql_forms::parse_infix(parser, left, precedence)
    }

    /// A colon binds as tightly as a cast, so that `a || doc:b` takes `b` from `doc`.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match &parser.peek_token_ref().token {
            Token::Colon | Token::Arrow | Token::LongArrow => self.prec_value(Precedence::DoubleColon),
            Token::Overlap => self.prec_value(Precedence::And),
            Token::ShiftLeft | Token::ShiftRight => SHIFT,
            Token::Word(word) if word.keyword == Keyword::MOD => self.prec_value(Precedence::MulDivModOp),
            _ => return None,
        }))
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Xor => XOR,
            Precedence::Like | Precedence::Between => PREDICATE,
            Precedence::Pipe | Precedence::PgOther => BITWISE_OR,
            Precedence::Ampersand => BITWISE_AND,
            Precedence::Caret => BITWISE_XOR,
            other => MySqlDialect {}.prec_value(other),
        }
    }

    fn is_table_factor_alias(&self, explicit: bool, word: &Keyword, parser: &mut Parser) -> bool {
        MySqlDialect {}.is_table_factor_alias(explicit, word, parser)
    }

    supported! {
        allow_extract_custom
        ignores_wildcard_escapes
        supports_bitwise_shift_operators
        supports_comma_separated_trim
        supports_cross_join_constraint
        supports_data_type_signed_suffix
        supports_filter_during_aggregation
        supports_group_by_expr
        supports_group_by_with_modifier
        supports_left_associative_joins_without_parens
        supports_limit_comma
        supports_match_against
        supports_multiline_comment_hints
        supports_parens_around_table_factor
        supports_parenthesized_set_variables
        supports_select_modifiers
        supports_select_wildcard_except
        supports_select_wildcard_exclude
        supports_string_literal_backslash_escape
        supports_string_literal_concatenation
        supports_table_hints
        supports_table_versioning
        supports_values_as_table_factor
        supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}
