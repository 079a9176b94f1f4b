//! The keys of the engine's one in-memory cache.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A 128-bit hash that names immutable content within this process. It is not stable across builds, so never store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(u64, u64);

impl Digest {
    pub fn of(content: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let first_half = hasher.finish();
        content.hash(&mut hasher);
        Self(first_half, hasher.finish())
    }
}

/// The name of a cached value. Every key names its content in full, so that no entry ever needs invalidating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CacheKey {
    /// The catalog of an earlier version of a source's log.
    Catalog(Digest),
    /// The Parquet footers of one table in one export.
    ExportFiles(Digest),
    /// A range of a remote file as it is stored, and the note that it has been fetched.
    StoredRange(Digest),
    FetchedBefore(Digest),
    FileSlice(Digest),
    /// Something of the version store: a row group, a directory or a footer of a run, or the way through some runs.
    Run(Digest),
    ChangeIndex(Digest),
    /// What joins the levels of a file slice's index for a scan.
    LeveledIndex(Digest),
    /// One partition of a change index that lies on disk, by the partition's number.
    IndexPartition(Digest, u32),
    /// A base's column as a file slice reads it, by the number of the row group.
    Column(Digest, u32),
    /// The index of the keys in a base's row group, by the number of the row group.
    KeyIndex(Digest, u32),
    /// The index of one column's values in one part of a file slice.
    ColumnIndex(Digest),
    /// How one column's texts are spelled in one part of a file slice.
    Spelling(Digest),
    /// The visibility ranges of the rows in one part of a file slice, by the number of the part.
    VisibilityRanges(Digest, u32),
    /// A segment's row images, decoded into columns.
    SegmentRows(Digest),
    /// What a segment holds about its events beside the row images.
    SegmentDetails(Digest),
    /// What the file slices that can cascade into one come to, at one version of the log.
    Family(Digest),
    /// Whether a segment may change some referenced columns.
    SegmentTriggers(Digest),
    /// The rows of a part that have one of some values.
    MatchingRows(Digest),
    /// The erased keys of a table.
    Erased(Digest),
}
