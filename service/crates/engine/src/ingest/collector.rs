//! Turns a group of change files into segments, schema changes and rejects.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::{Instant, Result, TableName};

use super::connect::Schema;
use super::envelope::{Record, Source, Str, Wrapping, key_columns};
use super::records::{Corrupt, Found, read_records};
use super::schema_change;
use super::segments::{Hints, SegmentBuilder};
use crate::log::format::{Commit, FileRecord, Prefix, Reject};
use crate::log::segment::Event;

/// Past this many, a file's rejects are kept only if they put another table, or an earlier time, in doubt.
const LISTED_REJECTS: usize = 20;
const KEPT_TEXT_BYTES: usize = 4096;

pub struct Input {
    pub path: String,
    pub version: String,
    pub read: Prefix,
    /// The file, or why none of it can be used.
    pub content: Result<Bytes, String>,
}

/// Returns the group's share of a commit, and the file of each of its segments.
pub fn collect(mut inputs: Vec<Input>) -> Result<(Commit, Vec<Bytes>)> {
    // Corruption shows only at a gzip file's end, so the group is read again without that file.
    'again: loop {
        let mut collector = Collector::default();
        for input in &mut inputs {
            if let Err(Corrupt(reason)) = collector.read(input) {
                input.content = Err(reason);
                continue 'again;
            }
        }
        collector.close_segments();
        let (segments, files): (Vec<_>, _) = collector.closed.into_iter().collect::<Result<_>>()?;
        let ddl_spans = Span::merge(collector.commit.ddl_spans);
        return Ok((
            Commit { segments: segments.into_iter().map(Arc::new).collect(), ddl_spans, ..collector.commit },
            files,
        ));
    }
}

/// What the schema of a record says.
#[derive(Clone, Default)]
struct Described {
    hints: Hints,
    key: Option<Vec<String>>,
}

#[derive(Default)]
struct Collector {
    commit: Commit,
    open: Vec<SegmentBuilder>,
    closed: Vec<Result<(crate::log::format::Segment, Bytes)>>,
    schemas: HashMap<String, Arc<Described>, foldhash::fast::RandomState>,
    undescribed: Arc<Described>,
    /// From a record key that stood on a line of its own.
    next_key: Option<Vec<String>>,
    transaction: String,
    file: FileState,
}

#[derive(Default)]
struct FileState {
    path: String,
    tables: Vec<TableName>,
    has_ddl: bool,
    last_time: Option<Instant>,
    /// The table and the time of the record being read, as far as they have been made out.
    current: (Option<TableName>, Option<Instant>),
    rejects: Vec<Reject>,
}

fn text<'a>(value: &'a Option<Str<'_>>) -> Option<&'a str> {
    value.as_ref().map(|value| &*value.0).filter(|text| !text.is_empty())
}

impl Collector {
    fn read(&mut self, input: &Input) -> Result<(), Corrupt> {
        self.file = FileState { path: input.path.clone(), ..FileState::default() };
        let read = match &input.content {
            Ok(bytes) => read_records(bytes, input.read, |found, line| self.take(found, line))?,
            Err(reason) => {
                // What was read before this file is then known to precede the loss.
                self.close_segments();
                self.reject(1, reason.clone(), &[]);
                input.read
            }
        };
        let FileState { tables, has_ddl, rejects, .. } = std::mem::take(&mut self.file);
        for mut reject in rejects {
            if let (None, [only], false) = (&reject.table, &tables[..], has_ddl) {
                reject.table = Some(only.clone());
            }
            self.commit.rejects.push(Arc::new(reject));
        }
        self.commit.files.push(FileRecord { path: input.path.clone(), version: input.version.clone(), read });
        Ok(())
    }

    fn close_segments(&mut self) {
        self.closed.extend(self.open.drain(..).map(SegmentBuilder::finish));
    }

    fn take(&mut self, found: Found<'_>, line: u32) -> bool {
        let (outcome, text) = match found {
            Found::Unreadable { reason, text } => (Err(reason), text),
            Found::Record(record, text) => (
                record.unwrap(Wrapping::default(), 0, &mut |record, wrapping| self.envelope(record, wrapping, line)),
                text,
            ),
        };
        outcome.map_err(|reason| self.reject(line, reason, text)).is_ok()
    }

    fn reject(&mut self, line: u32, reason: String, text: &[u8]) {
        let (table, time) = std::mem::take(&mut self.file.current);
        let safe_until = time.map(|time| time.plus(-1)).or(self.file.last_time);
        let covered = |known: &Reject| known.table == table && known.safe_until <= safe_until;
        if self.file.rejects.len() < LISTED_REJECTS || !self.file.rejects.iter().any(covered) {
            let text = String::from_utf8_lossy(&text[..text.len().min(KEPT_TEXT_BYTES)]).into_owned();
            self.file.rejects.push(Reject { file: self.file.path.clone(), line, reason, text, table, safe_until });
        }
    }

    fn describe(&mut self, schema: Option<&str>) -> Result<Arc<Described>, String> {
        let Some(text) = schema else { return Ok(Arc::clone(&self.undescribed)) };
        if let Some(known) = self.schemas.get(text) {
            return Ok(Arc::clone(known));
        }
        let schema = Schema::parse(text)?;
        let described = Arc::new(Described { hints: schema.hints().into(), key: schema.key_columns() });
        self.schemas.insert(text.to_owned(), Arc::clone(&described));
        Ok(described)
    }

    fn envelope(&mut self, record: &Record<'_>, wrapping: Wrapping<'_>, line: u32) -> Result<(), String> {
        let described = self.describe(wrapping.schema)?;
        if described.key.is_some() {
            self.next_key.clone_from(&described.key);
            return Ok(());
        }
        let source = match &record.source {
            _ if record.ddl.is_none() && record.is_marker() => return Ok(()),
            Some(source) => source,
            None => return Err("it has no source block, and so is no Debezium event".into()),
        };
        let outcome = match &record.ddl {
            Some(ddl) => self.schema_change(record, source, &ddl.0),
            None => self.row(record, source, &described.hints, wrapping, line),
        };
        if outcome.is_err() {
            let table =
                text(&source.db).zip(text(&source.table)).map(|(database, table)| TableName::new(database, table));
            self.file.current = (table, record.time(source).ok());
        }
        outcome
    }

    fn schema_change(&mut self, record: &Record<'_>, source: &Source<'_>, ddl: &str) -> Result<(), String> {
        let (time, (coordinate, lineage)) = (record.time(source)?, source.place()?);
        let snapshot = source.snapshot() != "false";
        let database = text(&record.database_name).or(text(&source.db)).unwrap_or("");
        let actions = schema_change::actions(ddl, database, record.table_changes.map(RawValue::get), snapshot)?;
        self.commit
            .ddl
            .extend(actions.into_iter().map(|(table, action)| Arc::new(Ddl { table, coordinate, time, action })));
        self.commit.ddl_spans.push(Span::of_event(lineage, coordinate, time, record.seen(), !snapshot));
        (self.file.has_ddl, self.file.last_time) = (true, Some(time));
        Ok(())
    }

    fn row(
        &mut self,
        record: &Record<'_>,
        source: &Source<'_>,
        hints: &Hints,
        wrapping: Wrapping<'_>,
        line: u32,
    ) -> Result<(), String> {
        let (database, table) =
            text(&source.db).zip(text(&source.table)).ok_or("it has no source.db or source.table")?;
        let (op, time, (coordinate, lineage)) = (record.operation(source)?, record.time(source)?, source.place()?);
        let is_table = |name: &TableName| name.table == table && name.database == database;
        if self.file.tables.len() < 2 && !self.file.tables.iter().any(is_table) {
            self.file.tables.push(TableName::new(database, table));
        }
        self.file.last_time = Some(time);

        let stated = text(&source.gtid).or_else(|| text(&record.transaction.as_ref()?.id));
        let transaction = match (stated, text(&source.file)) {
            _ if op.is_read() => None,
            (None, Some(file)) => {
                self.transaction.clear();
                write!(self.transaction, "{file}:{}", coordinate.pos).ok().map(|()| self.transaction.as_str())
            }
            (stated, _) => stated,
        };
        let (before, after) = (record.before.map(RawValue::get), record.after.map(RawValue::get));
        let event =
            Event { op, coordinate, time, offset: wrapping.offset.unwrap_or(0), line, transaction, before, after };

        let fits = |open: &SegmentBuilder| is_table(&open.table) && Arc::ptr_eq(&open.hints, hints);
        let index = self.open.iter().rposition(fits).unwrap_or_else(|| {
            self.open.push(SegmentBuilder::new(TableName::new(database, table), Arc::clone(hints)));
            self.open.len() - 1
        });
        let segment = &mut self.open[index];
        segment.push(&event, Span::of_event(lineage, coordinate, time, record.seen(), !op.is_read()), &self.file.path);
        let own_line = self.next_key.take();
        if segment.key.is_empty() {
            segment.key = wrapping.key.map(key_columns).or(own_line).unwrap_or_default();
        }
        if source.snapshot() == "last" {
            segment.snapshot_ended = Some(time);
        }
        if segment.is_full() {
            self.closed.push(self.open.swap_remove(index).finish());
        }
        Ok(())
    }
}
