//! The members of Debezium's envelope, and what they say of an event.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use snapflight_core::error::quoted;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName};

const MICROSECOND: i64 = 1;
const MILLISECOND: i64 = 1000;

/// Text that borrows from the input unless it has escapes.
#[derive(Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The text of a member, unless the member is missing, `null` or empty.
pub fn non_empty<'a>(member: &'a Option<Str<'_>>) -> Option<&'a str> {
    member.as_ref().map(|text| &*text.0).filter(|text| !text.is_empty())
}

/// Any JSON object of a change file: a row event, a schema change, a marker, or a wrapper around one of those.
///
/// One struct has the members of them all, so that a record is parsed only once. The aliases in capitals are the
/// column names of tables that were unloaded from Snowflake.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a change event")]
pub struct Record<'a> {
    // These are the members of a row event.
    #[serde(borrow, alias = "BEFORE")]
    pub before: Option<&'a RawValue>,
    #[serde(alias = "AFTER")]
    pub after: Option<&'a RawValue>,
    #[serde(alias = "SOURCE")]
    pub source: Option<SourceBlock<'a>>,
    #[serde(alias = "OP")]
    pub op: Option<Str<'a>>,
    #[serde(alias = "TS_MS")]
    ts_ms: Option<i64>,
    #[serde(alias = "TRANSACTION")]
    pub transaction: Option<Transaction<'a>>,

    // These are the members of a schema change.
    #[serde(alias = "DDL")]
    pub ddl: Option<Str<'a>>,
    #[serde(rename = "databaseName", alias = "DATABASENAME")]
    pub database_name: Option<Str<'a>>,
    #[serde(rename = "tableChanges", alias = "TABLECHANGES")]
    pub table_changes: Option<&'a RawValue>,

    /// A transaction marker has the status `BEGIN` or `END`.
    #[serde(alias = "STATUS")]
    status: Option<&'a RawValue>,

    // These are the members of a wrapper.
    #[serde(alias = "SCHEMA")]
    pub schema: Option<&'a RawValue>,
    /// The wrapped value. It is there, as `null`, for a tombstone.
    #[serde(
        deserialize_with = "keep_null",
        alias = "value",
        alias = "PAYLOAD",
        alias = "RECORD_CONTENT",
        alias = "record_content"
    )]
    pub payload: Option<&'a RawValue>,
    /// Snowflake's connector puts the key and the offset in this object.
    #[serde(alias = "RECORD_METADATA")]
    pub record_metadata: Option<&'a RawValue>,
    pub key: Option<&'a RawValue>,
    pub offset: Option<&'a RawValue>,

    // Either of these members marks a flattened event.
    #[serde(rename = "__op", alias = "__OP")]
    flattened_op: Option<&'a RawValue>,
    #[serde(rename = "__deleted", alias = "__DELETED")]
    flattened_deleted: Option<&'a RawValue>,
}

/// The `source` member of an event, which says where and when it happened in the database.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Source")]
pub struct SourceBlock<'a> {
    #[serde(borrow)]
    pub db: Option<Str<'a>>,
    pub table: Option<Str<'a>>,
    /// The name of the binlog file.
    pub file: Option<Str<'a>>,
    pub gtid: Option<Str<'a>>,
    /// A text or a boolean, depending on the connector's version.
    snapshot: Option<&'a RawValue>,
    server_id: Option<i64>,
    pos: Option<u64>,
    row: Option<u32>,
    ts_us: Option<i64>,
    ts_ms: Option<i64>,
    ts_sec: Option<i64>,
}

/// The `transaction` member of a row event.
#[derive(Deserialize)]
pub struct Transaction<'a> {
    #[serde(borrow)]
    pub id: Option<Str<'a>>,
}

/// Where an event stands in a server's binlog.
pub struct BinlogPosition {
    pub coordinate: Coordinate,
    /// A checksum of the server's id and the binlog's base name. The log stores it, so its formula must not change.
    pub server: u32,
}

impl Record<'_> {
    pub fn is_flattened(&self) -> bool {
        self.flattened_op.is_some() || self.flattened_deleted.is_some()
    }

    /// Whether the record is a logical message, a transaction marker or a heartbeat, none of which changes a row.
    pub fn is_marker(&self) -> bool {
        if let Some(op) = &self.op {
            return op.0 == "m";
        }
        if self.before.is_some() || self.after.is_some() {
            return false;
        }
        match self.status {
            Some(status) => matches!(status.get(), "\"BEGIN\"" | "\"END\""),
            None => self.ts_ms.is_some(),
        }
    }

    /// When the connector saw the event.
    pub fn connector_time(&self) -> Option<Instant> {
        self.ts_ms?.checked_mul(MILLISECOND).map(Instant)
    }

    /// When the event happened in the database. If its source block does not say, the connector's time stands in.
    pub fn source_time(&self, source: &SourceBlock<'_>) -> Result<Instant, String> {
        let time = source.time().or(self.connector_time()).ok_or("it has no source.ts_ms")?;
        if let Err(error) = time.timestamp() {
            return Err(format!("its time is wrong: {error}"));
        }
        Ok(time)
    }

    /// What the event does to its row. It is an error if the event lacks the image that this needs.
    pub fn operation(&self, source: &SourceBlock<'_>) -> Result<Op, String> {
        let op = match self.op.as_ref().map_or("", |op| &op.0) {
            "c" if source.is_streamed() => Op::Create,
            // Some versions of the connector give a snapshot's rows the op `c`.
            "r" | "c" if source.is_of_incremental_snapshot() => Op::IncrementalRead,
            "r" | "c" => Op::Read,
            "u" => Op::Update,
            "d" => Op::Delete,
            "t" => return Ok(Op::Truncate),
            other => return Err(format!("its op {} is none of c, u, d, r and t", quoted(other))),
        };
        let (name, needed_image) = if op == Op::Delete { ("before", self.before) } else { ("after", self.after) };
        let are_objects = [self.before, self.after].into_iter().flatten().all(|image| image.get().starts_with('{'));
        if needed_image.is_none() || !are_objects {
            return Err(format!("it has no {name} image, or one that is no JSON object"));
        }
        Ok(op)
    }
}

impl SourceBlock<'_> {
    pub fn table_name(&self) -> Option<TableName> {
        Some(TableName::new(non_empty(&self.db)?, non_empty(&self.table)?))
    }

    /// Whether the event was read from the binlog, and not by a snapshot.
    pub fn is_streamed(&self) -> bool {
        self.snapshot_phase() == "false"
    }

    /// Whether the event is the last of a consistent snapshot.
    pub fn ends_snapshot(&self) -> bool {
        self.snapshot_phase() == "last"
    }

    fn is_of_incremental_snapshot(&self) -> bool {
        self.snapshot_phase() == "incremental"
    }

    /// Whether the block names no server, as in the snapshot that a connector takes before it reads the binlog.
    pub fn lacks_server(&self) -> bool {
        self.server_id.is_none_or(|id| id == 0)
    }

    /// The value of `source.snapshot`, as text.
    pub fn snapshot_phase(&self) -> &str {
        self.snapshot.map_or("false", |phase| phase.get().trim_matches('"'))
    }

    /// The most precise time that the block states.
    fn time(&self) -> Option<Instant> {
        stated_time(self.ts_us, MICROSECOND)
            .or_else(|| stated_time(self.ts_ms, MILLISECOND))
            .or_else(|| stated_time(self.ts_sec, SECOND))
    }

    /// A part of the position that the block leaves out counts as 0.
    pub fn binlog_position(&self) -> Result<BinlogPosition, String> {
        let file = self.file.as_ref().map_or("", |file| &file.0);
        let base_name = file.trim_end_matches(|character: char| character.is_ascii_digit());
        let file_number = if file.is_empty() {
            0
        } else {
            let digits = &file[base_name.len()..];
            digits.parse().map_err(|_| format!("its source.file {} ends in no number", quoted(file)))?
        };
        let server_id = self.server_id.unwrap_or(0) as u32;
        Ok(BinlogPosition {
            coordinate: Coordinate { file: file_number, pos: self.pos.unwrap_or(0), row: self.row.unwrap_or(0) },
            server: base_name.bytes().fold(server_id, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte)),
        })
    }
}

/// The instant that is `ticks` units after 1970. The connector writes 0 for a time that it does not know.
fn stated_time(ticks: Option<i64>, unit_micros: i64) -> Option<Instant> {
    match ticks {
        None | Some(0) => None,
        Some(ticks) => Some(Instant(ticks.saturating_mul(unit_micros))),
    }
}

/// Deserializes a member so that one that is `null` differs from one that is missing.
fn keep_null<'de: 'a, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}
