//! Debezium's envelope, and the wrappers that sinks put around it.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use snapflight_core::error::quoted;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName, json};

use super::flattened;

/// Text that borrows from the input unless it has escapes.
#[derive(Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Tells a member that is `null` from one that is missing.
fn present<'de: 'a, 'a, D: Deserializer<'de>>(input: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(input).map(Some)
}

/// Any JSON object of a change file: an envelope, a schema change, or a wrapper around either.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a change event")]
pub struct Record<'a> {
    #[serde(borrow, alias = "BEFORE")]
    pub before: Option<&'a RawValue>,
    #[serde(alias = "AFTER")]
    pub after: Option<&'a RawValue>,
    #[serde(alias = "SOURCE")]
    pub source: Option<Source<'a>>,
    #[serde(alias = "OP")]
    pub op: Option<Str<'a>>,
    #[serde(alias = "TS_MS")]
    pub ts_ms: Option<i64>,
    #[serde(alias = "TRANSACTION")]
    pub transaction: Option<Transaction<'a>>,

    #[serde(alias = "DDL")]
    pub ddl: Option<Str<'a>>,
    #[serde(rename = "databaseName", alias = "DATABASENAME")]
    pub database_name: Option<Str<'a>>,
    #[serde(rename = "tableChanges", alias = "TABLECHANGES")]
    pub table_changes: Option<&'a RawValue>,
    /// Of a transaction marker.
    #[serde(alias = "STATUS")]
    status: Option<&'a RawValue>,

    #[serde(alias = "SCHEMA")]
    schema: Option<&'a RawValue>,
    #[serde(
        deserialize_with = "present",
        alias = "value",
        alias = "PAYLOAD",
        alias = "RECORD_CONTENT",
        alias = "record_content"
    )]
    payload: Option<&'a RawValue>,
    #[serde(alias = "RECORD_METADATA")]
    record_metadata: Option<&'a RawValue>,
    key: Option<&'a RawValue>,
    offset: Option<&'a RawValue>,
    /// Either of these marks a flattened event.
    #[serde(rename = "__op", alias = "__OP")]
    flat_op: Option<&'a RawValue>,
    #[serde(rename = "__deleted", alias = "__DELETED")]
    flat_deleted: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Source<'a> {
    #[serde(borrow)]
    pub db: Option<Str<'a>>,
    pub table: Option<Str<'a>>,
    pub file: Option<Str<'a>>,
    pub gtid: Option<Str<'a>>,
    snapshot: Option<&'a RawValue>,
    server_id: Option<i64>,
    pos: Option<u64>,
    row: Option<u32>,
    ts_us: Option<i64>,
    ts_ms: Option<i64>,
    ts_sec: Option<i64>,
}

#[derive(Deserialize)]
pub struct Transaction<'a> {
    #[serde(borrow)]
    pub id: Option<Str<'a>>,
}

/// What the wrappers around an envelope say of it.
#[derive(Clone, Copy, Default)]
pub struct Wrapping<'a> {
    pub schema: Option<&'a str>,
    pub key: Option<&'a str>,
    pub offset: Option<u64>,
    /// The table that the topic is named after.
    pub topic: Option<&'a TableName>,
}

pub type Visit<'v> = dyn FnMut(&Record<'_>, Wrapping<'_>) -> Result<(), String> + 'v;

/// Kafka tools write a message as a string that holds JSON.
pub fn inner_json(token: &str) -> Cow<'_, str> {
    json::unquote(token).unwrap_or(token.into())
}

fn parse(text: &str) -> Result<Option<Record<'_>>, String> {
    serde_json::from_str(text).map_err(|error| format!("its payload is not a change event in JSON ({error})"))
}

/// Calls `visit` with the envelope that a JSON value is, wraps or was flattened from, unless it is a tombstone.
/// `record` is what came of parsing `text`. A flattened row may have columns that no envelope could.
pub fn open(
    record: Result<&Record<'_>, &str>,
    text: &[u8],
    outer: Wrapping<'_>,
    depth: usize,
    visit: &mut Visit<'_>,
) -> Result<(), String> {
    match record {
        Ok(record) if record.flat_op.or(record.flat_deleted).is_none() => record.unwrap(outer, depth, visit),
        _ => {
            let schema = outer.schema.filter(|schema| schema.starts_with('{')).into_iter().flat_map(json::members);
            let schema = schema
                .filter(|(name, _)| *name == "\"name\"")
                .find_map(|(_, name)| flattened::table_of(&json::unquote(name)?));
            let envelope = flattened::envelope(&String::from_utf8_lossy(text), outer.topic.cloned().or(schema));
            let envelope =
                envelope.unwrap_or_else(|| Err(record.err().unwrap_or("it is no JSON object").to_owned()))?;
            parse(&envelope)?.map_or(Ok(()), |record| visit(&record, outer))
        }
    }
}

impl Record<'_> {
    fn unwrap(&self, outer: Wrapping<'_>, depth: usize, visit: &mut Visit<'_>) -> Result<(), String> {
        let Some(payload) = self.payload.filter(|_| self.op.is_none() && depth < 3) else { return visit(self, outer) };
        let metadata = self.record_metadata.map(|metadata| inner_json(metadata.get()));
        let metadata = metadata.as_deref().map(parse).transpose()?.flatten();
        let about = metadata.as_ref().unwrap_or(self);
        let wrapping = Wrapping {
            schema: self.schema.map(RawValue::get).or(outer.schema),
            key: about.key.map(RawValue::get).or(outer.key),
            offset: about.offset.and_then(|offset| offset.get().trim_matches('"').parse().ok()).or(outer.offset),
            topic: outer.topic,
        };
        match inner_json(payload.get()) {
            text if text.is_empty() => Ok(()),
            text => parse(&text).transpose().map_or(Ok(()), |inner| {
                open(inner.as_ref().map_err(String::as_str), text.as_bytes(), wrapping, depth + 1, visit)
            }),
        }
    }

    /// A heartbeat, a transaction marker or a logical message.
    pub fn is_marker(&self) -> bool {
        match &self.op {
            Some(op) => op.0 == "m",
            None if self.before.or(self.after).is_some() => false,
            None => self.status.map_or(self.ts_ms.is_some(), |status| matches!(status.get(), "\"BEGIN\"" | "\"END\"")),
        }
    }

    /// When the connector saw the event.
    pub fn seen(&self) -> Option<Instant> {
        self.ts_ms.and_then(|millis| millis.checked_mul(1000)).map(Instant)
    }

    /// When it happened at the source.
    pub fn time(&self, source: &Source<'_>) -> Result<Instant, String> {
        let stated = [(source.ts_us, 1), (source.ts_ms, 1000), (source.ts_sec, SECOND)];
        let stated =
            stated.into_iter().find_map(|(ticks, micros)| Some(ticks.filter(|t| *t != 0)?.saturating_mul(micros)));
        let time = stated.map(Instant).or(self.seen()).ok_or("it has no source.ts_ms")?;
        time.timestamp().map(|_| time).map_err(|error| format!("its time is wrong: {error}"))
    }

    pub fn operation(&self, source: &Source<'_>) -> Result<Op, String> {
        let op = match (self.op.as_ref().map_or("", |op| &op.0), source.snapshot()) {
            ("r" | "c", "incremental") => Op::IncrementalRead,
            ("c", "false") => Op::Create,
            ("r" | "c", _) => Op::Read,
            ("u", _) => Op::Update,
            ("d", _) => Op::Delete,
            ("t", _) => return Ok(Op::Truncate),
            (other, _) => return Err(format!("its op {} is none of c, u, d, r and t", quoted(other))),
        };
        let (name, image) = if op == Op::Delete { ("before", self.before) } else { ("after", self.after) };
        let is_object = |image: &RawValue| image.get().starts_with('{');
        if image.is_none() || ![self.before, self.after].into_iter().flatten().all(is_object) {
            return Err(format!("it has no {name} image, or one that is no JSON object"));
        }
        Ok(op)
    }
}

impl Source<'_> {
    /// `false` for a streamed event; else `true`, `last`, `incremental` and the like.
    pub fn snapshot(&self) -> &str {
        self.snapshot.map_or("false", |value| value.get().trim_matches('"'))
    }

    /// The coordinate, and a checksum of the server and the binlog's base name.
    pub fn place(&self) -> Result<(Coordinate, u32), String> {
        let file = self.file.as_ref().map_or("", |file| &file.0);
        let base = file.trim_end_matches(|c: char| c.is_ascii_digit());
        let number = match &file[base.len()..] {
            "" if file.is_empty() => 0,
            digits => digits.parse().map_err(|_| format!("its source.file {} ends in no number", quoted(file)))?,
        };
        let lineage =
            base.bytes().fold(self.server_id.unwrap_or(0) as u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte));
        Ok((Coordinate { file: number, pos: self.pos.unwrap_or(0), row: self.row.unwrap_or(0) }, lineage))
    }
}

/// The columns of a record key.
pub fn key_columns(token: &str) -> Vec<String> {
    type Object = serde_json::Map<String, serde_json::Value>;
    let key: Object = serde_json::from_str(&inner_json(token)).unwrap_or_default();
    let columns = key.get("payload").and_then(|payload| payload.as_object()).unwrap_or(&key);
    columns.keys().filter(|name| !name.starts_with("__dbz__")).cloned().collect()
}
