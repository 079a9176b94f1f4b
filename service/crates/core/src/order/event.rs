//! What is known of an event while it is put in order.

use strum::{FromRepr, IntoStaticStr};

use crate::instant::Instant;
use crate::position::Position;

/// What an event does. The discriminant is the byte that stands for it in storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromRepr, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Op {
    #[strum(serialize = "insert")]
    Create = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    /// A row of a consistent snapshot.
    #[strum(serialize = "snapshot")]
    Read = b'r',
    /// A row of an incremental snapshot, which is true at its position in the stream.
    #[strum(serialize = "snapshot")]
    IncrementalRead = b'i',
    /// A schema change.
    #[strum(serialize = "schema")]
    SchemaChange = b'D',
}

impl Op {
    /// Reads an operation from a log segment, which never holds [`Self::SchemaChange`].
    pub fn from_stored(byte: u8) -> Option<Self> {
        Self::from_repr(byte).filter(|op| *op != Self::SchemaChange)
    }

    /// Whether the event is a row of a snapshot, and so reports no change.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::IncrementalRead)
    }

    /// The name that users see.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// The order in which an event came, which decides among the events at one position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceOrder {
    /// The Kafka offset, or zero.
    pub offset: u64,
    /// The rank of the event's input file, in the order of the files' names.
    pub file_rank: u32,
    pub line: u32,
}

/// Hashes of an event's two images, by which a redelivery of it is recognised.
#[derive(Clone, Copy, Debug)]
pub struct ImageHashes {
    pub before: u64,
    pub after: u64,
}

/// An event on its way through the sequencer.
#[derive(Clone, Copy, Debug)]
pub struct SequencedEvent<T> {
    pub position: Position,
    pub source_order: SourceOrder,
    pub op: Op,
    /// The source time on the way in, and the effective time on the way out.
    pub time: Instant,
    pub images: ImageHashes,
    /// A hash of the key that a create or a delete concerns. It is zero for other events, and where it is not known.
    pub key_hash: u64,
    /// Whatever the caller needs to find the event again.
    pub item: T,
}

#[cfg(test)]
mod tests {
    use super::*;
    use Op::SchemaChange;

    #[test]
    fn operations_keep_their_stored_bytes_and_their_names() {
        let names = b"cudtri".map(|byte| Op::from_stored(byte).unwrap().name());
        assert_eq!(names, ["insert", "update", "delete", "truncate", "snapshot", "snapshot"]);
        assert_eq!(SchemaChange.name(), "schema");
        assert_eq!(Op::from_stored(SchemaChange as u8), None);
    }
}
