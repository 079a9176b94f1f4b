//! A series as row versions, each with the instants at which it is visible, for aggregates that combine in stages.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt16Type};
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::Instant;

use super::{Batches, EpochScan, Scan, batch, filtered, join_small};

/// The range of the plan's instants at which a row is visible: the index of the first in the upper 32 bits, and the
/// index after the last in the lower.
pub const VISIBLE: &str = "visible instants";
/// How many equal rows a row stands for.
pub const COPIES: &str = "copies";

/// Rows are tallied where their codes have at most this many combinations.
const MOST_COMBINATIONS: usize = 4096;

impl Scan {
    /// Whether [`Self::versions`] applies, and beats [`Self::batches`].
    pub fn has_versions(&self) -> bool {
        let ascending = self.epochs.iter().flat_map(|epoch| &epoch.bounds).is_sorted_by_key(|bound| bound.at);
        ascending && !self.stamped && self.epochs.iter().all(|epoch| epoch.keys_asked().is_none())
    }

    pub fn versions_schema(&self) -> SchemaRef {
        let added = [VISIBLE, COPIES].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        Arc::new(Schema::new(self.schema.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    /// Each version of a row once, with [`VISIBLE`] and [`COPIES`]. Only with `tallied` can the latter be above one.
    /// This is share `index` of `shares`.
    pub fn versions(&self, tallied: bool, share: (usize, usize)) -> Batches {
        let schema = self.versions_schema();
        join_small(
            stream::iter(self.epochs.clone())
                .flat_map(move |epoch| epoch.versions(Arc::clone(&schema), tallied, share))
                .boxed(),
        )
    }
}

/// Lets the first of the rows that have the same codes and the widest range stand for them all.
fn tally(columns: &[ArrayRef], visible: &[i64], copies: &mut [i64]) -> Option<()> {
    let (mut combined, mut combinations) = (vec![0_u16; visible.len()], 1);
    for column in columns {
        let coded = column.as_dictionary_opt::<UInt16Type>()?;
        let (codes, null) = (coded.keys(), coded.values().len());
        combinations = Some(combinations * (null + 1)).filter(|all| *all <= MOST_COMBINATIONS)?;
        for (row, (all, code)) in combined.iter_mut().zip(codes.values()).enumerate() {
            *all = *all * (null as u16 + 1) + if codes.is_valid(row) { *code } else { null as u16 };
        }
    }
    let widest = visible.iter().copied().max_by_key(|range| (range & 0xffff_ffff) - (range >> 32))?;
    let mut first_rows = vec![usize::MAX; combinations];
    for (row, combination) in combined.into_iter().enumerate().filter(|(row, _)| visible[*row] == widest) {
        let first = &mut first_rows[usize::from(combination)];
        *first = row.min(*first);
        let own = std::mem::take(&mut copies[row]);
        copies[*first] += own;
    }
    Some(())
}

impl EpochScan {
    fn versions(self: Arc<Self>, schema: SchemaRef, tallied: bool, share: (usize, usize)) -> Batches {
        let batches = try_stream! {
            let (hold, read_points) = self.read_points().await?;
            let latest = self.bounds.last().map_or(Instant::MAX, |bound| bound.at);
            let mut pieces = self.pieces(&hold, &read_points, share);
            while let Some(piece) = pieces.try_next().await? {
                let (first, end) = piece.ranges.0.spans(piece.rows.clone(), &read_points, self.epoch.members[0]);
                let visible: Vec<i64> = first.iter().zip(&end).map(|(first, end)| i64::from(*first) << 32 | i64::from(*end)).collect();
                let mut copies: Vec<i64> = first.iter().zip(&end).map(|(first, end)| i64::from(first < end)).collect();
                if tallied {
                    tally(&piece.columns, &visible, &mut copies);
                }
                let shown = BooleanBuffer::collect_bool(copies.len(), |row| copies[row] > 0);
                let added = [visible, copies].map(|values| Arc::new(Int64Array::from(values)) as ArrayRef);
                let (mut columns, rows) = filtered(&[&piece.columns[..], &added].concat(), shown)?;
                let added = columns.split_off(self.fields.len());
                let columns = self.projection.finish(&self.epoch, columns, rows, latest)?.into_iter().chain(added).collect();
                piece.memory.iter().for_each(|memory| memory.progress());
                yield batch(&schema, columns, rows)?;
                tokio::task::coop::consume_budget().await;
            }
        };
        batches.boxed()
    }
}
