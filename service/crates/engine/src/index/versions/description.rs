//! What the store records of a run: which file slices it stands for, and which files it has.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use snapflight_core::Instant;
use snapflight_core::spelling::Spelling;

use super::layout::Layout;
use crate::index::file_slice::FileSlice;

/// Raise this when a run's files change their form, or when the same inputs come to give other rows.
const REVISION: u32 = 1;

/// A hash of what some rows were made from.
///
/// Another release or compiler may hash the same inputs otherwise. Its reads then find no run, and it builds its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(u64);

impl Fingerprint {
    pub fn of(content: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (REVISION, env!("CARGO_PKG_VERSION"), content).hash(&mut hasher);
        Self(hasher.finish())
    }

    /// Covers everything that bears on the rows of a file slice.
    pub fn of_slice(file_slice: &FileSlice) -> Self {
        Self::of(file_slice.digest)
    }

    /// Covers the base of a file slice as it is read, and none of its events.
    pub fn of_base(file_slice: &FileSlice) -> Self {
        let fields: Vec<_> = file_slice.base_fields.iter().map(|field| field.digest).collect();
        let window = file_slice.manifest.base;
        Self::of((fields, file_slice.key(), window.replay_from, window.usable_from))
    }

    /// Covers what a verification compares: a file slice, and the base of the next.
    pub fn of_takeover(earlier: &FileSlice, later: &FileSlice) -> Self {
        Self::of((earlier.digest, Self::of_base(later)))
    }
}

/// One of the file slices of a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// The first instant that the file slice serves.
    pub from: Instant,
    pub slice: Fingerprint,
    /// The fingerprint of the next base's takeover, which was verified.
    pub takeover: Fingerprint,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunDescription {
    /// The name of the run's folder, which no other run ever has.
    pub folder: String,
    pub layout: Layout,
    /// The file slices, oldest first. A run with none is a sorted copy of the base that takes over at `end`.
    pub members: Vec<Member>,
    /// When the base after the last member takes over.
    pub end: Instant,
    /// The fingerprint of that takeover, or of the base alone in a sorted copy. The run's last versions then stand for
    /// the base's rows. `None` if the base has other columns.
    pub next_base: Option<Fingerprint>,
    pub by_key: SortedDescription,
    /// The same versions sorted by other columns, each with the id of its field.
    pub by_column: Vec<ColumnDescription>,
}

impl RunDescription {
    pub fn is_sorted_copy(&self) -> bool {
        self.members.is_empty()
    }

    /// The instants at which the run's versions hold.
    pub fn instants(&self) -> Range<Instant> {
        self.members.first().map_or(self.end.plus(-1), |first| first.from)..self.end
    }

    pub fn member_from(&self, from: Instant) -> Option<&Member> {
        let index = self.members.binary_search_by_key(&from, |member| member.from).ok()?;
        Some(&self.members[index])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDescription {
    pub field_id: usize,
    pub sorted: SortedDescription,
}

/// A run's versions in one order. All checksums are CRC-32.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortedDescription {
    /// About how much memory all row groups take once they are decoded.
    pub decoded_bytes: u64,
    pub directory_checksum: u32,
    pub files: Vec<FileDescription>,
    /// How the values of each column are spelled.
    #[serde(default)]
    pub spellings: Vec<Spelling>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileDescription {
    /// The row groups of all files are numbered as one sequence.
    pub row_groups: Range<usize>,
    /// The bytes of the file that hold its Parquet metadata.
    pub footer: Range<u64>,
    pub footer_checksum: u32,
}
