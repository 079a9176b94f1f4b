//! Describes an opened file slice: its columns, its key, and the parts in which its rows lie. It loads no rows.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, StringArray};
use snapflight_cache::Weigh;
use snapflight_core::cell::ColumnBuilder;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::natural_key;
use snapflight_core::position::{Position, ReadBound};
use snapflight_core::schema::{SchemaField, SliceSchema, VersionColumn};
use snapflight_core::{Error, ErrorKind, Result};

use super::decoded::SegmentRows;
use super::decoding::{Decoder, DecodingRules, fill_value};
use super::derived::{DERIVED_SEGMENT, DerivedEvents, DerivedHeader, count_within, digest_of_range};
use super::encoding_choice::EncodingChoice;
use super::group_ranges::{GroupRanges, column_chunk};
use super::slice_schema::{resolve_key, resolve_schema};
use super::values::ReadField;
use crate::catalog::{DefectiveEvent, KeyBasis, SliceManifest, Table};
use crate::log::{EventHeaders, Segment};
use crate::runtime::{Context, Digest};
use crate::source::{BaseRows, CHUNK_ROWS, Source, ValueRange};

/// One base of a table, and the events to replay on it until the next base takes over.
#[derive(Clone)]
pub struct FileSlice {
    /// A digest of everything that bears on the file slice's rows.
    pub digest: Digest,
    /// The table's name in answers and errors.
    pub label: String,
    pub manifest: Arc<SliceManifest>,
    pub(super) source: Arc<Source>,
    /// `None` if the base is an empty table.
    pub(super) base_rows: Option<Arc<dyn BaseRows>>,
    /// How the base gives each field, by field id.
    pub(super) base_fields: Vec<BaseField>,
    pub(super) decoder: Arc<Decoder>,
    pub(super) key_basis: KeyBasis,
    pub(super) group_ranges: GroupRanges,
    /// For each segment, the rank of each of its change files among those of all segments, in the order of names.
    pub(super) origin_ranks: Vec<Vec<u32>>,
    /// Whether a foreign key acts on the rows. It is worked out on first use.
    pub(super) has_acting_keys: OnceLock<bool>,
    /// The changes that foreign keys made, if there are any.
    pub(super) derived: Option<Arc<DerivedEvents>>,
    /// From when changes that MySQL made with no event may be wrong or missing.
    pub(super) doubt: Option<Arc<DefectiveEvent>>,
    /// A copy of the base's row group sizes, which every read asks for many times.
    row_group_sizes: Vec<usize>,
}

/// Where a part's rows lie.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    RowGroup,
    /// The segment with this index in the manifest.
    Segment(usize),
    Derived(&'a DerivedEvents),
}

/// What is needed to read one field from the base.
#[derive(Clone)]
pub(super) struct BaseField {
    /// The digest that names the base's column in the cache, as this file slice types it.
    pub digest: Digest,
    /// The one value that all rows of the base have if it has no column for the field.
    pub fill: ArrayRef,
}

impl BaseField {
    fn new(base_rows: Option<&dyn BaseRows>, field: &SchemaField) -> Result<Self> {
        Ok(Self {
            digest: Digest::of((
                base_rows.map(|rows| rows.digest()),
                field.exported,
                field.column_type,
                &field.derived,
            )),
            fill: ColumnBuilder::collect(field.column_type, [fill_value(field)])?,
        })
    }
}

impl Weigh for FileSlice {
    fn bytes(&self) -> usize {
        let base_bytes = self.base_rows.as_ref().map_or(0, |rows| rows.memory_bytes());
        let derived_bytes = self.derived.as_ref().map_or(0, |derived| derived.bytes());
        1024 * self.base_fields.len() + 256 * self.parts() + base_bytes + derived_bytes
    }
}

impl FileSlice {
    /// Opens the file slice with Debezium's default encodings. They may be wrong until [`Self::with_encodings`].
    pub(super) async fn draft(context: &Context, table: &Table, base: usize) -> Result<Self> {
        let (table, base) = table.resolve(base);
        let manifest = Arc::clone(table.manifest(base));
        let base_rows = match &manifest.stored_base {
            Some(stored_base) => Some(stored_base.open(context).await?),
            None => None,
        };
        Self::new(table, manifest, base_rows)
    }

    fn new(table: &Table, manifest: Arc<SliceManifest>, base_rows: Option<Arc<dyn BaseRows>>) -> Result<Self> {
        let stored = base_rows.as_deref();
        let schema = resolve_schema(table, &manifest, stored.map(|rows| rows.columns()));
        let key = resolve_key(table, &manifest, &schema)?;
        // Without a key no event can be applied, so stored rows are all that could be served.
        if key.basis == KeyBasis::Missing && stored.is_none() {
            return Err(ErrorKind::Unsettled.error(table.missing_key().to_string()));
        }
        let base_fields = schema.fields.iter().map(|field| BaseField::new(stored, field)).collect::<Result<_>>()?;
        let group_ranges = match (stored, key.field_ids.first()) {
            (Some(rows), Some(field_id)) => GroupRanges::new(rows, &schema.fields[*field_id]),
            _ => GroupRanges::default(),
        };
        let decoder = Decoder::new(DecodingRules {
            choices: vec![EncodingChoice::Declared; schema.fields.len()],
            schema,
            key: key.field_ids,
            generations: Arc::clone(&table.generations),
            has_stored_base: stored.is_some(),
        });
        Ok(Self {
            digest: digest_of(&manifest, &decoder, stored),
            label: table.label.clone(),
            source: Arc::clone(&table.source),
            base_fields,
            decoder: Arc::new(decoder),
            key_basis: key.basis,
            group_ranges,
            origin_ranks: origin_ranks(&manifest),
            has_acting_keys: OnceLock::new(),
            derived: None,
            doubt: None,
            row_group_sizes: stored.map(|rows| rows.row_group_sizes().to_vec()).unwrap_or_default(),
            manifest,
            base_rows,
        })
    }

    /// The same file slice with an encoding chosen for each field.
    pub(super) fn with_encodings(self, choices: Vec<EncodingChoice>) -> Self {
        let decoder = Decoder::new(DecodingRules { choices, ..self.decoder.rules.clone() });
        let digest = digest_of(&self.manifest, &decoder, self.base_rows.as_deref());
        Self { digest, decoder: Arc::new(decoder), ..self }
    }

    /// The same file slice, in doubt from the earlier of this doubt and any that it has.
    pub(super) fn with_doubt(mut self, doubt: Option<DefectiveEvent>) -> Self {
        self.doubt = self.doubt.take().into_iter().chain(doubt.map(Arc::new)).min_by_key(|doubt| doubt.time);
        self
    }

    /// The same file slice with what its foreign keys did.
    pub(super) fn with_derived(&self, derived: Option<DerivedEvents>) -> Self {
        let last = derived.as_ref().and_then(|derived| derived.headers.last());
        Self {
            digest: last.map_or(self.digest, |last| Digest::of((self.digest, last.digest))),
            derived: derived.map(Arc::new),
            ..self.clone()
        }
    }

    pub(super) fn derived_headers(&self) -> &[DerivedHeader] {
        self.derived.as_ref().map_or(&[], |derived| &derived.headers)
    }

    /// Whether a cascade has given any row another key.
    pub fn has_moved_rows(&self) -> bool {
        self.derived.as_ref().is_some_and(|derived| derived.original.is_some())
    }

    /// A digest of the changes that foreign keys made up to `bound`. `None` if they made none.
    pub fn derived_identity(&self, bound: ReadBound) -> Option<Digest> {
        let headers = self.derived_headers();
        digest_of_range(headers, &(0..count_within(headers, bound)))
    }

    /// Whether the purge of an erased key has blanked an image: it is null outside the key, even where that is not allowed.
    pub(super) fn is_blanked(&self, images: &[ArrayRef], row: usize, position: Position) -> bool {
        let version = &self.schema().versions[self.schema().version_at(position)];
        let mut others = version.columns.iter().filter(|column| !self.key().contains(&column.field_id));
        let forbids_null = |column: &VersionColumn| {
            // A zero date is read as null.
            let is_date = matches!(column.column_type, ColumnType::Date | ColumnType::Timestamp);
            !is_date && column.declared.as_ref().is_some_and(|declared| declared.not_null)
        };
        others.clone().all(|column| images[column.field_id].is_null(row)) && others.any(forbids_null)
    }

    pub fn schema(&self) -> &SliceSchema {
        &self.decoder.rules.schema
    }

    /// The field ids of the primary key. With none, events are replayed only on a bag of rows.
    pub fn key(&self) -> &[usize] {
        &self.decoder.rules.key
    }

    pub fn key_fields(&self) -> Vec<ReadField> {
        self.key().iter().copied().map(ReadField::Stored).collect()
    }

    /// Fails if the key or any of `fields` has values that cannot be read without another setting.
    pub fn check_settled(&self, fields: &[ReadField]) -> Result<()> {
        let mut field_ids = fields.iter().filter_map(ReadField::field_id).chain(self.key().iter().copied());
        field_ids.try_for_each(|field_id| self.decoder.rules.choices[field_id].check_settled())
    }

    pub(super) fn check_fields_settled(&self, field_ids: &[usize]) -> Result<()> {
        self.check_settled(&field_ids.iter().copied().map(ReadField::Stored).collect::<Vec<_>>())
    }

    /// Decodes some fields of the images of any segment of the table, whether or not it is one of the file slice's.
    pub fn decode(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        self.decoder.columns(segment, headers, images, field_ids)
    }

    /// How many of the parts are row groups of the base. They come first.
    pub fn row_groups(&self) -> usize {
        self.row_group_sizes.len()
    }

    /// How many of the manifest's segments are parts: all of them, or none if there is no key to apply them by.
    pub(super) fn replayed_segments(&self) -> usize {
        if self.key_basis == KeyBasis::Missing { 0 } else { self.manifest.segments.len() }
    }

    pub fn parts(&self) -> usize {
        self.row_groups() + self.replayed_segments() + usize::from(self.derived.is_some())
    }

    #[inline]
    pub(super) fn part(&self, part: usize) -> Part<'_> {
        match (part.checked_sub(self.row_groups()), &self.derived) {
            (None, _) => Part::RowGroup,
            (Some(index), Some(derived)) if index == self.replayed_segments() => Part::Derived(derived),
            (Some(index), _) => Part::Segment(index),
        }
    }

    /// The part that the segment of an address is.
    #[inline]
    pub(super) fn part_of_segment(&self, segment: usize) -> usize {
        if segment == DERIVED_SEGMENT as usize {
            return self.row_groups() + self.replayed_segments();
        }
        self.row_groups() + segment
    }

    pub(super) fn segment(&self, index: usize) -> &Arc<Segment> {
        &self.manifest.segments[index].segment
    }

    /// How many rows a part stores.
    pub fn rows(&self, part: usize) -> usize {
        match self.part(part) {
            Part::RowGroup => self.row_group_sizes[part],
            Part::Segment(segment) => self.segment(segment).rows as usize,
            Part::Derived(derived) => derived.headers.len(),
        }
    }

    /// How many rows each part stores that is no row group.
    pub(super) fn rows_of_segments(&self) -> Vec<usize> {
        (self.row_groups()..self.parts()).map(|part| self.rows(part)).collect()
    }

    /// A part's rows, in the chunks in which they are loaded and scanned.
    pub fn chunks(&self, part: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = self.rows(part);
        (0..rows).step_by(CHUNK_ROWS).map(move |first| first..rows.min(first + CHUNK_ROWS))
    }

    /// The least and the greatest value of a field in a part, where statistics state them. A segment has none.
    pub fn bounds(&self, part: usize, field_id: usize) -> Option<ValueRange<'_>> {
        if part >= self.row_groups() {
            return None;
        }
        self.base_rows.as_ref()?.value_range(column_chunk(part, &self.schema().fields[field_id])?)
    }

    /// About how much memory the fields of a part take once they are decoded. A segment is always decoded whole.
    pub fn decoded_bytes(&self, part: usize, fields: &[ReadField]) -> u64 {
        match self.part(part) {
            Part::Segment(segment) => self.decoded_segment_bytes(segment),
            Part::Derived(derived) => derived.bytes() as u64,
            Part::RowGroup => {
                fields.iter().filter_map(ReadField::field_id).map(|id| self.decoded_column_bytes(part, id)).sum()
            }
        }
    }

    /// Typed values take about a third of their JSON, and each event has its header, keys and hashes besides.
    pub(super) fn decoded_segment_bytes(&self, index: usize) -> u64 {
        let segment = self.segment(index);
        segment.image_bytes / 3 + 80 * u64::from(segment.rows)
    }

    pub(super) fn decoded_column_bytes(&self, group: usize, field_id: usize) -> u64 {
        match (&self.base_rows, column_chunk(group, &self.schema().fields[field_id])) {
            (Some(base_rows), Some(chunk)) => base_rows.decoded_bytes(chunk),
            _ => 0,
        }
    }

    /// The rows of a segment that are this table's, each with its position. A rename can have divided the segment.
    pub(super) fn own_rows(&self, segment: usize, rows: &SegmentRows) -> impl Iterator<Item = (usize, Position)> {
        let positioned = &self.manifest.segments[segment];
        let all = (0..rows.headers.op.len()).map(|row| (row, self.decoder.position(&rows.headers, row)));
        all.filter(|(_, position)| positioned.owns(*position))
    }

    /// The error for a base in which two rows have the same key.
    pub(super) fn repeated_key_error(&self) -> Error {
        let names: Vec<&str> = self.key().iter().map(|id| self.schema().fields[*id].name.as_str()).collect();
        ErrorKind::Unsettled.error(format!(
            "{}: two exported rows share one value of ({}), so that is not its key; name the key with --primary-key",
            self.label,
            names.join(", ")
        ))
    }
}

fn digest_of(manifest: &SliceManifest, decoder: &Decoder, base_rows: Option<&dyn BaseRows>) -> Digest {
    Digest::of((manifest.digest, decoder.digest, base_rows.map(|rows| rows.digest())))
}

fn origin_ranks(manifest: &SliceManifest) -> Vec<Vec<u32>> {
    let sort_keys: Vec<Vec<_>> = (manifest.segments.iter())
        .map(|positioned| positioned.segment.origins.iter().map(|origin| natural_key(origin)).collect())
        .collect();
    let mut sorted: Vec<_> = sort_keys.iter().flatten().collect();
    sorted.sort_unstable();
    let mut ranks = Vec::with_capacity(sort_keys.len());
    for of_segment in &sort_keys {
        ranks.push(of_segment.iter().map(|key| sorted.partition_point(|other| *other < key) as u32).collect());
    }
    ranks
}
