//! From the types that Aurora writes to the kinds that snapflight serves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::{ColumnType, WIDEST_DECIMAL, timestamp_type};
use snapflight_core::ddl::{Column, Fill};
use snapflight_core::error::quoted;
use snapflight_core::{literal, wire};

use super::calendar;
use crate::log::format::ManifestColumn;

/// What the manifest and the Parquet type together say of a column. Either may be missing.
pub fn describe(name: &str, manifest: Option<&ManifestColumn>, stored: Option<&DataType>) -> Column {
    let declared = manifest.and_then(|column| ColumnType::of_mysql(&column.mysql_type, None, None));
    let (column_type, digits) = match (declared, stored) {
        (Some(ColumnType::Int64 | ColumnType::Unsigned), Some(DataType::Decimal128(..))) => {
            (ColumnType::Unsigned, Some(0))
        }
        (_, Some(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale))) => {
            let scale = u8::try_from(*scale).unwrap_or(0);
            (ColumnType::decimal((*precision).into(), scale.into()), Some(scale))
        }
        (Some(ColumnType::Decimal(..)), _) => (WIDEST_DECIMAL, None),
        (Some(ColumnType::Int32), Some(DataType::Int64 | DataType::UInt32)) => (ColumnType::Int64, None),
        (Some(ColumnType::Int64), Some(DataType::UInt64)) => (ColumnType::Unsigned, None),
        (Some(ColumnType::Timestamp), _) => (ColumnType::Timestamp, manifest.and_then(|column| column.time_digits)),
        (Some(column_type), _) => (column_type, None),
        (None, stored) => (stored.map_or(ColumnType::Text, column_type_of), None),
    };
    Column { name: name.to_owned(), column_type, digits, fill: Fill::Null }
}

fn column_type_of(stored: &DataType) -> ColumnType {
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

/// The error says which value does not fit.
pub fn convert(stored: ArrayRef, column_type: ColumnType, julian: bool) -> Result<ArrayRef, String> {
    let strictly = |array: &dyn Array, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
            .map_err(|error| error.to_string())
    };
    let is_bytes = matches!(stored.data_type(), DataType::Binary | DataType::FixedSizeBinary(_));
    let is_text = is_bytes || *stored.data_type() == DataType::Utf8;
    match (column_type, stored.data_type()) {
        (ColumnType::Text | ColumnType::Binary | ColumnType::Geometry, _) => {
            strictly(&stored, &column_type.data_type())
        }
        (ColumnType::Bits, _) if is_bytes => {
            let bytes = strictly(&stored, &DataType::Binary)?;
            let cell = |bytes: Option<&[u8]>| bytes.map_or(Ok(Cell::Null), |bytes| wire::bits(bytes.iter().copied()));
            let cells: Result<Vec<_>, _> = bytes.as_binary::<i32>().iter().map(cell).collect();
            ColumnBuilder::collect(column_type, cells.map_err(|_| "a BIT value has over 64 bits")?)
                .map_err(|error| error.message)
        }
        _ if is_text => {
            let mut column = ColumnBuilder::new(column_type, stored.len());
            for text in strictly(&stored, &DataType::Utf8)?.as_string::<i32>() {
                let misfit = |text| format!("{} is not a value of type {}", quoted(text), column_type.data_type());
                column.push(
                    &text.map_or(Ok(Cell::Null), |text| Cell::parse(column_type, text).map_err(|_| misfit(text)))?,
                );
            }
            column.finish().map_err(|error| error.message)
        }
        (ColumnType::Timestamp, DataType::Timestamp(unit, _)) => {
            let mut micros = match unit {
                TimeUnit::Microsecond => stored.as_primitive::<TimestampMicrosecondType>().clone(),
                _ => TimestampMicrosecondArray::from(literal::micros(&stored).map_err(|error| error.message)?),
            };
            if julian && micros.values().iter().any(|value| *value < 0) {
                micros = micros.unary(calendar::rebase);
            }
            Ok(Arc::new(micros.with_data_type(timestamp_type())))
        }
        (ColumnType::Time, DataType::Time32(_) | DataType::Time64(_)) => {
            let micros = strictly(&strictly(&stored, &DataType::Time64(TimeUnit::Microsecond))?, &DataType::Int64)?;
            strictly(&micros, &column_type.data_type())
        }
        (ColumnType::Timestamp | ColumnType::Time, other) if other.is_numeric() => {
            Err("it holds numbers of no stated unit".into())
        }
        _ => strictly(&stored, &column_type.data_type()),
    }
}
