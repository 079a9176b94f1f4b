//! Arrow values as text and as JSON, exactly, and in forms that a filter accepts back.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::instant::{HOUR, MINUTE, SECOND};
use crate::{Result, literal};

enum Form<'a> {
    Number(ArrayFormatter<'a>),
    Text(ArrayFormatter<'a>),
    Hex(ArrayFormatter<'a>),
    Duration(Vec<Option<i64>>),
    List(&'a [i32], Box<Renderer<'a>>),
    /// Each member's name, in quotes.
    Object(Vec<(String, Renderer<'a>)>),
}

pub struct Renderer<'a> {
    form: Form<'a>,
    nulls: Option<NullBuffer>,
}

impl<'a> Renderer<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let formatter = || ArrayFormatter::try_new(array, &FormatOptions::new());
        let form = match array.data_type() {
            DataType::Duration(_) => Form::Duration(literal::micros(array)?),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Form::List(list.value_offsets(), Box::new(Self::new(list.values())?))
            }
            DataType::Struct(fields) => {
                let names = fields.iter().map(|field| serde_json::Value::from(field.name().as_str()).to_string());
                Form::Object(names.zip(Self::all(array.as_struct().columns())?).collect())
            }
            DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => Form::Hex(formatter()?),
            other if other.is_numeric() || *other == DataType::Boolean => Form::Number(formatter()?),
            _ => Form::Text(formatter()?),
        };
        Ok(Self { form, nulls: array.logical_nulls() })
    }

    pub fn all(columns: &'a [ArrayRef]) -> Result<Vec<Self>> {
        columns.iter().map(|column| Self::new(column)).collect()
    }

    /// `None` for null.
    pub fn text(&self, row: usize) -> Option<String> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.form {
            Form::Number(formatter) | Form::Text(formatter) => formatter.value(row).to_string(),
            Form::Hex(formatter) => format!("0x{}", formatter.value(row)),
            Form::Duration(micros) => mysql_time(micros[row]?),
            Form::Object(members) => {
                let members: Vec<_> =
                    members.iter().map(|(name, values)| format!("{name}:{}", values.json(row))).collect();
                format!("{{{}}}", members.join(","))
            }
            Form::List(offsets, items) => {
                let items: Vec<_> = (offsets[row]..offsets[row + 1]).map(|item| items.json(item as usize)).collect();
                format!("[{}]", items.join(","))
            }
        })
    }

    /// Numbers keep all their digits. Those that JSON lacks, such as NaN, become strings.
    pub fn json(&self, row: usize) -> String {
        match (self.text(row), &self.form) {
            (None, _) => "null".to_owned(),
            (Some(text), Form::List(..) | Form::Object(_)) => text,
            (Some(text), Form::Number(_)) if !text.ends_with(['N', 'f']) => text,
            (Some(text), _) => serde_json::Value::String(text).to_string(),
        }
    }
}

/// Each row as a JSON object.
pub fn json_rows<'a>(names: impl Iterator<Item = &'a str>, columns: &[ArrayRef], rows: usize) -> Result<Vec<String>> {
    let names: Vec<String> = names.map(|name| serde_json::Value::from(name).to_string()).collect();
    let columns = Renderer::all(columns)?;
    let object = |row| {
        let members: Vec<_> =
            names.iter().zip(&columns).map(|(name, column)| format!("{name}:{}", column.json(row))).collect();
        format!("{{{}}}", members.join(","))
    };
    Ok((0..rows).map(object).collect())
}

/// A TIME as MySQL prints it.
pub fn mysql_time(micros: i64) -> String {
    let (sign, length) = (if micros < 0 { "-" } else { "" }, micros.saturating_abs());
    let mut text = format!("{sign}{:02}:{:02}:{:02}", length / HOUR, length / MINUTE % 60, length / SECOND % 60);
    if length % SECOND != 0 {
        write!(text, ".{:06}", length % SECOND).ok();
    }
    text
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::cell::{Cell, ColumnBuilder};
    use crate::column_type::ColumnType;
    use crate::literal::Literal;

    #[test]
    fn a_rendered_value_reads_back_as_itself() {
        for (column_type, text, json) in [
            (ColumnType::Decimal(65, 30), "0.000000000000000000000000000001", "0.000000000000000000000000000001"),
            (ColumnType::Time, "-100:00:00.5", r#""-100:00:00.500000""#),
            (ColumnType::Timestamp, "2025-10-21 09:00:00.000001", r#""2025-10-21T09:00:00.000001Z""#),
            (ColumnType::Binary, "hi", r#""0x6869""#),
            (ColumnType::Double, "inf", r#""inf""#),
            (ColumnType::Text, "a\"\n", r#""a\"\n""#),
        ] {
            let cell = Cell::parse(column_type, text).unwrap();
            let array = ColumnBuilder::collect(column_type, [cell.clone()]).unwrap();
            assert_eq!(Renderer::new(&array).unwrap().json(0), json);
            assert_eq!(Literal::from_json(json).cell(column_type, &TimeZone::UTC), Ok(Some(cell)));
        }
    }
}
