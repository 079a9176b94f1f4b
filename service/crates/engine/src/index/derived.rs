//! Holds the changes that foreign keys made to a file slice's rows. MySQL logs no event for them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};
use snapflight_core::Instant;
use snapflight_core::key::Keys;
use snapflight_core::order::Op;
use snapflight_core::position::{Position, ReadBound};

use super::values::{ReadField, Values, timestamps};
use crate::runtime::Digest;

/// The segment in the address of a derived event. It is a constant, so that a new segment moves no address.
pub const DERIVED_SEGMENT: u32 = u32::MAX - 1;
/// The loader of a row that a foreign key wrote.
pub const CASCADE_LOADER: &str = "cascade";

/// A derived event has the position and the time of the parent's event that caused it.
#[derive(Clone, Copy, Debug)]
pub struct DerivedHeader {
    /// An update or a delete.
    pub op: Op,
    pub position: Position,
    pub time: Instant,
    /// A digest of this event and all derived events before it.
    pub digest: Digest,
}

/// The derived events of one file slice, in log order. They are its last part.
pub struct DerivedEvents {
    pub headers: Vec<DerivedHeader>,
    /// The images, by field id.
    pub before: Vec<ArrayRef>,
    pub after: Vec<ArrayRef>,
    /// The rows under the keys with which they are stored, if a cascade has changed the key of any.
    pub original: Option<Vec<ArrayRef>>,
    pub before_keys: Keys,
    pub after_keys: Keys,
    pub transactions: StringArray,
}

impl DerivedEvents {
    pub fn values(&self, field: ReadField) -> Values {
        match field {
            ReadField::CapturedAt => {
                Values::Whole(timestamps(self.headers.iter().map(|header| header.time.0).collect()))
            }
            ReadField::Loader => Values::text(CASCADE_LOADER),
            _ => self.values_in(field, &self.after),
        }
    }

    pub fn values_before(&self, field: ReadField) -> Values {
        self.values_in(field, &self.before)
    }

    fn values_in(&self, field: ReadField, images: &[ArrayRef]) -> Values {
        match (field, &self.original) {
            (ReadField::Original(_), Some(original)) => field.values_in(original),
            _ => field.values_in(images),
        }
    }

    pub fn bytes(&self) -> usize {
        // The images share the columns that no cascade changes.
        let others = self.after.iter().zip(&self.before).chain(self.original.iter().flatten().zip(&self.before));
        let unshared = others.filter(|(column, before)| !Arc::ptr_eq(column, before)).map(|(column, _)| column);
        let images = self.before.iter().chain(unshared).map(|column| column.get_array_memory_size());
        let keys = self.before_keys.bytes() + self.after_keys.bytes();
        images.sum::<usize>() + keys + size_of_val(&self.headers[..]) + self.transactions.get_array_memory_size()
    }
}

/// Names the events up to the end of `range`. `None` if the range is empty.
pub fn digest_of_range(headers: &[DerivedHeader], range: &Range<usize>) -> Option<Digest> {
    headers[range.clone()].last().map(|header| header.digest)
}

/// How many events come before the first one that `bound` leaves out. The table's own events may delay some of them.
pub fn count_within(headers: &[DerivedHeader], bound: ReadBound) -> usize {
    headers.iter().take_while(|header| bound.includes(header.time, header.position)).count()
}
