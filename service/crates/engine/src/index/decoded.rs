//! Holds a segment's events once their row images have the types of a file slice's columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, StringArray};
use snapflight_cache::Weigh;
use snapflight_core::key::Keys;
use snapflight_core::order::ImageHashes;

use crate::log::EventHeaders;

/// Something wrong with one event.
pub struct EventDefect {
    pub row: u32,
    /// Whether the event cannot be applied at all.
    pub is_fatal: bool,
    pub problem: Arc<str>,
}

/// What snapshots need of a segment.
pub struct SegmentRows {
    pub headers: EventHeaders,
    /// The after images, by field id.
    pub after: Vec<ArrayRef>,
    pub after_keys: Keys,
    pub before_keys: Keys,
    pub hashes: Vec<ImageHashes>,
    /// The defects of all events, in row order.
    pub defects: Vec<EventDefect>,
}

impl SegmentRows {
    #[inline]
    pub fn defects_of(&self, row: u32) -> &[EventDefect] {
        if self.defects.is_empty() {
            return &[];
        }
        let rest = &self.defects[self.defects.partition_point(|defect| defect.row < row)..];
        &rest[..rest.partition_point(|defect| defect.row == row)]
    }
}

impl Weigh for SegmentRows {
    fn bytes(&self) -> usize {
        let per_event = EventHeaders::BYTES_PER_EVENT + size_of::<ImageHashes>();
        let keys = self.after_keys.bytes() + self.before_keys.bytes();
        array_bytes(&self.after) + keys + per_event * self.hashes.len() + size_of_val(&self.defects[..])
    }
}

/// What only changes and history need of a segment.
pub struct SegmentDetails {
    /// The before images, by field id.
    pub before: Vec<ArrayRef>,
    pub has_before: BooleanArray,
    pub transaction: StringArray,
}

impl Weigh for SegmentDetails {
    fn bytes(&self) -> usize {
        array_bytes(&self.before) + self.transaction.get_array_memory_size()
    }
}

fn array_bytes(arrays: &[ArrayRef]) -> usize {
    arrays.iter().map(|array| array.get_array_memory_size()).sum()
}
