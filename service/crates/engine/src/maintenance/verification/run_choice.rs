//! Chooses the bases of a table that are worth a run, from the log's summaries and from what has been read.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::catalog::{BASES_PER_BLOCK, SHORTEST_RUN, Table};
use crate::index::versions::RunDescription;

/// How many reads, and how close together, show that a backtest goes over the bases between them.
#[derive(Clone, Copy)]
struct Density {
    reads: usize,
    bases_per_read: usize,
}

/// A few reads tell only if they are close.
const CLOSE_READS: Density = Density { reads: SHORTEST_RUN, bases_per_read: 4 };
/// Many reads tell even if they are spread over years. Reads of month ends are further apart than this.
const SCATTERED_READS: Density = Density { reads: 16, bases_per_read: 24 };
/// A backtest's instants are a sample, so it likely goes a little further than they do: by this fraction on either side.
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
    let read = table.bases_read();
    let stored = runs.iter().flat_map(|run| bases_of_members(table, run));
    let used: BTreeSet<usize> = stored.chain(read.iter().copied()).collect();

    let mut in_use = dense_ranges(&Vec::from_iter(used), CLOSE_READS);
    for density in [CLOSE_READS, SCATTERED_READS] {
        in_use.extend(dense_ranges(&read, density).into_iter().map(with_margin));
    }
    let is_in_use = |base: &usize| in_use.iter().any(|range| range.contains(base));
    table.run_candidates(block).iter().copied().filter(is_in_use).collect()
}

fn with_margin(bases: Range<usize>) -> Range<usize> {
    let margin = bases.len() / MARGIN_FRACTION;
    bases.start.saturating_sub(margin)..bases.end + margin
}

/// The ranges in which some ascending bases lie close enough together.
fn dense_ranges(bases: &[usize], density: Density) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for neighbours in bases.windows(density.reads) {
        let range = neighbours[0]..neighbours[density.reads - 1] + 1;
        if range.len() > density.reads * density.bases_per_read {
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
        assert!(dense_ranges(&[3, 4], CLOSE_READS).is_empty());
        assert!(dense_ranges(&[0, 20, 40], CLOSE_READS).is_empty());
        assert_eq!(dense_ranges(&[0, 5, 11, 30, 50, 51, 52, 53], CLOSE_READS), [0..12, 50..54]);
    }

    #[test]
    fn many_scattered_reads_put_their_whole_range_in_use_unless_they_are_month_ends() {
        let every = |days: usize| Vec::from_iter((0..30).map(|read| read * days));
        assert_eq!(dense_ranges(&every(20), SCATTERED_READS), vec![0..581]);
        assert!(dense_ranges(&every(20)[..15], SCATTERED_READS).is_empty());
        assert!(dense_ranges(&every(30), SCATTERED_READS).is_empty());
    }
}
