//! The conversions that MySQL makes unasked: to a number, a text, a time or a truth value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::scalar::ScalarValue;
use jiff::tz::{Offset, TimeZone};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::{Error, Result};

use super::constant::{self, as_literal, folded, integer, null_of};
use super::decimals::{Digits, Rounding};
use super::kernel::{Kernel, Operands, apply};
use super::zone::ZoneShift;
use crate::functions::calls::{self, CallContext};
use crate::types::{Collated, Kind, Labels, SqlType, Typed};

/// A date and a time of day as one number have this many digits before the point.
const DATETIME_DIGITS: i64 = 14;
const MOST_BYTES_OF_PLAIN_CONSTANT: usize = 8 << 10;

/// What decides how a value is compared and computed with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Null,
    Integer,
    Decimal,
    Double,
    Date,
    DateTime,
    Time,
    Text,
    Json,
    Binary,
    Other,
}

impl Class {
    pub fn of(value: &Typed) -> Self {
        match value.kind() {
            Kind::Null => Self::Null,
            Kind::Boolean | Kind::Integer { .. } | Kind::Year | Kind::Bits => Self::Integer,
            Kind::Decimal { .. } => Self::Decimal,
            Kind::Float | Kind::Double => Self::Double,
            Kind::Date => Self::Date,
            Kind::DateTime { .. } => Self::DateTime,
            Kind::Time { .. } => Self::Time,
            Kind::Text(_) | Kind::Enum(_) | Kind::Set(_) => Self::Text,
            Kind::Json => Self::Json,
            Kind::Binary => Self::Binary,
            Kind::Other => Self::Other,
        }
    }

    pub fn is_exact(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal)
    }

    pub fn is_number(self) -> bool {
        self.is_exact() || self == Self::Double
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::DateTime)
    }

    pub fn is_temporal(self) -> bool {
        self.has_date() || self == Self::Time
    }

    pub fn is_string(self) -> bool {
        matches!(self, Self::Text | Self::Binary)
    }
}

/// Calls one of the functions that `CAST` stands for. `sizes` are the numbers in the type's parentheses.
pub fn cast_with(name: &str, value: Typed, sizes: &[i64], context: &CallContext) -> Result<Typed> {
    let mut arguments = vec![to_wall_clock(value, context)];
    arguments.extend(sizes.iter().copied().map(integer));
    call_of(name, &arguments, context)
}

/// Calls a function that the planner itself names, and that must therefore exist.
pub fn call_of(name: &str, arguments: &[Typed], context: &CallContext) -> Result<Typed> {
    let call = calls::scalar(name, arguments, context)?;
    call.map(folded).ok_or_else(|| Error::internal(format!("there is no function {name}")))
}

/// Puts a value into another Arrow type, in a way that loses nothing.
pub fn widened(value: Typed, sql_type: SqlType) -> Typed {
    if *value.data_type() == sql_type.data_type {
        return Typed::new(value.expr, sql_type);
    }
    let expr = match value.data_type() {
        DataType::Boolean if sql_type.data_type != DataType::Int64 => cast(value.expr, DataType::Int64),
        _ => value.expr,
    };
    folded(Typed::new(cast(expr, sql_type.data_type.clone()), sql_type))
}

/// An integer, a decimal or a double. A null becomes an integer.
pub fn to_number(value: Typed, context: &CallContext) -> Result<Typed> {
    Ok(match value.kind() {
        Kind::Integer { .. } | Kind::Decimal { .. } | Kind::Double => value,
        Kind::Null | Kind::Boolean => widened(value, SqlType::signed()),
        Kind::Year | Kind::Bits => {
            let kind = Kind::Integer { unsigned: true };
            Typed::new(value.expr, SqlType { kind, ..value.sql_type })
        }
        Kind::Float => widened(value, SqlType::double()),
        Kind::Enum(_) | Kind::Set(_) => widened(label_number(value), SqlType::double()),
        Kind::Date | Kind::DateTime { digits: 0, .. } | Kind::Time { digits: 0 } => {
            cast_with("cast_signed", value, &[], context)?
        }
        &(Kind::DateTime { digits, .. } | Kind::Time { digits }) => {
            cast_with("cast_decimal", value, &[DATETIME_DIGITS + i64::from(digits), digits.into()], context)?
        }
        Kind::Binary if let Some(number) = hex_number(&value) => number,
        Kind::Text(_) | Kind::Json | Kind::Binary => cast_with("cast_double", value, &[], context)?,
        Kind::Other => return Err(Error::invalid(format!("a value of type {} is no number", value.data_type()))),
    })
}

/// The number that a literal such as `x'41'` also is.
fn hex_number(value: &Typed) -> Option<Typed> {
    let ScalarValue::Binary(Some(bytes)) = as_literal(value)? else { return None };
    let number = bytes.iter().fold(0_u64, |number, byte| number << 8 | u64::from(*byte));
    (bytes.len() <= size_of::<u64>()).then(|| constant::literal(ScalarValue::UInt64(Some(number))))
}

pub fn to_double(value: Typed, context: &CallContext) -> Result<Typed> {
    let number = to_number(value, context)?;
    match Class::of(&number) {
        Class::Double => Ok(number),
        _ => cast_with("cast_double", number, &[], context),
    }
}

/// The operand of a bit operator.
pub fn to_bits(value: Typed, context: &CallContext) -> Result<Typed> {
    let value = match value.kind() {
        Kind::Binary => hex_number(&value).ok_or_else(|| {
            Error::invalid("bit operators on binary strings are not supported; cast the operand to UNSIGNED")
        })?,
        Kind::Enum(_) | Kind::Set(_) => label_number(value),
        _ => value,
    };
    if *value.data_type() == DataType::UInt64 { Ok(value) } else { cast_with("cast_bits", value, &[], context) }
}

/// An `ENUM` becomes its label, and JSON its text.
pub fn to_text(value: Typed, context: &CallContext) -> Result<Typed> {
    if let Some(collated) = value.sql_type.collated() {
        return Ok(widened(value, SqlType::text(collated)));
    }
    let text = cast_with("cast_char", as_shown(value), &[], context)?;
    let collated = Collated::of_all(None::<&SqlType>, context.collation)?;
    Ok(Typed::new(text.expr, SqlType::text(collated)))
}

pub fn to_binary(value: Typed, context: &CallContext) -> Result<Typed> {
    match value.kind() {
        Kind::Binary | Kind::Null => Ok(widened(value, SqlType::binary())),
        _ => cast_with("as_bytes", as_shown(value), &[], context),
    }
}

/// Takes bytes for a text. It is an error if they are not UTF-8.
pub fn bytes_to_text(bytes: Typed, context: &CallContext) -> Result<Typed> {
    let text = cast_with("as_text", bytes, &[], context)?;
    Ok(Typed::new(text.expr, SqlType::text(Collated::coercible(context.collation))))
}

/// DataFusion copies a constant into each row of a batch, however long it is. A function counts what it makes.
pub fn bounded(value: Typed, context: &CallContext) -> Result<Typed> {
    if as_literal(&value).is_none_or(|constant| constant.size() <= MOST_BYTES_OF_PLAIN_CONSTANT) {
        return Ok(value);
    }
    let sql_type = value.sql_type.clone();
    Ok(Typed::new(cast_with("concat", value, &[], context)?.expr, sql_type))
}

/// Any number but zero is true.
pub fn to_condition(value: Typed, context: &CallContext) -> Result<Expr> {
    match value.kind() {
        Kind::Boolean => return Ok(value.expr),
        Kind::Null => return Ok(null_of(SqlType::boolean()).expr),
        Kind::Json => {
            let zero = cast_with("json_sort_key", integer(0), &[], context)?;
            return Ok(cast_with("json_sort_key", value, &[], context)?.expr.not_eq(zero.expr));
        }
        _ => {}
    }
    let number = to_number(value, context)?;
    let zero = ScalarValue::new_zero(number.data_type()).map_err(Error::internal)?;
    Ok(number.expr.not_eq(lit(zero)))
}

/// DataFusion takes a negative zero for another value than zero, in some places.
pub fn without_negative_zero(number: Typed) -> Expr {
    match number.kind() {
        Kind::Double => number.expr + lit(0_f64),
        Kind::Float => number.expr + lit(0_f32),
        _ => number.expr,
    }
}

pub fn to_wall_clock(value: Typed, context: &CallContext) -> Typed {
    shifted(value, false, &context.zone)
}

pub fn to_instant(value: Typed, context: &CallContext) -> Typed {
    shifted(value, true, &context.zone)
}

pub fn is_utc(zone: &TimeZone) -> bool {
    zone.to_fixed_offset().is_ok_and(|offset| offset == Offset::UTC)
}

/// Any value but a date with a time stays as it is.
fn shifted(mut value: Typed, gives_instants: bool, zone: &TimeZone) -> Typed {
    let &Kind::DateTime { digits, is_instant } = value.kind() else { return value };
    let kind = Kind::DateTime { digits, is_instant: gives_instants };
    if is_instant == gives_instants || is_utc(zone) {
        value.sql_type.kind = kind;
        return value;
    }
    let expr = apply(ZoneShift { zone: zone.clone(), gives_instants }, vec![value.expr]);
    folded(Typed::new(expr, SqlType { data_type: timestamp_type(), kind }))
}

/// Rounds away the digits that a quotient holds and does not show. MySQL does so wherever it stores a value.
pub fn as_shown(value: Typed) -> Typed {
    let &Kind::Decimal { scale } = value.kind() else { return value };
    let held = Digits::of(&value);
    if held.after_point <= u32::from(scale) {
        return value;
    }
    let data_type = Digits { before_point: held.before_point + 1, after_point: scale.into() }.data_type();
    folded(Typed::new(apply(Rounding(data_type.clone()), vec![value.expr]), SqlType::of(data_type)))
}

/// The position of an `ENUM` value, or the bits of a `SET` value. Any other value stays as it is.
pub fn label_number(value: Typed) -> Typed {
    let (Kind::Enum(labels) | Kind::Set(labels)) = value.kind() else { return value };
    Typed::new(apply(LabelNumber(labels.clone()), vec![value.expr]), SqlType::unsigned())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct LabelNumber(Labels);

impl Kernel for LabelNumber {
    const NAME: &'static str = "label_number";

    fn result_type(&self, _: &[DataType]) -> DataType {
        DataType::UInt64
    }

    fn evaluate(&self, operands: &Operands<'_>) -> datafusion::error::Result<ArrayRef> {
        let values = operands.get_as(0, &DataType::Utf8)?;
        let numbers = values.as_string::<i32>().iter().map(|value| Some(self.0.number_of(value?)));
        Ok(Arc::new(numbers.collect::<UInt64Array>()))
    }
}
