//! Reads values from an Arrow array.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, Int32Type,
    Int64Type, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType, UInt64Type, i256,
};
use jiff::tz::TimeZone;
use snapflight_core::instant::DAY;
use snapflight_core::{Error, Result};

use super::calendar::{MAX_DIGITS, from_micros, to_wall_clock};
use super::numbers::decimal_of_units;
use super::value::Value;
use crate::types::{Kind, SqlType};

pub struct Reader<'a> {
    /// It has one of the types that [`Self::value`] knows.
    array: ArrayRef,
    kind: &'a Kind,
    /// Set if the array's timestamps are instants, which are to be read on the clocks of this zone.
    zone: Option<&'a TimeZone>,
}

impl<'a> Reader<'a> {
    pub fn new(array: &ArrayRef, sql_type: &'a SqlType, zone: Option<&'a TimeZone>) -> Result<Self> {
        let array =
            cast(array, &readable_type(array.data_type())?).map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self { array, kind: &sql_type.kind, zone })
    }

    /// The bytes of all texts or binary values together.
    pub fn total_bytes(&self) -> usize {
        let offsets = match self.array.data_type() {
            DataType::Utf8 => self.array.as_string::<i32>().value_offsets(),
            DataType::Binary => self.array.as_binary::<i32>().value_offsets(),
            _ => return 0,
        };
        offsets.last().zip(offsets.first()).map_or(0, |(last, first)| (last - first) as usize)
    }

    /// A time outside the years 0 to 9999 is null.
    pub fn value(&self, row: usize) -> Value<'_> {
        let array = &self.array;
        if array.is_null(row) {
            return Value::Null;
        }
        let digits = match self.kind {
            Kind::DateTime { digits, .. } | Kind::Time { digits } => *digits,
            _ => MAX_DIGITS,
        };
        match array.data_type() {
            DataType::Boolean => Value::Boolean(array.as_boolean().value(row)),
            DataType::Int32 => Value::integer(array.as_primitive::<Int32Type>().value(row)),
            DataType::Int64 => Value::integer(array.as_primitive::<Int64Type>().value(row)),
            DataType::UInt64 if *self.kind == Kind::Bits => Value::Bits(array.as_primitive::<UInt64Type>().value(row)),
            DataType::UInt64 => Value::integer(array.as_primitive::<UInt64Type>().value(row)),
            DataType::Decimal128(_, scale) => {
                let units = i256::from_i128(array.as_primitive::<Decimal128Type>().value(row));
                Value::Decimal(decimal_of_units(units, *scale))
            }
            DataType::Decimal256(_, scale) => {
                Value::Decimal(decimal_of_units(array.as_primitive::<Decimal256Type>().value(row), *scale))
            }
            DataType::Float32 => Value::Float(array.as_primitive::<Float32Type>().value(row)),
            DataType::Float64 => Value::Double(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => self.text(array.as_string::<i32>().value(row)),
            DataType::Binary => Value::Bytes(Cow::Borrowed(array.as_binary::<i32>().value(row))),
            DataType::Date32 => {
                let days = i64::from(array.as_primitive::<Date32Type>().value(row));
                from_micros(days.saturating_mul(DAY)).map_or(Value::Null, |time| Value::Date(time.date()))
            }
            DataType::Timestamp(..) => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().value(row);
                let micros = self.zone.map_or(micros, |zone| to_wall_clock(micros, zone));
                from_micros(micros).map_or(Value::Null, |time| Value::DateTime { time, digits })
            }
            DataType::Duration(_) => {
                Value::Time { micros: array.as_primitive::<DurationMicrosecondType>().value(row), digits }
            }
            DataType::Time64(_) => {
                Value::Time { micros: array.as_primitive::<Time64MicrosecondType>().value(row), digits }
            }
            _ => Value::Null,
        }
    }

    fn text<'t>(&self, text: &'t str) -> Value<'t> {
        match self.kind {
            Kind::Json => Value::Json(text.into()),
            Kind::Enum(labels) | Kind::Set(labels) => Value::Labels { text, number: labels.number_of(text) },
            _ => Value::text(text),
        }
    }
}

/// The type that an array is cast to before it is read.
fn readable_type(data_type: &DataType) -> Result<DataType> {
    Ok(match data_type {
        DataType::Null
        | DataType::Boolean
        | DataType::Int32
        | DataType::UInt64
        | DataType::Decimal128(..)
        | DataType::Decimal256(..)
        | DataType::Float32 => data_type.clone(),
        integer if integer.is_integer() => DataType::Int64,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Float16 | DataType::Float64 => DataType::Float64,
        DataType::Utf8 | DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::Binary | DataType::BinaryView | DataType::LargeBinary | DataType::FixedSizeBinary(_) => {
            DataType::Binary
        }
        DataType::Date32 | DataType::Date64 => DataType::Date32,
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        DataType::Duration(_) => DataType::Duration(TimeUnit::Microsecond),
        DataType::Time32(_) | DataType::Time64(_) => DataType::Time64(TimeUnit::Microsecond),
        DataType::Dictionary(_, values) => readable_type(values)?,
        other => return Err(Error::invalid(format!("it cannot take a value of the type {other}"))),
    })
}
