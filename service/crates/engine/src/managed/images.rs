//! Values on their way into a managed table: into the column's type, and then into a row image.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::TimeZone;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::error::quoted;
use snapflight_core::literal::Literal;
use snapflight_core::render::Renderer;
use snapflight_core::wire::{Encoding, Hint};
use snapflight_core::{Error, Result, json};

fn strictly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() })
        .map_err(|error| Error::invalid(format!("a value of type {} does not fit: {error}", array.data_type())))
}

/// Digits beyond the column's scale are rounded, half away from zero. Any other value that does not fit is an error.
pub fn convert(array: &ArrayRef, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), column_type.data_type());
    let is_text = matches!(from, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View);
    match column_type {
        _ if *from == DataType::Null => Ok(cast(array, &to)?),
        _ if let DataType::Dictionary(_, values) = from => convert(&cast(array, values)?, column_type, zone),
        ColumnType::Text | ColumnType::Json if !is_text => {
            let renderer = Renderer::new(array)?;
            let spelled = |row| {
                renderer.text(row).map(|text| if column_type == ColumnType::Json { renderer.json(row) } else { text })
            };
            Ok(Arc::new((0..array.len()).map(spelled).collect::<StringArray>()))
        }
        ColumnType::Text => strictly(array, &to),
        _ if is_text => parsed(strictly(array, &DataType::Utf8)?.as_string(), column_type, zone),
        _ if column_type.is_integer() && from.is_numeric() && !from.is_integer() => {
            strictly(&strictly(array, &DataType::Decimal128(38, 0))?, &to)
        }
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Time if from.is_numeric() => {
            Err(Error::invalid(format!("a number is not a value of type {to}; convert it, as with from_unixtime")))
        }
        ColumnType::Time if matches!(from, DataType::Time32(_) | DataType::Time64(_)) => {
            strictly(&strictly(&strictly(array, &DataType::Time64(TimeUnit::Microsecond))?, &DataType::Int64)?, &to)
        }
        _ => strictly(array, &to),
    }
}

fn parsed(texts: &StringArray, column_type: ColumnType, zone: &TimeZone) -> Result<ArrayRef> {
    let mut column = ColumnBuilder::new(column_type, texts.len());
    for text in texts {
        let Some(text) = text else {
            column.push(&Cell::Null);
            continue;
        };
        let misfit = || Error::invalid(format!("{} is not a value of type {}", quoted(text), column_type.data_type()));
        let literal = Literal::Text(match column_type {
            ColumnType::Json if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() => {
                serde_json::Value::from(text).to_string()
            }
            _ => text.trim().to_owned(),
        });
        match literal.cell(column_type, zone).map_err(|_| misfit())? {
            Some(cell) => column.push(&cell),
            // It is a number, with too many digits after the point or before it.
            None => {
                let exact = strictly(&StringArray::from(vec![text.trim()]), &DataType::Decimal256(76, 38));
                let rounded = exact.and_then(|exact| convert(&exact, column_type, zone)).map_err(|_| misfit())?;
                let digits = Renderer::new(&rounded)?.text(0).ok_or_else(misfit)?;
                column.push(&Cell::parse(column_type, &digits).map_err(|_| misfit())?);
            }
        }
    }
    column.finish()
}

/// How [`images`] spells a kind.
pub fn hint(column_type: ColumnType) -> Hint {
    let encoding = match column_type {
        ColumnType::Timestamp | ColumnType::Time => Encoding::Micros,
        ColumnType::Decimal(..) | ColumnType::Unsigned => Encoding::DecimalText,
        ColumnType::Binary | ColumnType::Geometry => Encoding::Base64,
        _ => Encoding::Plain,
    };
    Hint { column_type, encoding }
}

/// Each row as a JSON object that reads back as exactly its values.
pub fn images(names: &[String], columns: &[ArrayRef]) -> Result<Vec<String>> {
    let mut images = vec![String::with_capacity(24 * names.len()); columns.first().map_or(0, |column| column.len())];
    for (index, (name, column)) in names.iter().zip(columns).enumerate() {
        let lead = format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(name.as_str()));
        let column = match column.data_type() {
            DataType::Date32 | DataType::Timestamp(..) | DataType::Duration(_) => cast(column, &DataType::Int64)?,
            DataType::Float32 => cast(column, &DataType::Float64)?,
            _ => Arc::clone(column),
        };
        let plain = ArrayFormatter::try_new(&column, &FormatOptions::new())?;
        for (row, image) in images.iter_mut().enumerate() {
            image.push_str(&lead);
            match column.data_type() {
                _ if column.is_null(row) => image.write_str("null"),
                DataType::Utf8 => json::write_quoted(image, column.as_string::<i32>().value(row)),
                DataType::Binary => {
                    write!(image, "\"{}\"", BASE64_STANDARD.encode(column.as_binary::<i32>().value(row)))
                }
                DataType::Float64
                    if let value = column.as_primitive::<Float64Type>().value(row)
                        && !value.is_finite() =>
                {
                    write!(image, "\"{value}\"")
                }
                _ => write!(image, "{}", plain.value(row)),
            }
            .map_err(Error::internal)?;
        }
    }
    images.iter_mut().for_each(|image| image.push('}'));
    Ok(images)
}

#[cfg(test)]
mod tests {
    use arrow::array::Float64Array;
    use snapflight_core::wire;

    use super::*;

    fn converted(column_type: ColumnType, text: &str) -> Result<ArrayRef> {
        convert(&(Arc::new(StringArray::from(vec![Some(text), None])) as ArrayRef), column_type, &TimeZone::UTC)
    }

    #[test]
    fn an_image_reads_back_as_its_values() {
        for (column_type, text) in [
            (ColumnType::Unsigned, "18446744073709551615"),
            (ColumnType::Decimal(65, 30), "-0.000000000000000000000000000001"),
            (ColumnType::Float, "3.14"),
            (ColumnType::Double, "1e-310"),
            (ColumnType::Double, "-inf"),
            (ColumnType::Date, "1000-01-01"),
            (ColumnType::Timestamp, "9999-12-30 23:59:59.999999"),
            (ColumnType::Time, "-838:59:58.5"),
            (ColumnType::Text, " a\"\\\n\0é "),
            (ColumnType::Json, r#"{"a": ["\n", 1.5]}"#),
            (ColumnType::Binary, "0x00ff"),
            (ColumnType::Boolean, "no"),
        ] {
            let column = converted(column_type, text).unwrap();
            let images = images(&["a\"".into()], std::slice::from_ref(&column)).unwrap();
            let tokens = images.iter().map(|image| json::members(image).next().unwrap().1);
            let cells = tokens.map(|token| wire::decode(column_type, hint(column_type).encoding, token).unwrap());
            assert_eq!(&ColumnBuilder::collect(column_type, cells).unwrap(), &column, "{text}");
        }
    }

    #[test]
    fn only_digits_after_the_point_are_rounded() {
        let shown = |array: Result<ArrayRef>| array.ok().and_then(|array| Renderer::new(&array).unwrap().text(0));
        assert_eq!(shown(converted(ColumnType::Decimal(4, 2), "1.005")).as_deref(), Some("1.01"));
        assert_eq!(shown(converted(ColumnType::Int32, "-2.5")).as_deref(), Some("-3"));
        let half: ArrayRef = Arc::new(Float64Array::from(vec![1.5]));
        assert_eq!(shown(convert(&half, ColumnType::Int64, &TimeZone::UTC)).as_deref(), Some("2"));
        for (column_type, text) in
            [(ColumnType::Decimal(4, 2), "100"), (ColumnType::Int32, "2147483648"), (ColumnType::Date, "2025-02-30")]
        {
            assert_eq!(shown(converted(column_type, text)), None, "{text}");
        }
    }
}
