//! Events that Debezium's ExtractNewRecordState has flattened: the row, with `__op`, `__table` and the like beside it.

use serde::de::IgnoredAny;
use serde_json::Value;
use snapflight_core::{TableName, json};

/// The fields of the source block, besides the table and the time, that a flattened event may carry.
const OPTIONAL_SOURCE_FIELDS: [&str; 7] = ["connector", "file", "pos", "row", "gtid", "server_id", "snapshot"];
const TIME_FIELDS: [&str; 2] = ["ts_ms", "ts_us"];
/// The name of an added member starts so, in JSON.
const ADDED_NAME_START: &str = "\"__";
const DELETE_OP: &str = "\"d\"";
const UPDATE_OP: &str = "\"u\"";
const NO_TABLE_OR_TIME: &str =
    "it is flattened, and lacks its table or its time; set add.fields=op,db,table,source.ts_ms,file,pos,row";

/// Whether a member's name shows that its object is a flattened event.
pub fn marks_flattened_event(name: &str) -> bool {
    name.eq_ignore_ascii_case("__op") || name.eq_ignore_ascii_case("__deleted")
}

/// The table of a topic that is named `<server>.<db>.<table>`, or of that topic's schema, which adds `.Value`.
pub fn table_of_topic(name: &str) -> Option<TableName> {
    let mut parts = name.strip_suffix(".Value").unwrap_or(name).rsplitn(3, '.');
    let table = parts.next()?;
    let database = parts.next()?;
    let _server = parts.next()?;
    Some(TableName::new(database, table))
}

/// A member of an object. Both parts are JSON text, so the name is in quotes.
struct Member<'a> {
    name: &'a str,
    value: &'a str,
}

pub struct FlattenedEvent<'a> {
    /// The members that the transformation added, whose names start with `__`.
    added: Vec<Member<'a>>,
    columns: Vec<Member<'a>>,
}

impl<'a> FlattenedEvent<'a> {
    /// Returns `None` unless `text` is a JSON object with a member that marks it as flattened.
    pub fn parse(text: &'a str) -> Option<Self> {
        let is_object = text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if !is_object {
            return None;
        }
        let members = json::members(text.trim()).map(|(name, value)| Member { name, value });
        let (added, columns): (Vec<_>, _) = members.partition(|member| member.name.starts_with(ADDED_NAME_START));
        if !added.iter().any(|member| marks_flattened_event(member.name.trim_matches('"'))) {
            return None;
        }
        Some(Self { added, columns })
    }

    /// The envelope that the event was flattened from, as JSON. `implied_table` is its table unless it names one.
    pub fn to_envelope(&self, implied_table: Option<&TableName>) -> Result<String, &'static str> {
        let Some(source) = self.source_members(implied_table) else {
            return Err(NO_TABLE_OR_TIME);
        };
        let is_deleted = self.added("deleted").is_some_and(|deleted| deleted.trim_matches('"') == "true");
        // An update sets a row whether or not it was there, so it stands in for an unknown op.
        let op = if is_deleted { DELETE_OP } else { self.added("op").unwrap_or(UPDATE_OP) };
        let image = if op == DELETE_OP { "before" } else { "after" };
        let row: Vec<String> = self.columns.iter().map(|Member { name, value }| format!("{name}:{value}")).collect();
        let row = row.join(",");
        let connector_time = self.added("ts_ms").unwrap_or("null");
        Ok(format!(r#"{{"{image}":{{{row}}},"source":{{{source}}},"op":{op},"ts_ms":{connector_time}}}"#))
    }

    /// The members of the source block, as JSON. Returns `None` if the event's table or time is not known.
    fn source_members(&self, implied_table: Option<&TableName>) -> Option<String> {
        let database = self.name_field("db", implied_table.map(|name| name.database.as_str()))?;
        let table = self.name_field("table", implied_table.map(|name| name.table.as_str()))?;
        let mut members = vec![format!(r#""db":{database}"#), format!(r#""table":{table}"#)];
        for field in OPTIONAL_SOURCE_FIELDS {
            members.extend(self.source_field(field).map(|value| format!(r#""{field}":{value}"#)));
        }
        // A bare `__ts_ms` is the connector's clock, which says nothing exact of when the change happened.
        let mut has_time = false;
        for field in TIME_FIELDS {
            if let Some(value) = self.prefixed_source_field(field) {
                members.push(format!(r#""{field}":{value}"#));
                has_time = true;
            }
        }
        if !has_time {
            return None;
        }
        Some(members.join(","))
    }

    /// A field of the source block that holds a name, or else the `implied` name, as JSON.
    fn name_field(&self, field: &str, implied: Option<&str>) -> Option<String> {
        match self.source_field(field) {
            Some(stated) => Some(stated.to_owned()),
            None => implied.map(|name| Value::from(name).to_string()),
        }
    }

    /// The value of `__source_<field>`, or else of `__<field>`.
    fn source_field(&self, field: &str) -> Option<&'a str> {
        self.prefixed_source_field(field).or_else(|| self.added(field))
    }

    fn prefixed_source_field(&self, field: &str) -> Option<&'a str> {
        self.added(&format!("source_{field}"))
    }

    /// The value of `__<field>`, in any letter case, unless it is `null`.
    fn added(&self, field: &str) -> Option<&'a str> {
        let found = self.added.iter().find(|member| {
            let bare_name = &member.name[ADDED_NAME_START.len()..member.name.len() - 1];
            bare_name.eq_ignore_ascii_case(field) && member.value != "null"
        });
        found.map(|member| member.value)
    }
}
