//! The values that a query spells out.

use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, ObjectName, Value};
use snapflight_core::{Error, Instant, Result};

use super::nodes::unsupported;
use crate::functions::calls::CallContext;
use crate::operators::constant::{self, as_literal, literal};
use crate::operators::conversion::{Class, cast_with, to_binary, to_text};
use crate::syntax::expressions::{arguments, positional};
use crate::types::{Collated, Collation, SqlType, Typed};

pub fn value(value: &Value, context: &CallContext) -> Result<Typed> {
    let text = |text: &str, collation| constant::text(text.to_owned(), Collated::coercible(collation));
    Ok(match value {
        Value::Null => literal(ScalarValue::Null),
        Value::Boolean(truth) => literal(ScalarValue::Boolean(Some(*truth))),
        Value::Number(spelled, _) => constant::number(spelled)?,
        Value::SingleQuotedString(spelled)
        | Value::DoubleQuotedString(spelled)
        | Value::EscapedStringLiteral(spelled) => text(spelled, context.collation),
        Value::DollarQuotedString(quoted) => text(&quoted.value, context.collation),
        Value::NationalStringLiteral(spelled) => text(spelled, Collation::NATIONAL),
        Value::HexStringLiteral(digits) => bytes(digits, 16)?,
        Value::SingleQuotedByteStringLiteral(digits) => bytes(digits, 2)?,
        other => return Err(unsupported(format_args!("the literal {other}"))),
    })
}

/// Reads digits as bytes, of which the first may lack some.
fn bytes(digits: &str, radix: u32) -> Result<Typed> {
    let digits_per_byte = (u8::BITS / radix.ilog2()) as usize;
    let byte = |digits: &[u8]| u8::from_str_radix(std::str::from_utf8(digits).ok()?, radix).ok();
    let bytes: Option<Vec<u8>> = digits.as_bytes().rchunks(digits_per_byte).rev().map(byte).collect();
    let bytes = bytes.ok_or_else(|| Error::invalid(format!("{digits} has digits that are not of base {radix}")))?;
    Ok(literal(ScalarValue::Binary(Some(bytes))))
}

/// A literal after the name of its character set, as in `_utf8mb4'text'`.
pub fn introduced(charset: &str, value: Typed, context: &CallContext) -> Result<Typed> {
    let collation = match charset {
        "_binary" => {
            let Some(ScalarValue::Utf8(Some(text))) = as_literal(&value) else { return to_binary(value, context) };
            return Ok(literal(ScalarValue::Binary(Some(text.clone().into_bytes()))));
        }
        "_utf8mb4" => context.collation,
        "_utf8" | "_utf8mb3" => Collation::NATIONAL,
        _ => return Err(unsupported(format_args!("the introducer {charset}"))),
    };
    let text = as_literal(&value).and_then(|value| value.cast_to(&arrow::datatypes::DataType::Utf8).ok());
    let text = text.ok_or_else(|| Error::invalid(format!("the bytes after {charset} are no text")))?;
    Ok(Typed::new(literal(text).expr, SqlType::text(Collated::coercible(collation))))
}

/// `value COLLATE name`.
pub fn collate(value: Typed, name: &ObjectName, context: &CallContext) -> Result<Typed> {
    let name = name.0.last().and_then(|part| part.as_ident()).map_or("", |name| name.value.as_str());
    if name == "binary" {
        return cast_with("cast_binary", value, &[], context);
    }
    let collation = Collation::named(name).ok_or_else(|| unsupported(format_args!("the collation {name}")))?;
    if Class::of(&value) == Class::Binary {
        return Err(Error::invalid(format!("{name} is no collation for bytes; convert them to text first")));
    }
    Ok(Typed::new(to_text(value, context)?.expr, SqlType::text(Collated::explicit(collation))))
}

/// The instant of a call that [`crate::syntax::expressions::timestamp`] has made.
pub fn instant(call: &ast::Function) -> Option<Typed> {
    let [micros, data_type] = arguments(call) else { return None };
    let (ast::Expr::Value(micros), ast::Expr::Value(data_type)) = (positional(micros)?, positional(data_type)?) else {
        return None;
    };
    match (&micros.value, &data_type.value) {
        (Value::Number(micros, _), Value::SingleQuotedString(name)) if name.starts_with("Timestamp(Microsecond") => {
            Some(constant::instant(Instant(micros.parse().ok()?)))
        }
        _ => None,
    }
}
