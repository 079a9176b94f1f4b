//! Writes tables as Aurora exports them, and changes as Debezium's JSON converter does with schemas off.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde_json::{Map, json};
use snapflight_core::Instant;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::instant::MINUTE;

const DATABASE: &str = "shop";
const SERVER_UUID: &str = "5f0c7e52-8a3d-4b19-9c41-0242ac120002";
const EVENTS_PER_BINLOG: u64 = 5000;

/// A table of the database `shop`.
#[derive(Debug)]
pub struct Table {
    pub name: &'static str,
    /// The columns as (name, MySQL type). A decimal has two places.
    pub columns: &'static [(&'static str, &'static str)],
    /// The first so many columns are the key.
    pub key: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    Int(i64),
    Text(String),
    Cents(i64),
    Time(Instant),
}

pub type Row = Vec<Value>;

impl Value {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    /// The value as MySQL prints it, or `None` for null.
    pub fn printed(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Int(number) => Some(number.to_string()),
            Self::Text(text) => Some(text.clone()),
            Self::Cents(cents) => {
                Some(format!("{}{}.{:02}", if *cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100))
            }
            Self::Time(time) => Some(time.to_string()),
        }
    }

    /// The value as Debezium sends it. A decimal is its shortest two's complement, in base64.
    fn in_event(&self) -> serde_json::Value {
        match self {
            Self::Int(number) => json!(number),
            Self::Cents(cents) => {
                let sign_bits = if *cents < 0 { cents.leading_ones() } else { cents.leading_zeros() };
                json!(BASE64_STANDARD.encode(&cents.to_be_bytes()[(sign_bits as usize - 1) / 8..]))
            }
            other => json!(other.printed()),
        }
    }
}

/// A row event. One with neither image is a truncate.
#[derive(Clone, Debug)]
pub struct Event {
    pub table: &'static Table,
    pub at: Instant,
    /// The event's position in the binlog, counted in events.
    pub place: u64,
    pub transaction: u64,
    pub before: Option<Row>,
    pub after: Option<Row>,
}

/// The `source` block of an event.
fn source(table: &Table, at: Instant, position: u64, transaction: u64) -> serde_json::Value {
    json!({
        "version": "3.3.1.Final", "connector": "mysql", "name": "main", "ts_ms": at.0 / 1000, "snapshot": "false",
        "db": DATABASE, "ts_us": at.0, "table": table.name, "server_id": 1, "gtid": format!("{SERVER_UUID}:{transaction}"),
        "file": format!("mysql-bin-changelog.{:06}", 1 + position / EVENTS_PER_BINLOG),
        "pos": 157 + position % EVENTS_PER_BINLOG * 400, "row": 0,
    })
}

impl Event {
    /// The event as one line of a change file.
    pub fn json(&self) -> String {
        let image = |row: &Row| -> Map<_, _> {
            self.table
                .columns
                .iter()
                .zip(row)
                .map(|((name, _), value)| ((*name).to_owned(), value.in_event()))
                .collect()
        };
        let op = match (&self.before, &self.after) {
            (None, None) => "t",
            (None, Some(_)) => "c",
            (Some(_), Some(_)) => "u",
            (Some(_), None) => "d",
        };
        let before = self.before.as_ref().map(image);
        let after = self.after.as_ref().map(image);
        let source = source(self.table, self.at, self.place, self.transaction);
        json!({"before": before, "after": after, "source": source, "op": op, "ts_ms": self.at.0 / 1000 + 200})
            .to_string()
    }
}

/// A MySQL type without its length and scale.
fn bare_type(declared: &str) -> &str {
    declared.split('(').next().unwrap_or(declared)
}

impl Table {
    /// The schema-change event with which a connector announces a table that it found at its start.
    pub fn announcement(&self, at: Instant) -> String {
        let column = |((name, declared), position): (&(&str, &str), u32)| {
            let mut numbers = declared.split(['(', ',', ')']).filter_map(|number| number.parse::<u32>().ok());
            let type_name = bare_type(declared).to_uppercase();
            let length = numbers.next();
            let scale = numbers.next();
            json!({"name": name, "typeName": type_name, "length": length, "scale": scale, "position": position, "optional": true})
        };
        let key: Vec<&str> = self.columns[..self.key].iter().map(|(name, _)| *name).collect();
        let declared: Vec<String> = self.columns.iter().map(|(name, declared)| format!("{name} {declared}")).collect();
        let table = json!({"primaryKeyColumnNames": key, "columns": self.columns.iter().zip(1..).map(column).collect::<Vec<_>>()});
        let mut source = source(self, at, 0, 0);
        source["snapshot"] = "true".into();
        json!({
            "source": source, "ts_ms": at.0 / 1000, "databaseName": DATABASE,
            "ddl": format!("CREATE TABLE {} ({}, PRIMARY KEY ({}))", self.name, declared.join(", "), key.join(", ")),
            "tableChanges": [{"type": "CREATE", "id": format!("\"{DATABASE}\".\"{}\"", self.name), "table": table}],
        })
        .to_string()
    }

    fn batch(&self, rows: &[&Row]) -> Result<RecordBatch> {
        let column = |(index, (name, declared)): (usize, &(&str, &str))| {
            let (column_type, _) =
                ColumnType::of_declaration(declared).with_context(|| format!("{declared} is no MySQL type"))?;
            let texts: Vec<Option<String>> = rows.iter().map(|row| row[index].printed()).collect();
            let cells = texts
                .iter()
                .map(|text| text.as_ref().map_or(Some(Cell::Null), |text| Cell::parse(column_type, text).ok()));
            let cells =
                cells.collect::<Option<Vec<_>>>().with_context(|| format!("a value of {name} is no {declared}"))?;
            Ok(((*name).to_owned(), ColumnBuilder::collect(column_type, cells)?, true))
        };
        Ok(RecordBatch::try_from_iter_with_nullable(
            self.columns.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?,
        )?)
    }
}

/// Writes lines to a file, gzipped if its name says so.
pub fn write_lines(path: &Path, lines: impl IntoIterator<Item = String>) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut bytes = lines.into_iter().map(|line| line + "\n").collect::<String>().into_bytes();
    if path.extension().is_some_and(|extension| extension == "gz") {
        let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&bytes)?;
        bytes = encoder.finish()?;
    }
    Ok(fs::write(path, bytes)?)
}

/// The time from the start of an export task until it reads a table.
pub const EXTRACTION_DELAY: i64 = 10 * MINUTE;

/// An instant as the JSON files of an export task spell it.
fn aws_time(instant: Instant) -> Result<String> {
    Ok(instant.timestamp()?.strftime("%b %-d, %Y, %-I:%M:%S %p").to_string())
}

fn write_parquet(folder: &Path, batch: &RecordBatch, rows_per_group: usize) -> Result<()> {
    fs::create_dir_all(folder)?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::GZIP(Default::default()))
        .set_max_row_group_row_count(Some(rows_per_group))
        .build();
    let file = File::create(folder.join("part-00000-c000.gz.parquet"))?;
    let mut writer = ArrowWriter::try_new(file, Arc::clone(batch.schema_ref()), Some(properties))?;
    writer.write(batch)?;
    writer.close()?;
    Ok(())
}

/// Writes the folder of an export task. `started` is in whole seconds.
pub fn write_export(
    exports: &Path,
    started: Instant,
    tables: &[(&Table, Vec<&Row>)],
    rows_per_group: usize,
) -> Result<()> {
    let task = started.timestamp()?.strftime("export-%Y%m%d-%H%M").to_string();
    let folder = exports.join(&task);
    let mut statuses = Vec::new();
    for (table, rows) in tables {
        let table_folder = folder.join(format!("{DATABASE}/{DATABASE}.{}/1", table.name));
        write_parquet(&table_folder, &table.batch(rows)?, rows_per_group)?;
        let types: Vec<_> = table
            .columns
            .iter()
            .map(|(name, declared)| json!({"columnName": name, "originalType": bare_type(declared)}))
            .collect();
        statuses.push(json!({
            "tableStatistics": {"extractionStartTime": aws_time(started.plus(EXTRACTION_DELAY))?},
            "schemaMetadata": {"originalTypeMappings": types},
            "status": "COMPLETE", "target": format!("{DATABASE}.{DATABASE}.{}", table.name),
        }));
    }
    let listing = folder.join(format!("export_tables_info_{task}_from_1_to_{}.json", tables.len()));
    write_lines(&listing, [json!({"perTableStatus": statuses}).to_string()])?;
    let info = json!({"exportTaskIdentifier": task, "taskStartTime": aws_time(started)?, "status": "COMPLETE"});
    write_lines(&folder.join(format!("export_info_{task}.json")), [info.to_string()])
}
