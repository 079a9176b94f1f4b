//! Values that a caller supplies, in filters and as keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use jiff::tz::TimeZone;

use crate::cell::{Cell, ColumnBuilder, Parsed, ValueError};
use crate::column_type::ColumnType;
use crate::error::{Error, Result, quoted};
use crate::instant::{DAY, Instant, SECOND, Written};
use crate::{json, wire};

/// A caller's value, before the type of the column that it is compared with is known.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    /// A value as MySQL would print it. For a binary column, the text is `0x` and hex, or base64.
    Text(String),
    Bytes(Vec<u8>),
    /// A timestamp or a duration.
    Micros(i64),
}

impl Literal {
    /// Reads the text of a JSON value, so that a long number keeps its digits.
    pub fn from_json(token: &str) -> Self {
        match json::unquote(token) {
            Some(text) => Self::Text(text.into_owned()),
            None if token == "null" => Self::Null,
            None => Self::Text(token.to_owned()),
        }
    }

    /// One literal for each row. Whatever is not binary, a timestamp or a duration goes by its text.
    pub fn from_array(array: &dyn Array) -> Result<Vec<Self>> {
        match array.data_type() {
            DataType::Dictionary(_, value_type) => Self::from_array(&cast(array, value_type)?),
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
                let binary = cast(array, &DataType::Binary)?;
                let values = binary.as_binary::<i32>().iter();
                Ok(values.map(|value| value.map_or(Self::Null, |bytes| Self::Bytes(bytes.to_vec()))).collect())
            }
            DataType::Timestamp(..) | DataType::Duration(_) => {
                Ok(micros(array)?.into_iter().map(|value| value.map_or(Self::Null, Self::Micros)).collect())
            }
            _ => Self::from_printed(array),
        }
    }

    fn from_printed(array: &dyn Array) -> Result<Vec<Self>> {
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
        let nulls = array.logical_nulls();
        let literals = (0..array.len()).map(|row| {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            if is_null { Self::Null } else { Self::Text(formatter.value(row).to_string()) }
        });
        Ok(literals.collect())
    }

    /// The value in a column of `column_type`, or `None` if no value of that column can equal it, as with 1.5 and
    /// integers. A literal of another type altogether is an error. A timestamp with no offset is read in `zone`.
    pub fn cell(&self, column_type: ColumnType, zone: &TimeZone) -> Result<Option<Cell<'_>>> {
        let parsed = match self {
            Self::Null => Ok(Cell::Null),
            Self::Text(text) => text_cell(text, column_type, zone)?,
            Self::Bytes(bytes) => bytes_cell(bytes, column_type),
            Self::Micros(micros) => micros_cell(*micros, column_type),
        };
        match parsed {
            Ok(cell) => Ok(Some(cell)),
            Err(ValueError::OutOfRange) => Ok(None),
            Err(ValueError::Malformed) => {
                Err(Error::invalid(format!("{} is not a value of type {}", self.describe(), column_type.data_type())))
            }
        }
    }

    /// How an error message names the literal.
    fn describe(&self) -> String {
        match self {
            Self::Text(text) => quoted(text),
            Self::Bytes(_) => "a binary value".into(),
            Self::Null | Self::Micros(_) => "a time".into(),
        }
    }
}

/// Reads text as a value of `column_type`. The outer error is for a bad date, whose message says how to write one.
fn text_cell<'a>(text: &'a str, column_type: ColumnType, zone: &TimeZone) -> Result<Parsed<'a>> {
    match column_type {
        ColumnType::Binary | ColumnType::Geometry => {
            let bytes = match text.strip_prefix("0x") {
                Some(digits) => wire::hex(digits),
                None => wire::base64(text),
            };
            Ok(bytes.map(|bytes| Cell::Bytes(bytes.into())).ok_or(ValueError::Malformed))
        }
        ColumnType::Timestamp if *zone != TimeZone::UTC => {
            let instant = Instant::parse_value(text, zone)?;
            Ok(Ok(Cell::Int(instant.0)))
        }
        ColumnType::Date | ColumnType::Timestamp => {
            // `Cell::parse` takes a date that no calendar has for null. From a caller, it is a mistake.
            Written::parse(text)?;
            Ok(Cell::parse(column_type, text))
        }
        _ => Ok(Cell::parse(column_type, text)),
    }
}

fn bytes_cell(bytes: &[u8], column_type: ColumnType) -> Parsed<'_> {
    if matches!(column_type, ColumnType::Binary | ColumnType::Geometry) {
        return Ok(Cell::Bytes(bytes.into()));
    }
    let text = std::str::from_utf8(bytes).map_err(|_| ValueError::Malformed)?;
    Cell::parse(column_type, text)
}

fn micros_cell(micros: i64, column_type: ColumnType) -> Parsed<'static> {
    match column_type {
        ColumnType::Timestamp | ColumnType::Time => Ok(Cell::Int(micros)),
        ColumnType::Date => {
            let is_midnight = micros % DAY == 0;
            if !is_midnight {
                return Err(ValueError::OutOfRange);
            }
            Cell::integer(column_type, (micros / DAY).into())
        }
        _ => Err(ValueError::Malformed),
    }
}

/// Converts a caller's array to values of `column_type`. One that no value of that type can equal becomes null.
pub fn coerce(array: &ArrayRef, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let given = array.data_type();
    let wanted = column_type.data_type();
    if *given == wanted {
        return Ok(Arc::clone(array));
    }
    // Arrow's cast is exact in these two cases, and gives null for an integer that does not fit.
    let both_are_text = column_type == ColumnType::Text && matches!(given, DataType::LargeUtf8 | DataType::Utf8View);
    let both_are_integers = given.is_integer() && wanted.is_integer();
    if both_are_text || both_are_integers {
        return Ok(cast(array, &wanted)?);
    }
    let literals = Literal::from_array(array)?;
    let mut builder = ColumnBuilder::new(column_type, literals.len());
    for literal in &literals {
        builder.push(&literal.cell(column_type, zone)?.unwrap_or(Cell::Null));
    }
    builder.finish()
}

/// The microseconds of a timestamp or duration array, rounded down.
pub fn micros(array: &dyn Array) -> Result<Vec<Option<i64>>> {
    let (DataType::Timestamp(unit, _) | DataType::Duration(unit)) = array.data_type() else {
        return Err(Error::invalid(format!("{} is not a time type", array.data_type())));
    };
    let counts = cast_with_options(array, &DataType::Int64, &CastOptions { safe: false, ..Default::default() })?;
    Ok(counts.as_primitive::<Int64Type>().iter().map(|count| Some(to_micros(count?, *unit))).collect())
}

fn to_micros(count: i64, unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => count.saturating_mul(SECOND),
        TimeUnit::Millisecond => count.saturating_mul(1000),
        TimeUnit::Microsecond => count,
        TimeUnit::Nanosecond => count.div_euclid(1000),
    }
}

/// Reads a caller's column of instants. Text, dates and timestamps with no zone are read in `zone`.
pub fn instants(array: &dyn Array, zone: &TimeZone) -> Result<Vec<Instant>> {
    if let DataType::Timestamp(_, array_zone) = array.data_type() {
        let is_wall_clock = array_zone.is_none() && *zone != TimeZone::UTC;
        let instants = micros(array)?.into_iter().map(|value| {
            let micros = value.ok_or_else(null_instant)?;
            if is_wall_clock { wall_clock_instant(micros, zone) } else { Ok(Instant(micros)) }
        });
        return instants.collect();
    }
    let instants = Literal::from_array(array)?.into_iter().map(|literal| match literal {
        Literal::Text(text) => Instant::parse(&text, zone),
        Literal::Null => Err(null_instant()),
        Literal::Bytes(_) | Literal::Micros(_) => {
            Err(Error::invalid(format!("{} is not a type of instant; use a timestamp", array.data_type())))
        }
    });
    instants.collect()
}

/// The instant at which the clocks of `zone` show a timestamp that has no zone. It goes by way of text, so that a
/// time that a clock change skips or repeats is refused as a typed one is.
fn wall_clock_instant(micros: i64, zone: &TimeZone) -> Result<Instant> {
    let wall_clock = TimeZone::UTC.to_datetime(Instant(micros).timestamp()?);
    Instant::parse(&wall_clock.to_string(), zone)
}

fn null_instant() -> Error {
    Error::invalid("an instant is null; give every row one")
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
    fn a_timestamp_without_a_zone_is_read_in_the_zone_of_the_request() {
        let given = TimestampNanosecondArray::from(vec![9 * 3_600_000_000_000 + 1999]);
        assert_eq!(instants(&given, &TimeZone::get("Asia/Tokyo").unwrap()), Ok(vec![Instant(1)]));
    }
}
