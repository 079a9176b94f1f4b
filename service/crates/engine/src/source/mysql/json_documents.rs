//! Prints the binlog's binary JSON as MySQL does, and applies the diffs that `PARTIAL_JSON` logs in its place.

use std::fmt::Write;

use mysql_common::binlog::jsonb::{JsonContainer, JsonDom, JsonNumber, JsonScalar};
use mysql_common::binlog::jsondiff::{JsonDiff, JsonDiffOperation};
use snapflight_core::json;

/// MySQL breaks the base64 of a binary value into lines of this length.
const BASE64_LINE: usize = 76;

/// Appends the document's text. `None` if it has a value that MySQL cannot hold.
pub fn print(text: &mut String, document: &JsonDom) -> Option<()> {
    match document {
        JsonDom::Scalar(scalar) => print_scalar(text, scalar)?,
        JsonDom::Container(JsonContainer::Array(elements)) => {
            text.push('[');
            for (index, element) in elements.iter().enumerate() {
                text.push_str(if index == 0 { "" } else { ", " });
                print(text, element)?;
            }
            text.push(']');
        }
        JsonDom::Container(JsonContainer::Object(members)) => {
            let mut members = Vec::from_iter(members);
            // They are in the order of their names' bytes, and MySQL puts the shorter names first.
            members.sort_by_key(|(name, _)| name.len());
            text.push('{');
            for (index, (name, value)) in members.into_iter().enumerate() {
                text.push_str(if index == 0 { "" } else { ", " });
                json::write_quoted(text, name).ok()?;
                text.push_str(": ");
                print(text, value)?;
            }
            text.push('}');
        }
    }
    Some(())
}

fn print_scalar(text: &mut String, scalar: &JsonScalar) -> Option<()> {
    let written = match scalar {
        JsonScalar::Null => text.write_str("null"),
        JsonScalar::Boolean(value) => write!(text, "{value}"),
        JsonScalar::String(value) => json::write_quoted(text, value),
        JsonScalar::DateTime(time) => write!(text, "\"{time:.6}\""),
        JsonScalar::Number(JsonNumber::Int(number)) => write!(text, "{number}"),
        JsonScalar::Number(JsonNumber::Uint(number)) => write!(text, "{number}"),
        JsonScalar::Number(JsonNumber::Decimal(number)) => write!(text, "{number}"),
        JsonScalar::Number(JsonNumber::Double(number)) => text.write_str(&json::spell_double(*number)?),
        JsonScalar::Opaque(value) => {
            let spelled = value.to_string();
            let (label, base64) = spelled.rsplit_once(':')?;
            let lines: Vec<_> = base64.as_bytes().chunks(BASE64_LINE).map(String::from_utf8_lossy).collect();
            json::write_quoted(text, &format!("{label}:{}", lines.join("\n")))
        }
    };
    written.ok()
}

/// One step of a path into a document.
enum Leg {
    Member(String),
    Element(usize),
    /// The element that has this many after it.
    ElementFromEnd(usize),
}

/// `None` if the diff's path is not understood, or leads nowhere.
pub fn apply(document: &mut JsonDom, diff: &JsonDiff<'_>) -> Option<()> {
    let value = diff.value().and_then(|value| value.clone().parse().ok());
    let mut path = parse_path(str::from_utf8(diff.path()).ok()?)?;
    if diff.operation() == JsonDiffOperation::REPLACE {
        *descend(document, &path)? = value?;
        return Some(());
    }
    let last = path.pop()?;
    let JsonDom::Container(parent) = descend(document, &path)? else { return None };
    let removes = diff.operation() == JsonDiffOperation::REMOVE;
    match (parent, last) {
        (JsonContainer::Object(members), Leg::Member(name)) if removes => drop(members.remove(&name)?),
        (JsonContainer::Object(members), Leg::Member(name)) => drop(members.insert(name, value?)),
        (JsonContainer::Array(elements), leg) if removes => {
            let index = index_of(&leg, elements.len()).filter(|index| *index < elements.len())?;
            elements.remove(index);
        }
        (JsonContainer::Array(elements), leg) => {
            elements.insert(index_of(&leg, elements.len())?.min(elements.len()), value?);
        }
        (JsonContainer::Object(_), _) => return None,
    }
    Some(())
}

fn descend<'a>(document: &'a mut JsonDom, path: &[Leg]) -> Option<&'a mut JsonDom> {
    path.iter().try_fold(document, |value, leg| match (value, leg) {
        (JsonDom::Container(JsonContainer::Object(members)), Leg::Member(name)) => members.get_mut(name),
        (JsonDom::Container(JsonContainer::Array(elements)), leg) => {
            let index = index_of(leg, elements.len())?;
            elements.get_mut(index)
        }
        _ => None,
    })
}

fn index_of(leg: &Leg, length: usize) -> Option<usize> {
    match *leg {
        Leg::Element(index) => Some(index),
        Leg::ElementFromEnd(later_elements) => length.checked_sub(later_elements)?.checked_sub(1),
        Leg::Member(_) => None,
    }
}

/// Reads a path as MySQL prints it, such as `$.a."b c"[2][last-1]`.
fn parse_path(text: &str) -> Option<Vec<Leg>> {
    let mut rest = text.strip_prefix('$')?;
    let mut path = Vec::new();
    while !rest.is_empty() {
        let (leg, after) = match rest.strip_prefix('.') {
            Some(member) => parse_member(member)?,
            None => parse_element(rest.strip_prefix('[')?)?,
        };
        path.push(leg);
        rest = after;
    }
    Some(path)
}

fn parse_member(text: &str) -> Option<(Leg, &str)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        let name = strings.next()?.ok()?;
        return Some((Leg::Member(name), &text[strings.byte_offset()..]));
    }
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    Some((Leg::Member(name.to_owned()), rest))
}

fn parse_element(text: &str) -> Option<(Leg, &str)> {
    let (index, rest) = text.split_once(']')?;
    let leg = match index.strip_prefix("last") {
        Some("") => Leg::ElementFromEnd(0),
        Some(distance) => Leg::ElementFromEnd(distance.strip_prefix('-')?.parse().ok()?),
        None => Leg::Element(index.parse().ok()?),
    };
    Some((leg, rest))
}
