//! Gives a series as row versions, each with the instants at which it is visible, for aggregates that combine in stages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{SchemaRef, UInt16Type};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::visibility::ReadPoint;
use snapflight_core::{Instant, Result};

use super::chunk::ScanChunk;
use super::epoch_scan::EpochScan;
use super::loader::load_chunks;
use crate::read::batches::{Batches, Columns};
use crate::request::Partition;

/// The column with the range of the plan's instants at which a row is visible: the index of the first in the upper 32
/// bits, and the index after the last in the lower.
pub const VISIBLE: &str = "visible instants";
/// The column that says how many equal rows a row stands for.
pub const COPIES: &str = "copies";

/// Equal rows are merged only where their dictionary codes have at most this many combinations.
const MAX_COMBINATIONS: usize = 4096;

/// What becomes of rows that are equal in every selected column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EqualRows {
    /// Each is given, and [`COPIES`] is always one.
    Keep,
    /// One may stand for several, where that is cheap to find.
    MayMerge,
}

pub(super) fn batches(scan: Arc<EpochScan>, schema: SchemaRef, equal_rows: EqualRows, partition: Partition) -> Batches {
    let batches = try_stream! {
        let indexed = scan.index_bounds().await?;
        let mut chunks = load_chunks(&scan, &scan.fields, &indexed.index, &indexed.read_points, partition);
        while let Some(chunk) = chunks.try_next().await? {
            yield versions_in(&scan, &chunk, &indexed.read_points, equal_rows, &schema)?;
            tokio::task::coop::consume_budget().await;
        }
    };
    batches.boxed()
}

fn versions_in(
    scan: &EpochScan,
    chunk: &ScanChunk,
    read_points: &[ReadPoint],
    equal_rows: EqualRows,
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let spans = chunk.visibility.0.spans(chunk.rows.clone(), read_points, scan.epoch.members[0]);
    let spans = spans.first.iter().zip(&spans.end);
    let visible: Vec<i64> = spans.clone().map(|(first, end)| i64::from(*first) << 32 | i64::from(*end)).collect();
    let mut copies: Vec<i64> = spans.map(|(first, end)| i64::from(first < end)).collect();
    if equal_rows == EqualRows::MayMerge {
        merge_equal_rows(&chunk.columns, &visible, &mut copies);
    }
    let is_given = BooleanBuffer::collect_bool(copies.len(), |row| copies[row] > 0);
    let added = [visible, copies].map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
    let mut given = Columns::filtered(&[&chunk.columns[..], &added].concat(), is_given)?;
    let added = given.arrays.split_off(scan.fields.len());

    let latest = scan.bounds.last().map_or(Instant::MAX, |bound| bound.at);
    let mut outputs = scan.projection.finish(&scan.epoch, given, latest)?;
    outputs.arrays.extend(added);
    chunk.note_progress();
    outputs.into_batch(schema)
}

/// One number for each row, which is the same in two rows exactly if all their values are.
struct CombinedCodes {
    codes: Vec<u16>,
    combinations: usize,
}

impl CombinedCodes {
    /// Gives `None` unless every column is a dictionary, and they have few combinations.
    fn of(columns: &[ArrayRef], rows: usize) -> Option<Self> {
        let mut combined = Self { codes: vec![0; rows], combinations: 1 };
        for column in columns {
            let dictionary = column.as_dictionary_opt::<UInt16Type>()?;
            let null_code = dictionary.values().len();
            combined.combinations *= null_code + 1;
            if combined.combinations > MAX_COMBINATIONS {
                return None;
            }
            let own_codes = dictionary.keys();
            for (row, (code, own)) in combined.codes.iter_mut().zip(own_codes.values()).enumerate() {
                let own = if own_codes.is_valid(row) { *own } else { null_code as u16 };
                *code = *code * (null_code as u16 + 1) + own;
            }
        }
        Some(combined)
    }
}

/// Among the rows with the widest visible range, which most rows have, the first of each set of equal rows takes
/// over the copies of the others.
fn merge_equal_rows(columns: &[ArrayRef], visible: &[i64], copies: &mut [i64]) {
    let Some(combined) = CombinedCodes::of(columns, visible.len()) else { return };
    let width = |range: &i64| (range & 0xffff_ffff) - (range >> 32);
    let Some(widest) = visible.iter().copied().max_by_key(width) else { return };
    let mut first_rows = vec![usize::MAX; combined.combinations];
    for (row, code) in combined.codes.into_iter().enumerate().filter(|(row, _)| visible[*row] == widest) {
        let first_row = &mut first_rows[usize::from(code)];
        *first_row = row.min(*first_row);
        let own_copies = std::mem::take(&mut copies[row]);
        copies[*first_row] += own_copies;
    }
}
