//! Reads the forms of MySQL's expressions that sqlparser lacks, or binds otherwise.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, DateTimeField, Expr, FunctionArgumentClause, FunctionArguments, Ident, Interval,
    ObjectName, UnaryOperator,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::expressions::{call, cast};
use super::walk::copy;

/// `-`, `~`, `!` and `BINARY` bind more tightly than any operator with two operands, apart from `->` and `::`.
pub const PREFIX_PRECEDENCE: u8 = 46;

type Parsed = Result<Expr, ParserError>;

pub fn parse_prefix(parser: &mut Parser) -> Option<Parsed> {
    let is_call = parser.peek_nth_token_ref(1).token == Token::LParen;
    Some(match &parser.peek_token_ref().token {
        Token::Minus => unary(parser, UnaryOperator::Minus),
        Token::Tilde => unary(parser, UnaryOperator::BitwiseNot),
        Token::ExclamationMark => unary(parser, UnaryOperator::Not).map(|negation| Expr::Nested(Box::new(negation))),
        Token::Word(word) if word.quote_style.is_some() => return None,
        Token::Word(word) if word.keyword == Keyword::BINARY => {
            prefix_operand(parser).map(|operand| cast(operand, DataType::Binary(None)))
        }
        Token::Word(word) if word.keyword == Keyword::INTERVAL && !is_standard_interval(parser) => interval(parser),
        Token::Word(word) if is_call && word.keyword == Keyword::CHAR => characters(parser),
        Token::Word(word) if is_call && word.value.eq_ignore_ascii_case("json_value") => json_value(parser),
        _ => return None,
    })
}

pub fn parse_infix(parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
    let op = match &parser.peek_token_ref().token {
        Token::Word(word) if word.keyword == Keyword::DIV => BinaryOperator::MyIntegerDivide,
        Token::Word(word) if word.keyword == Keyword::MOD => BinaryOperator::Modulo,
        Token::Overlap => BinaryOperator::And,
        Token::Arrow => return Some(json_arrow(parser, left, BinaryOperator::Arrow)),
        Token::LongArrow => return Some(json_arrow(parser, left, BinaryOperator::LongArrow)),
        _ => return None,
    };
    parser.advance_token();
    Some(parser.parse_subexpr(precedence).map(|right| operation(left, op, right)))
}

fn operation(left: &Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(copy(left)), op, right: Box::new(right) }
}

fn prefix_operand(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    parser.parse_subexpr(PREFIX_PRECEDENCE)
}

fn unary(parser: &mut Parser, op: UnaryOperator) -> Parsed {
    Ok(Expr::UnaryOp { op, expr: Box::new(prefix_operand(parser)?) })
}

/// A `COLLATE` after the path is for the extracted text.
fn json_arrow(parser: &mut Parser, document: &Expr, op: BinaryOperator) -> Parsed {
    parser.advance_token();
    let extraction = operation(document, op, parser.parse_prefix()?);
    if !parser.parse_keyword(Keyword::COLLATE) {
        return Ok(extraction);
    }
    Ok(Expr::Collate { expr: Box::new(extraction), collation: parser.parse_object_name(false)? })
}

/// A unit of two parts, such as `DAY_HOUR`.
fn compound_unit(token: &Token) -> Option<Ident> {
    let Token::Word(word) = token else { return None };
    let (larger, _) = word.value.split_once('_')?;
    let is_unit = ["year", "day", "hour", "minute", "second"].iter().any(|unit| larger.eq_ignore_ascii_case(unit));
    (is_unit && word.quote_style.is_none()).then(|| Ident::new(&word.value))
}

/// Whether `INTERVAL` is followed by a text such as `'1 day'`, which needs no unit, and sqlparser can read it all.
fn is_standard_interval(parser: &Parser) -> bool {
    matches!(parser.peek_nth_token_ref(1).token, Token::SingleQuotedString(_))
        && compound_unit(&parser.peek_nth_token_ref(2).token).is_none()
}

/// Whether parentheses come next that hold several values.
fn is_at_list(parser: &Parser) -> bool {
    let mut depth = 0;
    let mut index = parser.index();
    loop {
        match parser.token_at(index).token {
            Token::LParen => depth += 1,
            Token::RParen => depth -= 1,
            Token::Comma if depth == 1 => return true,
            Token::EOF => return false,
            _ => {}
        }
        if depth <= 0 {
            return false;
        }
        index += 1;
    }
}

/// Reads `INTERVAL amount unit`, or a call of the function of that name.
fn interval(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    if is_at_list(parser) {
        parser.advance_token();
        let arguments = parser.parse_comma_separated(Parser::parse_expr)?;
        parser.expect_token(&Token::RParen)?;
        return Ok(call("interval", arguments));
    }
    let amount = parser.parse_expr()?;
    let unit = if let Some(unit) = compound_unit(&parser.peek_token_ref().token) {
        parser.advance_token();
        DateTimeField::Custom(unit)
    } else if parser.next_token_is_temporal_unit() {
        parser.parse_date_time_field()?
    } else {
        return parser.expected_ref("a unit of time", parser.peek_token_ref());
    };
    Ok(Expr::Interval(Interval {
        value: Box::new(amount),
        leading_field: Some(unit),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Reads `CHAR(code, ... USING charset)` as a conversion of the bytes.
fn characters(parser: &mut Parser) -> Parsed {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let bytes = call("char", parser.parse_comma_separated(Parser::parse_expr)?);
    let charset = if parser.parse_keyword(Keyword::USING) { Some(parser.parse_object_name(false)?) } else { None };
    parser.expect_token(&Token::RParen)?;
    if charset.is_none() {
        return Ok(bytes);
    }
    let expr = Box::new(bytes);
    Ok(Expr::Convert { is_try: false, expr, data_type: None, charset, target_before_value: false, styles: Vec::new() })
}

/// Reads `JSON_VALUE(document, path RETURNING type)` as a cast of the value.
fn json_value(parser: &mut Parser) -> Parsed {
    let name = ObjectName::from(vec![parser.parse_identifier()?]);
    let mut value = parser.parse_function(name)?;
    if let Expr::Function(function) = &mut value
        && let FunctionArguments::List(list) = &mut function.args
        && let [FunctionArgumentClause::JsonReturningClause(returning)] = &list.clauses[..]
    {
        let data_type = returning.data_type.clone();
        list.clauses.clear();
        return Ok(cast(value, data_type));
    }
    Ok(value)
}
