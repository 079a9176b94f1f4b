//! A window: one base of a table, and the events to replay on it until the next base takes over.
//!
//! Its rows lie in *parts*: first the export's row groups, then the log's segments. Reads treat both alike.

mod change_index;
mod columns;
mod decoding;
mod encodings;
mod levels;
mod manifest;
mod ordered;
mod parts;
mod probe;
mod spilled;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::cell::ColumnBuilder;
use snapflight_core::name::natural_key;
use snapflight_core::schema::SliceSchema;
use snapflight_core::{Error, ErrorKind, Result};

pub use self::change_index::{ChangeIndex, IndexHandle, PartVisibility};
use self::decoding::Decoding;
pub use self::decoding::{SegmentDetails, SegmentRows};
pub use self::levels::IndexLevels;
pub use self::manifest::SliceManifest;
pub use self::ordered::{NO_SEGMENT, OrderedEvents};
pub use self::parts::{EXPORTED, ReadField, Values, repeat};
use self::probe::GroupRanges;
pub use self::probe::{FoundRows, Probe};
use crate::catalog::Source;
use crate::context::{CacheKey, Context, Digest};
use crate::export::ExportFiles;
use crate::log::format::Segment;
use crate::log::segment::EventHeaders;
use crate::table::Table;

pub struct FileSlice {
    /// Covers everything that bears on the window's rows.
    pub digest: Digest,
    pub label: String,
    pub manifest: Arc<SliceManifest>,
    pub export: Option<Arc<ExportFiles>>,
    source: Arc<Source>,
    decoding: Arc<Decoding>,
    /// For each slot: what names its exported column in the cache, and its value in rows that predate it.
    columns: Vec<(Digest, ArrayRef)>,
    ranges: GroupRanges,
    /// For each segment, the rank of each of its change files among all the window's.
    origin_ranks: Vec<Vec<u32>>,
}

impl Weigh for FileSlice {
    fn bytes(&self) -> usize {
        1024 * self.columns.len() + 256 * self.parts() + self.export.as_ref().map_or(0, |export| export.bytes())
    }
}

impl FileSlice {
    pub async fn open(context: &Context, table: &Arc<Table>, base: usize) -> Result<Arc<Self>> {
        let load = |context: Context| {
            let table = Arc::clone(table);
            async move {
                let (table, base) = table.resolve(base);
                let mut file_slice = Self::draft(&context, table, base).await?;
                let choices = encodings::settle(&context, table, base, &file_slice).await?;
                file_slice.decoding = Arc::new(file_slice.decoding.with_choices(choices));
                file_slice.digest = file_slice.own_digest();
                Ok(file_slice)
            }
        };
        context.cached(CacheKey::FileSlice(table.manifest(base).with_evidence), Admission::Keep, load).await
    }

    /// The window, with no encoding settled that its events leave open.
    async fn draft(context: &Context, table: &Table, base: usize) -> Result<Self> {
        let (manifest, (table, _)) = (Arc::clone(table.manifest(base)), table.resolve(base));
        let export = match manifest.export.as_ref().zip(table.source.exports.as_ref()) {
            Some((exported, folder)) => Some(ExportFiles::open(context, folder, exported).await?),
            None => None,
        };
        let schema = columns::schema(table, &manifest, export.as_deref());
        let key = columns::key(table, &manifest, &schema)?;
        if key.is_empty() && export.is_none() {
            return Err(ErrorKind::Unsettled.error(no_key(table)));
        }
        let mut columns = Vec::new();
        for field_id in &schema.fields {
            let digest =
                Digest::of((export.as_ref().map(|export| export.digest), field_id.exported, field_id.column_type));
            columns.push((digest, ColumnBuilder::collect(field_id.column_type, [decoding::fill(field_id)])?));
        }
        let lead = key.first().map(|field_id| &schema.fields[*field_id]);
        let ranges =
            export.as_deref().zip(lead).map(|(export, lead)| GroupRanges::new(export, lead)).unwrap_or_default();
        let decoding = Arc::new(Decoding::new(schema, key, Arc::clone(&table.generations), export.is_some()));
        let (label, source, origin_ranks) = (table.label.clone(), Arc::clone(&table.source), origin_ranks(&manifest));
        let mut file_slice =
            Self { digest: manifest.digest, label, manifest, export, source, decoding, columns, ranges, origin_ranks };
        file_slice.digest = file_slice.own_digest();
        Ok(file_slice)
    }

    fn own_digest(&self) -> Digest {
        Digest::of((self.manifest.digest, self.decoding.digest, self.export.as_ref().map(|export| export.digest)))
    }

    pub fn schema(&self) -> &SliceSchema {
        &self.decoding.schema
    }

    /// The slots of the primary key. With none, no event can be replayed.
    pub fn key(&self) -> &[usize] {
        &self.decoding.key
    }

    /// Some slots of the images of any segment of the table, be it the window's or not.
    pub fn decode(
        &self,
        segment: &Segment,
        headers: &EventHeaders,
        images: &StringArray,
        field_ids: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        self.decoding.columns(segment, headers, images, field_ids)
    }

    pub fn key_fields(&self) -> Vec<ReadField> {
        self.key().iter().copied().map(ReadField::Stored).collect()
    }

    /// Fails if any of the fields has values that cannot be read without another setting.
    pub fn check_settled(&self, fields: &[ReadField]) -> Result<()> {
        let field_ids = fields.iter().filter_map(ReadField::field_id).chain(self.key().iter().copied());
        field_ids.into_iter().try_for_each(|field_id| self.decoding.choices[field_id].check())
    }

    fn not_a_key(&self) -> Error {
        let names: Vec<&str> =
            self.key().iter().map(|field_id| self.schema().fields[*field_id].name.as_str()).collect();
        ErrorKind::Unsettled.error(format!(
            "{}: two exported rows share one value of ({}), so that is not its key; name the key with --primary-key",
            self.label,
            names.join(", ")
        ))
    }
}

pub fn no_key(table: &Table) -> String {
    format!(
        "it has no known primary key, so changes cannot be applied; name one with --primary-key {}=COLUMNS",
        table.name
    )
}

fn origin_ranks(manifest: &SliceManifest) -> Vec<Vec<u32>> {
    let keys = |origins: &[String]| origins.iter().map(|origin| natural_key(origin)).collect::<Vec<_>>();
    let keys: Vec<_> = manifest.segments.iter().map(|positioned| keys(&positioned.segment.origins)).collect();
    let mut sorted: Vec<&Vec<u8>> = keys.iter().flatten().collect();
    sorted.sort_unstable();
    keys.iter().map(|own| own.iter().map(|key| sorted.partition_point(|other| *other < key) as u32).collect()).collect()
}
