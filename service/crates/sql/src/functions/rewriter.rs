//! Rewrites expressions so that an application's query means what it meant in MySQL or Snowflake.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArguments, JsonPathElem,
};
use jiff::tz::TimeZone;
use snapflight_core::{Instant, Result};

use super::mysql::{self, Direction};
use super::snowflake;
use crate::syntax::expressions::{call, cast, cast_of_kind, is_timestamp, positional, string_literal, text, timestamp};
use crate::syntax::walk::{Tree, copy};

/// How many bits a cast to INT gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntWidth {
    /// The width in a query.
    Bits32,
    /// The width of a managed table's INT, for a statement that writes.
    Bits64,
}

pub struct Rewriter<'a> {
    /// The value of `now()`.
    pub now: Instant,
    /// The zone of a timestamp literal that has no offset.
    pub zone: &'a TimeZone,
    pub int_width: IntWidth,
}

impl Rewriter<'_> {
    pub fn rewrite(&self, tree: &mut dyn Tree) -> Result<()> {
        tree.edit_expressions(&mut |expr| {
            if let Some(replacement) = self.replacement(expr)? {
                *expr = replacement;
            }
            Ok(())
        })
    }

    /// What is to stand in the place of an expression, if anything. Its operands have been rewritten already.
    fn replacement(&self, expr: &Expr) -> Result<Option<Expr>> {
        Ok(match expr {
            Expr::Cast { .. } | Expr::TypedString(_) if let Some(literal) = string_literal(expr) => {
                Some(timestamp(Instant::parse_value(literal, self.zone)?))
            }
            Expr::Cast { kind, expr, data_type, .. } => self.cast_replacement(kind, expr, data_type),
            Expr::JsonAccess { value, path } => Some(json_path_call(value, &path.path)),
            Expr::BinaryOp { left, op, right } => match op {
                BinaryOperator::Plus => mysql::add_interval(left, right, Direction::Forward),
                BinaryOperator::Minus => mysql::add_interval(left, right, Direction::Back),
                BinaryOperator::MyIntegerDivide => Some(mysql::integer_division(left, right)),
                _ => None,
            },
            Expr::Function(function) if function.over.is_none() => self.call_replacement(function)?,
            _ => None,
        })
    }

    fn cast_replacement(&self, kind: &CastKind, value: &Expr, data_type: &DataType) -> Option<Expr> {
        if is_timestamp(data_type) {
            return Some(call("timestamp", vec![copy(value)]));
        }
        Some(match data_type {
            DataType::Signed | DataType::SignedInteger => cast(copy(value), DataType::BigInt(None)),
            DataType::Unsigned | DataType::UnsignedInteger => cast(copy(value), DataType::BigIntUnsigned(None)),
            DataType::Int(_) | DataType::Integer(_) if self.int_width == IntWidth::Bits64 => {
                cast_of_kind(kind.clone(), copy(value), DataType::BigInt(None))
            }
            other => {
                let data_type = snowflake::data_type(other)?;
                cast_of_kind(kind.clone(), copy(value), data_type)
            }
        })
    }

    fn call_replacement(&self, function: &Function) -> Result<Option<Expr>> {
        let Some(arguments) = positional_arguments(function) else { return Ok(None) };
        let name = function.name.to_string().to_ascii_lowercase();
        if let Some(replacement) = mysql::function(&name, &arguments, self.now) {
            return Ok(Some(replacement));
        }
        let Some(replacement) = snowflake::function(&name, &arguments) else { return Ok(None) };
        // Some of Snowflake's functions stand for a cast, which has a replacement of its own.
        Ok(Some(self.replacement(&replacement)?.unwrap_or(replacement)))
    }
}

/// The arguments of a call, if all of them are values without a name.
fn positional_arguments(function: &Function) -> Option<Vec<&Expr>> {
    match &function.args {
        FunctionArguments::List(list) => list.args.iter().map(positional).collect(),
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::Subquery(_) => None,
    }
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
