//! The members of Debezium's envelope, and what they say of an event.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use snapflight_core::error::quoted;
use snapflight_core::generation::Span;
use snapflight_core::instant::{DAY, MINUTE, SECOND};
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName, json};

use super::stated_time::StatedTime;

const MICROSECOND: i64 = 1;
const MILLISECOND: i64 = 1000;
/// The clocks of two machines may differ by this much. A wrong time zone is an hour or more.
const LONGEST_SKEW: i64 = 30 * MINUTE;
/// Where the connector's clock bears out a source time, this server's own may be behind by this much.
const LONGEST_OWN_LAG: i64 = DAY;
/// A connector whose clock is this far behind an event that is not in the future has no clock to speak of.
const UNSET_CLOCK: i64 = 3 * 365 * DAY;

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
    ts_ms: StatedTime,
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
    #[serde(alias = "ID")]
    id: Option<&'a RawValue>,
    /// An END marker has the number of the transaction's events in each table.
    #[serde(alias = "DATA_COLLECTIONS")]
    pub data_collections: Option<&'a RawValue>,

    /// A notification says by this member what it reports on, such as a snapshot.
    #[serde(alias = "aggregateType", alias = "AGGREGATE_TYPE")]
    aggregate_type: Option<&'a RawValue>,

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
    /// The kind of connector, such as `mysql`.
    connector: Option<Str<'a>>,
    /// The connector's own name, with which its topics begin.
    name: Option<Str<'a>>,
    /// The name of the binlog file.
    pub file: Option<Str<'a>>,
    pub gtid: Option<Str<'a>>,
    /// The statement that made the change, with the connector's `include.query`.
    pub query: Option<Str<'a>>,
    /// A text or a boolean, depending on the connector's version.
    snapshot: Option<&'a RawValue>,
    server_id: Option<i64>,
    pos: Option<u64>,
    row: Option<u32>,
    ts_us: StatedTime,
    ts_ms: StatedTime,
    ts_sec: StatedTime,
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
    /// A checksum of the server's id and the binlog's base name.
    server: u32,
    /// A checksum of the connector's name.
    connector: u32,
}

impl BinlogPosition {
    /// The span of the event at this position.
    pub fn span(&self, time: Instant, seen: Option<Instant>, is_streamed: bool) -> Span {
        Span { connector: self.connector, ..Span::of_event(self.server, self.coordinate, time, seen, is_streamed) }
    }
}

impl Record<'_> {
    pub fn is_flattened(&self) -> bool {
        self.flattened_op.is_some() || self.flattened_deleted.is_some()
    }

    /// Whether the record is a logical message, a transaction marker, a notification or a heartbeat.
    pub fn is_marker(&self) -> bool {
        if let Some(op) = &self.op {
            return op.0 == "m";
        }
        if self.before.is_some() || self.after.is_some() {
            return false;
        }
        match self.status {
            Some(status) => matches!(status.get(), "\"BEGIN\"" | "\"END\""),
            None => !matches!(self.ts_ms, StatedTime::Missing) || self.aggregate_type.is_some(),
        }
    }

    /// The transaction's id, if the record is a transaction marker.
    pub fn marker_id(&self) -> Option<Cow<'_, str>> {
        self.status?;
        json::unquote(self.id?.get())
    }

    pub fn ends_transaction(&self) -> bool {
        self.status.is_some_and(|status| status.get() == "\"END\"")
    }

    /// The source block of a marker that is a heartbeat, if it says where in the binlog the connector stands.
    pub fn heartbeat_source(&self) -> Option<&SourceBlock<'_>> {
        let source = self.source.as_ref()?;
        let is_heartbeat = self.op.is_none() && self.status.is_none();
        let has_position = non_empty(&source.file).is_some() || non_empty(&source.gtid).is_some();
        (is_heartbeat && has_position && source.is_streamed()).then_some(source)
    }

    /// When the connector saw the event.
    pub fn connector_time(&self) -> Option<Instant> {
        self.ts_ms.instant(MILLISECOND)
    }

    /// When the event happened in the database. If its source block does not say, the connector's time stands in.
    /// A time in the future is an error, as it would take the watermark with it for good.
    pub fn source_time(&self, source: &SourceBlock<'_>, now: Instant) -> Result<Instant, String> {
        self.ts_ms.check("ts_ms")?;
        let mut time = source.time()?.or(self.connector_time()).ok_or("it has no source.ts_ms")?;
        if let Err(error) = time.timestamp() {
            return Err(format!("its time is wrong: {error}"));
        }
        if let Some(seen) = self.connector_time()
            && (seen.plus(LONGEST_SKEW)..seen.plus(UNSET_CLOCK)).contains(&time)
        {
            if source.is_streamed() {
                return Err(in_future("the connector's ts_ms"));
            }
            // A snapshot's row tells when it was read, which the connector's clock does too.
            time = seen;
        }
        let is_borne_out = self.connector_time().is_some_and(|seen| time < seen.plus(LONGEST_SKEW));
        if time > now.plus(if is_borne_out { LONGEST_OWN_LAG } else { LONGEST_SKEW }) {
            return Err(in_future("this server's clock"));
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
    fn time(&self) -> Result<Option<Instant>, String> {
        self.ts_ms.check("source.ts_ms")?;
        self.ts_us.check("source.ts_us")?;
        self.ts_sec.check("source.ts_sec")?;
        Ok(self.ts_us.instant(MICROSECOND).or(self.ts_ms.instant(MILLISECOND)).or(self.ts_sec.instant(SECOND)))
    }

    /// Fails for an event of another kind of database, whose names, positions and values mean other things.
    pub fn check_connector(&self) -> Result<(), String> {
        let kind = match non_empty(&self.connector) {
            None | Some("mysql" | "mariadb") => return Ok(()),
            Some("postgresql") => "PostgreSQL",
            Some("sqlserver") => "SQL Server",
            Some("oracle") => "Oracle",
            Some("mongodb") => "MongoDB",
            Some(_) => "another kind of database",
        };
        let connector = quoted(non_empty(&self.connector).unwrap_or_default());
        Err(format!(
            "it is an event of {kind} (connector {connector}), and snapflight reads only MySQL's and MariaDB's"
        ))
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
            server: checksum(server_id, base_name),
            connector: checksum(0, non_empty(&self.name).unwrap_or_default()),
        })
    }
}

/// The reason names no instant, as a caller may be told it who must not learn of that one.
fn in_future(reference: &str) -> String {
    format!("its source time is in the future, far beyond {reference}; check the clocks and connectionTimeZone")
}

/// The log stores these checksums, so the formula must not change.
fn checksum(seed: u32, text: &str) -> u32 {
    text.bytes().fold(seed, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte))
}

/// Deserializes a member so that one that is `null` differs from one that is missing.
fn keep_null<'de: 'a, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'a RawValue>, D::Error> {
    <&RawValue>::deserialize(deserializer).map(Some)
}
