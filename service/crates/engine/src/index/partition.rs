//! Holds what an index in memory and a spilled index both hand out, in the form in which the cache keeps it.

use snapflight_cache::Weigh;
use snapflight_core::version_map::VersionMap;
use snapflight_core::visibility::{Rank, VisibilityRanges};

/// The changes of one partition of the keys, and all truncates. An index that fits in memory has a single partition.
pub struct IndexPartition {
    pub version_map: VersionMap,
    /// The rank of each of the changes among those of all partitions. It is empty for a single partition.
    pub ranks: Vec<Rank>,
}

impl Weigh for IndexPartition {
    fn bytes(&self) -> usize {
        self.version_map.bytes() + size_of_val(&self.ranks[..])
    }
}

/// When each row of one part is visible.
pub struct PartVisibility(pub VisibilityRanges);

impl Weigh for PartVisibility {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}
