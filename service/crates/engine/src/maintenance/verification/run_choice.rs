//! Chooses the bases of a table that are worth a run, from the log's summaries and from what has been read.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::catalog::{BASES_PER_BLOCK, SHORTEST_RUN, Table};
use crate::index::versions::RunDescription;

/// A backtest seems to go over some bases if one in this many of them has been read.
const BASES_PER_READ: usize = 4;
/// Its instants are a sample, so it likely goes a little further than they do: by this fraction on either side.
const MARGIN_FRACTION: usize = 4;

/// The bases of a run's members that the table still has, in order.
pub fn bases_of_members<'a>(table: &'a Table, run: &'a RunDescription) -> impl Iterator<Item = usize> + 'a {
    run.members.iter().filter_map(|member| table.base_taking_over_at(member.from))
}

/// Whether all of a run's members are in one block. That changes as the oldest exports are removed.
pub fn lies_in_block(table: &Table, run: &RunDescription, block: usize) -> bool {
    bases_of_members(table, run).all(|base| base / BASES_PER_BLOCK == block)
}

/// The bases of a block that may be in a run and that a backtest seems to go over, in order. It goes by the reads since
/// the server started, and by the stored runs.
pub fn bases_in_use(table: &Table, block: usize, runs: &[RunDescription]) -> Vec<usize> {
    let read: Vec<usize> =
        table.bases_of_block(block).filter(|base| table.bases_read_among(&(*base..*base + 1)) > 0).collect();
    let stored = runs.iter().flat_map(|run| bases_of_members(table, run));
    let used: BTreeSet<usize> = stored.chain(read.iter().copied()).collect();

    let mut in_use: BTreeSet<usize> = dense_ranges(&Vec::from_iter(used)).into_iter().flatten().collect();
    for range in dense_ranges(&read) {
        let margin = range.len() / MARGIN_FRACTION;
        in_use.extend(range.start.saturating_sub(margin)..range.end + margin);
    }
    table.run_candidates(block).iter().copied().filter(|base| in_use.contains(base)).collect()
}

/// The ranges in which some ascending bases lie close enough together.
fn dense_ranges(bases: &[usize]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for neighbours in bases.windows(SHORTEST_RUN) {
        let range = neighbours[0]..neighbours[SHORTEST_RUN - 1] + 1;
        if range.len() > SHORTEST_RUN * BASES_PER_READ {
            continue;
        }
        match ranges.last_mut() {
            Some(last) if range.start <= last.end => last.end = range.end,
            _ => ranges.push(range),
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_in_use_if_one_base_in_four_is() {
        assert!(dense_ranges(&[3, 4]).is_empty());
        assert!(dense_ranges(&[0, 20, 40]).is_empty());
        assert_eq!(dense_ranges(&[0, 5, 11, 30, 50, 51, 52, 53]), [0..12, 50..54]);
    }
}
