//! Kafka Connect schemas: what they say of each field's kind and encoding.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use snapflight_core::column_type::ColumnType;
use snapflight_core::wire::{Encoding, Hint};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    #[serde(rename = "type")]
    wire_type: String,
    name: Option<String>,
    field: String,
    fields: Option<Vec<Schema>>,
    parameters: Option<HashMap<String, Value>>,
}

impl Schema {
    pub fn parse(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| format!("its schema is not a Connect schema ({error})"))
    }

    /// The columns, if this is the schema of a record key.
    pub fn key_columns(&self) -> Option<Vec<String>> {
        let is_key = self.name.as_deref().is_some_and(|name| name.ends_with(".Key"));
        is_key.then(|| self.fields.iter().flatten().map(|field| field.field.clone()).collect())
    }

    /// The hints for the fields of an envelope's row images.
    pub fn hints(&self) -> Vec<(String, Hint)> {
        let image = self.fields.iter().flatten().find(|field| matches!(field.field.as_str(), "before" | "after"));
        let is_flattened = self.fields.iter().flatten().any(|field| super::flattened::is_mark(&field.field));
        let fields =
            if is_flattened { Some(self) } else { image }.and_then(|image| image.fields.as_deref()).unwrap_or_default();
        fields.iter().filter_map(|field| Some((field.field.clone(), field.hint()?))).collect()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        self.parameters.as_ref()?.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.parameter(name)?.parse().ok()
    }

    fn hint(&self) -> Option<Hint> {
        use Encoding::{Base64, DecimalBytes, DecimalText, Micros, Millis, Nanos, Plain};
        let logical = self.name.as_deref().unwrap_or("");
        let (column_type, encoding) = match (logical.rsplit('.').next()?, self.wire_type.as_str()) {
            ("Decimal", _) => {
                let scale = self.number("scale")?;
                let precision = self.number("connect.decimal.precision").unwrap_or(if scale == 0 { 38 } else { 65 });
                // Some converters swap the two, and neither can then be trusted.
                (scale <= precision).then_some(())?;
                (ColumnType::decimal(precision, scale), DecimalBytes(scale.try_into().ok()?))
            }
            ("Date" | "IsoDate", _) => (ColumnType::Date, Plain),
            ("Timestamp", _) => (ColumnType::Timestamp, Millis),
            ("MicroTimestamp", _) => (ColumnType::Timestamp, Micros),
            ("NanoTimestamp", _) => (ColumnType::Timestamp, Nanos),
            ("ZonedTimestamp" | "IsoTimestamp", _) => (ColumnType::Timestamp, Plain),
            ("Time", _) => (ColumnType::Time, Millis),
            ("MicroTime", _) => (ColumnType::Time, Micros),
            ("NanoTime", _) => (ColumnType::Time, Nanos),
            ("IsoTime", _) => (ColumnType::Time, Plain),
            ("Bits", _) => (ColumnType::Bits, Plain),
            ("Json", _) => (ColumnType::Json, Plain),
            ("Geometry" | "Point", "struct") => (ColumnType::Geometry, Plain),
            (_, "boolean" | "int8" | "int16" | "int32") => (ColumnType::Int32, Plain),
            (_, "int64") => (ColumnType::Int64, Plain),
            (_, "float" | "float32") => (ColumnType::Float, Plain),
            (_, "double" | "float64") => (ColumnType::Double, Plain),
            (_, "bytes") => (ColumnType::Binary, Base64),
            (_, "string") => (ColumnType::Text, DecimalText),
            _ => return None,
        };
        // With `column.propagate.source.type`, the schema also names the MySQL type.
        let (length, scale) =
            (self.number("__debezium.source.column.length"), self.number("__debezium.source.column.scale"));
        let declared =
            self.parameter("__debezium.source.column.type").and_then(|name| ColumnType::of_mysql(&name, length, scale));
        Some(Hint { column_type: declared.unwrap_or(column_type), encoding })
    }
}
