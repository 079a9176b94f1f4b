//! What is known of the change file or the delivery that is being read, and so of what its rejects can affect.

use snapflight_core::generation::Span;
use snapflight_core::{Instant, TableName};

use super::batch::Message;
use super::flattened::table_of_topic;
use super::sink_files::SinkName;
use crate::log::{Reject, SinkRecords};

/// Past this many, an input's rejects are kept only if they affect another table or an earlier time.
const MAX_LISTED_REJECTS: usize = 20;
/// A reject keeps this much of the text that could not be read.
const REJECT_TEXT_BYTES: usize = 4096;

#[derive(Default)]
pub struct InputState {
    /// The path of the file, or the origin of the delivery.
    pub path: String,
    /// The table of the topic that the path names.
    pub topic_table: Option<TableName>,
    /// How many events have been taken.
    pub events: u64,
    /// The source time of the last event that was taken. An unreadable record is assumed to come after it.
    pub last_time: Option<Instant>,
    /// What could be made out of the event that is about to be rejected.
    pub failed_event: FailedEvent,
    pub rejects: Vec<Reject>,
    /// The messages of a delivery that have a reject.
    pub rejected_messages: Vec<Message>,
    pub tally: RecordTally,
    tables: TablesSeen,
}

/// What a file's records were, each of which had an offset in Kafka.
#[derive(Default)]
pub struct RecordTally {
    pub records: u64,
    /// How many of the records were not tombstones.
    pub envelopes: u64,
    pub deletes: u64,
    earliest: Option<Instant>,
    latest_streamed: Option<Instant>,
}

impl RecordTally {
    pub fn note_time(&mut self, span: &Span) {
        self.earliest = Some(self.earliest.unwrap_or(Instant::MAX).min(span.earliest));
        if span.streamed {
            self.latest_streamed = self.latest_streamed.max(Some(span.latest));
        }
    }
}

#[derive(Default)]
pub struct FailedEvent {
    pub table: Option<TableName>,
    pub time: Option<Instant>,
}

/// The tables that an input's events were of.
#[derive(Default)]
enum TablesSeen {
    #[default]
    None,
    One(TableName),
    /// There were rows of several tables, or a schema change, whose topic serves every table.
    Many,
}

impl InputState {
    pub fn new(path: &str) -> Self {
        // A sink names its files `<topic>+<partition>+<offset>`.
        let file_name = path.rsplit('/').next().unwrap_or(path);
        let topic_table = file_name.split_once('+').and_then(|(topic, _)| table_of_topic(topic));
        Self { path: path.to_owned(), topic_table, ..Self::default() }
    }

    pub fn note_row(&mut self, database: &str, table: &str, time: Instant) {
        self.last_time = Some(time);
        match &self.tables {
            TablesSeen::None => self.tables = TablesSeen::One(TableName::new(database, table)),
            TablesSeen::One(only) if only.table != table || only.database != database => self.tables = TablesSeen::Many,
            TablesSeen::One(_) | TablesSeen::Many => {}
        }
    }

    pub fn note_schema_change(&mut self, time: Instant) {
        self.last_time = Some(time);
        self.tables = TablesSeen::Many;
    }

    /// Records that `text`, which starts on `line`, could not be read.
    pub fn reject(&mut self, line: u32, reason: String, text: &[u8]) {
        let FailedEvent { table, time } = std::mem::take(&mut self.failed_event);
        let safe_until = match time {
            Some(time) => Some(time.plus(-1)),
            None => self.last_time,
        };
        if self.rejects.len() >= MAX_LISTED_REJECTS && self.has_reject_covering(table.as_ref(), safe_until) {
            return;
        }
        let text = String::from_utf8_lossy(&text[..text.len().min(REJECT_TEXT_BYTES)]).into_owned();
        self.rejects.push(Reject { file: self.path.clone(), stored: false, line, reason, text, table, safe_until });
    }

    /// Whether an earlier reject already marks this table as incomplete from this time on.
    fn has_reject_covering(&self, table: Option<&TableName>, safe_until: Option<Instant>) -> bool {
        self.rejects.iter().any(|known| known.table.as_ref() == table && known.safe_until <= safe_until)
    }

    /// What a file holds, if a sink named it and all of it could be read.
    pub fn sink_records(&self) -> Option<SinkRecords> {
        let name = SinkName::parse(&self.path)?;
        if !self.rejects.is_empty() {
            return None;
        }
        let RecordTally { records, envelopes, deletes, earliest, latest_streamed } = self.tally;
        Some(SinkRecords {
            count: records,
            bare_deletes: deletes.saturating_sub(records - envelopes),
            earliest,
            latest: latest_streamed,
            is_table_topic: matches!(&self.tables, TablesSeen::One(only) if name.topic.ends_with(&format!(".{only}"))),
        })
    }

    /// If every event of a file was a row of one table, then what could not be read is taken to be that table's too.
    pub fn attribute_rejects_to_only_table(&mut self) {
        let TablesSeen::One(only) = &self.tables else { return };
        for reject in &mut self.rejects {
            reject.table.get_or_insert_with(|| only.clone());
        }
    }
}
