//! Writes the rows of a managed table as row images, the JSON that a segment stores.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use snapflight_core::column_type::ColumnType;
use snapflight_core::wire::{Encoding, Hint};
use snapflight_core::{Error, Result, json};

/// About how long a column's name and value are in an image.
const TYPICAL_MEMBER_BYTES: usize = 24;

/// Says how [`images`] spells the values of a column type, so that they can be read back.
pub(super) fn hint(column_type: ColumnType) -> Hint {
    let encoding = match column_type {
        ColumnType::Timestamp | ColumnType::Time => Encoding::Micros,
        ColumnType::Decimal(..) | ColumnType::Unsigned => Encoding::DecimalText,
        ColumnType::Binary | ColumnType::Geometry => Encoding::Base64,
        _ => Encoding::Plain,
    };
    Hint { column_type, encoding }
}

/// Writes each row as a JSON object that reads back as exactly its values.
pub(crate) fn images(names: &[String], columns: &[ArrayRef]) -> Result<Vec<String>> {
    let rows = columns.first().map_or(0, |column| column.len());
    let mut images = vec![String::with_capacity(TYPICAL_MEMBER_BYTES * names.len()); rows];
    for (index, (name, column)) in names.iter().zip(columns).enumerate() {
        let separator = if index == 0 { '{' } else { ',' };
        let member_start = format!("{separator}{}:", serde_json::Value::from(name.as_str()));
        let column = match column.data_type() {
            DataType::Date32 | DataType::Timestamp(..) | DataType::Duration(_) => cast(column, &DataType::Int64)?,
            DataType::Float32 => cast(column, &DataType::Float64)?,
            _ => Arc::clone(column),
        };
        let formatter = ArrayFormatter::try_new(&column, &FormatOptions::new())?;
        for (row, image) in images.iter_mut().enumerate() {
            image.push_str(&member_start);
            write_value(image, &column, &formatter, row).map_err(Error::internal)?;
        }
    }
    for image in &mut images {
        image.push('}');
    }
    Ok(images)
}

fn write_value(image: &mut String, column: &ArrayRef, formatter: &ArrayFormatter<'_>, row: usize) -> std::fmt::Result {
    if column.is_null(row) {
        return image.write_str("null");
    }
    match column.data_type() {
        DataType::Utf8 => json::write_quoted(image, column.as_string::<i32>().value(row)),
        DataType::Binary => write!(image, "\"{}\"", BASE64_STANDARD.encode(column.as_binary::<i32>().value(row))),
        // JSON has no number for infinity or NaN.
        DataType::Float64
            if let value = column.as_primitive::<Float64Type>().value(row)
                && !value.is_finite() =>
        {
            write!(image, "\"{value}\"")
        }
        _ => write!(image, "{}", formatter.value(row)),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use jiff::tz::TimeZone;
    use snapflight_core::cell::ColumnBuilder;
    use snapflight_core::wire;

    use super::*;
    use crate::managed::conversion::convert;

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
}
