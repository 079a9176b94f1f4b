//! Finds the rows of a part that have one of some values in some fields.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use foldhash::HashSet;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::key::{BloomFilter, Key, KeySet, Keys};

use super::value::{Fingerprint, Tuple, Value, fingerprint, push_fingerprint};
use crate::index::file_slice::FileSlice;
use crate::index::parts::{fields_digest, load_values, reserve_to_load};
use crate::index::values::ReadField;
use crate::runtime::{CacheKey, Context, Digest};
use crate::source::unpacked;

/// The values to look for, and in which fields.
pub struct Search {
    field_ids: Vec<usize>,
    fingerprints: HashSet<Fingerprint>,
    /// The integers that are looked for in the first field, in ascending order.
    first_integers: Vec<i64>,
    /// The same integers, for rows to be ruled out quickly.
    first_filter: BloomFilter,
    digest: Digest,
}

impl Search {
    pub fn new<'a>(field_ids: Vec<usize>, tuples: impl Iterator<Item = &'a Tuple>) -> Arc<Self> {
        let mut tuples: Vec<&Tuple> = tuples.collect();
        tuples.sort_unstable();
        tuples.dedup();
        let first_integers = tuples.iter().filter_map(|tuple| match tuple.first() {
            Some(Value::Int(value)) => Some(*value),
            _ => None,
        });
        let first_integers: Vec<i64> = first_integers.collect();
        let mut distinct = KeySet::default();
        for integer in &first_integers {
            distinct.insert(Key::Int(*integer));
        }
        Arc::new(Self {
            first_filter: distinct.bloom_filter(),
            field_ids,
            fingerprints: tuples.iter().filter_map(|tuple| fingerprint(tuple.iter())).collect(),
            first_integers,
            digest: Digest::of(&tuples),
        })
    }

    /// Whether statistics show that the part has none of the values.
    fn is_ruled_out(&self, file_slice: &FileSlice, part: usize) -> bool {
        let Some(range) = file_slice.bounds(part, self.field_ids[0]) else { return false };
        let (Key::Int(min), Key::Int(max)) = (range.min, range.max) else { return false };
        let integers = &self.first_integers;
        !integers.is_empty() && integers.get(integers.partition_point(|value| *value < min)).is_none_or(|at| *at > max)
    }

    /// The rows of one chunk that match.
    fn matching(&self, columns: &[ArrayRef]) -> Result<Vec<usize>> {
        let mut rows: Vec<usize> = if matches!(columns[0].data_type(), DataType::Int32 | DataType::Int64) {
            let first = Keys::new(&columns[..1])?;
            first.iter().filter(|(_, key)| self.first_filter.may_contain(*key)).map(|(row, _)| row).collect()
        } else {
            (0..columns[0].len()).collect()
        };
        let mut buffer = Fingerprint::new();
        rows.retain(|row| self.matches(columns, *row, &mut buffer));
        Ok(rows)
    }

    fn matches(&self, columns: &[ArrayRef], row: usize, buffer: &mut Fingerprint) -> bool {
        buffer.clear();
        columns.iter().all(|column| push_fingerprint(&Value::of(column, row), buffer))
            && self.fingerprints.contains(buffer)
    }
}

#[derive(Default)]
pub struct MatchingRows(pub Vec<u32>);

impl Weigh for MatchingRows {
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.0[..])
    }
}

/// The rows whose values MySQL may take for equal to one of the search's. They are cached, so that a commit which
/// brings no new value costs no scan of the base.
pub async fn matching_rows(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    part: usize,
    search: &Arc<Search>,
) -> Result<Arc<MatchingRows>> {
    if search.fingerprints.is_empty() || search.is_ruled_out(file_slice, part) {
        return Ok(Arc::default());
    }
    let key = CacheKey::MatchingRows(Digest::of((fields_digest(file_slice, part, &search.field_ids), search.digest)));
    context
        .cached(key, Admission::Keep, |context| scan(context, Arc::clone(file_slice), part, Arc::clone(search)))
        .await
}

async fn scan(context: Context, file_slice: Arc<FileSlice>, part: usize, search: Arc<Search>) -> Result<MatchingRows> {
    let fields: Vec<ReadField> = search.field_ids.iter().copied().map(ReadField::Stored).collect();
    // The other parts are taken to be as large as this one.
    let all_bytes = file_slice.decoded_bytes(part, &fields) * file_slice.parts() as u64;
    let _memory = reserve_to_load(&context, &file_slice, part, &fields).await;
    let values = load_values(&context, &file_slice, part, &fields, context.admission(all_bytes)).await?;
    let find = move || {
        let mut matching = Vec::new();
        for rows in file_slice.chunks(part) {
            let columns = values.iter().map(|values| Ok(unpacked(values.chunk(&rows)?)?));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            matching.extend(search.matching(&columns)?.into_iter().map(|row| (rows.start + row) as u32));
        }
        Ok(MatchingRows(matching))
    };
    context.compute(find).await
}
