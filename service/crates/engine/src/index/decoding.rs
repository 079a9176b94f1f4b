//! Gives a segment's JSON row images the types of a file slice's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, StringArray};
use snapflight_core::cell::{Cell, ColumnBuilder, ValueError};
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Fill;
use snapflight_core::error::quoted;
use snapflight_core::generation::Generations;
use snapflight_core::key::{Key, Keys};
use snapflight_core::order::{ImageHashes, Op};
use snapflight_core::position::Position;
use snapflight_core::schema::{SchemaField, SchemaVersion, SliceSchema};
use snapflight_core::wire::{self, Encoding};
use snapflight_core::{Instant, Result, json};

use super::decoded::{EventDefect, SegmentDetails, SegmentRows};
use super::encoding_choice::EncodingChoice;
use super::quirks::{Quirks, Reading, RowSource};
use crate::log::{EventHeaders, Events, FieldSummary, Segment};
use crate::runtime::Digest;

/// Everything that decides what a segment's images are decoded to.
#[derive(Clone, Hash)]
pub struct DecodingRules {
    pub schema: SliceSchema,
    /// The field ids of the primary key.
    pub key: Vec<usize>,
    /// The choice for each field, by field id.
    pub choices: Vec<EncodingChoice>,
    pub generations: Arc<Generations>,
    /// Whether the events are replayed on stored rows, which shows what columns a whole row has.
    pub has_stored_base: bool,
}

/// Decodes segments. File slices whose decoders have the same digest share decoded segments in the cache.
pub struct Decoder {
    pub digest: Digest,
    pub rules: DecodingRules,
}

/// Where the values of one of a segment's fields go.
struct Target {
    field_id: usize,
    /// `None` means that the values cannot be read, and become null.
    encoding: Option<Encoding>,
    quirks: Option<Quirks>,
}

impl Target {
    #[inline]
    fn read<'a>(&self, column_type: ColumnType, token: &'a str, source: RowSource) -> Result<Reading<'a>, ValueError> {
        match (self.encoding, &self.quirks) {
            (None, _) => Ok(Reading { cell: Cell::Null, doubt: None }),
            (Some(encoding), None) => Ok(Reading { cell: wire::decode(column_type, encoding, token)?, doubt: None }),
            (Some(encoding), Some(quirks)) => quirks.read(column_type, encoding, token, source),
        }
    }
}

/// Some fields of the before images or of the after images of a segment.
struct DecodedImages {
    columns: Vec<ArrayRef>,
    /// A hash of each whole image, whichever fields were asked for.
    hashes: Vec<u64>,
    defects: Vec<EventDefect>,
}

impl Decoder {
    pub fn new(rules: DecodingRules) -> Self {
        Self { digest: Digest::of(&rules), rules }
    }

    #[inline]
    pub fn position(&self, headers: &EventHeaders, row: usize) -> Position {
        self.rules.generations.position(headers.coordinate(row), Instant(headers.time[row]))
    }

    pub fn rows(&self, segment: &Segment, events: Events) -> Result<SegmentRows> {
        let after = self.images(segment, &events.headers, &events.after, &self.all_field_ids())?;
        let before = self.images(segment, &events.headers, &events.before, &self.rules.key)?;
        let after_key: Vec<_> = self.rules.key.iter().map(|field_id| Arc::clone(&after.columns[*field_id])).collect();
        let after_keys = keys_or_hashes(&after_key, &after.hashes)?;
        let before_keys = keys_or_hashes(&before.columns, &before.hashes)?;

        let mut defects = after.defects;
        defects.extend(before.defects.into_iter().filter(|defect| defect.is_fatal));
        let keyless: Arc<str> = "its row image has no value for the primary key".into();
        for (row, op) in events.headers.op.iter().enumerate() {
            let keys = if *op == Op::Delete { &before_keys } else { &after_keys };
            if *op != Op::Truncate && keys.get(row).is_none() {
                defects.push(EventDefect { row: row as u32, is_fatal: true, problem: Arc::clone(&keyless) });
            }
        }
        defects.sort_by_key(|defect| defect.row);

        let hashes = before.hashes.into_iter().zip(after.hashes).map(|(before, after)| ImageHashes { before, after });
        let hashes = hashes.collect();
        Ok(SegmentRows { headers: events.headers, after: after.columns, after_keys, before_keys, hashes, defects })
    }

    pub fn details(&self, segment: &Segment, events: Events) -> Result<SegmentDetails> {
        Ok(SegmentDetails {
            before: self.images(segment, &events.headers, &events.before, &self.all_field_ids())?.columns,
            has_before: arrow::compute::is_not_null(&events.before)?,
            transaction: events.transaction,
        })
    }

    /// Decodes any fields of a segment's before or after images. A field may be asked for twice.
    pub fn columns(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::with_capacity(field_ids.len());
        for field_id in field_ids {
            columns.extend(self.images(segment, headers, images, &[*field_id])?.columns);
        }
        Ok(columns)
    }

    fn all_field_ids(&self) -> Vec<usize> {
        (0..self.rules.schema.fields.len()).collect()
    }

    /// The target of a segment's field under one version of the schema. A name that the version lacks is looked for in
    /// the others.
    fn target(&self, version: &SchemaVersion, field: &FieldSummary) -> Option<Target> {
        let versions = &self.rules.schema.versions;
        let column = version.find(&field.name).or_else(|| versions.iter().find_map(|other| other.find(&field.name)))?;
        let choice = &self.rules.choices[column.field_id];
        let encoding = choice.encoding(column, field.hint);
        let quirks = match (encoding, choice.treatment()) {
            (Some(encoding), Some(treatment)) => Quirks::of(column, encoding, field.hint, treatment),
            _ => None,
        };
        Some(Target { field_id: column.field_id, encoding, quirks })
    }

    /// Decodes some fields, each named once, of a segment's before or after images.
    fn images(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<DecodedImages> {
        let schema = &self.rules.schema;
        if field_ids.iter().all(|field_id| schema.fields[*field_id].derived.is_none()) {
            return self.images_as_written(segment, headers, images, field_ids);
        }
        let mut decoded = self.images_as_written(segment, headers, images, &self.all_field_ids())?;
        let version_of = |row| images.is_valid(row).then(|| schema.version_at(self.position(headers, row)));
        schema.derive(&mut decoded.columns, &Vec::from_iter((0..images.len()).map(version_of)))?;
        decoded.columns = field_ids.iter().map(|field_id| Arc::clone(&decoded.columns[*field_id])).collect();
        Ok(decoded)
    }

    /// Decodes like [`Self::images`], but leaves a derived field null in the images that are older than it.
    fn images_as_written(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<DecodedImages> {
        let schema = &self.rules.schema;
        let targets_by_version: Vec<Vec<Option<Target>>> = (schema.versions.iter())
            .map(|version| segment.fields.iter().map(|field| self.target(version, field)).collect())
            .collect();
        let mut builder = ImagesBuilder::new(&self.rules, segment, &headers.op, field_ids);
        for (row, image) in images.iter().enumerate() {
            let version = if schema.versions.len() == 1 { 0 } else { schema.version_at(self.position(headers, row)) };
            match image {
                Some(image) => builder.push_image(row, image, &schema.versions[version], &targets_by_version[version]),
                None => builder.push_no_image(),
            }
        }
        builder.finish()
    }
}

/// In a bag of rows, which has no key columns, the hash of a row's values stands for its key.
fn keys_or_hashes(key_columns: &[ArrayRef], hashes: &[u64]) -> Result<Keys> {
    if !key_columns.is_empty() {
        return Keys::new(key_columns);
    }
    Keys::new(&[Arc::new(Int64Array::from_iter_values(hashes.iter().map(|hash| hash.cast_signed())))])
}

/// Collects the wanted fields of one image after another.
struct ImagesBuilder<'a> {
    rules: &'a DecodingRules,
    segment: &'a Segment,
    /// The operation of each event.
    ops: &'a [Op],
    wanted: &'a [usize],
    /// The builder of each wanted field, by field id.
    columns: Vec<Option<ColumnBuilder>>,
    /// What to say of an image that lacks a field, by field id. Many events can share one text.
    lacking_problems: Vec<Arc<str>>,
    hashes: Vec<u64>,
    defects: Vec<EventDefect>,
}

impl<'a> ImagesBuilder<'a> {
    fn new(rules: &'a DecodingRules, segment: &'a Segment, ops: &'a [Op], wanted: &'a [usize]) -> Self {
        let rows = ops.len();
        let fields = &rules.schema.fields;
        let mut columns: Vec<Option<ColumnBuilder>> = fields.iter().map(|_| None).collect();
        for field_id in wanted {
            columns[*field_id] = Some(ColumnBuilder::new(fields[*field_id].column_type, rows));
        }
        let lacking_problems = fields.iter().map(|field| lacking_problem(&field.name)).collect();
        Self {
            rules,
            segment,
            ops,
            wanted,
            columns,
            lacking_problems,
            hashes: Vec::with_capacity(rows),
            defects: Vec::new(),
        }
    }

    fn push_no_image(&mut self) {
        self.hashes.push(0);
        for column in self.columns.iter_mut().flatten() {
            column.push(&Cell::Null);
        }
    }

    /// `targets` has an entry for each of the segment's fields.
    fn push_image(&mut self, row: usize, image: &str, version: &SchemaVersion, targets: &[Option<Target>]) {
        let source = if self.ops[row].is_read() { RowSource::Snapshot } else { RowSource::Binlog };
        let mut hash = 0_u64;
        let mut pushed = 0;
        for (member, (name, token)) in json::members(image).enumerate() {
            let Some(target) = field_index(self.segment, member, name).and_then(|field| targets[field].as_ref()) else {
                continue;
            };
            // A sum does not depend on the order of the members, and the odd factor ties each value to its field.
            hash = hash.wrapping_add(Key::Bytes(token.as_bytes()).hash().wrapping_mul(2 * target.field_id as u64 + 1));
            let Some(column) = awaiting_row(&mut self.columns[target.field_id], row) else { continue };
            let column_type = self.rules.schema.fields[target.field_id].column_type;
            match target.read(column_type, token, source) {
                Ok(Reading { cell, doubt }) => {
                    column.push(&cell);
                    if let Some(problem) = doubt {
                        self.defects.push(EventDefect { row: row as u32, is_fatal: false, problem });
                    }
                }
                Err(_) => {
                    column.push(&Cell::Null);
                    let problem = value_problem(name, token, column_type);
                    self.defects.push(EventDefect { row: row as u32, is_fatal: true, problem });
                }
            }
            pushed += 1;
        }
        self.hashes.push(hash);
        if pushed < self.wanted.len() {
            self.fill_lacking_fields(row, version);
        }
    }

    /// Gives a value to each wanted field that the image in `row` does not have.
    fn fill_lacking_fields(&mut self, row: usize, version: &SchemaVersion) {
        for field_id in self.wanted.iter().copied() {
            let Some(column) = awaiting_row(&mut self.columns[field_id], row) else { continue };
            let field = &self.rules.schema.fields[field_id];
            let in_version = version.column_of_field(field_id);
            let existed = in_version.is_some();
            column.push(&if existed { Cell::Null } else { fill_value(field) });

            let is_known_only_from_events = field.appears.is_some();
            let is_value_lost = if existed {
                self.rules.has_stored_base || in_version.is_some_and(|column| column.declared.is_some())
            } else {
                // The event overwrites a row of the base, which had a value.
                field.fill == Fill::Unknown && field.exported.is_some()
            };
            if is_value_lost && !is_known_only_from_events {
                let problem = Arc::clone(&self.lacking_problems[field_id]);
                self.defects.push(EventDefect { row: row as u32, is_fatal: false, problem });
            }
        }
    }

    fn finish(mut self) -> Result<DecodedImages> {
        let builders = self.wanted.iter().filter_map(|field_id| self.columns[*field_id].take());
        let columns = builders.map(ColumnBuilder::finish).collect::<Result<_>>()?;
        Ok(DecodedImages { columns, hashes: self.hashes, defects: self.defects })
    }
}

/// A field's builder, if it is wanted and has no value for `row` yet. Of two members of one name, the first wins.
#[inline]
fn awaiting_row(column: &mut Option<ColumnBuilder>, row: usize) -> Option<&mut ColumnBuilder> {
    column.as_mut().filter(|column| column.rows() == row)
}

/// The value of a field in rows that are older than it.
pub fn fill_value(field: &SchemaField) -> Cell<'_> {
    match &field.fill {
        Fill::Value(text) => Cell::parse(field.column_type, text).unwrap_or(Cell::Null),
        Fill::Null | Fill::Unknown => Cell::Null,
    }
}

fn lacking_problem(column: &str) -> Arc<str> {
    format!("its row image lacks column {column:?}, which is served as null").into()
}

#[cold]
fn value_problem(quoted_name: &str, token: &str, column_type: ColumnType) -> Arc<str> {
    let value = quoted(token.trim_matches('"'));
    format!("{value} does not fit column {quoted_name} of type {}", column_type.data_type()).into()
}

/// Which of the segment's fields an image's member is. Nearly always it is the one with the same index.
#[inline]
fn field_index(segment: &Segment, member: usize, quoted_name: &str) -> Option<usize> {
    let between_quotes = quoted_name.get(1..quoted_name.len() - 1);
    if segment.fields.get(member).is_some_and(|field| between_quotes == Some(&field.name)) {
        return Some(member);
    }
    let name = json::unquote(quoted_name)?;
    segment.fields.iter().position(|field| field.name == name)
}
