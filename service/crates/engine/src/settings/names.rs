//! The rule for names that users give to sources and pins.

const MAX_NAME_BYTES: usize = 128;

/// Whether `name` can be a file's name on any store, and a header's value.
pub fn is_plain_name(name: &str) -> bool {
    let has_plain_bytes = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    has_plain_bytes && (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.starts_with('.')
}
