//! MySQL's functions that look into JSON documents.

use std::collections::HashSet;
use std::rc::Rc;

use regex::Regex;
use snapflight_core::Error;

use crate::functions::arguments::{binary, boolean, json, json_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::json::document::{Json, quoted};
use crate::functions::json::order::{key_of, key_of_value};
use crate::functions::json::path::{Path, is_plain_name};
use crate::functions::outcome::{NoValue, OrNull, Outcome, invalid, null_unless, optional};
use crate::functions::values::value::Value;
use crate::types::{Kind, Reading};

pub const FUNCTIONS: &[Definition] = &[
    define("json_extract(document, path, ...)", json, extract),
    define("json_unquote(text)", json_text, unquote),
    define("json_value(document, path)", json_text, scalar_at_path),
    define("json_type(document)", json_text, |call| Ok(Value::text(type_name(&call.document(0)?)))),
    define("json_valid(text)", boolean, is_valid).taking_nulls(),
    define("json_length(document[, path])", small_integer, length),
    define("json_depth(document)", small_integer, |call| Ok(Value::count(call.document(0)?.depth()))),
    define("json_keys(document[, path])", json, keys),
    define("json_contains(document, candidate[, path])", boolean, json_contains),
    define("json_contains_path(document, one_or_all, path, ...)", boolean, contains_path),
    define("json_overlaps(left, right)", boolean, overlaps),
    define("json_search(document, one_or_all, pattern[, escape[, path, ...]])", json, search).taking_nulls(),
    define("json_pretty(document)", json_text, |call| Ok(Value::text(call.document(0)?.to_indented_text()))),
];

pub const INTERNAL: &[Definition] = &[
    define("member_of(value, array)", boolean, member_of),
    // Bytes that are equal, and in order, as JSON values are. Any other value is first taken as one.
    define("json_sort_key(value)", binary, |call| {
        Ok(Value::Bytes(key_of_value(call.value_as(0, Reading::Json)?)?.into()))
    }),
    // An array of all that a path leads to, even if that is one value.
    define("json_table_rows(document, path)", json, |call| array_at_paths(call, &[Path::parse(&call.text(1)?)?])),
];

fn paths_from(call: &Call<'_>, first: usize) -> Outcome<Vec<Path>> {
    (first..call.count()).map(|index| Ok(Path::parse(&call.text(index)?)?)).collect()
}

/// The one value that the path at an index leads to, or the whole document if there is no such argument.
fn at_path<'j>(call: &Call<'_>, document: &'j Json, index: usize) -> Outcome<&'j Json> {
    Path::parse_single(&call.text_or(index, "$")?)?.find(document).first().copied().or_null()
}

fn extract<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    match paths_from(call, 1)?.as_slice() {
        [path] if !path.may_match_many() => Ok(path.find(&call.document(0)?).first().or_null()?.to_value()),
        paths => array_at_paths(call, paths),
    }
}

fn array_at_paths<'a>(call: &Call<'a>, paths: &[Path]) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let mut array = String::new();
    for found in paths.iter().flat_map(|path| path.find(&document)) {
        array.push_str(if array.is_empty() { "[" } else { ", " });
        call.append(&mut array, &found.to_text())?;
    }
    null_unless(!array.is_empty())?;
    Ok(Value::Json((array + "]").into()))
}

fn unquoted(value: &Json) -> Value<'static> {
    Value::text(if let Json::String(text) = value { text.clone() } else { value.to_text() })
}

fn unquote<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if !matches!(call.value(0)?, Value::Json(_) | Value::Text(_) | Value::Labels { .. }) {
        return invalid("the argument must be JSON or a text");
    }
    let text = call.text(0)?;
    if text.len() >= 2 && text.starts_with('"') && text.ends_with('"') {
        return Ok(unquoted(&Json::parse_printed(&text)?));
    }
    Ok(Value::Text(text))
}

/// MySQL gives the value as a VARCHAR(512), and null for a longer one.
fn scalar_at_path<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    const MAX_CHARACTERS: usize = 512;
    let document = call.document(0)?;
    let value = match Path::parse(&call.text(1)?)?.find(&document).as_slice() {
        [found] if !matches!(found, Json::Null) => unquoted(found),
        _ => return Err(NoValue::Null),
    };
    null_unless(value.to_text().chars().count() <= MAX_CHARACTERS)?;
    Ok(value)
}

/// A value of a type that cannot spell JSON is not valid, even if it is null.
fn is_valid<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if !matches!(call.site.argument_types[0].kind, Kind::Null | Kind::Text(_) | Kind::Json) {
        return Ok(Value::Boolean(false));
    }
    call.value(0)?;
    Ok(Value::Boolean(call.document(0).is_ok()))
}

fn type_name(value: &Json) -> &'static str {
    match value {
        Json::Null => "NULL",
        Json::Boolean(_) => "BOOLEAN",
        Json::String(_) => "STRING",
        Json::Array(_) => "ARRAY",
        Json::Object(_) => "OBJECT",
        Json::Number(number) => match number.parse::<i128>() {
            Ok(integer) if integer > u32::MAX.into() => "UNSIGNED INTEGER",
            Ok(_) => "INTEGER",
            // A double is printed with no zero to spare.
            Err(_) if number.ends_with('0') && !number.ends_with(".0") && !number.contains('e') => "DECIMAL",
            Err(_) => "DOUBLE",
        },
    }
}

fn length<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let path = Path::parse(&call.text_or(1, "$")?)?;
    let found = path.find(&document);
    Ok(Value::count(match found.first().or_null()? {
        _ if path.may_match_many() => found.len(),
        container @ (Json::Array(_) | Json::Object(_)) => container.children().count(),
        _ => 1,
    }))
}

fn keys<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let Json::Object(members) = at_path(call, &document, 1)? else { return Err(NoValue::Null) };
    Ok(Json::Array(members.as_slice().iter().map(|member| Json::String(member.name.clone())).collect()).to_value())
}

fn json_contains<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let candidate = call.document(1)?;
    Ok(Value::Boolean(contains(at_path(call, &document, 2)?, &candidate)))
}

fn contains(target: &Json, candidate: &Json) -> bool {
    match (target, candidate) {
        (Json::Object(members), Json::Object(wanted)) => wanted
            .as_slice()
            .iter()
            .all(|wanted| members.get(&wanted.name).is_some_and(|value| contains(value, &wanted.value))),
        (Json::Array(elements), _) => candidate.as_elements().iter().all(|wanted| {
            let is_array = |value: &Json| matches!(value, Json::Array(_));
            elements.iter().any(|element| (is_array(element) || !is_array(wanted)) && contains(element, wanted))
        }),
        _ => key_of(target) == key_of(candidate),
    }
}

/// Whether the second argument asks for all, and not for one.
fn wants_all(call: &Call<'_>) -> Outcome<bool> {
    match call.text(1)?.to_ascii_lowercase().as_str() {
        "one" => Ok(false),
        "all" => Ok(true),
        _ => invalid("the second argument must be 'one' or 'all'"),
    }
}

fn contains_path<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let paths = paths_from(call, 2)?;
    let found = paths.iter().filter(|path| !path.find(&document).is_empty()).count();
    Ok(Value::Boolean(if wants_all(call)? { found == paths.len() } else { found > 0 }))
}

fn overlaps<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::Boolean(match (call.document(0)?, call.document(1)?) {
        (Json::Object(left), Json::Object(right)) => left
            .as_slice()
            .iter()
            .any(|member| right.get(&member.name).is_some_and(|value| key_of(value) == key_of(&member.value))),
        (left, right) => {
            let left_keys: HashSet<_> = left.as_elements().iter().map(key_of).collect();
            right.as_elements().iter().any(|element| left_keys.contains(&key_of(element)))
        }
    }))
}

fn member_of<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let wanted = key_of_value(call.value_as(0, Reading::Json)?)?;
    Ok(Value::Boolean(call.document(1)?.as_elements().iter().any(|element| key_of(element) == wanted)))
}

/// Finds the paths of the strings that match a pattern as for LIKE.
struct Search<'j> {
    pattern: Rc<Regex>,
    /// The addresses of the values within which strings count.
    roots: HashSet<*const Json>,
    call: &'j Call<'j>,
    found: Vec<Json>,
    found_bytes: usize,
}

impl Search<'_> {
    fn visit(&mut self, value: &Json, path: &str, is_within_root: bool) -> Outcome<()> {
        let is_within_root = is_within_root || self.roots.contains(&std::ptr::from_ref(value));
        match value {
            Json::String(text) if is_within_root && self.pattern.is_match(text) => {
                self.found_bytes += path.len();
                self.call.check_size(self.found_bytes)?;
                self.found.push(Json::String(path.to_owned()));
            }
            Json::Array(elements) => {
                for (index, element) in elements.iter().enumerate() {
                    self.visit(element, &format!("{path}[{index}]"), is_within_root)?;
                }
            }
            Json::Object(members) => {
                for member in members.as_slice() {
                    let name = if is_plain_name(&member.name) { member.name.clone() } else { quoted(&member.name) };
                    self.visit(&member.value, &format!("{path}.{name}"), is_within_root)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn search<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let document = call.document(0)?;
    let wants_all = wants_all(call)?;
    let escape = optional(call.text(3))?.and_then(|text| text.chars().next()).unwrap_or('\\');
    let pattern = like_to_regex(&call.text(2)?, escape)?;
    let paths = if call.has(4) { paths_from(call, 4)? } else { vec![Path { steps: Vec::new() }] };
    let roots = paths.iter().flat_map(|path| path.find(&document)).map(std::ptr::from_ref).collect();

    let mut search = Search { pattern, roots, call, found: Vec::new(), found_bytes: 0 };
    search.visit(&document, "$", false)?;
    if wants_all && search.found.len() > 1 {
        return Ok(Json::Array(search.found).to_value());
    }
    Ok(search.found.first().or_null()?.to_value())
}

fn like_to_regex(pattern: &str, escape: char) -> Outcome<Rc<Regex>> {
    let mut translated = String::from(r"(?s)\A");
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            _ if character == escape => {
                translated.push_str(&regex::escape(&characters.next().unwrap_or(escape).to_string()));
            }
            '%' => translated.push_str(".*"),
            '_' => translated.push('.'),
            _ => translated.push_str(&regex::escape(&character.to_string())),
        }
    }
    super::patterns::compiled(&(translated + r"\z")).map_err(|_| Error::invalid("the pattern is too long").into())
}
