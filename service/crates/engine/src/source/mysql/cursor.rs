//! Where in the binlog a source's log stands. Each commit stores this with its events, so none is read twice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use snapflight_core::position::Coordinate;
use snapflight_core::{Error, Instant, Result, TableName};

use super::gtid_set::GtidSet;
use crate::log::{Document, Documents, State};
use crate::settings::SourceSettings;

/// A place in one server's binlog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The number that ends the file's name.
    pub file: u32,
    pub offset: u64,
}

impl Place {
    pub fn new(file_name: &str, offset: u64) -> Self {
        Self { file: file_name.rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0), offset }
    }
}

/// A point between two transactions, to which the read of a table is tied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Anchor {
    pub coordinate: Coordinate,
    /// No transaction ahead of the point is later than this, and none after it is earlier.
    pub time: Instant,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The server's `server_uuid`.
    pub server: String,
    /// It is empty from a failover until the new server has named its file.
    pub file_name: String,
    /// When the file was begun, which tells it from another of the same name.
    pub file_begun: Option<u32>,
    /// The file's number in the log's coordinates. It is the one in its name, unless that would not be a higher one.
    pub file: u32,
    /// Where the next transaction starts.
    pub offset: u64,
    /// No transaction so far is later than this, and none to come is dated earlier.
    pub time: Instant,
    pub gtids: GtidSet,
    /// The XA transactions that are prepared, each with the followed tables that it changes.
    pub prepared: BTreeMap<String, Vec<TableName>>,
    /// The settings by which the followed tables were chosen.
    pub selection: String,
}

impl Document for Cursor {
    const KIND: &'static str = "binlog";
}

impl Cursor {
    pub const NAME: &str = "cursor";

    pub fn stored_in(state: &State) -> Result<Option<Self>> {
        Documents::of(state).get(Self::NAME)
    }

    pub fn place(&self) -> Place {
        Place::new(&self.file_name, self.offset)
    }

    /// The point just ahead of the next transaction.
    pub fn anchor(&self) -> Anchor {
        Anchor {
            coordinate: Coordinate { file: self.file, pos: self.offset.saturating_sub(1), row: 0 },
            time: self.time,
        }
    }

    pub(super) fn enter_file(&mut self, name: &str, offset: u64) {
        self.file = self.file.saturating_add(1).max(Place::new(name, offset).file);
        self.file_name = name.to_owned();
        self.file_begun = None;
        self.offset = offset;
    }
}

/// Whether a source's log is, or is to be, read straight from the binlog. Such a log cannot take Debezium's events too,
/// which would be the same changes at other coordinates.
pub fn is_binlog_source(settings: &SourceSettings, state: &State) -> Result<bool> {
    let has_cursor = Documents::of(state).has_kind::<Cursor>();
    if !has_cursor && settings.mysql.is_none() {
        return Ok(false);
    }
    let has_other_events = !has_cursor && state.spans.earliest().is_some();
    if settings.takes_debezium_events() || has_other_events {
        let problem = format!("source {:?} would have both the binlog's events and Debezium's", settings.name);
        return Err(Error::invalid(format!("{problem}; give each a source or a --state of its own")));
    }
    Ok(true)
}
