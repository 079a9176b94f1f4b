//! Writes values to an Arrow array.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Decimal256Array, DurationMicrosecondArray,
    Float32Array, Float64Array, Int32Array, Int64Array, NullBufferBuilder, StringArray, TimestampMicrosecondArray,
    UInt64Array, new_null_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::{DataType, i256};
use jiff::tz::TimeZone;
use snapflight_core::{Error, Result};

use super::calendar::{midnight, to_days, to_instant, to_micros};
use super::numbers::units_of_decimal;
use super::value::Value;

/// Gathers one value for each row, and converts each to the array's type.
pub struct Writer<'a> {
    data_type: &'a DataType,
    /// Set if the array's timestamps are to be instants, and the values are read on the clocks of this zone.
    zone: Option<&'a TimeZone>,
    nulls: NullBufferBuilder,
    /// The values of every type that Arrow holds as an integer of up to 64 bits.
    integers: Vec<i64>,
    doubles: Vec<f64>,
    decimals: Vec<i256>,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
}

impl<'a> Writer<'a> {
    pub fn new(data_type: &'a DataType, zone: Option<&'a TimeZone>) -> Self {
        Self {
            data_type,
            zone,
            nulls: NullBufferBuilder::new(0),
            integers: Vec::new(),
            doubles: Vec::new(),
            decimals: Vec::new(),
            bytes: Vec::new(),
            lengths: Vec::new(),
        }
    }

    /// The bytes of all texts or binary values so far.
    pub fn total_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// It is an error if a number does not fit the type.
    pub fn push(&mut self, value: &Value<'_>) -> Result<()> {
        self.nulls.append(!value.is_null());
        match self.data_type {
            DataType::Utf8 | DataType::Binary => {
                let bytes = value.to_bytes();
                self.bytes.extend_from_slice(&bytes);
                self.lengths.push(bytes.len());
            }
            DataType::Float32 | DataType::Float64 => self.doubles.push(value.to_double()),
            DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
                let units = units_of_decimal(&value.to_decimal(), *precision, *scale);
                self.decimals.push(units.ok_or_else(|| out_of_range("DECIMAL"))?);
            }
            _ => self.integers.push(self.integer_of(value)?),
        }
        Ok(())
    }

    fn integer_of(&self, value: &Value<'_>) -> Result<i64> {
        let time = match value {
            Value::Null => return Ok(0),
            Value::Boolean(truth) => return Ok(i64::from(*truth)),
            Value::Time { micros, .. } => return Ok(*micros),
            Value::Date(date) => midnight(*date),
            Value::DateTime { time, .. } => *time,
            number if *self.data_type == DataType::UInt64 => {
                let unsigned = u64::try_from(number.to_integer()).map_err(|_| out_of_range("BIGINT UNSIGNED"))?;
                return Ok(unsigned.cast_signed());
            }
            number => return i64::try_from(number.to_integer()).map_err(|_| out_of_range("BIGINT")),
        };
        if *self.data_type == DataType::Date32 {
            return Ok(to_days(time));
        }
        Ok(self.zone.map_or_else(|| to_micros(time), |zone| to_instant(time, zone)))
    }

    /// `to_buffer` is given the bytes of all texts or binary values.
    pub fn finish(mut self, to_buffer: &dyn Fn(Vec<u8>) -> Result<Buffer>) -> Result<ArrayRef> {
        let rows = self.nulls.len();
        let nulls = self.nulls.finish();
        let integers = self.integers.iter().copied();
        Ok(match self.data_type {
            DataType::Boolean => Arc::new(BooleanArray::new(integers.map(|number| number != 0).collect(), nulls)),
            DataType::Int32 => Arc::new(Int32Array::new(integers.map(|number| number as i32).collect(), nulls)),
            DataType::Date32 => Arc::new(Date32Array::new(integers.map(|days| days as i32).collect(), nulls)),
            DataType::UInt64 => Arc::new(UInt64Array::new(integers.map(i64::cast_unsigned).collect(), nulls)),
            DataType::Int64 => Arc::new(Int64Array::new(self.integers.into(), nulls)),
            DataType::Duration(_) => Arc::new(DurationMicrosecondArray::new(self.integers.into(), nulls)),
            DataType::Timestamp(_, zone) => {
                Arc::new(TimestampMicrosecondArray::new(self.integers.into(), nulls).with_timezone_opt(zone.clone()))
            }
            DataType::Float64 => Arc::new(Float64Array::new(self.doubles.into(), nulls)),
            DataType::Float32 => {
                Arc::new(Float32Array::new(self.doubles.iter().map(|number| *number as f32).collect(), nulls))
            }
            DataType::Decimal128(..) => {
                let units = self.decimals.iter().map(|units| units.as_i128()).collect();
                Arc::new(Decimal128Array::new(units, nulls).with_data_type(self.data_type.clone()))
            }
            DataType::Decimal256(..) => {
                Arc::new(Decimal256Array::new(self.decimals.into(), nulls).with_data_type(self.data_type.clone()))
            }
            DataType::Binary => {
                Arc::new(BinaryArray::try_new(OffsetBuffer::from_lengths(self.lengths), to_buffer(self.bytes)?, nulls)?)
            }
            DataType::Utf8 => {
                Arc::new(StringArray::try_new(OffsetBuffer::from_lengths(self.lengths), to_buffer(self.bytes)?, nulls)?)
            }
            DataType::Null => new_null_array(&DataType::Null, rows),
            other => return Err(Error::invalid(format!("it cannot give a value of the type {other}"))),
        })
    }
}

fn out_of_range(type_name: &str) -> Error {
    Error::invalid(format!("the value is out of the range of {type_name}"))
}
