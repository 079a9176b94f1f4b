//! Primary keys in a form that hashes and compares quickly, and sets of them.

mod batch;
mod bloom_filter;
mod set;
mod value;

pub use batch::Keys;
pub use bloom_filter::BloomFilter;
pub use set::KeySet;
pub use value::Key;
