//! What must be known of a field, beside its JSON, to read its values.

use serde::{Deserialize, Serialize};

use crate::column_type::ColumnType;

/// What a value's JSON form leaves open: the unit of a time, or the spelling of a decimal or of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Nothing is known. A value that cannot be read without more is malformed.
    Plain,
    Millis,
    Micros,
    Nanos,
    DecimalText,
    /// A decimal with this scale, as the base64 of its big-endian unscaled integer.
    DecimalBytes(u8),
    Base64,
    Hex,
    /// The value is MySQL's own, with none of a connector's quirks. A time is in microseconds, a decimal is text, bytes
    /// are base64, and JSON is as MySQL prints it.
    Exact,
}

/// What a Kafka Connect schema says of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hint {
    #[serde(rename = "kind")]
    pub column_type: ColumnType,
    pub encoding: Encoding,
}
