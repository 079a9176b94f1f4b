//! Recognises the strings that Debezium writes for a `DATETIME` or a `TIME` inside a JSON document.

/// How many digits of fraction MySQL prints for such a value.
const FRACTION_DIGITS: usize = 6;

/// What MySQL would print after `text` if it stood for such a value. `None` if it cannot, or if that is nothing.
pub(super) fn missing_fraction(text: &str) -> Option<&'static str> {
    const ZEROS: &str = ".000000";
    if !text.ends_with(|last: char| last.is_ascii_digit()) {
        return None;
    }
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let time = whole.strip_prefix('-').unwrap_or(whole);
    if !has_shape(whole, "9999-99-99 99:99:99") && !has_shape(time, "99:99:99") && !has_shape(time, "999:99:99") {
        return None;
    }
    if fraction.is_empty() {
        return Some(ZEROS);
    }
    // Debezium leaves out the zeros at the end.
    let is_trimmed = fraction.bytes().all(|byte| byte.is_ascii_digit()) && !fraction.ends_with('0');
    (is_trimmed && fraction.len() < FRACTION_DIGITS).then(|| &ZEROS[1 + fraction.len()..])
}

/// In `shape`, a 9 stands for any digit.
fn has_shape(text: &str, shape: &str) -> bool {
    let fits = |(byte, wanted): (u8, u8)| if wanted == b'9' { byte.is_ascii_digit() } else { byte == wanted };
    text.len() == shape.len() && text.bytes().zip(shape.bytes()).all(fits)
}
