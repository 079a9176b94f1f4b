//! Events that are handed to the engine, from Kafka or by a push, and not found in files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use snapflight_core::{Error, Instant, Result};

use super::arrow_json::json_rows;
use super::arrow_schema::connect_schema;
use crate::log::Gap;

/// Deliveries that are committed together, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub deliveries: Vec<Delivery>,
    pub claim: WatermarkClaim,
    /// The next offset to read, by origin.
    pub offsets: BTreeMap<String, u64>,
    /// The messages that were gone before they could be read.
    pub gaps: Vec<Gap>,
    /// The files whose rejects this batch answers.
    pub cleared: Vec<String>,
}

/// How far a batch shows the source's changes to have arrived.
#[derive(Clone, Copy, Debug, Default)]
pub enum WatermarkClaim {
    /// The batch comes in the binlog's order, so everything up to its own last event has arrived.
    #[default]
    InOrder,
    /// Everything up to this instant has arrived. With `None`, the batch does not move the watermark.
    UpTo(Option<Instant>),
}

/// Messages of one origin, in order. Rejected messages are stored in this form.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// The origin is `<topic>+<partition>`, or `push`.
    pub origin: String,
    pub messages: Vec<Message>,
}

/// A message, whose value is anything that a change file may hold: one event, or many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    /// The offset orders the messages of one origin, where their coordinates do not.
    pub offset: u64,
    /// The record's key, as JSON.
    pub key: Option<String>,
    /// The Connect schema, unless the value carries its own.
    pub schema: Option<Arc<str>>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub value: Bytes,
    /// Why the value could not be turned into JSON. A message with a problem is rejected unread.
    pub problem: Option<String>,
}

impl Message {
    /// A message with an event for each row. The batch has one column of JSON texts, or the columns of envelopes.
    pub fn of_batch(batch: RecordBatch) -> Result<Self> {
        let schema = connect_schema(batch.schema_ref().fields(), None).map(Arc::from);
        let records = match batch.columns() {
            [only] if !only.data_type().is_nested() => {
                let texts = cast(only, &DataType::Utf8).map_err(unusable_batch)?;
                RecordBatch::try_from_iter([("payload", texts)])?
            }
            _ => batch,
        };
        let lines = json_rows(records).map_err(unusable_batch)?.join("\n");
        Ok(Self { schema, value: lines.into(), ..Self::default() })
    }
}

fn unusable_batch(error: ArrowError) -> Error {
    Error::invalid(format!("the batch cannot be read as events: {error}"))
}

fn to_base64<S: Serializer>(value: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(value))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let text = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(text).map(Bytes::from).map_err(serde::de::Error::custom)
}
