//! Reads bytes from their spellings in text, and numbers from bytes.

use arrow::datatypes::i256;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use crate::cell::{Cell, Parsed, ValueError};

/// Decodes padded base64, in the standard or the URL-safe alphabet.
pub fn base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

/// Decodes hex in either letter case, with no `0x` in front.
pub fn hex(text: &str) -> Option<Vec<u8>> {
    hex::decode(text).ok()
}

/// Reads a `BIT` value from its bytes, most significant first.
pub fn bits(bytes: impl Iterator<Item = u8>) -> Parsed<'static> {
    let mut value = 0_u64;
    for byte in bytes {
        value = value.checked_mul(256).ok_or(ValueError::OutOfRange)? | u64::from(byte);
    }
    Ok(Cell::Int(value.cast_signed()))
}

/// Reads a two's-complement integer of 1 to 32 bytes, most significant first.
pub(super) fn signed_big_endian(bytes: &[u8]) -> Result<i256, ValueError> {
    const WIDTH: usize = size_of::<i256>();
    let is_negative = *bytes.first().ok_or(ValueError::Malformed)? >= 0x80;
    let padding = WIDTH.checked_sub(bytes.len()).ok_or(ValueError::OutOfRange)?;
    let mut extended = [if is_negative { 0xff } else { 0 }; WIDTH];
    extended[padding..].copy_from_slice(bytes);
    Ok(i256::from_be_bytes(extended))
}
