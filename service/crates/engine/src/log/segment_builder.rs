//! Builds a segment's file and its summary from events as they arrive.

use std::sync::Arc;

use snapflight_core::generation::Span;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::position::Sequence;
use snapflight_core::wire::{Hint, ValueForms};
use snapflight_core::{Instant, Result, TableName, json};

use super::events::Event;
use super::segment::{FieldSummary, MAX_SEGMENT_IMAGE_BYTES, MAX_SEGMENT_ROWS, Segment, TimeRange};
use super::segment_writer::SegmentWriter;
use super::transaction_ranges::TransactionRanges;

/// What the events' own schema says about the types of their fields, as (field name, hint).
pub type Hints = Arc<[(String, Hint)]>;

/// Collects events of one table. Its fields become those of the same names in the [`Segment`].
pub struct SegmentBuilder {
    pub table: TableName,
    pub hints: Hints,
    pub key: Vec<String>,
    pub snapshot_ended: Option<Instant>,
    pub skips_foreign_keys: bool,
    writer: SegmentWriter,
    origins: Vec<String>,
    spans: Vec<Span>,
    fields: FieldTallies,
    outdates: u32,
    has_snapshot: bool,
    has_fractions: bool,
    transactions: Option<TransactionRanges>,
}

impl SegmentBuilder {
    pub fn new(table: TableName, hints: Hints) -> Self {
        Self {
            table,
            hints,
            key: Vec::new(),
            snapshot_ended: None,
            skips_foreign_keys: false,
            writer: SegmentWriter::default(),
            origins: Vec::new(),
            spans: Vec::new(),
            fields: FieldTallies::default(),
            outdates: 0,
            has_snapshot: false,
            has_fractions: false,
            transactions: Some(TransactionRanges::default()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.writer.rows == 0
    }

    pub fn is_full(&self) -> bool {
        self.writer.rows >= MAX_SEGMENT_ROWS || self.writer.image_bytes >= MAX_SEGMENT_IMAGE_BYTES
    }

    /// Appends an event, with the span of that event alone and the change file that it came from.
    pub fn push(&mut self, event: &Event<'_>, span: Span, origin: &str) {
        if self.origins.last().is_none_or(|last| last != origin) {
            self.origins.push(origin.to_owned());
        }
        self.writer.push(event, self.origins.len() as u32 - 1);
        self.spans.push(span);
        self.outdates += match event.op {
            Op::Update => 1,
            Op::Delete => 2,
            _ => 0,
        };
        self.has_snapshot |= event.op == Op::Read;
        self.has_fractions |= span.streamed && event.time.0 % SECOND != 0;
        if let Some(image) = event.after.or(event.before) {
            self.fields.add_image(image, event.time);
        }
        if let Some(id) = event.transaction {
            self.transactions = self.transactions.take().and_then(|ranges| ranges.with(id));
        }
    }

    /// The segment holds its file, and has yet to be stored.
    pub fn finish(self) -> Result<Segment> {
        let rows = self.writer.rows as u32;
        let image_bytes = self.writer.image_bytes as u64;
        let file = self.writer.finish()?;
        let mut spans = Span::merge(self.spans);
        spans.shrink_to_fit();
        Ok(Segment {
            id: Segment::new_id(),
            arrived: Sequence::default(),
            dated_by_span: false,
            table: self.table,
            rows,
            file_bytes: file.len() as u64,
            checksum: crc32fast::hash(&file),
            pack: None,
            unstored_file: Some(file),
            image_bytes,
            outdates: self.outdates,
            spans,
            snapshot_ended: self.snapshot_ended,
            has_snapshot: self.has_snapshot,
            has_fractions: self.has_fractions,
            skips_foreign_keys: self.skips_foreign_keys,
            fields: self.fields.summaries(&self.hints),
            key: self.key,
            origins: self.origins,
            transactions: self.transactions,
        })
    }
}

/// What the row images so far have shown about their fields.
#[derive(Default)]
struct FieldTallies {
    /// The fields in the order in which they first appeared.
    fields: Vec<FieldTally>,
    images: usize,
}

struct FieldTally {
    /// The name as the images spell it, in quotes.
    quoted_name: String,
    seen: ValueForms,
    /// How many images had the field.
    images: usize,
    present: TimeRange,
}

impl FieldTallies {
    fn add_image(&mut self, image: &str, time: Instant) {
        self.images += 1;
        for (position, (quoted_name, value)) in json::members(image).enumerate() {
            let index = self.find_or_add(quoted_name, position);
            let field = &mut self.fields[index];
            field.seen.note(value);
            field.images += 1;
            field.present = field.present.union(TimeRange { first: time, last: time });
        }
    }

    /// Returns a field's index. Most images have the same order, so its position in the image is tried first.
    fn find_or_add(&mut self, quoted_name: &str, position: usize) -> usize {
        if self.fields.get(position).is_some_and(|field| field.quoted_name == quoted_name) {
            return position;
        }
        if let Some(index) = self.fields.iter().position(|field| field.quoted_name == quoted_name) {
            return index;
        }
        self.fields.push(FieldTally {
            quoted_name: quoted_name.to_owned(),
            seen: ValueForms::default(),
            images: 0,
            present: TimeRange::EMPTY,
        });
        self.fields.len() - 1
    }

    /// Summarises the fields. One whose name is no valid JSON string is left out.
    fn summaries(&self, hints: &Hints) -> Vec<FieldSummary> {
        let mut summaries = Vec::with_capacity(self.fields.len());
        for field in &self.fields {
            let Some(name) = json::unquote(&field.quoted_name) else { continue };
            let hint = hints.iter().find(|(hinted, _)| *hinted == name).map(|(_, hint)| *hint);
            let present = if field.images == self.images { None } else { Some(field.present) };
            summaries.push(FieldSummary { name: name.into_owned(), hint, seen: field.seen, present });
        }
        summaries
    }
}
