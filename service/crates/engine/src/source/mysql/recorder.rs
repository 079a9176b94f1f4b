//! Turns the binlog's events into commits, which hold whole transactions. It does no I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use mysql_common::binlog::consts::RowsEventFlags;
use mysql_common::binlog::events::{
    Event as BinlogEvent, EventData, GtidEvent, RowsEventData, StatusVars, TableMapEvent,
};
use snapflight_core::instant::MINUTE;
use snapflight_core::{ErrorKind, Instant, Result, TableName};

use super::charsets::{Charsets, MissingCharset};
use super::cursor::{Cursor, Place};
use super::followed_tables::FollowedTables;
use super::pending_commit::{ORIGIN, PendingCommit, span_at};
use super::pending_reads::PendingReads;
use super::row_decoder::{RowChange, RowDecoder, Unfit};
use super::schema_changes::SchemaChanges;
use super::server::{Probe, ServerFacts};
use super::statements::LoggedStatement;
use super::transaction::{HeldRows, MappedTable, Transaction};
use crate::log::{Commit, DocumentChanges, Event, Segment, TransactionBoundary};
use crate::settings::MysqlSettings;

/// An event's header has 32 bits for its offset.
const OFFSET_RANGE: u64 = 1 << 32;
/// While a table's events are passed over, that is logged this often, so that no export is taken to be clear of it.
const PASSED_OVER_NOTICE: i64 = 10 * MINUTE;

/// Why an event was not recorded.
enum Interruption {
    /// Nothing has changed, and the event can be given again.
    Charset(MissingCharset),
    Failure(snapflight_core::Error),
}

impl From<snapflight_core::Error> for Interruption {
    fn from(error: snapflight_core::Error) -> Self {
        Self::Failure(error)
    }
}

type Recorded = Result<(), Interruption>;

/// What was made of a table map, which comes again with every statement.
struct KnownMap {
    event: Vec<u8>,
    /// The value of [`FollowedTables::shape_changes`] at the time.
    shape_changes: u64,
    /// It is `None` for a table that is not followed.
    table: Option<Arc<MappedTable>>,
}

pub struct Recorder {
    settings: MysqlSettings,
    facts: Arc<ServerFacts>,
    pub charsets: Charsets,
    /// It stands after the last whole transaction.
    cursor: Cursor,
    /// Where the last event ended.
    offset: u64,
    tables: FollowedTables,
    pending: PendingCommit,
    transaction: Option<Transaction>,
    maps: HashMap<u64, KnownMap, foldhash::fast::RandomState>,
    /// The rows of the XA transactions that have been prepared since the start, by their ids.
    prepared: HashMap<String, HeldRows>,
    passed_over_notices: HashMap<TableName, Instant>,
    /// The time of the last transaction that concerned a followed table.
    pub last_change: Instant,
}

impl Recorder {
    pub(super) fn new(
        settings: MysqlSettings,
        facts: Arc<ServerFacts>,
        cursor: Cursor,
        tables: FollowedTables,
    ) -> Self {
        Self {
            settings,
            facts,
            charsets: Charsets::default(),
            offset: cursor.offset,
            last_change: cursor.time,
            cursor,
            tables,
            pending: PendingCommit::default(),
            transaction: None,
            maps: HashMap::default(),
            prepared: HashMap::new(),
            passed_over_notices: HashMap::new(),
        }
    }

    /// Whether the reading could be taken up again from here. MySQL accepts no offset beyond 32 bits.
    pub fn is_at_boundary(&self) -> bool {
        self.transaction.is_none() && self.offset < OFFSET_RANGE
    }

    pub fn has_reached(&self, place: Place) -> bool {
        self.cursor.place() >= place
    }

    /// Takes in what a probe shows, once its place has been reached.
    pub fn note_reached(&mut self, probe: &Probe) {
        self.cursor.time = self.cursor.time.max(probe.time.unwrap_or(Instant::MIN));
        self.cursor.gtids.extend(&probe.gtids);
    }

    /// It may be used only at a boundary.
    pub fn reads(&mut self) -> PendingReads<'_> {
        let Self { settings, facts, cursor, tables, pending, .. } = self;
        PendingReads { settings, facts, cursor, tables, pending }
    }

    /// Whether a table's definition or base has changed since the last commit.
    pub fn has_changed_tables(&self) -> bool {
        self.tables.has_changes()
    }

    /// The segments that are full, so that they can be stored ahead of their commit.
    pub fn full_segments(&mut self) -> &mut [Arc<Segment>] {
        &mut self.pending.commit.segments
    }

    /// Makes the commit of all that has been recorded since the last one. It may be called only at a boundary.
    pub fn take_commit(&mut self) -> Result<Commit> {
        let mut commit = std::mem::take(&mut self.pending).finish()?;
        let mut documents = DocumentChanges::default();
        documents.set(Cursor::NAME, Some(&self.cursor))?;
        self.tables.take_changes(&mut documents, &mut commit.partial_bases)?;
        commit.documents = documents.0;
        let open_from = self.tables.held_from().unwrap_or(Instant::MAX).min(self.cursor.time);
        commit.watermark = Some(open_from.plus(-1));
        let coordinate = self.cursor.anchor().coordinate;
        commit.arrival.boundary = Some(TransactionBoundary { time: self.cursor.time, coordinate });
        Ok(commit)
    }

    /// Takes events from the front. It stops early at one that needs a character set, or at a boundary if asked to.
    pub fn record(
        &mut self,
        events: &mut VecDeque<BinlogEvent>,
        stops_at_boundary: bool,
    ) -> Result<Option<MissingCharset>> {
        while let Some(event) = events.front() {
            match self.record_event(event) {
                Ok(()) => drop(events.pop_front()),
                Err(Interruption::Charset(missing)) => return Ok(Some(missing)),
                Err(Interruption::Failure(error)) => return Err(error),
            }
            if stops_at_boundary && self.is_at_boundary() {
                break;
            }
        }
        Ok(None)
    }

    fn record_event(&mut self, event: &BinlogEvent) -> Recorded {
        let header = event.header();
        let data = event.read_data().map_err(|cause| self.damaged(&cause.to_string()))?;
        if let Some(EventData::RotateEvent(rotation)) = &data {
            self.enter_file(&rotation.name(), rotation.position());
            return Ok(());
        }
        self.advance_to(header.log_pos());
        let start = self.offset.saturating_sub(header.event_size().into());
        let is_replicated = header.server_id() != self.facts.id;
        match data {
            Some(EventData::FormatDescriptionEvent(_)) => self.cursor.file_begun = Some(header.timestamp()),
            Some(EventData::GtidEvent(gtid)) => self.begin(&gtid, start, is_replicated),
            Some(EventData::AnonymousGtidEvent(anonymous)) => self.begin(&anonymous.0, start, is_replicated),
            Some(EventData::IncidentEvent(_)) => self.doubt_every_table("an incident that MySQL noted in the binlog"),
            Some(data) => {
                if let Some(mut transaction) = self.transaction.take() {
                    let outcome = self.record_in(&mut transaction, data, event);
                    match outcome {
                        Ok(Progress::Ended) => self.end(transaction),
                        _ => self.transaction = Some(transaction),
                    }
                    outcome?;
                }
            }
            None => {}
        }
        if self.transaction.is_none() {
            self.cursor.offset = self.offset;
        }
        Ok(())
    }

    fn damaged(&self, problem: &str) -> snapflight_core::Error {
        ErrorKind::Damaged
            .error(format!("an event after {}:{} cannot be read: {problem}", self.cursor.file_name, self.offset))
    }

    fn enter_file(&mut self, name: &str, offset: u64) {
        // The server also names the file in which a stream starts, and names each new one twice.
        if name != self.cursor.file_name {
            self.abandon_transaction();
            self.cursor.enter_file(name, offset);
            self.offset = offset;
            self.maps.clear();
        }
    }

    /// An event that the server makes up for the stream has the offset 0.
    fn advance_to(&mut self, stated_end: u32) {
        if stated_end == 0 || self.transaction.as_ref().is_some_and(|transaction| transaction.is_compressed) {
            return;
        }
        let end = self.offset / OFFSET_RANGE * OFFSET_RANGE + u64::from(stated_end);
        let has_wrapped = end + OFFSET_RANGE / 2 < self.offset && self.transaction.is_some();
        self.offset = if has_wrapped { end + OFFSET_RANGE } else { end.max(self.offset) };
    }

    fn begin(&mut self, event: &GtidEvent, offset: u64, is_replicated: bool) {
        self.abandon_transaction();
        self.transaction = Some(Transaction::begin(event, offset, is_replicated, &self.cursor));
    }

    /// The library gives no sign of a compressed transaction that it cannot inflate, other than that it never ends.
    fn abandon_transaction(&mut self) {
        if let Some(mut unended) = self.transaction.take() {
            self.schema_changes(&mut unended).doubt_every_table("a transaction that could not be read to its end");
            self.end(unended);
        }
    }

    fn end(&mut self, transaction: Transaction) {
        if let Some(gtid) = &transaction.gtid {
            self.cursor.gtids.insert(&gtid.origin, gtid.number, gtid.number);
        }
        self.cursor.time = transaction.time;
    }

    fn doubt_every_table(&mut self, cause: &str) {
        let Some(mut transaction) = self.transaction.take() else {
            self.cursor.offset = self.offset;
            return self.tables.names().iter().for_each(|table| self.reads().doubt(table, cause));
        };
        self.schema_changes(&mut transaction).doubt_every_table(cause);
        self.end(transaction);
    }

    fn schema_changes(&mut self, transaction: &mut Transaction) -> SchemaChanges<'_> {
        self.last_change = transaction.time;
        SchemaChanges {
            tables: &mut self.tables,
            pending: &mut self.pending,
            settings: &self.settings,
            facts: &self.facts,
            coordinate: transaction.next_coordinate(),
            anchor: transaction.anchor(),
        }
    }

    fn record_in(
        &mut self,
        transaction: &mut Transaction,
        data: EventData<'_>,
        event: &BinlogEvent,
    ) -> Result<Progress, Interruption> {
        match data {
            EventData::TransactionPayloadEvent(_) => transaction.is_compressed = true,
            EventData::XidEvent(_) => return Ok(Progress::Ended),
            EventData::XaPrepareLogEvent(content) => {
                self.prepare(transaction, content.first().is_some_and(|is_one_phase| *is_one_phase != 0))?;
                return Ok(Progress::Ended);
            }
            EventData::QueryEvent(query) => {
                transaction.note_thread(query.thread_id());
                return self.record_query(transaction, query.query_raw(), &query.schema(), query.status_vars());
            }
            _ if transaction.is_known => {}
            EventData::ExecuteLoadQueryEvent(load) => {
                self.record_statement(transaction, load.query_raw(), &load.schema(), load.status_vars())?;
            }
            EventData::RowsQueryEvent(logged) if transaction.held.is_none() => {
                transaction.note_statement(&logged.query())
            }
            EventData::TableMapEvent(map) => self.map_table(transaction, &map, event.data())?,
            EventData::RowsEvent(rows) => {
                let known = self.maps.get(&rows.table_id()).ok_or_else(|| self.damaged("it has no table map"))?;
                match (known.table.clone(), &mut transaction.held) {
                    (Some(table), Some(held)) => held.hold(table, rows),
                    (Some(table), None) => self.record_rows(transaction, &table, &rows)?,
                    (None, _) => {}
                }
            }
            _ => {}
        }
        Ok(Progress::Open)
    }

    fn record_query(
        &mut self,
        transaction: &mut Transaction,
        text: &[u8],
        database: &str,
        variables: &StatusVars<'_>,
    ) -> Result<Progress, Interruption> {
        let xid_after = |verb: &str| Some(String::from_utf8_lossy(text.strip_prefix(verb.as_bytes())?).into_owned());
        if text == b"BEGIN" || text.starts_with(b"XA START ") {
            transaction.has_begun = true;
            transaction.held = xid_after("XA START ").map(HeldRows::new);
        } else if transaction.is_known || text == b"COMMIT" || text.starts_with(b"XA END ") {
            // These say nothing of any row.
        } else if let Some(xid) = xid_after("XA COMMIT ") {
            self.commit_prepared(transaction, &xid)?;
        } else if let Some(xid) = xid_after("XA ROLLBACK ") {
            self.prepared.remove(&xid);
            self.cursor.prepared.remove(&xid);
        } else if text.starts_with(b"ROLLBACK") {
            // MySQL logs rows that it has taken back if the transaction also changed a table that cannot do so.
            self.doubt_tables(transaction, &transaction.table_names(), "a rollback");
        } else {
            self.record_statement(transaction, text, database, variables)?;
        }
        let has_ended = !transaction.has_begun || text == b"COMMIT" || text == b"ROLLBACK";
        Ok(if has_ended { Progress::Ended } else { Progress::Open })
    }

    fn record_statement(
        &mut self,
        transaction: &mut Transaction,
        text: &[u8],
        database: &str,
        variables: &StatusVars<'_>,
    ) -> Recorded {
        let logged = LoggedStatement::read(text, database, variables, &self.facts, &self.charsets);
        let logged = logged.map_err(Interruption::Charset)?;
        let writes_rows = logged.statement.is_unknown && transaction.has_begun;
        let mut changes = self.schema_changes(transaction);
        if writes_rows {
            changes.doubt_databases_of(&logged);
        } else {
            changes.apply(&logged);
        }
        Ok(())
    }

    fn doubt_tables(&mut self, transaction: &mut Transaction, tables: &[TableName], cause: &str) {
        let mut changes = self.schema_changes(transaction);
        for table in tables {
            changes.doubt(table, cause);
        }
    }

    fn prepare(&mut self, transaction: &mut Transaction, is_one_phase: bool) -> Result<()> {
        let Some(held) = transaction.held.take().filter(|_| !transaction.is_known) else { return Ok(()) };
        let xid = held.xid.clone();
        self.cursor.prepared.insert(xid.clone(), transaction.table_names());
        self.prepared.insert(xid.clone(), held);
        if is_one_phase { self.commit_prepared(transaction, &xid) } else { Ok(()) }
    }

    fn commit_prepared(&mut self, transaction: &mut Transaction, xid: &str) -> Result<()> {
        const CAUSE: &str = "an XA transaction whose rows were not kept";
        let tables = self.cursor.prepared.remove(xid);
        match (self.prepared.remove(xid).and_then(|held| held.events), tables) {
            (Some(events), _) => {
                return events.iter().try_for_each(|(table, rows)| self.record_rows(transaction, table, rows));
            }
            (None, Some(tables)) => self.doubt_tables(transaction, &tables, CAUSE),
            (None, None) => self.schema_changes(transaction).doubt_every_table(CAUSE),
        }
        Ok(())
    }

    fn map_table(&mut self, transaction: &mut Transaction, map: &TableMapEvent<'_>, event: &[u8]) -> Recorded {
        let is_current = |known: &&KnownMap| known.shape_changes == self.tables.shape_changes && known.event == event;
        let table = match self.maps.get(&map.table_id()).filter(is_current) {
            Some(known) => known.table.clone(),
            None => {
                let table = self.mapped_table(transaction, map)?.map(Arc::new);
                let shape_changes = self.tables.shape_changes;
                self.maps
                    .insert(map.table_id(), KnownMap { event: event.to_vec(), shape_changes, table: table.clone() });
                table
            }
        };
        transaction.tables.extend(table.filter(|table| transaction.tables.iter().all(|seen| seen.name != table.name)));
        Ok(())
    }

    fn mapped_table(
        &mut self,
        transaction: &mut Transaction,
        map: &TableMapEvent<'_>,
    ) -> Result<Option<MappedTable>, Interruption> {
        let name = self.facts.folded_table(&TableName::new(map.database_name(), map.table_name()));
        if !self.settings.follows(&name) {
            return Ok(None);
        }
        let cause = match self.tables.get(&name).map(|table| &table.shape) {
            Some(Some(shape)) => match RowDecoder::new(map, shape, &self.facts, &self.charsets) {
                Ok(decoder) => return Ok(Some(MappedTable { name, decoder: Some(decoder) })),
                Err(Unfit::Charset(missing)) => return Err(Interruption::Charset(missing)),
                Err(Unfit::OtherShape) => "a write with other columns than it was known to have",
                Err(Unfit::UnknownLabel) => "a write with a label that only binlog_row_metadata=FULL would tell",
            },
            Some(None) => return Ok(Some(MappedTable { name, decoder: None })),
            None => "a write while it was not known",
        };
        self.tables.set_shape(&name, None);
        self.schema_changes(transaction).doubt(&name, cause);
        Ok(Some(MappedTable { name, decoder: None }))
    }

    fn record_rows(
        &mut self,
        transaction: &mut Transaction,
        table: &MappedTable,
        rows: &RowsEventData<'_>,
    ) -> Result<()> {
        self.last_change = transaction.time;
        let rewrites = rows.columns_before_image().is_some();
        if rewrites {
            self.tables.last_rewrite = transaction.time;
        }
        let Some(decoder) = &table.decoder else {
            self.pass_over(transaction, &table.name);
            return Ok(());
        };
        self.tables.note_change(&table.name, transaction.place, transaction.time);
        let skips_foreign_keys = rewrites && rows.flags().contains(RowsEventFlags::NO_FOREIGN_KEY_CHECKS);
        let segment = self.pending.segment_for(&table.name, decoder.hints(), skips_foreign_keys)?;
        let decoded = decoder.decode(rows, |RowChange { op, before, after }| {
            let coordinate = transaction.next_coordinate();
            let time = transaction.time;
            let statement = transaction.statement.take();
            let event = Event {
                op,
                coordinate,
                time,
                offset: 0,
                line: 0,
                transaction: Some(&transaction.id),
                statement: statement.as_deref(),
                before,
                after,
            };
            segment.push(&event, span_at(coordinate, time), ORIGIN);
        });
        if decoded.is_none() {
            let cause = "a write without binlog_row_image=FULL, or with a value that cannot be read,";
            self.schema_changes(transaction).doubt(&table.name, cause);
        }
        Ok(())
    }

    /// Leaves out rows that cannot be decoded. The read that is pending makes up for them.
    fn pass_over(&mut self, transaction: &mut Transaction, table: &TableName) {
        const CAUSE: &str = "a write while its columns were not known";
        if self.tables.shape(table).is_some() {
            // The rows are those of an XA transaction that was prepared before the shape was known.
            return self.schema_changes(transaction).doubt(table, CAUSE);
        }
        self.tables.note_change(table, transaction.place, transaction.time);
        let last_notice = self.passed_over_notices.entry(table.clone()).or_insert(transaction.time);
        if last_notice.plus(PASSED_OVER_NOTICE) <= transaction.time {
            *last_notice = transaction.time;
            self.schema_changes(transaction).doubt(table, CAUSE);
        }
    }
}

/// How a transaction stands after one of its events.
enum Progress {
    Open,
    Ended,
}
