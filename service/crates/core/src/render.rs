//! Prints Arrow values as text and as JSON, exactly, and in forms that a filter accepts back.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use crate::error::Result;
use crate::instant::{HOUR, MINUTE, SECOND};
use crate::literal;

/// How the values of an array are printed.
enum Form<'a> {
    /// Numbers and booleans, which JSON takes without quotes.
    Number(ArrayFormatter<'a>),
    Text(ArrayFormatter<'a>),
    Hex(ArrayFormatter<'a>),
    /// Durations in microseconds, which are printed as MySQL's `TIME`.
    Duration(Vec<Option<i64>>),
    List {
        offsets: &'a [i32],
        items: Box<Renderer<'a>>,
    },
    Object(Vec<Member<'a>>),
}

/// A column that is printed as a member of JSON objects.
struct Member<'a> {
    quoted_name: String,
    values: Renderer<'a>,
}

/// Prints the values of one array, row by row.
pub struct Renderer<'a> {
    form: Form<'a>,
    nulls: Option<NullBuffer>,
}

impl<'a> Renderer<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        let form = match array.data_type() {
            DataType::Duration(_) => Form::Duration(literal::micros(array)?),
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                Form::List { offsets: list.value_offsets(), items: Box::new(Self::new(list.values())?) }
            }
            DataType::Struct(fields) => {
                let names = fields.iter().map(|field| field.name().as_str());
                Form::Object(members(names, array.as_struct().columns())?)
            }
            DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_) => Form::Hex(formatter(array)?),
            other if other.is_numeric() || *other == DataType::Boolean => Form::Number(formatter(array)?),
            _ => Form::Text(formatter(array)?),
        };
        Ok(Self { form, nulls: array.logical_nulls() })
    }

    /// One renderer for each column.
    pub fn all(columns: &'a [ArrayRef]) -> Result<Vec<Self>> {
        columns.iter().map(|column| Self::new(column)).collect()
    }

    /// The value as text, or `None` for null. A list or a struct is printed as JSON.
    pub fn text(&self, row: usize) -> Option<String> {
        if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return None;
        }
        Some(match &self.form {
            Form::Number(formatter) | Form::Text(formatter) => formatter.value(row).to_string(),
            Form::Hex(formatter) => format!("0x{}", formatter.value(row)),
            Form::Duration(micros) => mysql_time(micros[row]?),
            Form::Object(members) => json_object(members, row),
            Form::List { offsets, items } => {
                let items: Vec<_> = (offsets[row]..offsets[row + 1]).map(|item| items.json(item as usize)).collect();
                format!("[{}]", items.join(","))
            }
        })
    }

    /// The value as JSON. Numbers keep all their digits, and those that JSON lacks, such as NaN, become strings.
    pub fn json(&self, row: usize) -> String {
        let Some(text) = self.text(row) else { return "null".to_owned() };
        let is_json = match self.form {
            Form::List { .. } | Form::Object(_) => true,
            Form::Number(_) => !matches!(text.as_str(), "NaN" | "inf" | "-inf"),
            Form::Text(_) | Form::Hex(_) | Form::Duration(_) => false,
        };
        if is_json { text } else { serde_json::Value::String(text).to_string() }
    }
}

fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>> {
    Ok(ArrayFormatter::try_new(array, &FormatOptions::new())?)
}

/// Pairs each column with its name.
fn members<'a, 'name>(names: impl Iterator<Item = &'name str>, columns: &'a [ArrayRef]) -> Result<Vec<Member<'a>>> {
    let quoted_names = names.map(|name| serde_json::Value::from(name).to_string());
    Ok(quoted_names.zip(Renderer::all(columns)?).map(|(quoted_name, values)| Member { quoted_name, values }).collect())
}

fn json_object(members: &[Member<'_>], row: usize) -> String {
    let printed: Vec<_> =
        members.iter().map(|member| format!("{}:{}", member.quoted_name, member.values.json(row))).collect();
    format!("{{{}}}", printed.join(","))
}

/// Prints each of the first `rows` rows as a JSON object.
pub fn json_rows<'a>(names: impl Iterator<Item = &'a str>, columns: &[ArrayRef], rows: usize) -> Result<Vec<String>> {
    let members = members(names, columns)?;
    Ok((0..rows).map(|row| json_object(&members, row)).collect())
}

/// Prints a duration as MySQL prints a `TIME`.
pub fn mysql_time(micros: i64) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let length = micros.saturating_abs();
    let mut text = format!("{sign}{:02}:{:02}:{:02}", length / HOUR, length / MINUTE % 60, length / SECOND % 60);
    let fraction = length % SECOND;
    if fraction != 0 {
        // Writing to a string cannot fail.
        write!(text, ".{fraction:06}").ok();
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
            (ColumnType::Float, "-inf", r#""-inf""#),
            (ColumnType::Text, "a\"\n", r#""a\"\n""#),
        ] {
            let cell = Cell::parse(column_type, text).unwrap();
            let array = ColumnBuilder::collect(column_type, [cell.clone()]).unwrap();
            assert_eq!(Renderer::new(&array).unwrap().json(0), json);
            assert_eq!(Literal::from_json(json).cell(column_type, &TimeZone::UTC), Ok(Some(cell)));
        }
    }
}
