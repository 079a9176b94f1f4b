//! Converts values to the type of the managed column that they are written to.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, TimeUnit};
use jiff::tz::TimeZone;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::error::quoted;
use snapflight_core::literal::Literal;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Result, wire};

/// Digits beyond the column's scale are rounded, half away from zero. Any other value that does not fit is an error.
pub fn convert(array: &ArrayRef, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let from = array.data_type();
    let to = column_type.data_type();
    let type_name = || sql_type_name(column_type);
    match from {
        DataType::Null => return Ok(cast(array, &to)?),
        DataType::Dictionary(_, values) => return convert(&cast(array, values)?, column_type, zone),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => {
            let texts = cast_exactly(array, &DataType::Utf8)?;
            return if column_type == ColumnType::Text {
                Ok(texts)
            } else {
                parse(texts.as_string(), column_type, zone)
            };
        }
        _ => {}
    }
    match column_type {
        ColumnType::Text | ColumnType::Json => render(array, column_type),
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Time if from.is_numeric() => Err(Error::invalid(
            format!("a number is not a value of type {}; convert it, as with from_unixtime", type_name()),
        )),
        ColumnType::Time if matches!(from, DataType::Time32(_) | DataType::Time64(_)) => {
            let micros = cast_exactly(array, &DataType::Time64(TimeUnit::Microsecond))?;
            cast_exactly(&cast_exactly(&micros, &DataType::Int64)?, &to)
        }
        // Arrow truncates a fraction on its way to an integer, and rounds it on its way to a decimal.
        _ if column_type.is_integer() && from.is_numeric() && !from.is_integer() => {
            cast_to_column(&cast_exactly(array, &DataType::Decimal128(38, 0))?, column_type)
        }
        _ => cast_to_column(array, column_type),
    }
}

/// A column's type as CREATE TABLE spells it.
pub fn sql_type_name(column_type: ColumnType) -> String {
    let name = match column_type {
        ColumnType::Decimal(precision, scale) => return format!("NUMBER({precision},{scale})"),
        ColumnType::Int32 | ColumnType::Int64 => "INT",
        ColumnType::Unsigned | ColumnType::Bits => "BIGINT UNSIGNED",
        ColumnType::Float | ColumnType::Double => "FLOAT",
        ColumnType::Date => "DATE",
        ColumnType::Timestamp => "TIMESTAMP",
        ColumnType::Time => "TIME",
        ColumnType::Text => "VARCHAR",
        ColumnType::Json => "VARIANT",
        ColumnType::Binary | ColumnType::Geometry => "BINARY",
        ColumnType::Boolean => "BOOLEAN",
    };
    name.to_owned()
}

/// The error names the first value that does not fit.
fn cast_to_column(array: &ArrayRef, column_type: ColumnType) -> Result<ArrayRef> {
    let to = column_type.data_type();
    cast_exactly(array, &to).map_err(|error| {
        let unfit_row =
            (0..array.len()).find(|row| array.is_valid(*row) && cast_exactly(&array.slice(*row, 1), &to).is_err());
        match unfit_row.and_then(|row| Renderer::new(array).ok()?.text(row)) {
            Some(value) => {
                Error::invalid(format!("{} does not fit type {}", quoted(&value), sql_type_name(column_type)))
            }
            None => error,
        }
    })
}

/// A value that does not fit is an error, and not null.
fn cast_exactly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
        .map_err(|error| Error::invalid(format!("a value of type {} does not fit: {error}", array.data_type())))
}

fn render(array: &ArrayRef, column_type: ColumnType) -> Result<ArrayRef> {
    let renderer = Renderer::new(array)?;
    let rendered = (0..array.len()).map(|row| {
        let text = renderer.text(row)?;
        Some(if column_type == ColumnType::Json { renderer.json(row) } else { text })
    });
    Ok(Arc::new(rendered.collect::<StringArray>()))
}

fn parse(texts: &StringArray, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::new(column_type, texts.len());
    for text in texts {
        let Some(text) = text else {
            column.push(&Cell::Null);
            continue;
        };
        let unfit = || not_a_value(text, column_type);
        match literal_of(text, column_type).cell(column_type, zone).map_err(|_| unfit())? {
            Some(cell) => column.push(&cell),
            // The text is a number with too many digits, after the point or before it.
            None => {
                let digits = rounded(text.trim(), column_type, zone).ok_or_else(unfit)?;
                column.push(&Cell::parse(column_type, &digits).map_err(|_| unfit())?);
            }
        }
    }
    column.finish()
}

fn not_a_value(text: &str, column_type: ColumnType) -> Error {
    let remedy = match column_type {
        ColumnType::Date => "; write it like 2025-10-21, or give the file format a DATE_FORMAT",
        ColumnType::Timestamp => "; write it like 2025-10-21 09:00:00, or give the file format a TIMESTAMP_FORMAT",
        ColumnType::Time => "; write it like 21:30:00, or give the file format a TIME_FORMAT",
        ColumnType::Binary => "; write it in hex",
        _ if column_type.data_type().is_numeric() && text.contains(',') => "; write it like 1234.5, with no comma",
        _ => "",
    };
    Error::invalid(format!("{} is not a value of type {}{remedy}", quoted(text), sql_type_name(column_type)))
}

/// A text that is not JSON goes into a JSON column as a JSON string. One for a binary column is hex if it can be.
fn literal_of(text: &str, column_type: ColumnType) -> Literal {
    if column_type == ColumnType::Binary
        && let Some(bytes) = wire::hex(text.trim())
    {
        return Literal::Bytes(bytes);
    }
    if column_type == ColumnType::Json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
        return Literal::Text(serde_json::Value::from(text).to_string());
    }
    Literal::Text(text.trim().to_owned())
}

/// Rounds a number to the column's scale. Gives `None` if it is too large for the column.
fn rounded(number: &str, column_type: ColumnType, zone: &TimeZone) -> Option<String> {
    let exact = cast_exactly(&StringArray::from(vec![number]), &DataType::Decimal256(76, 38)).ok()?;
    let rounded = convert(&exact, column_type, zone).ok()?;
    Renderer::new(&rounded).ok()?.text(0)
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;

    use super::*;

    fn converted(array: impl Array + 'static, column_type: ColumnType) -> Option<String> {
        let array = convert(&(Arc::new(array) as ArrayRef), column_type, &TimeZone::UTC).ok()?;
        Renderer::new(&array).unwrap().text(0)
    }

    #[test]
    fn only_digits_after_the_point_are_rounded() {
        for (column_type, text, expected) in [
            (ColumnType::Decimal(4, 2), "1.005", Some("1.01")),
            (ColumnType::Int32, "-2.5", Some("-3")),
            (ColumnType::Decimal(4, 2), "100", None),
            (ColumnType::Int32, "2147483648", None),
            (ColumnType::Date, "2025-02-30", None),
        ] {
            assert_eq!(converted(StringArray::from(vec![text]), column_type).as_deref(), expected, "{text}");
        }
        assert_eq!(converted(Float64Array::from(vec![1.5]), ColumnType::Int64).as_deref(), Some("2"));
    }
}
