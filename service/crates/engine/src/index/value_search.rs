//! Finds the few rows that have one of some values in a column, through an index of that column in each part.
//!
//! A part's index does not depend on the other parts, so a commit costs only the index of its own segment. Whether a
//! row is visible is then asked by its key, and no part is masked as a whole.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::column_index::ColumnIndex;
use snapflight_core::key::Keys;
use snapflight_core::key_index::KeyIndex;
use snapflight_core::position::ReadBound;
use snapflight_core::version_map::KeyState;

use super::file_slice::FileSlice;
use super::gather::{FoundRows, PARTS_AT_ONCE, WantedRows, gather_rows};
use super::levels::IndexLevels;
use super::parts::{fields_digest, load_base_keys, load_values, reserve_to_load};
use super::values::ReadField;
use crate::runtime::{CacheKey, Context};
use crate::source::{CHUNK_ROWS, unpacked};

/// With more versions of rows than this, masking whole parts is faster than asking for each row.
pub const MOST_CANDIDATES: usize = 16_384;
/// A column is indexed only if its indexes take no more than this fraction of the cache.
const FRACTION_OF_CACHE: u64 = 8;

/// A search of some parts of one file slice.
pub struct ValueSearch<'a> {
    pub context: &'a Context,
    pub file_slice: &'a Arc<FileSlice>,
    pub parts: &'a [usize],
}

/// The rows of one part that may have one of the values, in ascending order.
pub struct Candidates {
    part: usize,
    rows: Vec<u32>,
}

/// The index of one column in one part, as the cache holds it.
struct PartIndex {
    column: ColumnIndex,
    /// Whether each row has a key, and no two rows of a row group share one. If not, a key says nothing of a row.
    has_sound_keys: bool,
}

impl Weigh for PartIndex {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.column.bytes()
    }
}

impl ValueSearch<'_> {
    /// Whether the cache has room for the indexes of one column.
    pub fn fits_in_cache(&self) -> bool {
        let rows: usize = self.parts.iter().map(|part| self.file_slice.rows(*part)).sum();
        (rows * ColumnIndex::BYTES_PER_ROW) as u64 <= self.context.resources.cache.room() / FRACTION_OF_CACHE
    }

    /// Lists the versions of rows that may have one of `values`. `None` means that the parts are better scanned.
    pub async fn candidates(&self, field_id: usize, values: &Keys) -> Result<Option<Vec<Candidates>>> {
        if !self.fits_in_cache() {
            return Ok(None);
        }
        let indexing = stream::iter(self.parts.iter().copied()).map(|part| self.part_index(part, field_id));
        let mut indexes = indexing.buffered(self.context.resources.cores).boxed();
        let mut found = Vec::new();
        let mut count = 0;
        for part in self.parts {
            let Some(index) = indexes.try_next().await? else { break };
            if !index.has_sound_keys {
                return Ok(None);
            }
            let mut rows = Vec::new();
            for (_, value) in values.iter() {
                let with_value = index.column.candidates(value);
                count += with_value.len();
                if count > MOST_CANDIDATES {
                    return Ok(None);
                }
                rows.extend(with_value);
            }
            rows.sort_unstable();
            rows.dedup();
            if !rows.is_empty() {
                found.push(Candidates { part: *part, rows });
            }
        }
        Ok(Some(found))
    }

    /// Loads `fields` of the candidates that are visible at `bound`. The answers are their rows in their parts.
    pub async fn visible_rows(
        &self,
        levels: &IndexLevels,
        candidates: Vec<Candidates>,
        bound: ReadBound,
        fields: &[ReadField],
    ) -> Result<Vec<FoundRows>> {
        let loads = stream::iter(candidates).map(|candidates| self.visible_in_part(levels, candidates, bound, fields));
        let found: Vec<Option<FoundRows>> = loads.buffered(PARTS_AT_ONCE).boxed().try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    /// Says which of some rows have keys that no change has touched by `bound`.
    pub async fn untouched(&self, levels: &IndexLevels, key: &[ArrayRef], bound: ReadBound) -> Result<BooleanBuffer> {
        let keys = Keys::new(key)?;
        let mut untouched = vec![false; keys.rows()];
        for (row, key) in keys.iter() {
            untouched[row] = levels.state_of(self.context, key, bound).await? == KeyState::Untouched;
        }
        Ok(untouched.into())
    }

    async fn visible_in_part(
        &self,
        levels: &IndexLevels,
        Candidates { part, rows }: Candidates,
        bound: ReadBound,
        fields: &[ReadField],
    ) -> Result<Option<FoundRows>> {
        let file_slice = self.file_slice;
        let keys = Keys::new(&self.load(part, &rows, &file_slice.key_fields()).await?)?;
        let mut visible = Vec::new();
        for (index, key) in keys.iter() {
            let is_visible = match levels.state_of(self.context, key, bound).await? {
                KeyState::Untouched => part < file_slice.row_groups(),
                KeyState::At(address) => {
                    file_slice.part_of_segment(address.segment as usize) == part && address.row == rows[index]
                }
                KeyState::Absent => false,
            };
            if is_visible {
                visible.push(rows[index]);
            }
        }
        if visible.is_empty() {
            return Ok(None);
        }
        Ok(Some(FoundRows { columns: self.load(part, &visible, fields).await?, answers: visible }))
    }

    async fn load(&self, part: usize, rows: &[u32], fields: &[ReadField]) -> Result<Vec<ArrayRef>> {
        let mut wanted = WantedRows::default();
        for row in rows {
            wanted.push(*row, *row);
        }
        let _memory = reserve_to_load(self.context, self.file_slice, part, fields).await;
        Ok(gather_rows(self.context, self.file_slice, part, wanted, fields, Admission::Keep).await?.columns)
    }

    async fn part_index(&self, part: usize, field_id: usize) -> Result<Arc<PartIndex>> {
        let field_ids = [&[field_id], self.file_slice.key()].concat();
        let key = CacheKey::ColumnIndex(fields_digest(self.file_slice, part, &field_ids));
        let build = |context| build_part_index(context, Arc::clone(self.file_slice), part, field_id);
        self.context.cached(key, Admission::Keep, build).await
    }
}

async fn build_part_index(
    context: Context,
    file_slice: Arc<FileSlice>,
    part: usize,
    field_id: usize,
) -> Result<PartIndex> {
    let field = ReadField::Stored(field_id);
    let fields = [vec![field], file_slice.key_fields()].concat();
    let admission =
        context.admission((0..file_slice.parts()).map(|part| file_slice.decoded_bytes(part, &fields)).sum());
    let _memory = reserve_to_load(&context, &file_slice, part, &fields).await;
    let base_keys = async {
        let is_row_group = part < file_slice.row_groups();
        if is_row_group { load_base_keys(&context, &file_slice, part, admission).await } else { Ok(Vec::new()) }
    };
    let (mut values, base_keys) = futures::try_join!(
        load_values(&context, &file_slice, part, std::slice::from_ref(&field), admission),
        base_keys
    )?;
    let values = values.remove(0);
    let build = move || {
        let chunks = file_slice.chunks(part).map(|rows| Keys::new(&[unpacked(values.chunk(&rows)?)?]));
        let chunks = chunks.collect::<Result<Vec<Keys>>>()?;
        let numbered = (file_slice.chunks(part).zip(&chunks))
            .flat_map(|(rows, chunk)| chunk.iter().map(move |(row, value)| ((rows.start + row) as u32, value)));
        Ok(PartIndex { column: ColumnIndex::new(numbered), has_sound_keys: are_sound(base_keys) })
    };
    context.compute(build).await
}

fn are_sound(base_keys: Vec<Keys>) -> bool {
    let has_null_key = base_keys.iter().any(|chunk| chunk.iter().count() < chunk.rows());
    !has_null_key && !KeyIndex::new(base_keys, CHUNK_ROWS).has_duplicates()
}
