//! Builds one segment and its summary.

use std::sync::Arc;

use bytes::Bytes;
use snapflight_core::generation::Span;
use snapflight_core::instant::SECOND;
use snapflight_core::order::Op;
use snapflight_core::wire::{Hint, ValueForms};
use snapflight_core::{Instant, Result, TableName, json};

use crate::log::format::{FieldSummary, MOST_TRANSACTION_PREFIXES, Segment, split_number};
use crate::log::segment::{Event, MOST_IMAGE_BYTES, MOST_ROWS, SegmentWriter};

pub type Hints = Arc<[(String, Hint)]>;

struct FieldTally {
    /// The name as the images spell it, in quotes.
    token: String,
    seen: ValueForms,
    images: usize,
    present: (Instant, Instant),
}

pub struct SegmentBuilder {
    pub table: TableName,
    pub hints: Hints,
    pub key: Vec<String>,
    pub snapshot_ended: Option<Instant>,
    writer: SegmentWriter,
    origins: Vec<String>,
    spans: Vec<Span>,
    fields: Vec<FieldTally>,
    images: usize,
    has_snapshot: bool,
    has_fractions: bool,
    transactions: Option<Vec<(String, u64, u64)>>,
}

impl SegmentBuilder {
    pub fn new(table: TableName, hints: Hints) -> Self {
        let (key, snapshot_ended, origins, spans, fields, images, has_snapshot, has_fractions) = Default::default();
        let (writer, transactions) = (SegmentWriter::default(), Some(Vec::new()));
        Self {
            table,
            hints,
            key,
            snapshot_ended,
            writer,
            origins,
            spans,
            fields,
            images,
            has_snapshot,
            has_fractions,
            transactions,
        }
    }

    pub fn is_full(&self) -> bool {
        self.writer.rows >= MOST_ROWS || self.writer.image_bytes >= MOST_IMAGE_BYTES
    }

    pub fn push(&mut self, event: &Event<'_>, span: Span, origin: &str) {
        if self.origins.last().is_none_or(|last| last != origin) {
            self.origins.push(origin.to_owned());
        }
        self.writer.push(event, self.origins.len() as u32 - 1);
        self.spans.push(span);
        self.has_snapshot |= event.op == Op::Read;
        self.has_fractions |= span.streamed && event.time.0 % SECOND != 0;
        if let Some(image) = event.after.or(event.before) {
            self.tally(image, event.time);
        }
        if let Some(id) = event.transaction {
            self.transactions = self.transactions.take().and_then(|ranges| with_transaction(ranges, id));
        }
    }

    fn tally(&mut self, image: &str, time: Instant) {
        self.images += 1;
        for (place, (name, value)) in json::members(image).enumerate() {
            let in_place = self.fields.get(place).is_some_and(|field| field.token == name);
            let index = if in_place { Some(place) } else { self.fields.iter().position(|field| field.token == name) };
            let index = index.unwrap_or_else(|| {
                self.fields.push(FieldTally {
                    token: name.to_owned(),
                    seen: ValueForms::default(),
                    images: 0,
                    present: (time, time),
                });
                self.fields.len() - 1
            });
            let field = &mut self.fields[index];
            field.seen.note(value);
            field.images += 1;
            field.present = (field.present.0.min(time), field.present.1.max(time));
        }
    }

    pub fn finish(self) -> Result<(Segment, Bytes)> {
        let (rows, image_bytes) = (self.writer.rows as u32, self.writer.image_bytes as u64);
        let file = self.writer.finish()?;
        let field = |tally: FieldTally| {
            let name = json::unquote(&tally.token)?.into_owned();
            let hint = self.hints.iter().find(|(hinted, _)| *hinted == name).map(|(_, hint)| *hint);
            Some(FieldSummary {
                name,
                hint,
                seen: tally.seen,
                present: (tally.images != self.images).then_some(tally.present),
            })
        };
        let mut spans = Span::merge(self.spans);
        spans.shrink_to_fit();
        let segment = Segment {
            id: uuid::Uuid::new_v4().simple().to_string(),
            arrived: Default::default(),
            dated_by_span: false,
            table: self.table,
            rows,
            file_bytes: file.len() as u64,
            checksum: crc32fast::hash(&file),
            image_bytes,
            spans,
            snapshot_ended: self.snapshot_ended,
            has_snapshot: self.has_snapshot,
            has_fractions: self.has_fractions,
            fields: self.fields.into_iter().filter_map(field).collect(),
            key: self.key,
            origins: self.origins,
            transactions: self.transactions,
        };
        Ok((segment, file))
    }
}

fn with_transaction(mut ranges: Vec<(String, u64, u64)>, id: &str) -> Option<Vec<(String, u64, u64)>> {
    let (prefix, number) = split_number(id)?;
    match ranges.iter_mut().rev().find(|(other, ..)| other == prefix) {
        Some((_, lowest, highest)) => (*lowest, *highest) = (number.min(*lowest), number.max(*highest)),
        None => ranges.push((prefix.to_owned(), number, number)),
    }
    (ranges.len() <= MOST_TRANSACTION_PREFIXES).then_some(ranges)
}
