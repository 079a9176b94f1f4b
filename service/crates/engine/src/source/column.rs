//! One column of one row group, as the cache holds it.

use arrow::array::{Array, ArrayRef};
use snapflight_cache::Weigh;

/// Rows are worked in chunks of this many, each about the size of a message on the wire.
pub const CHUNK_ROWS: usize = 16_384;

/// A decoded column. Its arrays may be packed, so pass them through [`unpacked`](super::packing::unpacked) before use.
pub enum Column {
    Whole(ArrayRef),
    /// A column that is too large for one array, in arrays of [`CHUNK_ROWS`] rows.
    Chunks(Vec<ArrayRef>),
}

impl Column {
    pub fn arrays(&self) -> &[ArrayRef] {
        match self {
            Self::Whole(array) => std::slice::from_ref(array),
            Self::Chunks(chunks) => chunks,
        }
    }
}

impl Weigh for Column {
    fn bytes(&self) -> usize {
        self.arrays().iter().map(|array| array.get_array_memory_size()).sum()
    }
}
