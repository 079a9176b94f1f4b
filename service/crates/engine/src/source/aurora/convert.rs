//! Converts the types that Aurora writes to the column types that snapflight serves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::{ColumnType, WIDEST_DECIMAL, timestamp_type};
use snapflight_core::ddl::Column;
use snapflight_core::error::quoted;
use snapflight_core::{literal, wire};

use super::calendar::{Calendar, julian_to_gregorian};
use crate::log::ManifestColumn;

/// What the manifest and the Parquet type together say of a column. Either may be missing.
pub fn describe_column(name: &str, manifest: Option<&ManifestColumn>, stored: Option<&DataType>) -> Column {
    let declared = manifest.and_then(|column| ColumnType::of_mysql(&column.mysql_type, None, None));
    let (column_type, digits) = match (declared, stored) {
        // BIGINT UNSIGNED is exported as a decimal.
        (Some(ColumnType::Int64 | ColumnType::Unsigned), Some(DataType::Decimal128(..))) => {
            (ColumnType::Unsigned, Some(0))
        }
        (_, Some(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale))) => {
            let scale = u8::try_from(*scale).unwrap_or(0);
            (ColumnType::decimal((*precision).into(), scale.into()), Some(scale))
        }
        // The manifest does not give a decimal's scale.
        (Some(ColumnType::Decimal(..)), _) => (WIDEST_DECIMAL, None),
        // An integer that is stored in a wider type than the declared one is unsigned.
        (Some(ColumnType::Int32), Some(DataType::Int64 | DataType::UInt32)) => (ColumnType::Int64, None),
        (Some(ColumnType::Int64), Some(DataType::UInt64)) => (ColumnType::Unsigned, None),
        (Some(ColumnType::Timestamp), _) => (ColumnType::Timestamp, manifest.and_then(|column| column.time_digits)),
        (Some(column_type), _) => (column_type, None),
        (None, Some(stored)) => (undeclared_column_type(stored), None),
        (None, None) => (ColumnType::Text, None),
    };
    Column::new(name, column_type, digits)
}

/// The type of a column of which only the Parquet type is known.
fn undeclared_column_type(stored: &DataType) -> ColumnType {
    match stored {
        DataType::Int64 | DataType::UInt32 => ColumnType::Int64,
        DataType::UInt64 => ColumnType::Unsigned,
        DataType::Float32 => ColumnType::Float,
        DataType::Float64 => ColumnType::Double,
        DataType::Date32 => ColumnType::Date,
        DataType::Timestamp(..) => ColumnType::Timestamp,
        DataType::Time32(_) | DataType::Time64(_) => ColumnType::Time,
        DataType::Binary | DataType::FixedSizeBinary(_) => ColumnType::Binary,
        _ if stored.is_integer() || *stored == DataType::Boolean => ColumnType::Int32,
        _ => ColumnType::Text,
    }
}

/// Converts stored values to `column_type`. The error says which value does not fit.
pub fn convert(stored: ArrayRef, column_type: ColumnType, calendar: Calendar) -> Result<ArrayRef, String> {
    match (column_type, stored.data_type()) {
        (ColumnType::Text | ColumnType::Binary | ColumnType::Geometry, _) => {
            cast_strictly(&stored, &column_type.data_type())
        }
        (ColumnType::Bits, DataType::Binary | DataType::FixedSizeBinary(_)) => bits_from_bytes(&stored),
        (_, DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_)) => parse_texts(&stored, column_type),
        (ColumnType::Timestamp, DataType::Timestamp(unit, _)) => convert_timestamps(&stored, *unit, calendar),
        (ColumnType::Time, DataType::Time32(_) | DataType::Time64(_)) => {
            let times = cast_strictly(&stored, &DataType::Time64(TimeUnit::Microsecond))?;
            let micros = cast_strictly(&times, &DataType::Int64)?;
            cast_strictly(&micros, &column_type.data_type())
        }
        (ColumnType::Timestamp | ColumnType::Time, other) if other.is_numeric() => {
            Err("it holds numbers of no stated unit".into())
        }
        _ => cast_strictly(&stored, &column_type.data_type()),
    }
}

/// A cast that fails on a value that does not fit, where Arrow's default would make it null.
fn cast_strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef, String> {
    let options = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &options).map_err(|error| error.to_string())
}

fn bits_from_bytes(stored: &dyn Array) -> Result<ArrayRef, String> {
    let mut column = ColumnBuilder::new(ColumnType::Bits, stored.len());
    for bytes in cast_strictly(stored, &DataType::Binary)?.as_binary::<i32>() {
        let cell = match bytes {
            Some(bytes) => wire::bits(bytes.iter().copied()).map_err(|_| "a BIT value has over 64 bits")?,
            None => Cell::Null,
        };
        column.push(&cell);
    }
    column.finish().map_err(|error| error.message)
}

fn parse_texts(stored: &dyn Array, column_type: ColumnType) -> Result<ArrayRef, String> {
    let mut column = ColumnBuilder::new(column_type, stored.len());
    for text in cast_strictly(stored, &DataType::Utf8)?.as_string::<i32>() {
        let cell = match text {
            Some(text) => Cell::printed(column_type, text)
                .map_err(|_| format!("{} is not a value of type {}", quoted(text), column_type.data_type()))?,
            None => Cell::Null,
        };
        column.push(&cell);
    }
    column.finish().map_err(|error| error.message)
}

fn convert_timestamps(stored: &ArrayRef, unit: TimeUnit, calendar: Calendar) -> Result<ArrayRef, String> {
    let mut micros = match unit {
        TimeUnit::Microsecond => stored.as_primitive::<TimestampMicrosecondType>().clone(),
        _ => TimestampMicrosecondArray::from(literal::micros(stored).map_err(|error| error.message)?),
    };
    // Most columns have nothing before 1970, and looking for that is quicker than converting them.
    if calendar == Calendar::Julian && micros.values().iter().any(|value| *value < 0) {
        micros = micros.unary(julian_to_gregorian);
    }
    Ok(Arc::new(micros.with_data_type(timestamp_type())))
}
