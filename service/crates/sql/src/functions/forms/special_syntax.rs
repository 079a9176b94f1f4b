//! The functions that SQL writes with keywords or operators.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CeilFloorKind, DataType, DateTimeField, Expr, JsonPathElem, TrimWhereField, UnaryOperator,
};

use super::dates;
use crate::syntax::expressions::{arguments, binary, call, cast, number, positional, text};
use crate::syntax::walk::copy;
use crate::types::Dialect;

/// The call that an expression stands for, if any.
pub fn as_call(expr: &Expr, dialect: Dialect) -> Option<Expr> {
    Some(match expr {
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = substring_from.as_deref().map_or_else(|| number(1), copy);
            call("substring", [copy(expr), start].into_iter().chain(substring_for.as_deref().map(copy)).collect())
        }
        Expr::Trim { expr, trim_characters: Some(characters), .. } => {
            call("btrim", [&**expr].into_iter().chain(characters).map(copy).collect())
        }
        Expr::Trim { expr, trim_where, trim_what, .. } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "trim_leading",
                Some(TrimWhereField::Trailing) => "trim_trailing",
                Some(TrimWhereField::Both) | None => "trim_both",
            };
            call_of(name, [Some(expr), trim_what.as_deref()])
        }
        Expr::Position { expr, r#in } => call_of("locate", [Some(expr), Some(r#in)]),
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            call_of("overlay", [Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()])
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call_of("ceil", [Some(expr)])
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call_of("floor", [Some(expr)])
        }
        Expr::Extract { field, expr, .. } => dates::extraction(field, expr, dialect),
        Expr::RLike { negated, expr, pattern, .. } => {
            let matches = call_of("regexp_like", [Some(expr), Some(pattern)]);
            if !negated {
                return Some(matches);
            }
            Expr::Nested(Box::new(Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(matches) }))
        }
        Expr::MemberOf(member) => call_of("member_of", [Some(&member.value), Some(&member.array)]),
        Expr::JsonAccess { value, path } => json_path_call(value, &path.path),
        Expr::BinaryOp { left, op, right } => return operator_as_call(left, op, right, dialect),
        _ => return None,
    })
}

/// A call with those of the arguments that are given.
fn call_of<const COUNT: usize>(name: &str, arguments: [Option<&Expr>; COUNT]) -> Expr {
    call(name, arguments.into_iter().flatten().map(copy).collect())
}

fn operator_as_call(left: &Expr, op: &BinaryOperator, right: &Expr, dialect: Dialect) -> Option<Expr> {
    let operands = || vec![copy(left), copy(right)];
    match op {
        BinaryOperator::Arrow => Some(call("json_extract", operands())),
        BinaryOperator::LongArrow => Some(call("json_unquote", vec![call("json_extract", operands())])),
        BinaryOperator::StringConcat if dialect == Dialect::Snowflake => {
            Some(call("concat", flattened_parts(left, right)))
        }
        BinaryOperator::Plus => dates::sum(dates::ADD, left, right).or_else(|| dates::sum(dates::ADD, right, left)),
        BinaryOperator::Minus => dates::sum(dates::SUBTRACT, left, right),
        BinaryOperator::MyIntegerDivide if dialect == Dialect::Snowflake => {
            let quotient = binary(copy(left), BinaryOperator::Divide, copy(right));
            Some(cast(call("trunc", vec![quotient]), DataType::BigInt(None)))
        }
        _ => None,
    }
}

/// A chain of `||` becomes one call, and so is no deeper for being long.
fn flattened_parts(left: &Expr, right: &Expr) -> Vec<Expr> {
    let mut parts = match left {
        Expr::Function(function) if function.name.to_string() == "concat" => {
            let earlier = arguments(function).iter();
            earlier.filter_map(positional).map(copy).collect()
        }
        _ => vec![copy(left)],
    };
    parts.push(copy(right));
    parts
}

/// The call that `document:a.b[0]` stands for.
fn json_path_call(document: &Expr, path: &[JsonPathElem]) -> Expr {
    let mut arguments = vec![copy(document)];
    for element in path {
        arguments.push(match element {
            JsonPathElem::Dot { key, .. } => text(key),
            JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => cast(copy(key), DataType::Text),
        });
    }
    call("json_path", arguments)
}
