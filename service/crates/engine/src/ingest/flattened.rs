//! Events that Debezium's ExtractNewRecordState has flattened: the row, with `__op`, `__table` and the like beside it.

use serde::de::IgnoredAny;
use snapflight_core::{TableName, json};

const SOURCE_FIELDS: [&str; 8] = ["db", "table", "file", "pos", "row", "gtid", "server_id", "snapshot"];

/// Whether a member's name shows that its object is a flattened event.
pub fn is_mark(name: &str) -> bool {
    ["__op", "__deleted"].iter().any(|mark| name.eq_ignore_ascii_case(mark))
}

/// The table of a topic or a schema that is named `<server>.<db>.<table>`.
pub fn table_of(name: &str) -> Option<TableName> {
    let mut parts = name.strip_suffix(".Value").unwrap_or(name).rsplitn(3, '.');
    let (table, database, _server) = (parts.next()?, parts.next()?, parts.next()?);
    Some(TableName::new(database, table))
}

/// The envelope that `object` was flattened from, if it was. `named` is its table, where something else says that.
pub fn envelope(object: &str, named: Option<TableName>) -> Option<Result<String, String>> {
    serde_json::from_str::<IgnoredAny>(object).ok().filter(|_| object.trim_start().starts_with('{'))?;
    let (added, row): (Vec<_>, Vec<_>) = json::members(object.trim()).partition(|(name, _)| name.starts_with("\"__"));
    added.iter().find(|(name, _)| is_mark(name.trim_matches('"')))?;
    let added = |wanted: &str| {
        let found =
            added.iter().find(|(name, value)| name[3..name.len() - 1].eq_ignore_ascii_case(wanted) && *value != "null");
        found.map(|(_, value)| (*value).to_owned())
    };
    let implied = |field: &str| {
        let named = named.as_ref().filter(|_| matches!(field, "db" | "table"))?;
        Some(serde_json::Value::from(if field == "db" { &*named.database } else { &named.table }).to_string())
    };
    let of_source = |field: &str| added(&format!("source_{field}"));
    let places =
        SOURCE_FIELDS.map(|field| Some((field, of_source(field).or_else(|| added(field)).or_else(|| implied(field))?)));
    // `__ts_ms` is the connector's clock, which says nothing exact of when the change happened.
    let times = ["ts_ms", "ts_us"].map(|field| Some((field, of_source(field)?)));
    if times.iter().all(Option::is_none) || places[..2].iter().any(Option::is_none) {
        return Some(Err(
            "it is flattened, and lacks its table or its time; set add.fields=op,db,table,source.ts_ms,file,pos,row"
                .into(),
        ));
    }
    let is_deleted = added("deleted").is_some_and(|deleted| deleted.trim_matches('"') == "true");
    let op = if is_deleted { r#""d""#.into() } else { added("op").unwrap_or_else(|| r#""u""#.into()) };
    let source: Vec<String> =
        places.into_iter().chain(times).flatten().map(|(name, value)| format!(r#""{name}":{value}"#)).collect();
    let row: Vec<String> = row.iter().map(|(name, value)| format!("{name}:{value}")).collect();
    let (image, seen) =
        (if op == r#""d""# { "before" } else { "after" }, added("ts_ms").unwrap_or_else(|| "null".into()));
    Some(Ok(format!(
        r#"{{"{image}":{{{}}},"source":{{{}}},"op":{op},"ts_ms":{seen}}}"#,
        row.join(","),
        source.join(",")
    )))
}
