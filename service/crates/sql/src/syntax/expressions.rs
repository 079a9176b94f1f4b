//! Builds expressions, and takes them apart.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Value, ValueWithSpan,
};
use snapflight_core::Instant;

pub fn null() -> Expr {
    Expr::value(Value::Null)
}

pub fn boolean(value: bool) -> Expr {
    Expr::value(Value::Boolean(value))
}

pub fn text(value: &str) -> Expr {
    Expr::value(Value::SingleQuotedString(value.to_owned()))
}

pub fn number(value: i64) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

/// An instant, in the type that tables' timestamps have.
pub fn timestamp(instant: Instant) -> Expr {
    call("arrow_cast", vec![number(instant.0), text(r#"Timestamp(Microsecond, Some("UTC"))"#)])
}

pub fn cast(expr: Expr, data_type: DataType) -> Expr {
    cast_of_kind(CastKind::Cast, expr, data_type)
}

pub fn cast_of_kind(kind: CastKind, expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind, expr: Box::new(expr), data_type, format: None }
}

/// A binary operation, in parentheses.
pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::Nested(Box::new(Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }))
}

pub fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// The list of a call's arguments, which is empty if the call has no list.
pub fn arguments(call: &Function) -> &[FunctionArg] {
    if let FunctionArguments::List(list) = &call.args { &list.args } else { &[] }
}

/// The value of an argument that has no name and is no wildcard.
pub fn positional(argument: &FunctionArg) -> Option<&Expr> {
    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument { Some(value) } else { None }
}

/// The text of a string literal, with any parentheses and casts to a timestamp looked through.
pub fn string_literal(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) => Some(text),
        Expr::TypedString(typed) if is_timestamp(&typed.data_type) => match &typed.value.value {
            Value::SingleQuotedString(text) => Some(text),
            _ => None,
        },
        Expr::Cast { expr, data_type, .. } if is_timestamp(data_type) => string_literal(expr),
        Expr::Nested(inner) => string_literal(inner),
        _ => None,
    }
}

/// Whether a type is TIMESTAMP or DATETIME, in any of their spellings.
pub fn is_timestamp(data_type: &DataType) -> bool {
    let name = data_type.to_string().to_ascii_lowercase();
    name.starts_with("timestamp") || name.starts_with("datetime")
}
