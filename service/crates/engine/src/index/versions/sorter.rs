//! Sorts more rows than fit in memory: it spills sorted pieces to scratch space, and merges them.

use std::ops::Range;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use snapflight_core::key::{Key, Keys};
use snapflight_core::size::batch_bytes;
use snapflight_core::{Error, Result};

use crate::storage::{Spill, SpillWriter};

/// A merge holds one batch of each piece, so the batches are this fraction of the memory.
pub const PIECES_IN_MEMORY: usize = 256;
const MOST_BATCH_BYTES: usize = 256 << 10;
/// Sorting takes this much memory for each row, besides its values.
const SORT_BYTES_PER_ROW: usize = 48;

/// A batch with the values that it is sorted by.
pub struct KeyedBatch {
    pub batch: RecordBatch,
    pub keys: Keys,
}

impl KeyedBatch {
    pub fn new(batch: RecordBatch, sort_columns: &[usize]) -> Result<Self> {
        let keys = Keys::new(batch.project(sort_columns)?.columns())?;
        Ok(Self { batch, keys })
    }
}

/// Sorts rows by some columns. Rows that are equal in those keep the order in which they were pushed.
pub struct Sorter {
    sort_columns: Vec<usize>,
    memory_bytes: usize,
    scratch: PathBuf,
    held: Vec<KeyedBatch>,
    held_bytes: usize,
    spill: Option<SpillWriter>,
    /// Each spilled batch is one bucket. These are the buckets of each piece.
    pieces: Vec<Range<usize>>,
}

impl Sorter {
    pub fn new(sort_columns: Vec<usize>, memory_bytes: usize, scratch: PathBuf) -> Self {
        Self { sort_columns, memory_bytes, scratch, held: Vec::new(), held_bytes: 0, spill: None, pieces: Vec::new() }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.held_bytes += batch_bytes(&batch) + SORT_BYTES_PER_ROW * batch.num_rows();
        self.held.push(KeyedBatch::new(batch, &self.sort_columns)?);
        if self.held_bytes >= self.memory_bytes {
            self.spill_held()?;
        }
        Ok(())
    }

    /// Gives all rows in order, in batches that are not empty. The iterator blocks.
    pub fn finish(mut self) -> Result<Box<dyn Iterator<Item = Result<RecordBatch>> + Send>> {
        if self.spill.is_some() && !self.held.is_empty() {
            self.spill_held()?;
        }
        let Some(spill) = self.spill.take() else { return Ok(Box::new(self.sort_held(MOST_BATCH_BYTES))) };
        let mut merge = Merge { spill: spill.finish()?, sort_columns: self.sort_columns, pieces: Vec::new() };
        for mut buckets in self.pieces {
            if let Some(first) = buckets.next() {
                merge.pieces.push(Piece {
                    current: read_batch(&merge.spill, first, &merge.sort_columns)?,
                    row: 0,
                    buckets,
                });
            }
        }
        Ok(Box::new(std::iter::from_fn(move || merge.next_batch().transpose())))
    }

    fn sort_held(&mut self, bytes_per_batch: usize) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let held = std::mem::take(&mut self.held);
        let order = in_order(held.iter().map(|held| (&held.keys, 0..held.batch.num_rows())));
        let batch_rows = (order.len() * bytes_per_batch / std::mem::take(&mut self.held_bytes).max(1)).max(1);
        (0..order.len()).step_by(batch_rows).map(move |first| {
            let batches: Vec<&RecordBatch> = held.iter().map(|held| &held.batch).collect();
            Ok(interleave_record_batch(&batches, &order[first..order.len().min(first + batch_rows)])?)
        })
    }

    fn spill_held(&mut self) -> Result<()> {
        let mut spill = match self.spill.take() {
            Some(spill) => spill,
            None => SpillWriter::new(&self.scratch)?,
        };
        let first_bucket = self.pieces.last().map_or(0, |piece| piece.end);
        let mut buckets = first_bucket..first_bucket;
        for batch in self.sort_held(MOST_BATCH_BYTES.min(self.memory_bytes / PIECES_IN_MEMORY)) {
            spill.append(buckets.end, &[&encode_batch(&batch?)?])?;
            spill.flush(buckets.end)?;
            buckets.end += 1;
        }
        self.pieces.push(buckets);
        self.spill = Some(spill);
        Ok(())
    }
}

/// Sorts some rows of several batches, and gives each as the index of its batch and its row.
fn in_order<'a>(batches: impl Iterator<Item = (&'a Keys, Range<usize>)>) -> Vec<(usize, usize)> {
    let mut keyed: Vec<(Option<Key<'_>>, u32, u32)> = Vec::new();
    for ((keys, rows), batch) in batches.zip(0..) {
        keyed.extend(rows.map(|row| (keys.get(row), batch, row as u32)));
    }
    keyed.sort_by_key(|(key, ..)| *key);
    keyed.into_iter().map(|(_, batch, row)| (batch as usize, row as usize)).collect()
}

/// The first of `rows` for which `is_before` is false, or their end. It must be true for no later row.
pub fn first_row_not(rows: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let Range { mut start, mut end } = rows;
    while start < end {
        let middle = start + (end - start) / 2;
        if is_before(middle) {
            start = middle + 1;
        } else {
            end = middle;
        }
    }
    start
}

/// One batch in Arrow's stream format.
pub fn encode_batch(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
    writer.write(batch)?;
    Ok(writer.into_inner()?)
}

pub fn decode_batch(bytes: &[u8]) -> Result<RecordBatch> {
    let batch = StreamReader::try_new(bytes, None)?.next().transpose()?;
    batch.ok_or_else(|| Error::internal("a stream that was written with a batch has none"))
}

fn read_batch(spill: &Spill, bucket: usize, sort_columns: &[usize]) -> Result<KeyedBatch> {
    KeyedBatch::new(decode_batch(&spill.read(bucket)?)?, sort_columns)
}

/// What is left of one sorted piece: `current` from `row` on, and then `buckets`.
struct Piece {
    current: KeyedBatch,
    row: usize,
    buckets: Range<usize>,
}

struct Merge {
    spill: Spill,
    sort_columns: Vec<usize>,
    /// The pieces that have rows left, in the order in which they were pushed.
    pieces: Vec<Piece>,
}

impl Merge {
    /// Takes every row up to the end of the batch that ends first, as no unread row can come before that.
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let batch_ends = self.pieces.iter().map(|piece| piece.current.keys.get(piece.current.batch.num_rows() - 1));
        let Some(limit) = batch_ends.zip(0..).min() else { return Ok(None) };
        let mut taken = Vec::with_capacity(self.pieces.len());
        for (piece, index) in self.pieces.iter().zip(0_usize..) {
            let is_within_limit = |row| (piece.current.keys.get(row), index) <= limit;
            taken.push(piece.row..first_row_not(piece.row..piece.current.batch.num_rows(), is_within_limit));
        }
        let order = in_order(self.pieces.iter().map(|piece| &piece.current.keys).zip(taken.iter().cloned()));
        let batches: Vec<&RecordBatch> = self.pieces.iter().map(|piece| &piece.current.batch).collect();
        let merged = interleave_record_batch(&batches, &order)?;

        for (piece, rows) in self.pieces.iter_mut().zip(taken) {
            piece.row = rows.end;
            if piece.row == piece.current.batch.num_rows()
                && let Some(bucket) = piece.buckets.next()
            {
                piece.current = read_batch(&self.spill, bucket, &self.sort_columns)?;
                piece.row = 0;
            }
        }
        self.pieces.retain(|piece| piece.row < piece.current.batch.num_rows());
        Ok(Some(merged))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;

    use super::*;

    fn sorted(rows: &[(i64, i64)], memory_bytes: usize) -> Vec<(i64, i64)> {
        let mut sorter = Sorter::new(vec![0], memory_bytes, std::env::temp_dir());
        for rows in rows.chunks(97) {
            let (keys, numbers): (Vec<i64>, Vec<i64>) = rows.iter().copied().unzip();
            let [keys, numbers] = [keys, numbers].map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
            sorter.push(RecordBatch::try_from_iter([("key", keys), ("number", numbers)]).unwrap()).unwrap();
        }
        let mut sorted = Vec::new();
        for batch in sorter.finish().unwrap().map(Result::unwrap) {
            let values = |column: usize| batch.column(column).as_primitive::<Int64Type>().values().to_vec();
            sorted.extend(values(0).into_iter().zip(values(1)));
        }
        sorted
    }

    #[test]
    fn equal_rows_keep_their_order_however_many_pieces_are_spilled() {
        for distinct_keys in [1, 7, 5000] {
            let rows: Vec<_> = (0..3000).map(|number| (number * 7919 % distinct_keys, number)).collect();
            let mut expected = rows.clone();
            expected.sort_unstable();
            for memory_bytes in [1, 50_000, usize::MAX] {
                assert_eq!(sorted(&rows, memory_bytes), expected, "{distinct_keys} keys in {memory_bytes} bytes");
            }
        }
        assert_eq!(sorted(&[], 1), []);
    }
}
