//! Events that are handed to the engine, from Kafka or by a push, and not found in files.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use futures::future::try_join_all;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use snapflight_core::{Error, Instant, Result};

use super::collector::{Collected, collect_messages};
use super::{arrow_json, store};
use crate::context::Context;
use crate::log::Log;
use crate::log::format::{self, Commit, Gap};

/// A delivery is shared among the cores in parts of about this size.
const PART_BYTES: usize = 4 << 20;

/// Anything that a change file may hold: one event, or many.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Message {
    /// Orders the messages of one origin, where their coordinates do not.
    pub offset: u64,
    /// The record's key, as JSON.
    pub key: Option<String>,
    /// The Connect schema, unless the value carries its own.
    pub schema: Option<Arc<str>>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub value: Bytes,
    /// Why the value could not be turned into JSON.
    pub problem: Option<String>,
}

fn to_base64<S: Serializer>(value: &Bytes, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&BASE64_STANDARD.encode(value))
}

fn from_base64<'de, D: Deserializer<'de>>(input: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(input)?).map(Bytes::from).map_err(serde::de::Error::custom)
}

impl Message {
    /// From one column of JSON texts, or from the columns of envelopes.
    pub fn of_batch(batch: RecordBatch) -> Result<Self> {
        let unusable = |error| Error::invalid(format!("the batch cannot be read as events: {error}"));
        let schema = arrow_json::connect_schema(batch.schema_ref().fields(), None).map(Into::into);
        let batch = match batch.columns() {
            [only] if !only.data_type().is_nested() => RecordBatch::try_from_iter([(
                "payload",
                arrow::compute::cast(only, &arrow::datatypes::DataType::Utf8).map_err(unusable)?,
            )])?,
            _ => batch,
        };
        Ok(Self { schema, value: arrow_json::rows(batch).map_err(unusable)?.join("\n").into(), ..Self::default() })
    }
}

/// Messages of one origin, in order.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// `<topic>+<partition>`, or `push`.
    pub origin: String,
    pub messages: Vec<Message>,
}

/// How far a batch shows the source's changes to have arrived.
#[derive(Clone, Copy, Debug, Default)]
pub enum WatermarkClaim {
    /// It comes in the binlog's order, so up to its own last event.
    #[default]
    InOrder,
    UpTo(Option<Instant>),
}

/// What is committed together, or not at all.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub deliveries: Vec<Delivery>,
    pub claim: WatermarkClaim,
    /// The next offset to read, by origin.
    pub offsets: BTreeMap<String, u64>,
    pub gaps: Vec<Gap>,
    /// The files whose rejects this batch answers.
    pub cleared: Vec<String>,
}

fn parts(deliveries: &[Delivery]) -> Vec<Vec<Delivery>> {
    let (mut parts, mut bytes): (Vec<Vec<Delivery>>, _) = (Vec::new(), PART_BYTES);
    for (delivery, message) in
        deliveries.iter().flat_map(|delivery| std::iter::repeat(delivery).zip(&delivery.messages))
    {
        if bytes >= PART_BYTES {
            parts.push(Vec::new());
            bytes = 0;
        }
        bytes += message.value.len();
        let Some(part) = parts.last_mut() else { continue };
        match part.last_mut() {
            Some(last) if last.origin == delivery.origin => last.messages.push(message.clone()),
            _ => part.push(Delivery { origin: delivery.origin.clone(), messages: vec![message.clone()] }),
        }
    }
    parts
}

/// Returns once the batch is durable. A message that cannot be read is stored whole, and its table flagged.
pub async fn append(context: &Context, log: &mut Log, batch: &Batch) -> Result<()> {
    loop {
        // What is lost of a stream lies after what had all arrived.
        let (folder, safe_until) = (log.folder().clone(), log.state.watermark.unwrap_or(Instant::MIN));
        let write = async |part: Vec<Delivery>| {
            let mut collected: Collected = context.compute(move || collect_messages(&part, safe_until)).await?;
            for (path, rejected) in std::mem::take(&mut collected.rejected) {
                folder.write(&path, format::encode(&rejected)?.into()).await?;
            }
            store(&folder, collected).await
        };
        let mut commit =
            Commit::of(try_join_all(parts(&batch.deliveries).into_iter().map(write).collect::<Vec<_>>()).await?);
        if let WatermarkClaim::UpTo(instant) = batch.claim {
            commit.watermark = instant;
        }
        commit.rejects.iter().for_each(|reject| tracing::warn!("{}/{}: {}", folder.url(), reject.file, reject.reason));
        let (offsets, gaps, cleared) = (batch.offsets.clone(), batch.gaps.clone(), batch.cleared.clone());
        if log.commit(Commit { offsets, gaps, cleared, ..commit }).await? {
            return Ok(());
        }
    }
}
