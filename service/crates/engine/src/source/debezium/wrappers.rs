//! Finds Debezium's envelope within the wrappers that converters, sinks and Kafka's tools put around it.

use std::borrow::Cow;

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use snapflight_core::{TableName, json};

use super::envelope::Record;
use super::flattened;

/// A record within this many wrappers is taken for an envelope, whatever it holds.
const MAX_WRAPPERS: usize = 3;

/// What the wrappers around an envelope say of it. Where several say the same thing, the innermost counts.
#[derive(Clone, Copy, Default)]
pub struct Wrapping<'a> {
    /// The Connect schema, as JSON.
    pub schema: Option<&'a str>,
    /// The Kafka record's key, as JSON.
    pub key: Option<&'a str>,
    /// The Kafka record's offset.
    pub offset: Option<u64>,
    /// The table that the topic is named after.
    pub topic_table: Option<&'a TableName>,
}

/// A function that takes an envelope, or says why it cannot.
pub type Visitor<'v> = dyn FnMut(&Record<'_>, Wrapping<'_>) -> Result<(), String> + 'v;

/// Calls `visit` with the envelope that a JSON value is, wraps or was flattened from, unless it is a tombstone.
/// `record` is what came of parsing `text`.
pub fn visit_envelope(
    record: Result<&Record<'_>, &str>,
    text: &[u8],
    wrapping: Wrapping<'_>,
    visit: &mut Visitor<'_>,
) -> Result<(), String> {
    visit_value(record, text, wrapping, MAX_WRAPPERS, visit)
}

fn visit_value(
    record: Result<&Record<'_>, &str>,
    text: &[u8],
    wrapping: Wrapping<'_>,
    wrappers_left: usize,
    visit: &mut Visitor<'_>,
) -> Result<(), String> {
    let record = match record {
        Ok(record) if !record.is_flattened() => record,
        Ok(_) => return visit_flattened(text, "it is no JSON object", wrapping, visit),
        // A flattened row may have columns that no envelope could, such as a number named `source`.
        Err(problem) => return visit_flattened(text, problem, wrapping, visit),
    };
    match record.payload {
        Some(payload) if record.op.is_none() && wrappers_left > 0 => {
            visit_payload(record, payload, wrapping, wrappers_left - 1, visit)
        }
        _ => visit(record, wrapping),
    }
}

fn visit_payload(
    wrapper: &Record<'_>,
    payload: &RawValue,
    outer: Wrapping<'_>,
    wrappers_left: usize,
    visit: &mut Visitor<'_>,
) -> Result<(), String> {
    let metadata_text = wrapper.record_metadata.map(|metadata| embedded_json(metadata.get()));
    let metadata = match &metadata_text {
        Some(text) => parse_record(text)?,
        None => None,
    };
    let kafka_record = metadata.as_ref().unwrap_or(wrapper);
    let wrapping = Wrapping {
        schema: wrapper.schema.map(RawValue::get).or(outer.schema),
        key: kafka_record.key.map(RawValue::get).or(outer.key),
        offset: kafka_record.offset.and_then(|offset| offset.get().trim_matches('"').parse().ok()).or(outer.offset),
        topic_table: outer.topic_table,
    };
    // A tombstone's payload is empty or `null`. Snowflake's connector writes an empty object.
    let text = embedded_json(payload.get());
    if text.is_empty() || text == "{}" {
        return Ok(());
    }
    match &parse_record(&text) {
        Ok(None) => Ok(()),
        Ok(Some(inner)) => visit_value(Ok(inner), text.as_bytes(), wrapping, wrappers_left, visit),
        Err(problem) => visit_value(Err(problem), text.as_bytes(), wrapping, wrappers_left, visit),
    }
}

/// Visits the envelope that `text` was flattened from. If it is no flattened event, the error is `problem`.
fn visit_flattened(text: &[u8], problem: &str, wrapping: Wrapping<'_>, visit: &mut Visitor<'_>) -> Result<(), String> {
    let text = String::from_utf8_lossy(text);
    let Some(event) = flattened::FlattenedEvent::parse(&text) else { return Err(problem.to_owned()) };
    let implied_table = wrapping.topic_table.cloned().or_else(|| table_of_schema(wrapping.schema?));
    let envelope = event.to_envelope(implied_table.as_ref())?;
    match parse_record(&envelope)? {
        Some(record) => visit(&record, wrapping),
        None => Ok(()),
    }
}

/// The table that a Connect schema is named after.
fn table_of_schema(schema: &str) -> Option<TableName> {
    if !schema.starts_with('{') {
        return None;
    }
    let mut names = json::members(schema).filter(|(member, _)| *member == "\"name\"");
    names.find_map(|(_, name)| flattened::table_of_topic(&json::unquote(name)?))
}

/// The JSON that a string holds, which is how Kafka's tools write a message. Any other value stays as it is.
fn embedded_json(value: &str) -> Cow<'_, str> {
    json::unquote(value).unwrap_or(Cow::Borrowed(value))
}

/// The JSON value `null` gives `None`.
fn parse_record(text: &str) -> Result<Option<Record<'_>>, String> {
    serde_json::from_str(text).map_err(|error| format!("its payload is not a change event in JSON ({error})"))
}

/// The columns of a Kafka record's key, without those that Debezium adds. A key that is no JSON object has none.
pub fn key_columns(key: &str) -> Vec<String> {
    let key: Map<String, Value> = serde_json::from_str(&embedded_json(key)).unwrap_or_default();
    let columns = key.get("payload").and_then(Value::as_object).unwrap_or(&key);
    columns.keys().filter(|name| !name.starts_with("__dbz__")).cloned().collect()
}
