//! What the engine is told at start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::tz::TimeZone;
use object_store::ObjectStore;
use serde::Deserialize;
use snapflight_core::instant::HOUR;
use snapflight_core::name::position_of;
use snapflight_core::{Instant, TableName};

use crate::{Clock, HotRules};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The URL of the one folder that snapflight writes.
    pub state: String,
    /// A store that holds the state in place of that folder, such as a wrapper that injects faults.
    pub state_store: Option<Arc<dyn ObjectStore>>,
    pub sources: Vec<SourceSettings>,
    pub time_zone: TimeZone,
    pub ceiling: Option<Instant>,
    pub memory: Memory,
    /// A local folder for fetched Parquet ranges, with its budget in bytes.
    pub disk_cache: Option<(PathBuf, u64)>,
    pub hot: HotRules,
    /// How long a version of the log stays readable with no pin, once a later one has been committed.
    pub ticket_lifetime: std::time::Duration,
    /// The folders under which stages may lie.
    pub stage_locations: Vec<String>,
    pub clock: Clock,
    /// Whether it only follows the log that another server writes.
    pub is_reader: bool,
}

impl Settings {
    pub const TICKET_LIFETIME: std::time::Duration = std::time::Duration::from_secs(24 * 3600);

    pub fn new(state: impl Into<String>, sources: Vec<SourceSettings>) -> Self {
        let (memory, hot) = (Memory::from_budget(1 << 30), HotRules::default());
        Self {
            state: state.into(),
            state_store: None,
            sources,
            time_zone: TimeZone::UTC,
            ceiling: None,
            memory,
            disk_cache: None,
            hot,
            ticket_lifetime: Self::TICKET_LIFETIME,
            stage_locations: Vec::new(),
            clock: Clock::System,
            is_reader: false,
        }
    }
}

/// The shares of the one memory budget, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub cache: u64,
    /// Parts being fetched, decoded or sent.
    pub loads: u64,
    /// Change indexes being built. One that would take over half of this is worked in passes, on disk.
    pub indexes: u64,
    /// Sorts, joins and aggregates of SQL queries.
    pub queries: u64,
}

impl Memory {
    /// A budget of zero caches nothing, and still leaves room to work.
    pub fn from_budget(bytes: u64) -> Self {
        let share = |percent: u64| (bytes / 100 * percent).max(32 << 20);
        Self { cache: bytes / 2, loads: share(20), indexes: share(15), queries: share(15) }
    }
}

#[derive(Clone, Debug)]
pub struct SourceSettings {
    /// Also names the source's log under the state folder.
    pub name: String,
    pub aliases: Vec<String>,
    /// Other names for databases: (alias, real name).
    pub database_aliases: BTreeMap<String, String>,
    pub exports: Option<String>,
    pub changes: Option<String>,
    /// Whether callers may push events, and whether a consumer appends them.
    pub push: bool,
    pub streamed: bool,
    /// Whether each new export is compared with the one before it.
    pub verify: bool,
    /// How long before its task started an export may have been cut, in microseconds.
    pub export_margin: i64,
    pub changes_since: Option<Instant>,
    pub primary_keys: BTreeMap<String, Vec<String>>,
    /// MySQL types by `db.table.column`, for what no input declares.
    pub column_types: BTreeMap<String, String>,
    pub modes: Modes,
}

impl SourceSettings {
    pub const DEFAULT_NAME: &str = "main";

    pub fn new(exports: Option<String>, changes: Option<String>) -> Self {
        Self {
            name: Self::DEFAULT_NAME.into(),
            aliases: Vec::new(),
            database_aliases: BTreeMap::new(),
            exports,
            changes,
            push: false,
            streamed: false,
            verify: false,
            export_margin: 3 * HOUR,
            changes_since: None,
            primary_keys: BTreeMap::new(),
            column_types: BTreeMap::new(),
            modes: Modes::default(),
        }
    }

    pub(crate) fn primary_key(&self, table: &TableName) -> Option<&Vec<String>> {
        in_any_case(&self.primary_keys, &table.to_string())
    }

    pub(crate) fn column_type(&self, table: &TableName, column: &str) -> Option<&String> {
        in_any_case(&self.column_types, &format!("{table}.{column}"))
    }
}

fn in_any_case<'a, T>(map: &'a BTreeMap<String, T>, name: &str) -> Option<&'a T> {
    map.values().nth(position_of(name, map.keys().map(String::as_str))?)
}

/// The connector's settings of the same names, for events that carry no schema.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modes {
    pub time_precision: Option<TimePrecision>,
    pub decimal_handling: Option<DecimalHandling>,
    pub binary_handling: Option<BinaryHandling>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimePrecision {
    AdaptiveTimeMicroseconds,
    Connect,
    Microseconds,
    Nanoseconds,
    Isostring,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalHandling {
    Precise,
    String,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BinaryHandling {
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}
