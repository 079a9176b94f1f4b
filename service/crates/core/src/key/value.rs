//! One row's primary key, and its hash.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

/// A row's primary key. The keys of one table are all of one variant.
///
/// The keys of a single signed integer, text or binary column order as its values do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key<'a> {
    Int(i64),
    Bytes(&'a [u8]),
}

impl Key<'_> {
    /// The hash that hash tables, Bloom filters and partitions all use.
    #[inline]
    pub fn hash(self) -> u64 {
        const STATE: FixedState = FixedState::with_seed(0x736e_6170);
        match self {
            Self::Int(value) => STATE.hash_one(value),
            Self::Bytes(bytes) => STATE.hash_one(bytes),
        }
    }

    /// Which of `partitions` equal partitions of the key space holds this key.
    #[inline]
    pub fn share(self, partitions: u32) -> u32 {
        const BITS: u32 = 24;
        if partitions == 1 {
            return 0;
        }
        // Hash tables use the top and the bottom of the hash, so the partition comes from its middle.
        let middle = (self.hash() >> 32) & ((1 << BITS) - 1);
        ((middle * u64::from(partitions)) >> BITS) as u32
    }
}
