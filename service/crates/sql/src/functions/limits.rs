//! Bounds on the size of what functions make, so that a short query cannot fill the server's memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::buffer::Buffer;
use bytes::Bytes;
use snapflight_core::{Error, ErrorKind, Result};

/// A function may make a value of this size, or of little more than its largest argument.
pub const MAX_VALUE_BYTES: usize = 16 << 20;
/// The same for all the values that one call makes for a batch of rows.
pub const MAX_BATCH_BYTES: usize = 128 << 20;
/// A full batch of longer values would pass that bound.
pub const LONG_VALUE_BYTES: usize = 8 << 10;
/// What a function may add to each value, however large that is already.
pub const FREE_GROWTH_BYTES: usize = 1 << 10;
/// The most that all inflated buffers of the process may hold at one time.
const MAX_INFLATED_BYTES: usize = 256 << 20;

static INFLATED_BYTES: AtomicUsize = AtomicUsize::new(0);

pub fn value_too_large(function: &str) -> Error {
    ErrorKind::TooLarge.error(format!("{function} would make a value of more than {} MiB", MAX_VALUE_BYTES >> 20))
}

pub fn batch_too_large(function: &str) -> Error {
    ErrorKind::TooLarge.error(format!("{function} would make too many large values at once; ask for fewer rows"))
}

/// A buffer for bytes that are many times their input, which no memory pool has been asked for. They count against a
/// bound of their own until the last array that shares them is dropped.
pub fn inflated_buffer(function: &str, bytes: Vec<u8>) -> Result<Buffer> {
    let held_before = INFLATED_BYTES.fetch_add(bytes.len(), Ordering::Relaxed);
    let inflated = Inflated(bytes);
    if held_before + inflated.0.len() > MAX_INFLATED_BYTES {
        return Err(batch_too_large(function));
    }
    Ok(Buffer::from(Bytes::from_owner(inflated)))
}

struct Inflated(Vec<u8>);

impl AsRef<[u8]> for Inflated {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Inflated {
    fn drop(&mut self) {
        INFLATED_BYTES.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}
