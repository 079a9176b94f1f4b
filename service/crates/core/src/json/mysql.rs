//! Spells a JSON document as MySQL prints it, so that exports and events give the same text for the same value.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::scalar::{F64_DIGITS, significant_digits, unquote};
use super::tokens::{elements, members};

/// The deepest nesting that MySQL allows in a document.
const MAX_DEPTH: usize = 100;

/// A JSON document as MySQL prints it, whichever way it was spelled. Text that MySQL would not take as JSON stays as
/// it is.
pub fn mysql_spelling(document: &str) -> Cow<'_, str> {
    if serde_json::from_str::<IgnoredAny>(document).is_err() {
        return document.into();
    }
    let mut out = String::with_capacity(document.len() + 16);
    match write_value(document.trim(), 0, &mut out) {
        Some(()) => out.into(),
        None => document.into(),
    }
}

/// Appends a value that is nested `depth` deep. Returns `None` if MySQL could not hold it.
fn write_value(token: &str, depth: usize, out: &mut String) -> Option<()> {
    if depth > MAX_DEPTH {
        return None;
    }
    match token.as_bytes().first()? {
        b'{' => write_object(token, depth, out)?,
        b'[' => write_array(token, depth, out)?,
        b'"' if token.contains('\\') => out.push_str(&serde_json::to_string(&unquote(token)?).ok()?),
        b'-' | b'0'..=b'9' if is_double(token) => {
            let number = token.parse::<f64>().ok().filter(|number| number.is_finite())?;
            out.push_str(&format!("{number:?}"));
        }
        _ => out.push_str(token),
    }
    Some(())
}

/// Whether a number is neither an integer nor a decimal with more digits than an `f64` keeps.
fn is_double(number: &str) -> bool {
    number.contains(['.', 'e', 'E']) && significant_digits(number) <= F64_DIGITS
}

/// A member of an object, with its name unquoted for sorting.
struct Member<'a> {
    name: Cow<'a, str>,
    name_token: &'a str,
    value_token: &'a str,
}

/// MySQL orders members by the length of their names, and then by their names' bytes.
fn write_object(object: &str, depth: usize, out: &mut String) -> Option<()> {
    let mut sorted = Vec::new();
    for (name_token, value_token) in members(object) {
        sorted.push(Member { name: unquote(name_token)?, name_token, value_token });
    }
    sorted.sort_by(|left, right| left.name.len().cmp(&right.name.len()).then_with(|| left.name.cmp(&right.name)));
    out.push('{');
    for (index, member) in sorted.iter().enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        write_value(member.name_token, depth, out)?;
        out.push_str(": ");
        write_value(member.value_token, depth + 1, out)?;
    }
    out.push('}');
    Some(())
}

fn write_array(array: &str, depth: usize, out: &mut String) -> Option<()> {
    out.push('[');
    for (index, element) in elements(array).enumerate() {
        if index > 0 {
            out.push_str(", ");
        }
        write_value(element, depth + 1, out)?;
    }
    out.push(']');
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_has_one_spelling() {
        for document in [r#"{"bb":[1,1.0E20],"c":"\u00e9\/\n"}"#, r#" {"c": "é/\n", "bb": [1, 1e20]}"#] {
            assert_eq!(mysql_spelling(document), r#"{"c": "é/\n", "bb": [1, 1e20]}"#);
        }
        assert_eq!(mysql_spelling("[0.12345678901234567890123,1.0]"), "[0.12345678901234567890123, 1.0]");
        assert_eq!(mysql_spelling("{not json"), "{not json");
    }
}
