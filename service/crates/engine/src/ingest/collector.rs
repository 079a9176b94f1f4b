//! Turns a group of change files, or of messages, into segments, schema changes and rejects.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;
use snapflight_core::ddl::Ddl;
use snapflight_core::generation::Span;
use snapflight_core::{Instant, Result, TableName};

use super::connect::Schema;
use super::envelope::{self, Record, Source, Str, Wrapping, key_columns};
use super::flattened;
use super::live::{Delivery, Message};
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

pub struct Collected {
    /// The group's share of a commit.
    pub commit: Commit,
    /// The file of each of its segments.
    pub files: Vec<Bytes>,
    /// The messages that its rejects refer to, by path.
    pub rejected: Vec<(String, Delivery)>,
}

pub fn collect(mut inputs: Vec<Input>) -> Result<Collected> {
    // Corruption shows only at a gzip file's end, so the group is read again without that file.
    'again: loop {
        let mut collector = Collector::default();
        for input in &mut inputs {
            if let Err(Corrupt(reason)) = collector.read(input) {
                input.content = Err(reason);
                continue 'again;
            }
        }
        return collector.finish(Vec::new());
    }
}

/// `safe_until` is the last instant that a message of no known time cannot affect.
pub fn collect_messages(deliveries: &[Delivery], safe_until: Instant) -> Result<Collected> {
    let mut damaged: HashMap<(usize, usize), String> = HashMap::new();
    'again: loop {
        let (mut collector, mut rejected) = (Collector::default(), Vec::new());
        for (index, Delivery { origin, messages }) in deliveries.iter().enumerate() {
            collector.file = FileState { last_time: Some(safe_until), ..FileState::new(origin) };
            let mut kept = Vec::new();
            for (place, message) in messages.iter().enumerate() {
                match collector.read_message(message, message.problem.as_ref().or(damaged.get(&(index, place)))) {
                    Ok(true) => {}
                    Ok(false) => kept.push(message.clone()),
                    Err(Corrupt(reason)) => {
                        damaged.insert((index, place), reason);
                        continue 'again;
                    }
                }
            }
            let Some(first) = kept.first() else { continue };
            let path = format!("rejected/{origin}+{}+{}.json", first.offset, uuid::Uuid::new_v4().simple());
            let stored = |reject: Reject| Arc::new(Reject { file: path.clone(), stored: true, ..reject });
            collector.commit.rejects.extend(collector.file.rejects.drain(..).map(stored));
            rejected.push((path, Delivery { origin: origin.clone(), messages: kept }));
        }
        return collector.finish(rejected);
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
    events: u64,
    /// The table of the topic that the path names.
    topic: Option<TableName>,
}

impl FileState {
    fn new(path: &str) -> Self {
        let topic = path.rsplit('/').next().and_then(|name| flattened::table_of(name.split_once('+')?.0));
        Self { path: path.to_owned(), topic, ..Self::default() }
    }
}

fn text<'a>(value: &'a Option<Str<'_>>) -> Option<&'a str> {
    value.as_ref().map(|value| &*value.0).filter(|text| !text.is_empty())
}

impl Collector {
    fn read(&mut self, input: &Input) -> Result<(), Corrupt> {
        self.file = FileState::new(&input.path);
        let read = match &input.content {
            Ok(bytes) => read_records(bytes, input.read, |found, line| self.take(found, Wrapping::default(), line))?,
            Err(reason) => {
                // What was read before this file is then known to precede the loss.
                self.close_segments();
                self.reject(1, reason.clone(), &[]);
                input.read
            }
        };
        let FileState { tables, has_ddl, rejects, events, .. } = std::mem::take(&mut self.file);
        for mut reject in rejects {
            if let (None, [only], false) = (&reject.table, &tables[..], has_ddl) {
                reject.table = Some(only.clone());
            }
            self.commit.rejects.push(Arc::new(reject));
        }
        self.commit.files.push(FileRecord {
            path: input.path.clone(),
            version: input.version.clone(),
            read,
            events,
            ..FileRecord::default()
        });
        Ok(())
    }

    fn close_segments(&mut self) {
        self.closed.extend(self.open.drain(..).map(SegmentBuilder::finish));
    }

    fn finish(mut self, rejected: Vec<(String, Delivery)>) -> Result<Collected> {
        self.close_segments();
        let (segments, files): (Vec<_>, _) = self.closed.into_iter().collect::<Result<_>>()?;
        let (segments, ddl_spans) = (segments.into_iter().map(Arc::new).collect(), Span::merge(self.commit.ddl_spans));
        Ok(Collected { commit: Commit { segments, ddl_spans, ..self.commit }, files, rejected })
    }

    /// Says whether all of it was taken.
    fn read_message(&mut self, message: &Message, problem: Option<&String>) -> Result<bool, Corrupt> {
        let (key, schema) = (message.key.as_deref(), message.schema.as_deref());
        let (wrapping, mut whole) =
            (Wrapping { key, schema, offset: Some(message.offset), topic: None }, problem.is_none());
        match problem {
            Some(problem) => self.reject(1, problem.clone(), &message.value),
            None => drop(read_records(&message.value, Prefix::default(), |found, line| {
                whole &= self.take(found, wrapping, line);
                whole
            })?),
        }
        Ok(whole)
    }

    fn take(&mut self, found: Found<'_>, wrapping: Wrapping<'_>, line: u32) -> bool {
        let (outcome, text) = match found {
            Found::Unreadable { reason, text } => (Err(reason), text),
            Found::Json { record, text, schema } => {
                let topic = self.file.topic.take();
                let wrapping = Wrapping { schema: schema.or(wrapping.schema), topic: topic.as_ref(), ..wrapping };
                let outcome = envelope::open(record, text, wrapping, 0, &mut |record, wrapping| {
                    self.envelope(record, wrapping, line)
                });
                self.file.topic = topic;
                (outcome, text)
            }
        };
        outcome.map_err(|reason| self.reject(line, reason, text)).is_ok()
    }

    fn reject(&mut self, line: u32, reason: String, text: &[u8]) {
        let (table, time) = std::mem::take(&mut self.file.current);
        let safe_until = time.map(|time| time.plus(-1)).or(self.file.last_time);
        let covered = |known: &Reject| known.table == table && known.safe_until <= safe_until;
        if self.file.rejects.len() < LISTED_REJECTS || !self.file.rejects.iter().any(covered) {
            let text = String::from_utf8_lossy(&text[..text.len().min(KEPT_TEXT_BYTES)]).into_owned();
            self.file.rejects.push(Reject {
                file: self.file.path.clone(),
                stored: false,
                line,
                reason,
                text,
                table,
                safe_until,
            });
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
        self.file.events += u64::from(outcome.is_ok());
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
