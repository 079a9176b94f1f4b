//! Gathers the events of several inputs into segments, schema changes and rejects.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, Result, TableName};

use super::batch::{Delivery, Message};
use super::collected::{Collected, CommitPart, RejectedMessages};
use super::connect::Schema;
use super::end_markers::EndMarkers;
use super::envelope::{Record, SourceBlock, non_empty};
use super::input_state::{FailedEvent, InputState};
use super::records::{Found, read_records};
use super::reject_limits::rejected_path;
use super::schema_change::SchemaChange;
use super::snapshot_notes::SnapshotNotes;
use super::text::Corrupt;
use super::wrappers::{Wrapping, key_columns, visit_envelope};
use crate::log::{Commit, Event, FileRecord, Hints, Prefix, Reject, Segment, SegmentBuilder, TransactionBoundary};
use crate::runtime::Clock;
use crate::source::ddl::TableAction;

/// The line of a reject that concerns a whole file or message.
const FIRST_LINE: u32 = 1;

/// A change file, ready to be read.
pub struct FetchedFile {
    pub path: String,
    pub version: String,
    /// The start of the file, whose events the log already has.
    pub already_read: Prefix,
    /// The file's bytes, or why none of them can be used.
    pub content: Result<Bytes, String>,
}

/// What a record's Connect schema says.
#[derive(Default)]
struct SchemaSummary {
    hints: Hints,
    /// The key's columns, if the record is a key and not an event.
    key_columns: Option<Vec<String>>,
}

#[derive(Default)]
pub struct Collector {
    /// The files, schema changes and rejects so far. Segments are added at the end.
    commit: Commit,
    /// The segments that still take events: one for each table and Connect schema.
    open_segments: Vec<SegmentBuilder>,
    closed_segments: Vec<Result<Segment>>,
    rejected: Vec<RejectedMessages>,
    /// The summaries of the schemas met so far, by their text. Most records repeat the schema of the one before.
    schemas: HashMap<String, Arc<SchemaSummary>, foldhash::fast::RandomState>,
    /// The summary for every record that has no schema.
    no_schema: Arc<SchemaSummary>,
    /// The columns of a record key that stood on a line of its own. They belong to the next row event.
    pending_key_columns: Option<Vec<String>>,
    /// A buffer for the transaction id of an event that states none.
    derived_transaction_id: String,
    snapshots: SnapshotNotes,
    end_markers: EndMarkers,
    input: InputState,
    /// When the collector was made, by the system's clock.
    now: Instant,
}

impl Collector {
    pub fn new() -> Self {
        Self { now: Clock::System.now(), ..Self::default() }
    }

    /// After an error, the collector holds events that cannot be trusted, and must be dropped.
    pub fn read_file(&mut self, file: &FetchedFile) -> Result<(), Corrupt> {
        self.input = InputState::new(&file.path);
        let read = match &file.content {
            Ok(bytes) => {
                read_records(bytes, file.already_read, |found, line| self.take(found, Wrapping::default(), line))?
            }
            Err(reason) => {
                // With their segments closed, the events before this file are known to precede the loss.
                self.close_segments();
                self.input.reject(FIRST_LINE, reason.clone(), &[]);
                file.already_read
            }
        };
        let mut input = std::mem::take(&mut self.input);
        input.attribute_rejects_to_only_table();
        let records = input.sink_records();
        self.commit.rejects.extend(input.rejects.into_iter().map(Arc::new));
        self.commit.files.push(FileRecord {
            path: input.path,
            version: file.version.clone(),
            read,
            events: input.events,
            records,
            ..FileRecord::default()
        });
        Ok(())
    }

    /// Starts on the messages of one origin. `safe_until` is the last instant that none of them can affect.
    pub fn begin_delivery(&mut self, origin: &str, safe_until: Instant) {
        self.input = InputState::new(origin);
        self.input.last_time = Some(safe_until);
    }

    /// After an error, the collector holds events that cannot be trusted, and must be dropped.
    pub fn read_message(&mut self, message: &Message) -> Result<(), Corrupt> {
        let wrapping = Wrapping {
            key: message.key.as_deref(),
            schema: message.schema.as_deref(),
            offset: Some(message.offset),
            topic_table: None,
        };
        let mut is_all_taken = true;
        read_records(&message.value, Prefix::default(), |found, line| {
            is_all_taken &= self.take(found, wrapping, line);
            is_all_taken
        })?;
        if !is_all_taken {
            self.input.rejected_messages.push(message.clone());
        }
        Ok(())
    }

    pub fn reject_message(&mut self, message: &Message, problem: &str) {
        self.input.reject(FIRST_LINE, problem.to_owned(), &message.value);
        self.input.rejected_messages.push(message.clone());
    }

    /// Sets the delivery's rejected messages aside for a file of their own, from which they can be read again.
    pub fn end_delivery(&mut self) {
        let InputState { path: origin, rejects, rejected_messages: messages, .. } = std::mem::take(&mut self.input);
        let Some(first) = messages.first() else { return };
        let path = rejected_path(&origin, first.offset);
        for reject in rejects {
            self.commit.rejects.push(Arc::new(Reject { file: path.clone(), stored: true, ..reject }));
        }
        self.rejected.push(RejectedMessages { path, delivery: Delivery { origin, messages } });
    }

    pub fn finish(mut self) -> Result<Collected> {
        self.close_segments();
        let mut commit = self.commit;
        commit.ddl_spans = Span::merge(commit.ddl_spans);
        commit.snapshots = self.snapshots.finish();
        for closed in self.closed_segments {
            commit.segments.push(Arc::new(closed?));
        }
        Ok(Collected { part: CommitPart { commit, ends: self.end_markers.counts }, rejected: self.rejected })
    }

    fn close_segments(&mut self) {
        self.closed_segments.extend(self.open_segments.drain(..).map(SegmentBuilder::finish));
    }

    /// Takes a record's event, or else rejects the record. Returns whether it was taken.
    fn take(&mut self, found: Found<'_>, outer: Wrapping<'_>, line: u32) -> bool {
        self.input.tally.records += 1;
        let (outcome, text) = match found {
            Found::Tombstone => return true,
            Found::Unreadable { reason, text } => (Err(reason), text),
            Found::Json { record, text, schema } => {
                // The name is moved out for the call, which borrows the whole collector.
                let topic_table = self.input.topic_table.take();
                let wrapping = Wrapping { schema: schema.or(outer.schema), topic_table: topic_table.as_ref(), ..outer };
                let outcome = visit_envelope(record, text, wrapping, &mut |envelope, wrapping| {
                    self.take_envelope(envelope, wrapping, line)
                });
                self.input.topic_table = topic_table;
                (outcome, text)
            }
        };
        if let Err(reason) = outcome {
            self.input.reject(line, reason, text);
            return false;
        }
        true
    }

    fn take_envelope(&mut self, record: &Record<'_>, wrapping: Wrapping<'_>, line: u32) -> Result<(), String> {
        self.input.tally.envelopes += 1;
        let schema = self.summarize(wrapping.schema)?;
        if schema.key_columns.is_some() {
            self.pending_key_columns.clone_from(&schema.key_columns);
            return Ok(());
        }
        if record.ddl.is_none() && record.is_marker() {
            self.end_markers.take(record);
            self.take_heartbeat(record);
            return Ok(());
        }
        let Some(source) = &record.source else {
            return Err("it has no source block, and so is no Debezium event".into());
        };
        let outcome = source.check_connector().and_then(|()| match &record.ddl {
            Some(ddl) => self.take_schema_change(record, source, &ddl.0),
            None => self.take_row(record, source, &schema.hints, wrapping, line),
        });
        if outcome.is_ok() {
            self.input.events += 1;
        } else {
            let time = record.source_time(source, self.now).ok();
            self.input.failed_event = FailedEvent { table: source.table_name(), time };
        }
        outcome
    }

    /// A heartbeat that says where the connector stands shows that the source was followed up to its time. Any other
    /// shows only that the connector is alive. No heartbeat is a loss, so one that cannot be read is passed over.
    fn take_heartbeat(&mut self, record: &Record<'_>) {
        let Some(source) = record.heartbeat_source() else { return };
        let (Ok(()), Ok(time), Ok(position)) =
            (source.check_connector(), record.source_time(source, self.now), source.binlog_position())
        else {
            return;
        };
        // The coordinate may be old while the time is new, which would look like a restart of the binlog.
        let span = Span::of_event(0, Coordinate::default(), time, record.connector_time(), source.is_streamed());
        self.commit.ddl_spans.push(span);

        // Without GTIDs, times are whole seconds, and the next transaction may have the same.
        let has_commit_time = non_empty(&source.gtid).is_some() || time.0 % SECOND != 0;
        if has_commit_time {
            let boundary = TransactionBoundary { time, coordinate: Coordinate { row: 0, ..position.coordinate } };
            self.commit.arrival.boundary = self.commit.arrival.boundary.max(Some(boundary));
        }
    }

    fn summarize(&mut self, schema: Option<&str>) -> Result<Arc<SchemaSummary>, String> {
        let Some(text) = schema else { return Ok(Arc::clone(&self.no_schema)) };
        if let Some(known) = self.schemas.get(text) {
            return Ok(Arc::clone(known));
        }
        let schema = Schema::parse(text)?;
        let summary = Arc::new(SchemaSummary { hints: schema.hints(), key_columns: schema.key_columns() });
        self.schemas.insert(text.to_owned(), Arc::clone(&summary));
        Ok(summary)
    }

    fn take_schema_change(&mut self, record: &Record<'_>, source: &SourceBlock<'_>, ddl: &str) -> Result<(), String> {
        let time = record.source_time(source, self.now)?;
        let position = source.binlog_position()?;
        let coordinate = position.coordinate;
        let is_streamed = source.is_streamed();
        let change = SchemaChange {
            ddl,
            database: non_empty(&record.database_name).or(non_empty(&source.db)).unwrap_or(""),
            table_changes: record.table_changes.map(RawValue::get),
            is_streamed,
        };
        for TableAction { table, action } in change.actions()? {
            self.commit.ddl.push(Arc::new(Ddl { table, coordinate, time, action }));
        }
        let span = position.span(time, record.connector_time(), is_streamed);
        self.commit.ddl_spans.push(span);
        self.input.tally.note_time(&span);
        self.snapshots.note_schema_change(source, coordinate, time);
        self.input.note_schema_change(time);
        Ok(())
    }

    fn take_row(
        &mut self,
        record: &Record<'_>,
        source: &SourceBlock<'_>,
        hints: &Hints,
        wrapping: Wrapping<'_>,
        line: u32,
    ) -> Result<(), String> {
        let (Some(database), Some(table)) = (non_empty(&source.db), non_empty(&source.table)) else {
            return Err("it has no source.db or source.table".into());
        };
        let op = record.operation(source)?;
        let time = record.source_time(source, self.now)?;
        let position = source.binlog_position()?;
        let coordinate = position.coordinate;
        self.input.note_row(database, table, time);

        let index = self.open_segment(database, table, hints);
        let is_streamed = !op.is_read();
        let transaction = if is_streamed {
            transaction_id(record, source, coordinate.pos, &mut self.derived_transaction_id)
        } else {
            None
        };
        let event = Event {
            op,
            coordinate,
            time,
            offset: wrapping.offset.unwrap_or(0),
            line,
            transaction,
            statement: non_empty(&source.query),
            before: record.before.map(RawValue::get),
            after: record.after.map(RawValue::get),
        };
        let span = position.span(time, record.connector_time(), is_streamed);
        self.input.tally.note_time(&span);
        self.input.tally.deletes += u64::from(op == Op::Delete);
        let segment = &mut self.open_segments[index];
        segment.push(&event, span, &self.input.path);
        self.snapshots.note_row(source, &segment.table, &event);

        let pending_key_columns = self.pending_key_columns.take();
        if segment.key.is_empty() {
            segment.key = wrapping.key.map(key_columns).or(pending_key_columns).unwrap_or_default();
        }
        if source.ends_snapshot() {
            segment.snapshot_ended = Some(time);
        }
        if segment.is_full() {
            self.closed_segments.push(self.open_segments.swap_remove(index).finish());
        }
        Ok(())
    }

    /// The index of the open segment for a table's events with these hints. It is opened if there is none.
    fn open_segment(&mut self, database: &str, table: &str, hints: &Hints) -> usize {
        let found = self.open_segments.iter().rposition(|segment| {
            segment.table.table == table && segment.table.database == database && Arc::ptr_eq(&segment.hints, hints)
        });
        found.unwrap_or_else(|| {
            self.open_segments.push(SegmentBuilder::new(TableName::new(database, table), Arc::clone(hints)));
            self.open_segments.len() - 1
        })
    }
}

/// The id of a streamed event's transaction: the one that the event states, or else its binlog file and position,
/// which are written to `buffer`.
fn transaction_id<'a>(
    record: &'a Record<'_>,
    source: &'a SourceBlock<'_>,
    binlog_offset: u64,
    buffer: &'a mut String,
) -> Option<&'a str> {
    if let Some(stated) = non_empty(&source.gtid).or_else(|| non_empty(&record.transaction.as_ref()?.id)) {
        return Some(stated);
    }
    let file = non_empty(&source.file)?;
    buffer.clear();
    write!(buffer, "{file}:{binlog_offset}").ok()?;
    Some(buffer)
}
