//! Gives a segment's JSON row images the types of a window's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use snapflight_cache::Weigh;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::ddl::Fill;
use snapflight_core::error::quoted;
use snapflight_core::generation::Generations;
use snapflight_core::key::{Key, Keys};
use snapflight_core::order::Op;
use snapflight_core::position::Position;
use snapflight_core::schema::{SchemaField, SliceSchema};
use snapflight_core::wire::{self, Encoding};
use snapflight_core::{Instant, Result, json};

use super::encodings::EncodingChoice;
use crate::context::Digest;
use crate::log::format::Segment;
use crate::log::segment::{EventHeaders, Events};

pub struct Decoding {
    pub digest: Digest,
    pub schema: SliceSchema,
    pub key: Vec<usize>,
    /// For each slot.
    pub choices: Vec<EncodingChoice>,
    pub generations: Arc<Generations>,
    on_export: bool,
}

/// Something wrong with one event.
pub struct EventDefect {
    pub row: u32,
    /// The event cannot be applied.
    pub fatal: bool,
    pub problem: Arc<str>,
}

/// What snapshots need of a segment.
pub struct SegmentRows {
    pub headers: EventHeaders,
    /// By slot.
    pub after: Vec<ArrayRef>,
    pub after_keys: Keys,
    pub before_keys: Keys,
    /// Of the before and after images.
    pub hashes: Vec<(u64, u64)>,
    /// In row order.
    pub defects: Vec<EventDefect>,
}

/// What only changes and history need.
pub struct SegmentDetails {
    pub before: Vec<ArrayRef>,
    pub has_before: BooleanArray,
    pub transaction: StringArray,
}

fn array_bytes(arrays: &[ArrayRef]) -> usize {
    arrays.iter().map(|array| array.get_array_memory_size()).sum()
}

impl Weigh for SegmentRows {
    fn bytes(&self) -> usize {
        let per_event = EventHeaders::BYTES_PER_EVENT + size_of::<(u64, u64)>();
        let keys = self.after_keys.bytes() + self.before_keys.bytes();
        array_bytes(&self.after) + keys + per_event * self.hashes.len() + size_of_val(&self.defects[..])
    }
}

impl Weigh for SegmentDetails {
    fn bytes(&self) -> usize {
        array_bytes(&self.before) + self.transaction.get_array_memory_size()
    }
}

impl SegmentRows {
    pub fn defects(&self, row: u32) -> &[EventDefect] {
        let rest = &self.defects[self.defects.partition_point(|defect| defect.row < row)..];
        &rest[..rest.partition_point(|defect| defect.row == row)]
    }

    /// The key whose row an event removes, and the key whose row it sets. A key change does both.
    #[inline]
    pub fn effect(&self, row: usize) -> (Option<Key<'_>>, Option<Key<'_>>) {
        let (before, after) = (self.before_keys.get(row), self.after_keys.get(row));
        match self.headers.op[row] {
            Op::Delete => (before, None),
            Op::Update => (before.filter(|_| before != after), after),
            Op::Truncate => (None, None),
            _ => (None, after),
        }
    }
}

/// The value of a slot in rows that predate it.
pub fn fill(field_id: &SchemaField) -> Cell<'_> {
    match &field_id.fill {
        Fill::Value(text) => Cell::parse(field_id.column_type, text).unwrap_or(Cell::Null),
        Fill::Null | Fill::Unknown => Cell::Null,
    }
}

/// Where a field's values go, and how they are spelled. No encoding means that they cannot be read.
type Target = Option<(usize, Option<Encoding>)>;

struct Images {
    columns: Vec<ArrayRef>,
    hashes: Vec<u64>,
    defects: Vec<EventDefect>,
}

impl Decoding {
    pub fn new(schema: SliceSchema, key: Vec<usize>, generations: Arc<Generations>, on_export: bool) -> Self {
        let choices = vec![EncodingChoice::Declared; schema.fields.len()];
        Self::assemble(schema, key, choices, generations, on_export)
    }

    pub fn with_choices(&self, choices: Vec<EncodingChoice>) -> Self {
        Self::assemble(self.schema.clone(), self.key.clone(), choices, Arc::clone(&self.generations), self.on_export)
    }

    fn assemble(
        schema: SliceSchema,
        key: Vec<usize>,
        choices: Vec<EncodingChoice>,
        generations: Arc<Generations>,
        on_export: bool,
    ) -> Self {
        let digest = Digest::of((&schema, &key, &choices, &generations, on_export));
        Self { digest, schema, key, choices, generations, on_export }
    }

    pub fn position(&self, headers: &EventHeaders, row: usize) -> Position {
        self.generations.position(headers.coordinate(row), Instant(headers.time[row]))
    }

    pub fn rows(&self, segment: &Segment, events: Events) -> Result<SegmentRows> {
        let all: Vec<usize> = (0..self.schema.fields.len()).collect();
        let Images { columns: after, hashes, mut defects } =
            self.images(segment, &events.headers, &events.after, &all)?;
        let before = self.images(segment, &events.headers, &events.before, &self.key)?;
        let after_keys = Keys::new(&self.key.iter().map(|field_id| Arc::clone(&after[*field_id])).collect::<Vec<_>>())?;
        let before_keys = Keys::new(&before.columns)?;
        defects.extend(before.defects.into_iter().filter(|defect| defect.fatal));
        let keyless: Arc<str> = "its row image has no value for the primary key".into();
        for (row, op) in events.headers.op.iter().enumerate() {
            let keys = if *op == Op::Delete { &before_keys } else { &after_keys };
            if *op != Op::Truncate && keys.get(row).is_none() {
                defects.push(EventDefect { row: row as u32, fatal: true, problem: Arc::clone(&keyless) });
            }
        }
        defects.sort_by_key(|defect| defect.row);
        let hashes = before.hashes.into_iter().zip(hashes).collect();
        Ok(SegmentRows { headers: events.headers, after, after_keys, before_keys, hashes, defects })
    }

    pub fn details(&self, segment: &Segment, events: Events) -> Result<SegmentDetails> {
        let all: Vec<usize> = (0..self.schema.fields.len()).collect();
        let before = self.images(segment, &events.headers, &events.before, &all)?.columns;
        Ok(SegmentDetails {
            before,
            has_before: arrow::compute::is_not_null(&events.before)?,
            transaction: events.transaction,
        })
    }

    /// The key columns of some images.
    pub fn key_columns(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
    ) -> Result<Vec<ArrayRef>> {
        Ok(self.images(segment, headers, images, &self.key)?.columns)
    }

    /// Any slots of some images, of which one may come twice.
    pub fn columns(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        field_ids
            .iter()
            .map(|field_id| Ok(self.images(segment, headers, images, &[*field_id])?.columns.swap_remove(0)))
            .collect()
    }

    /// For each version of the schema, the target of each of the segment's fields.
    fn targets(&self, segment: &Segment) -> Vec<Vec<Target>> {
        let versions = &self.schema.versions;
        let of_version = |version: usize| {
            let target = |field: &crate::log::format::FieldSummary| {
                let column = versions[version]
                    .find(&field.name)
                    .or_else(|| versions.iter().find_map(|v| v.find(&field.name)))?;
                Some((column.field_id, self.choices[column.field_id].encoding(column, field.hint)))
            };
            segment.fields.iter().map(target).collect()
        };
        (0..versions.len()).map(of_version).collect()
    }

    fn images(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<Images> {
        let (schema, targets) = (&self.schema, self.targets(segment));
        let mut builders: Vec<Option<ColumnBuilder>> = schema.fields.iter().map(|_| None).collect();
        field_ids.iter().for_each(|field_id| {
            builders[*field_id] = Some(ColumnBuilder::new(schema.fields[*field_id].column_type, images.len()))
        });
        let lacking: Vec<Arc<str>> = schema.fields.iter().map(|field_id| lacks(&field_id.name)).collect();
        let (mut hashes, mut defects) = (Vec::with_capacity(images.len()), Vec::new());
        for (row, image) in images.iter().enumerate() {
            let version = if targets.len() == 1 { 0 } else { schema.version_at(self.position(headers, row)) };
            let (mut hash, mut pushed) = (0_u64, 0);
            for (place, (name, token)) in json::members(image.unwrap_or("{}")).enumerate() {
                let Some((field_id, encoding)) =
                    field_index(segment, place, name).and_then(|field| targets[version][field])
                else {
                    continue;
                };
                hash = hash.wrapping_add(Key::Bytes(token.as_bytes()).hash().wrapping_mul(2 * field_id as u64 + 1));
                let Some(builder) = builders[field_id].as_mut().filter(|builder| builder.rows() == row) else {
                    continue;
                };
                let column_type = schema.fields[field_id].column_type;
                let cell = encoding.map_or(Ok(Cell::Null), |encoding| wire::decode(column_type, encoding, token));
                builder.push(&cell.unwrap_or_else(|_| {
                    let problem = format!(
                        "{} does not fit column {name} of type {}",
                        quoted(token.trim_matches('"')),
                        column_type.data_type()
                    );
                    defects.push(EventDefect { row: row as u32, fatal: true, problem: problem.into() });
                    Cell::Null
                }));
                pushed += 1;
            }
            hashes.push(hash);
            if pushed == field_ids.len() {
                continue;
            }
            for (index, field_id) in field_ids.iter().map(|index| (*index, &schema.fields[*index])) {
                let Some(builder) = builders[index].as_mut().filter(|builder| builder.rows() == row) else { continue };
                let expected =
                    image.is_some() && schema.versions[version].columns.iter().any(|column| column.field_id == index);
                builder.push(&if image.is_none() || expected { Cell::Null } else { fill(field_id) });
                let lost = if expected { self.on_export } else { image.is_some() && field_id.fill == Fill::Unknown };
                if lost && field_id.appears.is_none() && (expected || field_id.exported.is_some()) {
                    defects.push(EventDefect { row: row as u32, fatal: false, problem: Arc::clone(&lacking[index]) });
                }
            }
        }
        let columns = field_ids.iter().filter_map(|field_id| builders[*field_id].take()).map(ColumnBuilder::finish);
        Ok(Images { columns: columns.collect::<Result<_>>()?, hashes, defects })
    }
}

fn lacks(column: &str) -> Arc<str> {
    format!("its row image lacks column {column:?}, which is served as null").into()
}

/// Which of the segment's fields a member is. Nearly always it is the one in the same place.
#[inline]
fn field_index(segment: &Segment, place: usize, token: &str) -> Option<usize> {
    if segment.fields.get(place).is_some_and(|field| token.get(1..token.len() - 1) == Some(&field.name)) {
        return Some(place);
    }
    let name = json::unquote(token)?;
    segment.fields.iter().position(|field| field.name == name)
}
