//! Loads the columns of a window's parts, from the cache or from storage.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, TimestampMicrosecondArray, UInt32Array, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{interleave, take};
use futures::future::try_join_all;
use snapflight_cache::{Admission, Pin, Weigh};
use snapflight_core::column_type::{ColumnType, timestamp_type};
use snapflight_core::key::Keys;
use snapflight_core::{Error, Result};

use super::{FileSlice, SegmentDetails, SegmentRows};
use crate::context::{CacheKey, Context, Digest};
use crate::export::{CHUNK_ROWS, Column, ValueRange, load_column, unpacked};
use crate::log::segment;

/// The loader of a row that comes from an export.
pub const EXPORTED: &str = "aurora_cluster_export";

/// Something that every row of a part has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadField {
    Stored(usize),
    /// A column that does not exist at the instant.
    Absent(ColumnType),
    CapturedAt,
    Loader,
}

impl ReadField {
    pub fn field_id(&self) -> Option<usize> {
        if let Self::Stored(field_id) = self { Some(*field_id) } else { None }
    }

    /// The field's values in a segment's images, which are given by slot.
    pub fn within(self, images: &[ArrayRef]) -> Values {
        match self {
            Self::Stored(field_id) => Values::Whole(Arc::clone(&images[field_id])),
            Self::Absent(column_type) => Values::Constant(new_null_array(&column_type.data_type(), 1)),
            Self::CapturedAt => Values::Constant(new_null_array(&timestamp_type(), 1)),
            Self::Loader => text("cdc"),
        }
    }
}

/// One field of one part.
pub enum Values {
    Chunks(Vec<ArrayRef>),
    Whole(ArrayRef),
    /// One value for all rows.
    Constant(ArrayRef),
}

pub fn repeat(value: &dyn Array, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?)
}

impl Values {
    /// `rows` is one of the part's [`FileSlice::chunks`]. The values may be packed.
    pub fn chunk(&self, rows: &Range<usize>) -> Result<ArrayRef> {
        match self {
            Self::Chunks(chunks) => Ok(Arc::clone(&chunks[rows.start / CHUNK_ROWS])),
            Self::Whole(array) => Ok(array.slice(rows.start, rows.len())),
            Self::Constant(value) => repeat(value, rows.len()),
        }
    }

    pub fn take(&self, rows: &UInt32Array) -> Result<ArrayRef> {
        let place = |row: &u32| (*row as usize / CHUNK_ROWS, *row as usize % CHUNK_ROWS);
        Ok(unpacked(match self {
            Self::Chunks(chunks) => {
                let chunks: Vec<&dyn Array> = chunks.iter().map(AsRef::as_ref).collect();
                interleave(&chunks, &rows.values().iter().map(place).collect::<Vec<_>>())?
            }
            Self::Whole(array) => take(array, rows, None)?,
            Self::Constant(value) => repeat(value, rows.len())?,
        })?)
    }
}

fn timestamps(micros: ScalarBuffer<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::new(micros, None).with_data_type(timestamp_type()))
}

fn text(value: &str) -> Values {
    Values::Constant(Arc::new(StringArray::from(vec![value])))
}

impl FileSlice {
    pub fn row_groups(&self) -> usize {
        self.export.as_ref().map_or(0, |export| export.groups.len())
    }

    pub fn parts(&self) -> usize {
        self.row_groups() + if self.key().is_empty() { 0 } else { self.manifest.segments.len() }
    }

    pub fn rows(&self, part: usize) -> usize {
        match self.export.as_ref().and_then(|export| export.groups.get(part)) {
            Some(group) => group.rows,
            None => self.manifest.segments[part - self.row_groups()].segment.rows as usize,
        }
    }

    pub fn chunks(&self, part: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = self.rows(part);
        (0..rows).step_by(CHUNK_ROWS).map(move |first| first..rows.min(first + CHUNK_ROWS))
    }

    pub fn bounds(&self, part: usize, field_id: usize) -> Option<ValueRange<'_>> {
        let field_id = &self.schema().fields[field_id];
        self.export.as_ref().filter(|_| part < self.row_groups())?.bounds(
            part,
            field_id.exported?,
            field_id.column_type,
        )
    }

    fn column_key(&self, group: usize, field_id: usize) -> CacheKey {
        CacheKey::Column(self.columns[field_id].0, group as u32)
    }

    fn segment_digest(&self, segment: usize) -> Digest {
        Digest::of((self.decoding.digest, self.manifest.segments[segment].segment.content()))
    }

    /// About how much memory the fields of a part take once they are decoded.
    pub fn decoded_bytes(&self, part: usize, fields: &[ReadField]) -> u64 {
        let Some(export) = self.export.as_ref().filter(|_| part < self.row_groups()) else {
            let segment = &self.manifest.segments[part - self.row_groups()].segment;
            return segment.image_bytes / 3 + 80 * u64::from(segment.rows);
        };
        let field_ids = fields.iter().filter_map(ReadField::field_id).map(|field_id| &self.schema().fields[field_id]);
        field_ids
            .filter_map(|field_id| Some(export.decoded_bytes(part, field_id.exported?, field_id.column_type)))
            .sum()
    }

    /// How much to reserve for loading what the cache lacks of a part, with what decoding needs on the way.
    pub fn bytes_to_load(&self, context: &Context, part: usize, fields: &[ReadField]) -> u64 {
        let cache = &context.resources.cache;
        if let Some(segment) = part.checked_sub(self.row_groups()) {
            let cached = cache.contains(&CacheKey::SegmentRows(self.segment_digest(segment)));
            return if cached { 0 } else { 4 * self.decoded_bytes(part, fields) };
        }
        let missing = |field: &&ReadField| {
            field.field_id().is_some_and(|field_id| !cache.contains(&self.column_key(part, field_id)))
        };
        self.decoded_bytes(part, &fields.iter().filter(missing).copied().collect::<Vec<_>>()) * 5 / 4
    }

    pub async fn values(
        &self,
        context: &Context,
        part: usize,
        fields: &[ReadField],
        admission: Admission,
    ) -> Result<Vec<Values>> {
        if let Some(segment) = part.checked_sub(self.row_groups()) {
            let rows = self.segment_rows(context, segment, admission).await?;
            let values = |field: &ReadField| match field {
                ReadField::CapturedAt => Values::Whole(timestamps(rows.headers.time.clone())),
                _ => field.within(&rows.after),
            };
            return Ok(fields.iter().map(values).collect());
        }
        let started = self.manifest.export.as_ref().map_or(0, |table| table.export.started.0);
        let load = async |field: ReadField| {
            Ok::<_, Error>(match field {
                ReadField::Stored(field_id) => {
                    match self.column(context, part, field_id, admission).await?.as_deref() {
                        Some(Column::Whole(array)) => Values::Whole(Arc::clone(array)),
                        Some(Column::Chunks(chunks)) => Values::Chunks(chunks.clone()),
                        None => Values::Constant(Arc::clone(&self.columns[field_id].1)),
                    }
                }
                ReadField::Absent(_) => field.within(&[]),
                ReadField::CapturedAt => Values::Constant(timestamps(vec![started].into())),
                ReadField::Loader => text(EXPORTED),
            })
        };
        try_join_all(fields.iter().copied().map(load).collect::<Vec<_>>()).await
    }

    /// `None` for a slot that the export lacks.
    async fn column(
        &self,
        context: &Context,
        group: usize,
        field_id: usize,
        admission: Admission,
    ) -> Result<Option<Arc<Column>>> {
        let about = &self.schema().fields[field_id];
        let Some((export, column)) = self.export.as_ref().zip(about.exported) else { return Ok(None) };
        let loaded = load_column(
            context,
            export,
            self.column_key(group, field_id),
            (group, column, about.column_type),
            admission,
        )
        .await;
        if loaded.is_err() {
            // The file may be replaced by a sound one, which the next request should find.
            [export.key, CacheKey::FileSlice(self.manifest.with_evidence)]
                .iter()
                .for_each(|key| context.resources.cache.remove(key));
        }
        loaded.map(Some)
    }

    /// The keys of a row group, chunk by chunk.
    pub async fn export_keys(&self, context: &Context, group: usize, admission: Admission) -> Result<Vec<Keys>> {
        let values = self.values(context, group, &self.key_fields(), admission).await?;
        let keys = |rows| {
            Keys::new(&values.iter().map(|values| Ok(unpacked(values.chunk(&rows)?)?)).collect::<Result<Vec<_>>>()?)
        };
        self.chunks(group).map(keys).collect()
    }

    pub async fn segment_rows(
        &self,
        context: &Context,
        index: usize,
        admission: Admission,
    ) -> Result<Arc<SegmentRows>> {
        let key = CacheKey::SegmentRows(self.segment_digest(index));
        self.decoded(context, index, key, admission, super::Decoding::rows).await
    }

    pub async fn segment_details(
        &self,
        context: &Context,
        index: usize,
        admission: Admission,
    ) -> Result<Arc<SegmentDetails>> {
        let key = CacheKey::SegmentDetails(self.segment_digest(index));
        self.decoded(context, index, key, admission, super::Decoding::details).await
    }

    async fn decoded<T: Weigh>(
        &self,
        context: &Context,
        index: usize,
        key: CacheKey,
        admission: Admission,
        decode: fn(&super::Decoding, &crate::log::format::Segment, segment::Events) -> Result<T>,
    ) -> Result<Arc<T>> {
        let load = |context: Context| {
            let (source, decoding) = (Arc::clone(&self.source), Arc::clone(&self.decoding));
            let summary = Arc::clone(&self.manifest.segments[index].segment);
            async move {
                segment::read(&context, &source.log, &Arc::clone(&summary), move |events| {
                    decode(&decoding, &summary, events)
                })
                .await
            }
        };
        context.cached(key, admission, load).await
    }

    /// Whether the window's segments are few enough to be kept.
    pub fn segment_admission(&self, context: &Context) -> Admission {
        context.admission((self.row_groups()..self.parts()).map(|part| self.decoded_bytes(part, &[])).sum())
    }

    /// Loads every column of a row group and pins it. `None` if pins would take more than `limit` bytes.
    pub async fn pin_group(&self, context: &Context, group: usize, limit: u64) -> Result<Option<Vec<Pin>>> {
        let field_ids = 0..self.schema().fields.len();
        let fields: Vec<ReadField> = field_ids.clone().map(ReadField::Stored).collect();
        let _memory = context.resources.loads.reserve(self.bytes_to_load(context, group, &fields)).await;
        let columns =
            try_join_all(field_ids.clone().map(|field_id| self.column(context, group, field_id, Admission::PassBy)))
                .await?;
        let pin = |(field_id, column): (_, Option<_>)| {
            Some(context.resources.cache.pin(self.column_key(group, field_id), column?, limit))
        };
        Ok(field_ids.zip(columns).filter_map(pin).collect())
    }
}
