//! Arrow rows as the JSON that Kafka Connect's converter would have written, with a Connect schema for their types.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// The columns in which the Snowflake connector's tables, once unloaded, hold JSON as text.
const JSON_COLUMNS: [&str; 7] =
    ["record_metadata", "schema", "before", "after", "source", "transaction", "tablechanges"];

/// Each of an array's values as JSON.
fn values(array: &ArrayRef) -> Result<Vec<String>, ArrowError> {
    let text = |text: &str| Value::from(text).to_string();
    let mut all: Vec<String> = match array.data_type() {
        DataType::Struct(_) => objects(array.as_struct(), |_| false)?,
        DataType::List(_) => {
            let (items, offsets) = (values(array.as_list::<i32>().values())?, array.as_list::<i32>().value_offsets());
            offsets
                .windows(2)
                .map(|ends| format!("[{}]", items[ends[0] as usize..ends[1] as usize].join(",")))
                .collect()
        }
        DataType::Utf8 => array.as_string::<i32>().iter().map(|value| text(value.unwrap_or(""))).collect(),
        DataType::Binary => {
            array.as_binary::<i32>().iter().map(|value| text(&BASE64_STANDARD.encode(value.unwrap_or(&[])))).collect()
        }
        DataType::LargeUtf8 | DataType::Utf8View => return values(&cast(array, &DataType::Utf8)?),
        DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            return values(&cast(array, &DataType::Binary)?);
        }
        DataType::Dictionary(_, words) => return values(&cast(array, words)?),
        DataType::Date32 | DataType::Time32(_) => return values(&cast(array, &DataType::Int32)?),
        DataType::Timestamp(..) | DataType::Time64(_) => return values(&cast(array, &DataType::Int64)?),
        other => {
            let (formatter, is_bare) = (
                ArrayFormatter::try_new(array, &Default::default())?,
                other.is_numeric() || *other == DataType::Boolean,
            );
            let printed = (0..array.len()).map(|row| formatter.value(row).to_string());
            printed.map(|value| if is_bare { value } else { text(&value) }).collect()
        }
    };
    if let Some(nulls) = array.logical_nulls() {
        (!nulls.inner()).set_indices().for_each(|row| all[row] = "null".into());
    }
    Ok(all)
}

fn objects(array: &StructArray, holds_json: impl Fn(&Field) -> bool) -> Result<Vec<String>, ArrowError> {
    let mut objects = vec![String::from("{"); array.len()];
    for (index, (field, column)) in array.fields().iter().zip(array.columns()).enumerate() {
        let (name, comma) = (Value::from(field.name().as_str()).to_string(), if index == 0 { "" } else { "," });
        let texts = column.as_string_opt::<i32>().filter(|_| holds_json(field));
        for (row, (object, value)) in objects.iter_mut().zip(values(column)?).enumerate() {
            let inner = texts.filter(|texts| texts.is_valid(row)).map(|texts| texts.value(row));
            let inner = inner.filter(|inner| serde_json::from_str::<IgnoredAny>(inner).is_ok());
            write!(object, "{comma}{name}:{}", inner.map_or(value, |inner| inner.replace('\n', " "))).ok();
        }
    }
    objects.iter_mut().for_each(|object| object.push('}'));
    Ok(objects)
}

fn is_flattened(fields: &Fields) -> bool {
    fields.iter().any(|field| super::flattened::is_mark(field.name()))
}

/// One JSON object for each row.
pub fn rows(batch: RecordBatch) -> Result<Vec<String>, ArrowError> {
    let is_envelope = !is_flattened(batch.schema_ref().fields());
    objects(&batch.into(), |field| {
        is_envelope && JSON_COLUMNS.iter().any(|name| field.name().eq_ignore_ascii_case(name))
    })
}

/// The member of an Avro union that is not null.
fn avro_type(declared: &Value) -> &Value {
    declared.as_array().and_then(|members| members.iter().find(|member| *member != "null")).unwrap_or(declared)
}

fn avro_field<'a>(record: &'a Value, name: &str) -> &'a Value {
    let field = record["fields"].as_array().and_then(|fields| fields.iter().find(|field| field["name"] == name));
    field.map_or(&Value::Null, |field| avro_type(&field["type"]))
}

fn connect_field(field: &Field, avro: &Value) -> Value {
    let by_unit = |unit: &TimeUnit, names: [&'static str; 3]| match unit {
        TimeUnit::Second => "",
        TimeUnit::Millisecond => names[0],
        TimeUnit::Microsecond => names[1],
        TimeUnit::Nanosecond => names[2],
    };
    let mut parameters = avro["connect.parameters"].as_object().cloned().unwrap_or_default();
    let (wire_type, name) = match field.data_type() {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            parameters.entry("scale").or_insert(json!(scale));
            parameters.entry("connect.decimal.precision").or_insert(json!(precision));
            ("bytes", "Decimal")
        }
        DataType::Date32 => ("int32", "Date"),
        DataType::Timestamp(unit, _) => ("int64", by_unit(unit, ["Timestamp", "MicroTimestamp", "NanoTimestamp"])),
        DataType::Time32(unit) | DataType::Time64(unit) => ("int64", by_unit(unit, ["Time", "MicroTime", "NanoTime"])),
        DataType::Boolean | DataType::Int8 | DataType::Int16 | DataType::Int32 => ("int32", ""),
        DataType::Int64 => ("int64", ""),
        DataType::Float32 => ("float", ""),
        DataType::Float64 => ("double", ""),
        DataType::Binary | DataType::FixedSizeBinary(_) => ("bytes", ""),
        DataType::Utf8 => ("string", ""),
        DataType::Struct(_) => ("struct", ""),
        _ => ("", ""),
    };
    let name = avro["connect.name"].as_str().unwrap_or(name);
    json!({"field": field.name(), "type": wire_type, "name": name, "parameters": parameters})
}

/// The Connect schema for [`rows`], unless they carry their own. `avro` is the schema that they were written with.
pub fn connect_schema(fields: &Fields, avro: Option<&str>) -> Option<String> {
    let avro: Value = avro.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let described = |fields: &Fields, record: &Value| -> Vec<Value> {
        fields.iter().map(|field| connect_field(field, avro_field(record, field.name()))).collect()
    };
    if is_flattened(fields) {
        return Some(json!({"name": avro["connect.name"], "fields": described(fields, &avro)}).to_string());
    }
    let DataType::Struct(columns) = fields.find("after").or(fields.find("before"))?.1.data_type() else { return None };
    // The first image defines the record, and the second only names it.
    let record = ["before", "after"].map(|image| avro_field(&avro, image)).into_iter().find(|image| image.is_object());
    Some(
        json!({"fields": [{"field": "after", "fields": described(columns, record.unwrap_or(&Value::Null))}]})
            .to_string(),
    )
}
