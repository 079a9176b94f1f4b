//! Reads and writes the tokens of strings and numbers.

use std::borrow::Cow;
use std::fmt::{self, Write};

/// The most significant digits that a printed `f64` needs. A number with more did not come from one.
pub(crate) const F64_DIGITS: usize = 17;

/// The text of a string token. Returns `None` if the token is no string, or has an escape that is no character.
pub fn unquote(token: &str) -> Option<Cow<'_, str>> {
    let inner = token.strip_prefix('"')?.strip_suffix('"')?;
    if inner.as_bytes().contains(&b'\\') {
        serde_json::from_str(token).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}

/// Writes text as a string token.
pub fn write_quoted(out: &mut String, text: &str) -> fmt::Result {
    let needs_escapes = text.bytes().any(|byte| matches!(byte, ..b' ' | b'"' | b'\\'));
    if needs_escapes { write!(out, "{}", serde_json::Value::from(text)) } else { write!(out, "\"{text}\"") }
}

/// How many digits a number token has, without its exponent and the zeros at either end.
pub fn significant_digits(number: &str) -> usize {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    mantissa.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit).count()
}
