//! Loads the columns of a file slice's parts, from the cache or from storage.

use std::sync::Arc;

use futures::future::try_join_all;
use snapflight_cache::{Admission, Pin, Reservation, Weigh};
use snapflight_core::Result;
use snapflight_core::conversion::Conversion;
use snapflight_core::key::Keys;
use snapflight_core::schema::BaseLineage;

use super::decoded::{SegmentDetails, SegmentRows};
use super::decoding::Decoder;
use super::file_slice::{FileSlice, Part};
use super::group_ranges::column_chunk;
use super::values::{ReadField, Values, timestamps};
use crate::log::{Events, Segment, read_segment};
use crate::runtime::{CacheKey, Context, Digest};
use crate::source::{Column, load_column, unpacked};

/// Loads some fields of a part. It reserves no memory: [`bytes_to_load`] says how much the caller should.
pub async fn load_values(
    context: &Context,
    file_slice: &FileSlice,
    part: usize,
    fields: &[ReadField],
    admission: Admission,
) -> Result<Vec<Values>> {
    let segment = match file_slice.part(part) {
        Part::Segment(segment) => segment,
        Part::Derived(derived) => return Ok(fields.iter().map(|field| derived.values(*field)).collect()),
        Part::RowGroup => {
            let loads = fields.iter().map(|field| load_base_values(context, file_slice, part, *field, admission));
            return try_join_all(loads.collect::<Vec<_>>()).await;
        }
    };
    let rows = load_segment_rows(context, file_slice, segment, admission).await?;
    let values = fields.iter().map(|field| match field {
        ReadField::CapturedAt => Values::Whole(timestamps(rows.headers.time.clone())),
        _ => field.values_in(&rows.after),
    });
    Ok(values.collect())
}

/// How much memory to reserve for loading what the cache lacks of a part, including what decoding needs on the way.
pub fn bytes_to_load(context: &Context, file_slice: &FileSlice, part: usize, fields: &[ReadField]) -> u64 {
    let cache = &context.resources.cache;
    match file_slice.part(part) {
        Part::Derived(_) => return 0,
        Part::Segment(segment) if cache.contains(&CacheKey::SegmentRows(segment_digest(file_slice, segment))) => {
            return 0;
        }
        Part::Segment(segment) => return 4 * file_slice.decoded_segment_bytes(segment),
        Part::RowGroup => {}
    }
    let field_ids = fields.iter().filter_map(ReadField::field_id).map(|id| file_slice.schema().base_lineage(id).origin);
    let uncached = field_ids.filter(|field_id| !cache.contains(&column_key(file_slice, part, *field_id)));
    uncached.map(|field_id| file_slice.decoded_column_bytes(part, field_id)).sum::<u64>() * 5 / 4
}

/// Waits for the memory to load some fields of a part, to take a few rows of it. `None` if the cache has them all.
pub async fn reserve_to_load(
    context: &Context,
    file_slice: &FileSlice,
    part: usize,
    fields: &[ReadField],
) -> Option<Reservation> {
    match bytes_to_load(context, file_slice, part, fields) {
        0 => None,
        bytes => Some(context.resources.reserve_for_small_read(bytes).await),
    }
}

async fn load_base_values(
    context: &Context,
    file_slice: &FileSlice,
    group: usize,
    field: ReadField,
    admission: Admission,
) -> Result<Values> {
    let stored_base = file_slice.manifest.stored_base.as_ref();
    Ok(match field {
        ReadField::Stored(field_id) | ReadField::Original(field_id) => {
            let BaseLineage { origin, conversions } = file_slice.schema().base_lineage(field_id);
            let stored = match load_base_column(context, file_slice, group, origin, admission).await?.as_deref() {
                Some(Column::Whole(array)) => Values::Whole(Arc::clone(array)),
                Some(Column::Chunks(chunks)) => Values::Chunks(chunks.clone()),
                None => Values::Constant(Arc::clone(&file_slice.base_fields[origin].fill)),
            };
            conversions.into_iter().try_fold(stored, converted)?
        }
        ReadField::Absent(column_type) => Values::nulls(column_type),
        ReadField::CapturedAt => {
            let captured_at = stored_base.map(|base| base.captured_at()).unwrap_or_default();
            Values::Constant(timestamps(vec![captured_at.0].into()))
        }
        ReadField::Loader => Values::text(stored_base.map(|base| base.loader()).unwrap_or_default()),
    })
}

fn converted(values: Values, conversion: &Conversion) -> Result<Values> {
    let convert = |array| conversion.apply(&unpacked(array)?);
    Ok(match values {
        Values::Chunks(chunks) => Values::Chunks(chunks.into_iter().map(convert).collect::<Result<_>>()?),
        Values::Whole(array) => Values::Whole(convert(array)?),
        Values::Constant(value) => Values::Constant(convert(value)?),
    })
}

fn column_key(file_slice: &FileSlice, group: usize, field_id: usize) -> CacheKey {
    CacheKey::Column(file_slice.base_fields[field_id].digest, group as u32)
}

/// `None` if the base has no column for the field.
async fn load_base_column(
    context: &Context,
    file_slice: &FileSlice,
    group: usize,
    field_id: usize,
    admission: Admission,
) -> Result<Option<Arc<Column>>> {
    let Some(base_rows) = &file_slice.base_rows else { return Ok(None) };
    let Some(chunk) = column_chunk(group, &file_slice.schema().fields[field_id]) else { return Ok(None) };
    let loaded = load_column(context, base_rows, column_key(file_slice, group, field_id), chunk, admission).await;
    if loaded.is_err() {
        // The file may be replaced by a sound one, which the next request should find.
        context.resources.cache.remove(&base_rows.cache_key());
        context.resources.cache.remove(&CacheKey::FileSlice(file_slice.manifest.cache_digest()));
    }
    loaded.map(Some)
}

/// Loads the keys of a row group, chunk by chunk.
pub async fn load_base_keys(
    context: &Context,
    file_slice: &FileSlice,
    group: usize,
    admission: Admission,
) -> Result<Vec<Keys>> {
    let key_values = load_values(context, file_slice, group, &file_slice.key_fields(), admission).await?;
    let mut chunks = Vec::new();
    for rows in file_slice.chunks(group) {
        let columns = key_values.iter().map(|values| Ok(unpacked(values.chunk(&rows)?)?));
        chunks.push(Keys::new(&columns.collect::<Result<Vec<_>>>()?)?);
    }
    Ok(chunks)
}

/// Loads every column of a row group and pins it in the cache. `None` if all pins would take over `limit` bytes.
pub async fn pin_row_group(
    context: &Context,
    file_slice: &FileSlice,
    group: usize,
    limit: u64,
) -> Result<Option<Vec<Pin>>> {
    let field_ids = 0..file_slice.schema().fields.len();
    let fields: Vec<ReadField> = field_ids.clone().map(ReadField::Stored).collect();
    let _memory = context.resources.loads.reserve(bytes_to_load(context, file_slice, group, &fields)).await;
    let loads = field_ids.map(|field_id| load_base_column(context, file_slice, group, field_id, Admission::PassBy));
    let mut pins = Vec::new();
    for (field_id, column) in try_join_all(loads).await?.into_iter().enumerate() {
        let Some(column) = column else { continue };
        let Some(pin) = context.resources.cache.pin(column_key(file_slice, group, field_id), column, limit) else {
            return Ok(None);
        };
        pins.push(pin);
    }
    Ok(Some(pins))
}

/// Whether the file slice's segments are few enough to be kept in the cache by a read of them all.
pub fn segment_admission(context: &Context, file_slice: &FileSlice) -> Admission {
    let segments = 0..file_slice.replayed_segments();
    context.admission(segments.map(|segment| file_slice.decoded_segment_bytes(segment)).sum())
}

fn segment_digest(file_slice: &FileSlice, segment: usize) -> Digest {
    Digest::of((file_slice.decoder.digest, file_slice.segment(segment).content()))
}

/// Names the values of some fields in a part. For a row group or a segment, it does not depend on the other parts.
pub fn fields_digest(file_slice: &FileSlice, part: usize, field_ids: &[usize]) -> Digest {
    match file_slice.part(part) {
        Part::RowGroup => {
            let fields =
                field_ids.iter().map(|id| (file_slice.base_fields[*id].digest, &file_slice.schema().fields[*id]));
            Digest::of((part, fields.collect::<Vec<_>>()))
        }
        Part::Segment(segment) => Digest::of((segment_digest(file_slice, segment), field_ids)),
        Part::Derived(_) => Digest::of((file_slice.digest, field_ids)),
    }
}

pub async fn load_segment_rows(
    context: &Context,
    file_slice: &FileSlice,
    segment: usize,
    admission: Admission,
) -> Result<Arc<SegmentRows>> {
    let key = CacheKey::SegmentRows(segment_digest(file_slice, segment));
    context.cached(key, admission, |context| decode_segment(context, file_slice, segment, Decoder::rows)).await
}

pub async fn load_segment_details(
    context: &Context,
    file_slice: &FileSlice,
    segment: usize,
    admission: Admission,
) -> Result<Arc<SegmentDetails>> {
    let key = CacheKey::SegmentDetails(segment_digest(file_slice, segment));
    context.cached(key, admission, |context| decode_segment(context, file_slice, segment, Decoder::details)).await
}

/// Reads a segment from storage and decodes it. The future borrows nothing, as the cache may run it for others too.
fn decode_segment<T: Weigh>(
    context: Context,
    file_slice: &FileSlice,
    segment: usize,
    decode: fn(&Decoder, &Segment, Events) -> Result<T>,
) -> impl Future<Output = Result<T>> + use<T> {
    let source = Arc::clone(&file_slice.source);
    let decoder = Arc::clone(&file_slice.decoder);
    let segment = Arc::clone(file_slice.segment(segment));
    async move {
        let summary = Arc::clone(&segment);
        read_segment(&context, &source.log, &segment, move |events| decode(&decoder, &summary, events)).await
    }
}
