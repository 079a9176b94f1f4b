//! Finds the rows of a part that have one of some values in some fields.

use std::sync::Arc;

use arrow::array::ArrayRef;
use foldhash::HashSet;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::key::Key;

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
        Arc::new(Self {
            field_ids,
            fingerprints: tuples.iter().filter_map(|tuple| fingerprint(tuple.iter())).collect(),
            first_integers: first_integers.collect(),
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
    let all_bytes = (0..file_slice.parts()).map(|part| file_slice.decoded_bytes(part, &fields)).sum();
    let _memory = reserve_to_load(&context, &file_slice, part, &fields).await;
    let values = load_values(&context, &file_slice, part, &fields, context.admission(all_bytes)).await?;
    let find = move || {
        let mut matching = Vec::new();
        let mut buffer = Fingerprint::new();
        for rows in file_slice.chunks(part) {
            let columns = values.iter().map(|values| Ok(unpacked(values.chunk(&rows)?)?));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let found = (0..rows.len()).filter(|row| search.matches(&columns, *row, &mut buffer));
            matching.extend(found.map(|row| (rows.start + row) as u32));
        }
        Ok(MatchingRows(matching))
    };
    context.compute(find).await
}
