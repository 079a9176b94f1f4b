//! Values that a caller supplies, in filters and as keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::util::display::ArrayFormatter;
use jiff::tz::TimeZone;

use crate::cell::{Cell, ColumnBuilder, ValueError};
use crate::column_type::ColumnType;
use crate::error::quoted;
use crate::instant::Written;
use crate::{Error, Instant, Result, json, wire};

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    /// Read as MySQL would print a value of the column. For a binary column: `0x` and hex, or base64.
    Text(String),
    Bytes(Vec<u8>),
    /// A timestamp or a duration.
    Micros(i64),
}

impl Literal {
    /// From the text of a JSON value, so that a long number keeps its digits.
    pub fn from_json(token: &str) -> Self {
        match json::unquote(token) {
            Some(text) => Self::Text(text.into_owned()),
            None if token == "null" => Self::Null,
            None => Self::Text(token.to_owned()),
        }
    }

    pub fn from_array(array: &dyn Array) -> Result<Vec<Self>> {
        fn each<T>(values: impl IntoIterator<Item = Option<T>>, literal: impl Fn(T) -> Literal) -> Vec<Literal> {
            values.into_iter().map(|value| value.map_or(Literal::Null, &literal)).collect()
        }
        Ok(match array.data_type() {
            DataType::Dictionary(_, values) => return Self::from_array(&cast(array, values)?),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                each(cast(array, &DataType::Binary)?.as_binary::<i32>(), |bytes| Self::Bytes(bytes.to_vec()))
            }
            DataType::Timestamp(..) | DataType::Duration(_) => each(micros(array)?, Self::Micros),
            _ => {
                let (formatter, nulls) = (ArrayFormatter::try_new(array, &Default::default())?, array.logical_nulls());
                let valid = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
                let rows = (0..array.len()).map(|row| Some(row).filter(valid));
                each(rows, |row| Self::Text(formatter.value(row).to_string()))
            }
        })
    }

    /// The value in a column of `column_type`, or `None` if no value of that column can equal it.
    pub fn cell(&self, column_type: ColumnType, zone: &TimeZone) -> Result<Option<Cell<'_>>> {
        let parsed = match (self, column_type) {
            (Self::Null, _) => Ok(Cell::Null),
            (Self::Bytes(bytes), ColumnType::Binary | ColumnType::Geometry) => Ok(Cell::Bytes(bytes.into())),
            (Self::Bytes(bytes), _) => std::str::from_utf8(bytes)
                .map_err(|_| ValueError::Malformed)
                .and_then(|text| Cell::parse(column_type, text)),
            (Self::Micros(micros), ColumnType::Timestamp | ColumnType::Time) => Ok(Cell::Int(*micros)),
            (Self::Micros(micros), ColumnType::Date) => match micros.rem_euclid(crate::instant::DAY) {
                0 => Cell::integer(column_type, (micros / crate::instant::DAY).into()),
                _ => Err(ValueError::OutOfRange),
            },
            (Self::Micros(_), _) => Err(ValueError::Malformed),
            (Self::Text(text), ColumnType::Binary | ColumnType::Geometry) => {
                let bytes = text.strip_prefix("0x").map_or_else(|| wire::base64(text), wire::hex);
                bytes.map(|bytes| Cell::Bytes(bytes.into())).ok_or(ValueError::Malformed)
            }
            (Self::Text(text), ColumnType::Timestamp) if *zone != TimeZone::UTC => {
                Ok(Cell::Int(Instant::parse_value(text, zone)?.0))
            }
            (Self::Text(text), ColumnType::Date | ColumnType::Timestamp) => {
                Written::parse(text).map(|_| Cell::parse(column_type, text))?
            }
            (Self::Text(text), _) => Cell::parse(column_type, text),
        };
        match parsed {
            Ok(cell) => Ok(Some(cell)),
            Err(ValueError::OutOfRange) => Ok(None),
            Err(ValueError::Malformed) => {
                let shown = match self {
                    Self::Text(text) => quoted(text),
                    Self::Bytes(_) => "a binary value".into(),
                    Self::Null | Self::Micros(_) => "a time".into(),
                };
                Err(Error::invalid(format!("{shown} is not a value of type {}", column_type.data_type())))
            }
        }
    }
}

/// A caller's array as values of `column_type`. One that no value of that kind can equal becomes null.
pub fn coerce(array: &ArrayRef, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), column_type.data_type());
    if *from == to {
        return Ok(Arc::clone(array));
    }
    let texts = column_type == ColumnType::Text && matches!(from, DataType::LargeUtf8 | DataType::Utf8View);
    if texts || (from.is_integer() && to.is_integer()) {
        return Ok(cast(array, &to)?);
    }
    let literals = Literal::from_array(array)?;
    let cells = literals.iter().map(|literal| Ok(literal.cell(column_type, zone)?.unwrap_or(Cell::Null)));
    ColumnBuilder::collect(column_type, cells.collect::<Result<Vec<_>>>()?)
}

/// The microseconds of a timestamp or duration array, rounded down.
pub fn micros(array: &dyn Array) -> Result<Vec<Option<i64>>> {
    let (DataType::Timestamp(unit, _) | DataType::Duration(unit)) = array.data_type() else {
        return Err(Error::invalid(format!("{} is not a time type", array.data_type())));
    };
    let ticks = cast_with_options(array, &DataType::Int64, &CastOptions { safe: false, ..Default::default() })?;
    let convert = |ticks: i64| match unit {
        TimeUnit::Second => ticks.saturating_mul(1_000_000),
        TimeUnit::Millisecond => ticks.saturating_mul(1000),
        TimeUnit::Microsecond => ticks,
        TimeUnit::Nanosecond => ticks.div_euclid(1000),
    };
    Ok(ticks.as_primitive::<Int64Type>().iter().map(|ticks| ticks.map(convert)).collect())
}

/// A caller's column of instants. Text, dates and timestamps with no zone are read in `zone`.
pub fn instants(array: &dyn Array, zone: &TimeZone) -> Result<Vec<Instant>> {
    let naive = matches!(array.data_type(), DataType::Timestamp(_, None)) && *zone != TimeZone::UTC;
    let missing = || Error::invalid("an instant is null; give every row one");
    if matches!(array.data_type(), DataType::Timestamp(..)) && !naive {
        return micros(array)?.into_iter().map(|micros| micros.map(Instant).ok_or_else(missing)).collect();
    }
    let read = |literal: Literal| match literal {
        Literal::Text(text) => Instant::parse(&text, zone),
        Literal::Micros(micros) if naive => {
            Instant::parse(&TimeZone::UTC.to_datetime(Instant(micros).timestamp()?).to_string(), zone)
        }
        Literal::Null => Err(missing()),
        _ => Err(Error::invalid(format!("{} is not a type of instant; use a timestamp", array.data_type()))),
    };
    Literal::from_array(array)?.into_iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array, TimestampNanosecondArray};

    use super::*;

    #[test]
    fn a_key_is_never_rounded_into_another() {
        let given: ArrayRef = Arc::new(Float64Array::from(vec![1.0, 1.5, 1e12]));
        let keys = coerce(&given, ColumnType::Int32, &TimeZone::UTC).unwrap();
        assert_eq!(keys.as_primitive(), &Int32Array::from(vec![Some(1), None, None]));
    }

    #[test]
    fn a_timestamp_without_a_zone_is_read_in_the_requests() {
        let given = TimestampNanosecondArray::from(vec![9 * 3_600_000_000_000 + 1999]);
        assert_eq!(instants(&given, &TimeZone::get("Asia/Tokyo").unwrap()), Ok(vec![Instant(1)]));
    }
}
