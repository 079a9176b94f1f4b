//! Writes Arrow rows as the JSON that Kafka Connect's converter would have written.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::arrow_schema::is_flattened;

/// The columns in which the Snowflake connector's tables, once unloaded, hold JSON as text.
const JSON_COLUMNS: [&str; 8] =
    ["record_metadata", "schema", "before", "after", "source", "transaction", "tablechanges", "data_collections"];

/// One JSON object for each row, each on a single line.
pub fn json_rows(batch: RecordBatch) -> Result<Vec<String>, ArrowError> {
    // A flattened event's columns are the table's own, whatever their names.
    let json_columns: &[&str] = if is_flattened(batch.schema_ref().fields()) { &[] } else { &JSON_COLUMNS };
    objects(&batch.into(), json_columns)
}

/// Each struct as an object. In the `json_columns`, a text that holds JSON is written as that JSON.
fn objects(array: &StructArray, json_columns: &[&str]) -> Result<Vec<String>, ArrowError> {
    let mut objects = vec![String::from("{"); array.len()];
    for (index, (field, column)) in array.fields().iter().zip(array.columns()).enumerate() {
        let name = json_string(field.name());
        let separator = if index == 0 { "" } else { "," };
        let mut values = values(column)?;
        if json_columns.iter().any(|json_column| field.name().eq_ignore_ascii_case(json_column))
            && let Some(texts) = column.as_string_opt()
        {
            embed_json(texts, &mut values);
        }
        for (object, value) in objects.iter_mut().zip(values) {
            // Writing to a string cannot fail.
            write!(object, "{separator}{name}:{value}").ok();
        }
    }
    for object in &mut objects {
        object.push('}');
    }
    Ok(objects)
}

/// Replaces the value of each text that holds valid JSON with that JSON, on one line.
fn embed_json(texts: &StringArray, values: &mut [String]) {
    for (text, value) in texts.iter().zip(values) {
        if let Some(text) = text
            && serde_json::from_str::<IgnoredAny>(text).is_ok()
        {
            *value = text.replace('\n', " ");
        }
    }
}

/// Each of an array's values as JSON. Bytes are in Base64, and dates and times are counts of their unit.
fn values(array: &ArrayRef) -> Result<Vec<String>, ArrowError> {
    let mut json: Vec<String> = match array.data_type() {
        DataType::Struct(_) => objects(array.as_struct(), &[])?,
        DataType::List(_) => lists(array.as_list())?,
        DataType::Utf8 => array.as_string::<i32>().iter().map(|text| json_string(text.unwrap_or_default())).collect(),
        DataType::Binary => (array.as_binary::<i32>().iter())
            .map(|bytes| json_string(&BASE64_STANDARD.encode(bytes.unwrap_or_default())))
            .collect(),
        DataType::LargeUtf8 | DataType::Utf8View => return values(&cast(array, &DataType::Utf8)?),
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            return values(&cast(array, &DataType::Binary)?);
        }
        DataType::Dictionary(_, value_type) => return values(&cast(array, value_type)?),
        DataType::Date32 | DataType::Time32(_) => return values(&cast(array, &DataType::Int32)?),
        DataType::Timestamp(..) | DataType::Time64(_) => return values(&cast(array, &DataType::Int64)?),
        _ => printed_values(array)?,
    };
    if let Some(nulls) = array.logical_nulls() {
        for row in (!nulls.inner()).set_indices() {
            json[row] = "null".into();
        }
    }
    Ok(json)
}

fn lists(array: &ListArray) -> Result<Vec<String>, ArrowError> {
    let items = values(array.values())?;
    let items_by_row = array.value_offsets().windows(2).map(|bounds| &items[bounds[0] as usize..bounds[1] as usize]);
    Ok(items_by_row.map(|items| format!("[{}]", items.join(","))).collect())
}

/// The values as Arrow prints them: numbers and booleans bare, and anything else as a string.
fn printed_values(array: &ArrayRef) -> Result<Vec<String>, ArrowError> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::default())?;
    let is_bare = array.data_type().is_numeric() || *array.data_type() == DataType::Boolean;
    let printed = (0..array.len()).map(|row| formatter.value(row).to_string());
    Ok(printed.map(|value| if is_bare { value } else { json_string(&value) }).collect())
}

fn json_string(text: &str) -> String {
    Value::from(text).to_string()
}
