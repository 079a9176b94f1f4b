//! The rows of SHOW COLUMNS and SHOW CREATE TABLE, with MySQL's headings.

use arrow::array::RecordBatch;
use snapflight_core::Result;
use snapflight_engine::read::listing;
use snapflight_engine::read::system_tables::{DeclaredColumn, DeclaredTable};

use crate::catalog::listing::Rows;

/// The statement says this itself, so that nobody takes it for the whole definition.
const OMISSIONS: &str = "/* Plain indexes, foreign keys, and computed or zero defaults are not shown. */";

/// `is_full` adds the headings of SHOW FULL COLUMNS.
pub fn columns(table: &DeclaredTable, is_full: bool) -> Result<RecordBatch> {
    let rows = Rows(&table.columns);
    let all = listing([
        ("Field", rows.text(|column| &column.name)),
        ("Type", rows.text(|column| &column.mysql_type)),
        ("Collation", rows.optional_text(|column| column.collation.as_ref())),
        ("Null", rows.text(|column| if column.is_nullable { "YES" } else { "NO" })),
        ("Key", rows.text(|column| table.key_mark(&column.name))),
        ("Default", rows.optional_text(|column| column.default.as_ref())),
        ("Extra", rows.text(|column| if column.is_auto_increment { "auto_increment" } else { "" })),
        ("Privileges", rows.text(|_| "select")),
        ("Comment", rows.text(|_| "")),
    ])?;
    if is_full { Ok(all) } else { Ok(all.project(&[0, 1, 3, 4, 5, 6])?) }
}

pub fn create_table(name: &str, table: &DeclaredTable) -> Result<RecordBatch> {
    let mut lines: Vec<String> = table.columns.iter().map(column_definition).collect();
    let list = |columns: &[String]| columns.iter().map(|name| backticked(name)).collect::<Vec<_>>().join(",");
    if !table.key.is_empty() {
        lines.push(format!("PRIMARY KEY ({})", list(&table.key)));
    }
    lines.extend(table.unique_keys.iter().map(|key| format!("UNIQUE KEY ({})", list(key))));
    let statement = format!("CREATE TABLE {} (\n  {}\n) {OMISSIONS}", backticked(name), lines.join(",\n  "));
    listing([("Table", Rows(&[name]).text(|name| name)), ("Create Table", Rows(&[statement]).text(|text| text))])
}

fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn column_definition(column: &DeclaredColumn) -> String {
    let mut words = vec![backticked(&column.name), column.mysql_type.clone()];
    // The setting that compares bytes has a name that is no collation's.
    words.extend(column.collation.iter().filter(|name| name.contains('_')).map(|name| format!("COLLATE {name}")));
    if !column.is_nullable {
        words.push("NOT NULL".to_owned());
    }
    match &column.default {
        Some(number) if column.mysql_type.starts_with("bit") => words.push(format!("DEFAULT {number}")),
        Some(text) => words.push(format!("DEFAULT '{}'", text.replace('\\', r"\\").replace('\'', "''"))),
        None => {}
    }
    if column.is_auto_increment {
        words.push("AUTO_INCREMENT".to_owned());
    }
    words.join(" ")
}
