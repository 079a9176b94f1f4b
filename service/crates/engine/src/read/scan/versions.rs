//! Gives a series as row versions, each with the instants at which it is visible, for aggregates that combine in stages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::{SchemaRef, UInt16Type};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::visibility::{ReadPoint, VisibleSpans};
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
    let codes =
        if equal_rows == EqualRows::MayMerge { CombinedCodes::of(&chunk.columns, chunk.rows.len()) } else { None };
    let GivenRows { rows, copies } = match codes {
        Some(codes) => GivenRows::merged(&spans, &codes),
        None => GivenRows::each(&spans),
    };
    let span_of = |row: &u32| i64::from(spans.first[*row as usize]) << 32 | i64::from(spans.end[*row as usize]);
    let added =
        [rows.iter().map(span_of).collect(), copies].map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
    let count = rows.len();
    let arrays = if count == chunk.rows.len() {
        chunk.columns.clone()
    } else {
        take_arrays(&chunk.columns, &UInt32Array::from(rows), None)?
    };
    let given = Columns { arrays, rows: count };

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
            let null_code = null_code as u16;
            let add = |(code, own): (&mut u16, u16)| *code = *code * (null_code + 1) + own;
            if own_codes.null_count() == 0 {
                combined.codes.iter_mut().zip(own_codes.values().iter().copied()).for_each(add);
            } else {
                combined.codes.iter_mut().zip(own_codes.iter().map(|own| own.unwrap_or(null_code))).for_each(add);
            }
        }
        Some(combined)
    }
}

/// The rows of a chunk that are handed on, in their order, and how many rows each stands for.
struct GivenRows {
    rows: Vec<u32>,
    copies: Vec<i64>,
}

impl GivenRows {
    /// Every row that is visible at some instant.
    fn each(spans: &VisibleSpans) -> Self {
        let numbered = spans.first.iter().zip(&spans.end).zip(0..);
        let rows: Vec<u32> = numbered.filter(|((first, end), _)| first < end).map(|(_, row)| row).collect();
        Self { copies: vec![1; rows.len()], rows }
    }

    /// Most rows are visible from the chunk's first instant to its last. Among those, the first of each set of equal
    /// rows stands for all.
    fn merged(spans: &VisibleSpans, combined: &CombinedCodes) -> Self {
        let earliest = spans.first.iter().copied().fold(u32::MAX, u32::min);
        let latest = spans.end.iter().copied().fold(0, u32::max);
        let is_throughout = |first: u32, end: u32| first == earliest && end == latest;
        let mut counts = vec![0; combined.combinations];
        let mut rows = Vec::new();
        for (((first, end), code), row) in spans.first.iter().zip(&spans.end).zip(&combined.codes).zip(0..) {
            if is_throughout(*first, *end) {
                let count = &mut counts[usize::from(*code)];
                *count += 1;
                if *count > 1 {
                    continue;
                }
            }
            if first < end {
                rows.push(row);
            }
        }
        let copies_of = |row: usize| {
            if is_throughout(spans.first[row], spans.end[row]) { counts[usize::from(combined.codes[row])] } else { 1 }
        };
        Self { copies: rows.iter().map(|row| copies_of(*row as usize)).collect(), rows }
    }
}
