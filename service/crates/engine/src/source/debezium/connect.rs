//! Kafka Connect schemas: what they say of each column's type and encoding.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;
use snapflight_core::column_type::ColumnType;
use snapflight_core::wire::{Encoding, Hint};

use super::flattened::marks_flattened_event;
use crate::log::Hints;

/// The precisions that are assumed for a decimal whose schema states none: without a fraction, and with one.
const ASSUMED_INTEGER_PRECISION: u32 = 38;
const ASSUMED_FRACTIONAL_PRECISION: u32 = 65;

/// The schema of a record, or of one of its fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Schema {
    /// Connect's primitive type, such as `int64` or `struct`.
    #[serde(rename = "type")]
    wire_type: String,
    /// The name of the record or of the logical type, such as `io.debezium.time.MicroTime`.
    name: Option<String>,
    /// The name of the field that this is the schema of.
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
        if !self.name.as_deref()?.ends_with(".Key") {
            return None;
        }
        Some(self.fields().iter().map(|field| field.field.clone()).collect())
    }

    /// The hints for the columns of an event's row images, by column name.
    pub fn hints(&self) -> Hints {
        self.row_columns().iter().filter_map(|column| Some((column.field.clone(), column.hint()?))).collect()
    }

    fn fields(&self) -> &[Self] {
        self.fields.as_deref().unwrap_or_default()
    }

    /// The schemas of the table's columns, if this is the schema of an envelope or of a flattened event.
    fn row_columns(&self) -> &[Self] {
        if self.fields().iter().any(|field| marks_flattened_event(&field.field)) {
            return self.fields();
        }
        let image = self.fields().iter().find(|field| matches!(field.field.as_str(), "before" | "after"));
        image.map(Self::fields).unwrap_or_default()
    }

    fn hint(&self) -> Option<Hint> {
        let mut hint = self.connect_hint()?;
        if let Some(declared) = self.declared_mysql_type() {
            hint.column_type = declared;
        }
        Some(hint)
    }

    /// What the logical type says of a column, or else the primitive type.
    fn connect_hint(&self) -> Option<Hint> {
        let logical_type = self.name.as_deref().unwrap_or("").rsplit('.').next()?;
        let (column_type, encoding) = match (logical_type, self.wire_type.as_str()) {
            ("Decimal", _) => return self.decimal_hint(),
            ("Date" | "IsoDate", _) => (ColumnType::Date, Encoding::Plain),
            ("Timestamp", _) => (ColumnType::Timestamp, Encoding::Millis),
            ("MicroTimestamp", _) => (ColumnType::Timestamp, Encoding::Micros),
            ("NanoTimestamp", _) => (ColumnType::Timestamp, Encoding::Nanos),
            ("ZonedTimestamp" | "IsoTimestamp", _) => (ColumnType::Timestamp, Encoding::Plain),
            ("Time", _) => (ColumnType::Time, Encoding::Millis),
            ("MicroTime", _) => (ColumnType::Time, Encoding::Micros),
            ("NanoTime", _) => (ColumnType::Time, Encoding::Nanos),
            ("IsoTime", _) => (ColumnType::Time, Encoding::Plain),
            ("Bits", _) => (ColumnType::Bits, Encoding::Plain),
            ("Json", _) => (ColumnType::Json, Encoding::Plain),
            ("Geometry" | "Point", "struct") => (ColumnType::Geometry, Encoding::Plain),
            (_, "boolean" | "int8" | "int16" | "int32") => (ColumnType::Int32, Encoding::Plain),
            (_, "int64") => (ColumnType::Int64, Encoding::Plain),
            (_, "float" | "float32") => (ColumnType::Float, Encoding::Plain),
            (_, "double" | "float64") => (ColumnType::Double, Encoding::Plain),
            (_, "bytes") => (ColumnType::Binary, Encoding::Base64),
            // If other evidence shows the column to be a decimal, then a plain string holds its digits.
            (_, "string") => (ColumnType::Text, Encoding::DecimalText),
            _ => return None,
        };
        Some(Hint { column_type, encoding })
    }

    fn decimal_hint(&self) -> Option<Hint> {
        let scale = self.number_parameter("scale")?;
        let assumed_precision = if scale == 0 { ASSUMED_INTEGER_PRECISION } else { ASSUMED_FRACTIONAL_PRECISION };
        let precision = self.number_parameter("connect.decimal.precision").unwrap_or(assumed_precision);
        if scale > precision {
            // Some converters swap the two, and neither can then be trusted.
            return None;
        }
        let encoding = Encoding::DecimalBytes(scale.try_into().ok()?);
        Some(Hint { column_type: ColumnType::decimal(precision, scale), encoding })
    }

    /// The column's type in MySQL, which the schema names when `column.propagate.source.type` is set.
    fn declared_mysql_type(&self) -> Option<ColumnType> {
        let name = self.parameter("__debezium.source.column.type")?;
        let length = self.number_parameter("__debezium.source.column.length");
        let scale = self.number_parameter("__debezium.source.column.scale");
        ColumnType::of_mysql(&name, length, scale)
    }

    fn parameter(&self, name: &str) -> Option<String> {
        match self.parameters.as_ref()?.get(name)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    fn number_parameter(&self, name: &str) -> Option<u32> {
        self.parameter(name)?.parse().ok()
    }
}
