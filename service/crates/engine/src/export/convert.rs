//! From the types that Aurora writes to the kinds that snapflight serves.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::ddl::{Column, Fill};
use snapflight_core::error::quoted;
use snapflight_core::kind::{Kind, WIDEST_DECIMAL, timestamp_type};
use snapflight_core::{literal, wire};

use super::calendar;
use crate::log::format::ManifestColumn;

/// What the manifest and the Parquet type together say of a column. Either may be missing.
pub fn describe(name: &str, manifest: Option<&ManifestColumn>, stored: Option<&DataType>) -> Column {
    let declared = manifest.and_then(|column| Kind::of_mysql(&column.mysql_type, None, None));
    let (kind, digits) = match (declared, stored) {
        (Some(Kind::Int64 | Kind::Unsigned), Some(DataType::Decimal128(..))) => (Kind::Unsigned, Some(0)),
        (_, Some(DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale))) => {
            let scale = u8::try_from(*scale).unwrap_or(0);
            (Kind::decimal((*precision).into(), scale.into()), Some(scale))
        }
        (Some(Kind::Decimal(..)), _) => (WIDEST_DECIMAL, None),
        (Some(Kind::Int32), Some(DataType::Int64 | DataType::UInt32)) => (Kind::Int64, None),
        (Some(Kind::Int64), Some(DataType::UInt64)) => (Kind::Unsigned, None),
        (Some(Kind::Timestamp), _) => (Kind::Timestamp, manifest.and_then(|column| column.time_digits)),
        (Some(kind), _) => (kind, None),
        (None, stored) => (stored.map_or(Kind::Text, kind_of), None),
    };
    Column { name: name.to_owned(), kind, digits, fill: Fill::Null }
}

fn kind_of(stored: &DataType) -> Kind {
    match stored {
        DataType::Int64 | DataType::UInt32 => Kind::Int64,
        DataType::UInt64 => Kind::Unsigned,
        DataType::Float32 => Kind::Float,
        DataType::Float64 => Kind::Double,
        DataType::Date32 => Kind::Date,
        DataType::Timestamp(..) => Kind::Timestamp,
        DataType::Time32(_) | DataType::Time64(_) => Kind::Time,
        DataType::Binary | DataType::FixedSizeBinary(_) => Kind::Binary,
        _ if stored.is_integer() || *stored == DataType::Boolean => Kind::Int32,
        _ => Kind::Text,
    }
}

/// The error says which value does not fit.
pub fn convert(stored: ArrayRef, kind: Kind, julian: bool) -> Result<ArrayRef, String> {
    let strictly = |array: &dyn Array, to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
            .map_err(|error| error.to_string())
    };
    let is_bytes = matches!(stored.data_type(), DataType::Binary | DataType::FixedSizeBinary(_));
    let is_text = is_bytes || *stored.data_type() == DataType::Utf8;
    match (kind, stored.data_type()) {
        (Kind::Text | Kind::Binary | Kind::Geometry, _) => strictly(&stored, &kind.data_type()),
        (Kind::Bits, _) if is_bytes => {
            let bytes = strictly(&stored, &DataType::Binary)?;
            let cell = |bytes: Option<&[u8]>| bytes.map_or(Ok(Cell::Null), |bytes| wire::bits(bytes.iter().copied()));
            let cells: Result<Vec<_>, _> = bytes.as_binary::<i32>().iter().map(cell).collect();
            ColumnBuilder::collect(kind, cells.map_err(|_| "a BIT value has over 64 bits")?)
                .map_err(|error| error.message)
        }
        _ if is_text => {
            let mut column = ColumnBuilder::new(kind, stored.len());
            for text in strictly(&stored, &DataType::Utf8)?.as_string::<i32>() {
                let misfit = |text| format!("{} is not a value of type {}", quoted(text), kind.data_type());
                column.push(&text.map_or(Ok(Cell::Null), |text| Cell::parse(kind, text).map_err(|_| misfit(text)))?);
            }
            column.finish().map_err(|error| error.message)
        }
        (Kind::Timestamp, DataType::Timestamp(unit, _)) => {
            let mut micros = match unit {
                TimeUnit::Microsecond => stored.as_primitive::<TimestampMicrosecondType>().clone(),
                _ => TimestampMicrosecondArray::from(literal::micros(&stored).map_err(|error| error.message)?),
            };
            if julian && micros.values().iter().any(|value| *value < 0) {
                micros = micros.unary(calendar::rebase);
            }
            Ok(Arc::new(micros.with_data_type(timestamp_type())))
        }
        (Kind::Time, DataType::Time32(_) | DataType::Time64(_)) => {
            let micros = strictly(&strictly(&stored, &DataType::Time64(TimeUnit::Microsecond))?, &DataType::Int64)?;
            strictly(&micros, &kind.data_type())
        }
        (Kind::Timestamp | Kind::Time, other) if other.is_numeric() => Err("it holds numbers of no stated unit".into()),
        _ => strictly(&stored, &kind.data_type()),
    }
}
