//! The calls that stand for another function or an operator, and the refusal of all names that are not known.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{BinaryOperator, CaseWhen, DataType, Expr, Function, FunctionArguments, Value};
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

use super::{casts, dates};
use crate::functions::built_ins;
use crate::functions::calls::{self, CallContext};
use crate::functions::library::index;
use crate::functions::usage::Usage;
use crate::syntax::expressions::{binary, boolean, call, cast, number, positional, string_literal, text};
use crate::syntax::walk::copy;
use crate::types::Dialect;

/// Clients choose their SQL by this, so it names the MySQL whose meaning queries have.
const VERSION: &str = "8.4.0-snapflight";

/// The names that are known without being in a table of functions.
const KNOWN_ELSEWHERE: &[&str] = &["if", "iff", "isnull", "mod", "json_path", "rollup", "cube"];

/// The functions that only this file knows, as the manual lists them.
pub const USAGES: &[&str] = &[
    "if|iff(condition, then, otherwise)",
    "decode(value, search, result, ...)",
    "isnull(value)",
    "mod(number, divisor)",
    "equal_null(left, right)",
    "zeroifnull(number)",
    "nullifzero(number)",
    "charindex|position(part, text[, start])",
    "startswith|endswith(text, part)",
    "rand|random()",
    "uuid_string()",
    "version()",
];

/// What is to stand in the place of a call, if anything. `name` is in lower case.
pub fn replacement(name: &str, function: &Function, context: &CallContext) -> Result<Option<Expr>> {
    let has_list = matches!(function.args, FunctionArguments::List(_));
    if let Some(arguments) = plain_arguments(function) {
        let replacement = dates::replacement(name, &arguments, context.dialect, context.now)
            .or_else(|| casts::of_function(name, &arguments))
            .or_else(|| synonym(name, &arguments, context.dialect));
        // A word without parentheses, such as `user`, may be a column.
        if replacement.is_some() || !has_list {
            return Ok(replacement);
        }
        check_is_supported(name, &arguments, context.dialect)?;
    } else if index::named(name, context.dialect).next().is_some() && !built_ins::has(name) {
        return Err(Error::invalid(format!("{name} takes only a list of values")));
    }
    let is_known = name.starts_with('$')
        || index::named(name, context.dialect).next().is_some()
        || calls::is_aggregate(name)
        || built_ins::has(name)
        || KNOWN_ELSEWHERE.contains(&name);
    if is_known { Ok(None) } else { Err(refusal(name)) }
}

/// The name that is spelled most like an unknown one would most likely do something else, so none is suggested.
fn refusal(name: &str) -> Error {
    let mut usages = [USAGES, dates::USAGES, casts::USAGES].into_iter().flatten().copied().map(Usage);
    Error::invalid(match usages.find(|usage| usage.names().any(|own| own == name)) {
        Some(usage) => format!("{name} is supported only as {name}({})", usage.parameters()),
        None => format!("the function {} is not supported", quoted(name)),
    })
}

/// The arguments of a call, if it has no more than a list of values without names.
fn plain_arguments(function: &Function) -> Option<Vec<&Expr>> {
    if function.over.is_some() || function.filter.is_some() || !function.within_group.is_empty() {
        return None;
    }
    match &function.args {
        FunctionArguments::List(list) if list.clauses.is_empty() && list.duplicate_treatment.is_none() => {
            list.args.iter().map(positional).collect()
        }
        FunctionArguments::None => Some(Vec::new()),
        _ => None,
    }
}

fn synonym(name: &str, arguments: &[&Expr], dialect: Dialect) -> Option<Expr> {
    let renamed = |name: &str| call(name, arguments.iter().copied().map(copy).collect());
    let nested = |expr| Expr::Nested(Box::new(expr));
    Some(match (name, arguments) {
        ("charindex" | "position", _) => renamed("locate"),
        ("startswith", _) => renamed("starts_with"),
        ("endswith", _) => renamed("ends_with"),
        ("uuid_string", []) => renamed("uuid"),
        ("version", []) => text(VERSION),
        ("zeroifnull", [value]) => call("coalesce", vec![copy(value), number(0)]),
        ("nullifzero", [value]) => call("nullif", vec![copy(value), number(0)]),
        ("equal_null", [left, right]) => nested(Expr::IsNotDistinctFrom(Box::new(copy(left)), Box::new(copy(right)))),
        ("to_char" | "to_date" | "to_timestamp", [_, format, ..]) if is_strftime_format(format) => {
            renamed(&format!("${name}"))
        }
        ("decode", [value, branches @ ..]) if branches.len() >= 2 => decode_as_case(value, branches)?,
        ("rand", []) => renamed("$random"),
        ("random", []) if dialect == Dialect::MySql => renamed("$random"),
        _ if dialect == Dialect::MySql => return None,

        ("random", []) => {
            let scaled = binary(renamed("$random"), BinaryOperator::Multiply, number(i64::MAX));
            let half = || cast(copy(&scaled), DataType::BigInt(None));
            binary(half(), BinaryOperator::Minus, half())
        }
        ("if" | "iff", [condition, if_true, if_false]) => {
            let null_unless_true = call("nullif", vec![cast(copy(condition), DataType::Boolean), boolean(false)]);
            call("nvl2", vec![null_unless_true, copy(if_true), copy(if_false)])
        }
        ("isnull", [value]) => nested(Expr::IsNull(Box::new(copy(value)))),
        ("mod", [dividend, divisor]) => binary(copy(dividend), BinaryOperator::Modulo, copy(divisor)),
        ("char", [_]) => renamed("chr"),
        _ => return None,
    })
}

/// In `DECODE` null equals null, which `CASE value` cannot say. Only a column is repeated for each branch, as nested
/// calls would otherwise multiply the query.
fn decode_as_case(value: &Expr, branches: &[&Expr]) -> Option<Expr> {
    let is_column = matches!(value, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    let (pairs, otherwise) = branches.as_chunks::<2>();
    let mut conditions = Vec::new();
    for [search, result] in pairs {
        let condition = match search {
            _ if is_column => Expr::IsNotDistinctFrom(Box::new(copy(value)), Box::new(copy(search))),
            Expr::Value(literal) if literal.value != Value::Null => copy(search),
            _ => return None,
        };
        conditions.push(CaseWhen { condition, result: copy(result) });
    }
    Some(Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: (!is_column).then(|| Box::new(copy(value))),
        conditions,
        else_result: otherwise.first().map(|result| Box::new(copy(result))),
    })
}

/// A format such as `'%Y-%m'` is DataFusion's. Snowflake's have no percent signs.
fn is_strftime_format(format: &Expr) -> bool {
    string_literal(format).is_some_and(|format| format.contains('%'))
}

/// Refuses the calls that would otherwise reach a function with another meaning.
fn check_is_supported(name: &str, arguments: &[&Expr], dialect: Dialect) -> Result<()> {
    match (name, arguments) {
        ("to_time", [_, format, ..]) if !is_strftime_format(format) => {
            Err(Error::invalid("to_time is not supported with a format such as 'HH24:MI'"))
        }
        ("decode", [_, _, _, ..]) => {
            Err(Error::invalid("decode needs a column for its value, or literals other than null to search for"))
        }
        ("soundex", _) if dialect == Dialect::Snowflake => {
            Err(Error::invalid("soundex is supported only in queries on a source's tables"))
        }
        _ => Ok(()),
    }
}
