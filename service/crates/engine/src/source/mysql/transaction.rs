//! The transaction that is being read from the binlog.

use std::sync::Arc;

use mysql_common::binlog::events::{GtidEvent, RowsEventData};
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, TableName};

use super::cursor::{Anchor, Cursor, Place};
use super::row_decoder::RowDecoder;

/// An XA transaction's rows are held in memory up to this size. Beyond it, its tables are read again if it commits.
const MOST_HELD_BYTES: usize = 64 << 20;

/// A followed table, as a table map describes it.
pub struct MappedTable {
    pub name: TableName,
    /// It is `None` while the table's shape is not known.
    pub decoder: Option<RowDecoder>,
}

pub struct Gtid {
    /// The `uuid`, or `uuid:tag`.
    pub origin: String,
    pub number: u64,
}

pub struct Transaction {
    pub place: Place,
    /// The coordinate of its next row or statement.
    coordinate: Coordinate,
    pub time: Instant,
    /// The GTID, or else the binlog's file and the offset at which the transaction starts.
    pub id: String,
    pub gtid: Option<Gtid>,
    /// Whether the log has it already, from the server that was followed before.
    pub is_known: bool,
    /// Whether it has had its `BEGIN`. Without one, it is a single statement.
    pub has_begun: bool,
    /// Whether its events are those of a compressed payload, which have no offsets of their own.
    pub is_compressed: bool,
    /// The connection that ran it, as `SHOW PROCESSLIST` numbers it.
    thread: u32,
    /// What is known of the statement whose rows come next. The first of them takes it.
    pub statement: Option<String>,
    pub tables: Vec<Arc<MappedTable>>,
    /// MySQL logs an XA transaction's rows when it is prepared. They count only once it commits.
    pub held: Option<HeldRows>,
}

impl Transaction {
    /// `is_replicated` says that it first ran on another server, whose commit time then counts.
    pub fn begin(event: &GtidEvent, offset: u64, is_replicated: bool, cursor: &Cursor) -> Self {
        let original = event.original_commit_timestamp();
        let committed = if is_replicated && original > 0 { original } else { event.immediate_commit_timestamp() };
        let gtid = (event.gno() > 0).then(|| {
            let uuid = uuid::Uuid::from_bytes(event.sid());
            Gtid { origin: event.tag().map_or(uuid.to_string(), |tag| format!("{uuid}:{tag}")), number: event.gno() }
        });
        Self {
            place: Place { offset, ..cursor.place() },
            coordinate: Coordinate { file: cursor.file, pos: offset, row: 0 },
            time: Instant(committed.cast_signed()).max(cursor.time),
            id: match &gtid {
                Some(gtid) => format!("{}:{}", gtid.origin, gtid.number),
                None => format!("{}:{offset}", cursor.file_name),
            },
            is_known: gtid.as_ref().is_some_and(|gtid| cursor.gtids.contains(&gtid.origin, gtid.number)),
            gtid,
            has_begun: false,
            is_compressed: false,
            thread: 0,
            statement: None,
            tables: Vec::new(),
            held: None,
        }
    }

    pub fn note_thread(&mut self, thread: u32) {
        self.thread = thread;
        self.statement = Some(format!("/* thread {thread} */"));
    }

    /// MySQL logs the text only with `binlog_rows_query_log_events`.
    pub fn note_statement(&mut self, text: &str) {
        self.statement = Some(format!("/* thread {} */ {text}", self.thread));
    }

    pub fn next_coordinate(&mut self) -> Coordinate {
        let coordinate = self.coordinate;
        self.coordinate.row = coordinate.row.saturating_add(1);
        coordinate
    }

    /// The point just after the transaction. All of its rows have the offset at which it starts.
    pub fn anchor(&self) -> Anchor {
        Anchor { coordinate: Coordinate { pos: self.coordinate.pos + 1, row: 0, ..self.coordinate }, time: self.time }
    }

    pub fn table_names(&self) -> Vec<TableName> {
        self.tables.iter().map(|table| table.name.clone()).collect()
    }
}

pub struct HeldRows {
    /// The transaction's id, as its statements spell it.
    pub xid: String,
    /// It is `None` once they have become too many.
    pub events: Option<Vec<(Arc<MappedTable>, RowsEventData<'static>)>>,
    bytes: usize,
}

impl HeldRows {
    pub fn new(xid: String) -> Self {
        Self { xid, events: Some(Vec::new()), bytes: 0 }
    }

    pub fn hold(&mut self, table: Arc<MappedTable>, event: RowsEventData<'_>) {
        self.bytes += event.rows_data().len();
        match &mut self.events {
            Some(events) if self.bytes <= MOST_HELD_BYTES => events.push((table, event.into_owned())),
            _ => self.events = None,
        }
    }
}
