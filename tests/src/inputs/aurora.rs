//! Writes tables as Aurora's export to S3 does.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::json;
use snapflight_core::Instant;

use crate::model::{Column, ColumnType, DATABASE, Database, Export, Row, Table};

/// Writes the folder of one export task under `exports`, with rows in any order and row groups of any size.
pub fn write_export(exports: &Path, database: &Database, export: &Export, random: &mut StdRng) {
    let task = formatted(export.started, "export-%Y%m%d-%H%M");
    let folder = exports.join(&task);
    fs::create_dir_all(&folder).unwrap();
    let mut statuses = Vec::new();
    for (name, table) in database.tables_at(export.shown) {
        write_rows(&folder.join(format!("{DATABASE}/{DATABASE}.{name}/1")), table, random);
        statuses.push(table_status(name, table, export));
    }
    let listing = format!("export_tables_info_{task}_from_1_to_{}.json", statuses.len());
    fs::write(folder.join(listing), json!({"perTableStatus": statuses}).to_string()).unwrap();
    let info = json!({"exportTaskIdentifier": task, "taskStartTime": aws_time(export.started), "status": "COMPLETE"});
    fs::write(folder.join(format!("export_info_{task}.json")), info.to_string()).unwrap();
}

fn table_status(name: &str, table: &Table, export: &Export) -> serde_json::Value {
    let mapping = |column: &Column| json!({"columnName": column.name, "originalType": column.column_type.name()});
    let mappings: Vec<_> = table.columns.iter().map(mapping).collect();
    json!({
        "target": format!("{DATABASE}.{DATABASE}.{name}"),
        "status": "COMPLETE",
        "tableStatistics": {"extractionStartTime": aws_time(export.extracted)},
        "schemaMetadata": {"originalTypeMappings": mappings},
    })
}

fn write_rows(folder: &Path, table: &Table, random: &mut StdRng) {
    let mut rows: Vec<&Row> = table.rows.values().collect();
    if random.random_bool(0.5) {
        rows.shuffle(random);
    }
    let batch = to_batch(table, &rows);
    let rows_per_group = random.random_range(4..40);
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(rows_per_group)).build();
    fs::create_dir_all(folder).unwrap();
    let file = File::create(folder.join("part-00000-c000.parquet")).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
}

fn to_batch(table: &Table, rows: &[&Row]) -> RecordBatch {
    let mut columns = Vec::new();
    for (index, column) in table.columns.iter().enumerate() {
        let texts: ArrayRef = Arc::new(rows.iter().map(|row| row[index].printed()).collect::<StringArray>());
        let is_nullable = true;
        columns.push((
            &column.name,
            arrow::compute::cast(&texts, &data_type(column.column_type)).unwrap(),
            is_nullable,
        ));
    }
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn data_type(column_type: ColumnType) -> DataType {
    match column_type {
        ColumnType::Int => DataType::Int32,
        ColumnType::BigInt => DataType::Int64,
        ColumnType::Varchar => DataType::Utf8,
        ColumnType::Decimal => DataType::Decimal128(column_type.length().unwrap(), column_type.scale().unwrap()),
    }
}

fn aws_time(instant: Instant) -> String {
    formatted(instant, "%b %-d, %Y, %-I:%M:%S %p")
}

fn formatted(instant: Instant, format: &str) -> String {
    instant.timestamp().unwrap().strftime(format).to_string()
}
