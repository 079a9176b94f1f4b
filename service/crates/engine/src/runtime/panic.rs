//! Contains the panics of other projects' decoders.

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs a decoder that may panic on damaged input, and returns either kind of failure as the text of a problem.
pub fn catch_decoder_panic<T>(decode: impl FnOnce() -> Result<T, Box<dyn Error>>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("it cannot be decoded".to_owned()),
    }
}
