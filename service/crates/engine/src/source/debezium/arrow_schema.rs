//! Derives a Kafka Connect schema for Arrow rows, so that their types survive being written as JSON.

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use serde_json::{Value, json};

use super::flattened::marks_flattened_event;

/// Whether rows with these fields are flattened events.
pub fn is_flattened(fields: &Fields) -> bool {
    fields.iter().any(|field| marks_flattened_event(field.name()))
}

/// The Connect schema of rows with these fields, as JSON, or `None` if their images are not typed columns.
/// `avro_schema` is the schema that the rows were written with, which may name Connect's logical types.
///
/// The schema describes only the table's columns, since nothing else is read from it.
pub fn connect_schema(fields: &Fields, avro_schema: Option<&str>) -> Option<String> {
    let avro: Value = avro_schema.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    if is_flattened(fields) {
        return Some(json!({"name": avro["connect.name"], "fields": connect_fields(fields, &avro)}).to_string());
    }
    let (_, image) = fields.find("after").or(fields.find("before"))?;
    let DataType::Struct(columns) = image.data_type() else { return None };
    // In Avro, the first image defines the row's record, and the second only names it.
    let avro_images = [avro_field_type(&avro, "before"), avro_field_type(&avro, "after")];
    let avro_row = avro_images.into_iter().find(|image| image.is_object()).unwrap_or(&Value::Null);
    Some(json!({"fields": [{"field": "after", "fields": connect_fields(columns, avro_row)}]}).to_string())
}

fn connect_fields(fields: &Fields, avro_record: &Value) -> Vec<Value> {
    fields.iter().map(|field| connect_field(field, avro_field_type(avro_record, field.name()))).collect()
}

/// What the Avro type says of the logical type and its parameters goes before what the Arrow type implies.
fn connect_field(field: &Field, avro_type: &Value) -> Value {
    let mut parameters = avro_type["connect.parameters"].as_object().cloned().unwrap_or_default();
    if let DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) = field.data_type() {
        parameters.entry("scale").or_insert(json!(scale));
        parameters.entry("connect.decimal.precision").or_insert(json!(precision));
    }
    let name = avro_type["connect.name"].as_str().unwrap_or(logical_type(field.data_type()));
    json!({"field": field.name(), "type": wire_type(field.data_type()), "name": name, "parameters": parameters})
}

/// Connect's primitive type for an Arrow type. It is empty where there is none.
fn wire_type(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean | DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Date32 => "int32",
        DataType::Int64 | DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) => "int64",
        DataType::Float32 => "float",
        DataType::Float64 => "double",
        DataType::Binary | DataType::FixedSizeBinary(_) | DataType::Decimal128(..) | DataType::Decimal256(..) => {
            "bytes"
        }
        DataType::Utf8 => "string",
        DataType::Struct(_) => "struct",
        _ => "",
    }
}

/// The last part of the name of the logical type for an Arrow type. It is empty where there is none.
fn logical_type(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Decimal128(..) | DataType::Decimal256(..) => "Decimal",
        DataType::Date32 => "Date",
        DataType::Timestamp(unit, _) => match unit {
            TimeUnit::Second => "",
            TimeUnit::Millisecond => "Timestamp",
            TimeUnit::Microsecond => "MicroTimestamp",
            TimeUnit::Nanosecond => "NanoTimestamp",
        },
        DataType::Time32(unit) | DataType::Time64(unit) => match unit {
            TimeUnit::Second => "",
            TimeUnit::Millisecond => "Time",
            TimeUnit::Microsecond => "MicroTime",
            TimeUnit::Nanosecond => "NanoTime",
        },
        _ => "",
    }
}

/// The type of a field of an Avro record, or `Null` if there is no such field. Of a union, it is the first member that
/// is not `"null"`.
fn avro_field_type<'a>(record: &'a Value, name: &str) -> &'a Value {
    let mut fields = record["fields"].as_array().into_iter().flatten();
    let Some(field) = fields.find(|field| field["name"] == name) else { return &Value::Null };
    let declared = &field["type"];
    let mut union_members = declared.as_array().into_iter().flatten();
    union_members.find(|member| *member != "null").unwrap_or(declared)
}
