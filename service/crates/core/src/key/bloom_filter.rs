//! A quick test that rules out most keys that are not in a set.

use super::value::Key;

/// How many keys share one word of the filter, roughly at most.
const KEYS_PER_WORD: usize = 4;

/// A Bloom filter with one memory access for a key. Of the keys that it lacks, it passes under one in a hundred.
pub struct BloomFilter {
    /// The number of words is a power of two.
    words: Vec<u64>,
}

/// The three bits that stand for a key, which all lie in one word.
struct Probe {
    word: usize,
    mask: u64,
}

impl BloomFilter {
    /// An empty filter of the right size for this many keys.
    pub(super) fn with_capacity(keys: usize) -> Self {
        Self { words: vec![0; (keys / KEYS_PER_WORD).next_power_of_two()] }
    }

    #[inline]
    pub(super) fn insert(&mut self, key: Key<'_>) {
        let Probe { word, mask } = self.probe(key);
        self.words[word] |= mask;
    }

    /// Returns true for every key of the set, and for a few others.
    #[inline]
    pub fn may_hold(&self, key: Key<'_>) -> bool {
        let Probe { word, mask } = self.probe(key);
        self.words[word] & mask == mask
    }

    /// The memory that the filter takes.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }

    /// The hash's lowest 18 bits choose the three bits, six for each, and the rest choose the word.
    #[inline]
    fn probe(&self, key: Key<'_>) -> Probe {
        let hash = key.hash();
        let mask = (1 << (hash & 63)) | (1 << ((hash >> 6) & 63)) | (1 << ((hash >> 12) & 63));
        let word = ((hash >> 18) ^ (hash >> 44)) as usize & (self.words.len() - 1);
        Probe { word, mask }
    }
}
