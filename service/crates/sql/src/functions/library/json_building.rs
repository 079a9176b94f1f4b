//! MySQL's functions that make JSON documents, and changed copies of them.

use crate::functions::arguments::{json, json_text};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::json::document::{Json, Member, Members, quoted};
use crate::functions::json::path::{Path, Step, find_mut};
use crate::functions::outcome::{OrNull, Outcome, invalid, optional};
use crate::functions::values::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    define("json_array([value, ...])", json, array).taking_nulls(),
    define("json_object([name, value, ...])", json, object).taking_nulls(),
    define("json_quote(text)", json_text, quote),
    define("json_set(document, path, value, ...)", json, |call| edit(call, set)).taking_nulls(),
    define("json_insert(document, path, value, ...)", json, |call| edit(call, insert)).taking_nulls(),
    define("json_replace(document, path, value, ...)", json, |call| edit(call, replace)).taking_nulls(),
    define("json_array_append(document, path, value, ...)", json, |call| edit(call, append)).taking_nulls(),
    define("json_array_insert(document, path, value, ...)", json, |call| edit(call, insert_element)).taking_nulls(),
    define("json_remove(document, path, ...)", json, remove),
    define("json_merge_preserve|json_merge(document, other, ...)", json, merge_preserve),
    define("json_merge_patch(document, patch, ...)", json, merge_patch).taking_nulls(),
];

/// The result holds about as much as all the arguments, so their size is checked before any is parsed.
fn check_arguments(call: &Call<'_>) -> Outcome<()> {
    call.check_size(call.values.iter().map(|value| value.to_bytes().len()).sum())
}

fn finish(document: &Json) -> Outcome<Value<'static>> {
    document.check_depth()?;
    Ok(document.to_value())
}

fn array<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    check_arguments(call)?;
    finish(&Json::Array((0..call.count()).map(|index| call.json_value(index)).collect::<Outcome<_>>()?))
}

fn object<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if call.count() % 2 == 1 {
        return invalid("each name needs a value");
    }
    check_arguments(call)?;
    let mut members = Vec::new();
    for index in (0..call.count()).step_by(2) {
        let Some(name) = optional(call.text(index))? else { return invalid("a member's name may not be null") };
        members.push(Member { name: name.into(), value: call.json_value(index + 1)? });
    }
    finish(&Json::Object(Members::new(members)))
}

fn quote<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    match call.value(0)? {
        Value::Text(_) | Value::Labels { .. } => Ok(Value::text(quoted(&call.text(0)?))),
        _ => invalid("the argument must be a text"),
    }
}

/// Applies a change for each pair of a path and a value, from left to right.
fn edit<'a>(call: &Call<'a>, change: fn(&mut Json, &[Step], Json) -> Outcome<()>) -> Outcome<Value<'a>> {
    if call.count().is_multiple_of(2) {
        return invalid("each path needs a value");
    }
    check_arguments(call)?;
    let mut document = call.document(0)?;
    for index in (1..call.count()).step_by(2) {
        change(&mut document, &Path::parse_single(&call.text(index)?)?.steps, call.json_value(index + 1)?)?;
        document.check_depth()?;
    }
    finish(&document)
}

fn set(document: &mut Json, steps: &[Step], value: Json) -> Outcome<()> {
    if find_mut(document, steps).is_some() { replace(document, steps, value) } else { insert(document, steps, value) }
}

fn replace(document: &mut Json, steps: &[Step], value: Json) -> Outcome<()> {
    if let Some(found) = find_mut(document, steps) {
        *found = value;
    }
    Ok(())
}

/// Adds a value where there is none, if its parent is there. A parent that is to have a second element becomes an array.
fn insert(document: &mut Json, steps: &[Step], value: Json) -> Outcome<()> {
    if find_mut(document, steps).is_some() {
        return Ok(());
    }
    let Some((last, to_parent)) = steps.split_last() else { return Ok(()) };
    match (last, find_mut(document, to_parent)) {
        (Step::Member(name), Some(Json::Object(members))) => members.set(name.clone(), value),
        (Step::Element(index), Some(parent)) => {
            let mut elements = std::mem::replace(parent, Json::Null).into_elements();
            elements.insert(index.clamped(elements.len()), value);
            *parent = Json::Array(elements);
        }
        _ => {}
    }
    Ok(())
}

fn append(document: &mut Json, steps: &[Step], value: Json) -> Outcome<()> {
    if let Some(found) = find_mut(document, steps) {
        let mut elements = std::mem::replace(found, Json::Null).into_elements();
        elements.push(value);
        *found = Json::Array(elements);
    }
    Ok(())
}

fn insert_element(document: &mut Json, steps: &[Step], value: Json) -> Outcome<()> {
    let Some((Step::Element(index), to_parent)) = steps.split_last() else {
        return invalid("the path must end in an array's index");
    };
    if let Some(Json::Array(elements)) = find_mut(document, to_parent) {
        elements.insert(index.clamped(elements.len()), value);
    }
    Ok(())
}

fn remove<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let mut document = call.document(0)?;
    for index in 1..call.count() {
        let path = Path::parse_single(&call.text(index)?)?;
        if path.steps.is_empty() {
            return invalid("'$' cannot be removed");
        }
        remove_at(&mut document, &path.steps);
    }
    finish(&document)
}

fn remove_at(document: &mut Json, steps: &[Step]) {
    let Some((last, to_parent)) = steps.split_last() else { return };
    match (last, find_mut(document, to_parent)) {
        (Step::Member(name), Some(Json::Object(members))) => {
            members.remove(name);
        }
        (Step::Element(index), Some(Json::Array(elements))) => {
            if let Some(position) = index.within(elements.len()) {
                elements.remove(position);
            }
        }
        // A value that is no array is its own first element.
        (Step::Element(index), Some(_)) if index.within(1).is_some() => remove_at(document, to_parent),
        _ => {}
    }
}

fn merge_preserve<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    check_arguments(call)?;
    let mut document = call.document(0)?;
    for index in 1..call.count() {
        document = merged(document, call.document(index)?);
    }
    finish(&document)
}

/// Two objects are merged member by member. Anything else is joined into one array.
fn merged(left: Json, right: Json) -> Json {
    match (left, right) {
        (Json::Object(mut members), Json::Object(others)) => {
            for Member { name, value } in others.into_vec() {
                let value = match members.remove(&name) {
                    Some(earlier) => merged(earlier, value),
                    None => value,
                };
                members.set(name, value);
            }
            Json::Object(members)
        }
        (left, right) => Json::Array(left.into_elements().into_iter().chain(right.into_elements()).collect()),
    }
}

/// A null argument makes the result null, until a later patch that is no object replaces it.
fn merge_patch<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    check_arguments(call)?;
    let mut document = optional(call.document(0))?;
    for index in 1..call.count() {
        document = match optional(call.document(index))? {
            Some(patch @ Json::Object(_)) => document.map(|target| patched(target, patch)),
            replacement => replacement,
        };
    }
    finish(&document.or_null()?)
}

/// The merge of RFC 7396.
fn patched(target: Json, patch: Json) -> Json {
    let Json::Object(changes) = patch else { return patch };
    let mut members = if let Json::Object(members) = target { members } else { Members::default() };
    for Member { name, value } in changes.into_vec() {
        let earlier = members.remove(&name).unwrap_or(Json::Null);
        if !matches!(value, Json::Null) {
            members.set(name, patched(earlier, value));
        }
    }
    Json::Object(members)
}
