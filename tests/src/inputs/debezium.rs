//! Spells the model's binlog entries as Debezium's JSON converter does with schemas off.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};
use snapflight_core::Instant;

use crate::model::{Change, Column, DATABASE, Entry, Row, Table, TruncateLogging, Value};

const SERVER_UUID: &str = "5f0c7e52-8a3d-4b19-9c41-0242ac120002";
/// A binlog file holds so few entries that a database's log crosses from one into the next.
const ENTRIES_PER_BINLOG: usize = 150;
const ENTRY_BYTES: usize = 400;

/// The id of the transaction of the entry at `index`.
pub fn transaction_id(index: usize) -> String {
    format!("{SERVER_UUID}:{}", index + 1)
}

/// The events of the entry at `index`, one JSON text each.
pub fn events(index: usize, entry: &Entry) -> Vec<String> {
    Encoder { index, entry }.events().iter().map(Json::to_string).collect()
}

/// An insert into a table that is no part of the model, in the place of the entry at `index`.
pub fn event_of_another_table(index: usize, time: Instant) -> String {
    json!({"op": "c", "after": {"id": 1}, "source": source(index, "other", time), "ts_ms": millis(time)}).to_string()
}

fn source(index: usize, table: &str, time: Instant) -> Json {
    json!({
        "connector": "mysql",
        "db": DATABASE,
        "table": table,
        "snapshot": "false",
        "ts_ms": millis(time),
        "ts_us": time.0,
        "server_id": 1,
        "gtid": transaction_id(index),
        "file": format!("mysql-bin-changelog.{:06}", 1 + index / ENTRIES_PER_BINLOG),
        "pos": (1 + index % ENTRIES_PER_BINLOG) * ENTRY_BYTES,
        "row": 0,
    })
}

struct Encoder<'a> {
    index: usize,
    entry: &'a Entry,
}

impl Encoder<'_> {
    fn events(&self) -> Vec<Json> {
        let name = self.entry.table;
        match &self.entry.change {
            Change::Insert(row) => vec![self.row_event("c", None, Some(row))],
            Change::Update { before, after } => vec![self.row_event("u", Some(before), Some(after))],
            Change::Rekey { before, after } => {
                vec![self.row_event("d", Some(before), None), self.row_event("c", None, Some(after))]
            }
            Change::Delete(row) => vec![self.row_event("d", Some(row), None)],
            Change::Truncate(logging) => self.truncate(*logging),
            Change::Announce(_) => self.schema_snapshot(),
            Change::Snapshot { .. } => [self.schema_snapshot(), self.snapshot_rows()].concat(),
            Change::AddColumn(column) => vec![self.alter(&format!("ADD COLUMN {}", declaration(column)))],
            Change::DropColumn(column) => vec![self.alter(&format!("DROP COLUMN {column}"))],
            Change::RenameColumn { from, to } => vec![self.alter(&format!("RENAME COLUMN {from} TO {to}"))],
            Change::WidenColumn(column) => vec![self.alter(&format!("MODIFY {column} bigint"))],
            Change::DropPartition(_) => vec![self.alter("DROP PARTITION p0")],
            Change::Create(_) => vec![self.create_table()],
            Change::Drop => vec![self.drop_table()],
            Change::Rename { to } => vec![self.rename(name, to)],
            // The connector splits the statement in two, at one position.
            Change::Swap { shadow, old } => vec![self.rename(name, old), self.rename(shadow, name)],
        }
    }

    fn table(&self) -> &Table {
        &self.entry.tables[self.entry.table]
    }

    fn source(&self) -> Json {
        source(self.index, self.entry.table, self.entry.source_time)
    }

    fn row_event(&self, op: &str, before: Option<&Row>, after: Option<&Row>) -> Json {
        json!({
            "op": op,
            "before": before.map(|row| image(self.table(), row)),
            "after": after.map(|row| image(self.table(), row)),
            "source": self.source(),
            "ts_ms": millis(self.entry.effective_time),
        })
    }

    fn statement(&self, ddl: &str, table_changes: &[Json]) -> Json {
        json!({
            "ddl": ddl,
            "databaseName": DATABASE,
            "tableChanges": table_changes,
            "source": self.source(),
            "ts_ms": millis(self.entry.effective_time),
        })
    }

    /// Describes the table that has `name` after the entry.
    fn table_change(&self, change_type: &str, name: &str) -> Json {
        json!({"type": change_type, "id": table_id(name), "table": definition(&self.entry.tables[name])})
    }

    fn create_table(&self) -> Json {
        let name = self.entry.table;
        let columns: Vec<String> = self.table().columns.iter().map(declaration).collect();
        let key = self.table().key_names().join(", ");
        let ddl = format!("CREATE TABLE {name} ({}, PRIMARY KEY ({key}))", columns.join(", "));
        self.statement(&ddl, &[self.table_change("CREATE", name)])
    }

    fn alter(&self, clause: &str) -> Json {
        let name = self.entry.table;
        self.statement(&format!("ALTER TABLE {name} {clause}"), &[self.table_change("ALTER", name)])
    }

    fn rename(&self, from: &str, to: &str) -> Json {
        self.statement(&format!("RENAME TABLE {from} TO {to}"), &[self.table_change("ALTER", to)])
    }

    fn drop_table(&self) -> Json {
        let name = self.entry.table;
        let change = json!({"type": "DROP", "id": table_id(name), "table": null});
        self.statement(&format!("DROP TABLE IF EXISTS {name}"), &[change])
    }

    fn truncate(&self, logging: TruncateLogging) -> Vec<Json> {
        let event = self.row_event("t", None, None);
        let statement = self.statement(&format!("TRUNCATE TABLE {}", self.entry.table), &[]);
        match logging {
            TruncateLogging::Event => vec![event],
            TruncateLogging::Statement => vec![statement],
            TruncateLogging::Both => vec![statement, event],
        }
    }

    /// A snapshot opens with a `DROP TABLE` and a `CREATE TABLE` that never ran.
    fn schema_snapshot(&self) -> Vec<Json> {
        let time = self.entry.source_time;
        vec![of_snapshot(self.drop_table(), "true", time), of_snapshot(self.create_table(), "true", time)]
    }

    /// Each row carries the time at which the connector read it, a millisecond after the one before.
    fn snapshot_rows(&self) -> Vec<Json> {
        let rows = &self.table().rows;
        let read = |(number, row): (usize, &Row)| {
            let marker = if number + 1 == rows.len() { "last" } else { "true" };
            let time = self.entry.source_time.plus(1000 * number as i64);
            of_snapshot(self.row_event("r", None, Some(row)), marker, time)
        };
        rows.values().enumerate().map(read).collect()
    }
}

fn of_snapshot(mut event: Json, marker: &str, time: Instant) -> Json {
    let source = &mut event["source"];
    source["snapshot"] = marker.into();
    source["gtid"] = Json::Null;
    source["ts_ms"] = millis(time).into();
    source["ts_us"] = time.0.into();
    event
}

fn millis(instant: Instant) -> i64 {
    instant.0 / 1000
}

fn table_id(name: &str) -> String {
    format!("\"{DATABASE}\".\"{name}\"")
}

fn declaration(column: &Column) -> String {
    let size = match (column.column_type.length(), column.column_type.scale()) {
        (Some(length), Some(scale)) => format!("({length},{scale})"),
        (Some(length), None) => format!("({length})"),
        (None, _) => String::new(),
    };
    let default = column.default.printed().map(|text| format!(" DEFAULT '{text}'")).unwrap_or_default();
    format!("{} {}{size}{default}", column.name, column.column_type.name())
}

fn definition(table: &Table) -> Json {
    let describe = |column: &Column| {
        json!({
            "name": column.name,
            "typeName": column.column_type.name().to_uppercase(),
            "length": column.column_type.length(),
            "scale": column.column_type.scale(),
            "optional": true,
            "defaultValueExpression": column.default.printed(),
        })
    };
    let columns: Vec<Json> = table.columns.iter().map(describe).collect();
    json!({"primaryKeyColumnNames": table.key_names(), "columns": columns})
}

fn image(table: &Table, row: &Row) -> Json {
    Json::Object(table.column_names().into_iter().zip(row.iter().map(to_json)).collect())
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Int(number) => json!(number),
        Value::Text(text) => json!(text),
        // A decimal is the shortest two's complement of its unscaled value, in base64.
        Value::Cents(cents) => {
            let sign_bits = if *cents < 0 { cents.leading_ones() } else { cents.leading_zeros() };
            let redundant_bytes = (sign_bits as usize - 1) / 8;
            json!(BASE64_STANDARD.encode(&cents.to_be_bytes()[redundant_bytes..]))
        }
    }
}
