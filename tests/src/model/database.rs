//! A database's binlog, with a whole copy of the tables after each entry.

use std::collections::BTreeMap;

use snapflight_core::Instant;

use super::table::{Column, ColumnType, Row, Table};

/// The name of the database.
pub const DATABASE: &str = "shop";
/// When the connector starts: midnight of 1 October 2025, in UTC.
pub const START: Instant = Instant(1_759_276_800_000_000);

/// How the connector reports a truncate.
#[derive(Clone, Copy, Debug)]
pub enum TruncateLogging {
    Event,
    Statement,
    Both,
}

#[derive(Clone, Debug)]
pub enum Change {
    Insert(Row),
    /// One event with both images, whose keys may differ.
    Update {
        before: Row,
        after: Row,
    },
    /// A change of key, logged as a delete and an insert at one position.
    Rekey {
        before: Row,
        after: Row,
    },
    Delete(Row),
    Truncate(TruncateLogging),
    /// The connector starts on a table that exists, and reports only its columns.
    Announce(Table),
    /// The connector reads the whole table. The rows in `unlogged` were written just before, with no events.
    ///
    /// No row is ever deleted without an event, because a snapshot whose signal is not captured may be filtered.
    Snapshot {
        unlogged: Vec<Row>,
    },
    AddColumn(Column),
    DropColumn(String),
    RenameColumn {
        from: String,
        to: String,
    },
    /// An `int` column becomes a `bigint`.
    WidenColumn(String),
    /// The rows go with no events.
    DropPartition(Vec<Row>),
    /// Any rows that the table starts with have no events, as with a table that the connector leaves out.
    Create(Table),
    Drop,
    Rename {
        to: &'static str,
    },
    /// One statement renames the table to `old`, and gives its name to `shadow`.
    Swap {
        shadow: &'static str,
        old: &'static str,
    },
}

impl Change {
    pub fn is_row_change(&self) -> bool {
        matches!(self, Self::Insert(_) | Self::Update { .. } | Self::Rekey { .. } | Self::Delete(_))
    }

    /// Whether rows come or go with no events, so that the product may refuse the instants that follow.
    pub fn is_discontinuity(&self) -> bool {
        matches!(self, Self::DropPartition(_) | Self::Create(_) | Self::Drop | Self::Rename { .. } | Self::Swap { .. })
    }

    /// The row that an insert event carries.
    pub fn inserted_row(&self) -> Option<&Row> {
        match self {
            Self::Insert(row) | Self::Rekey { after: row, .. } => Some(row),
            _ => None,
        }
    }
}

/// The tables by name.
pub type Tables = BTreeMap<&'static str, Table>;

pub struct Entry {
    /// The name of the table that the change is made to.
    pub table: &'static str,
    pub change: Change,
    /// The time that the binlog gives. It runs backwards where a transaction that began early commits late.
    pub source_time: Instant,
    /// The running maximum of the source times.
    pub effective_time: Instant,
    /// The tables after the change.
    pub tables: Tables,
}

/// An export task of Aurora's.
pub struct Export {
    pub started: Instant,
    /// When the task read the tables. The export serves instants from then on.
    pub extracted: Instant,
    /// The instant whose rows it holds, which its files do not tell.
    pub shown: Instant,
}

#[derive(Default)]
pub struct Database {
    pub entries: Vec<Entry>,
    pub exports: Vec<Export>,
    /// The first instant at which the inputs show every row.
    pub known_from: Instant,
}

impl Database {
    pub fn log(&mut self, table: &'static str, change: Change, source_time: Instant) {
        let last = self.entries.last();
        let effective_time = last.map_or(source_time, |last| last.effective_time.max(source_time));
        let mut tables = last.map(|last| last.tables.clone()).unwrap_or_default();
        apply(&mut tables, table, &change);
        self.entries.push(Entry { table, change, source_time, effective_time, tables });
    }

    pub fn last(&self) -> &Entry {
        self.entries.last().unwrap()
    }

    /// The index of the last entry that has taken effect at an instant from [`START`] on.
    pub fn index_at(&self, instant: Instant) -> usize {
        self.entries.partition_point(|entry| entry.effective_time <= instant) - 1
    }

    pub fn tables_at(&self, instant: Instant) -> &Tables {
        &self.entries[self.index_at(instant)].tables
    }

    /// Lists the exports and the statements, which is what most failures turn on.
    pub fn outline(&self) -> String {
        let mut lines: Vec<String> =
            self.exports.iter().map(|export| format!("{} export, of {}", export.started, export.shown)).collect();
        for entry in self.entries.iter().filter(|entry| !entry.change.is_row_change()) {
            let change = match &entry.change {
                Change::Announce(table) => format!("Announce, with {} rows", table.rows.len()),
                Change::Create(table) => format!("Create, with {} rows", table.rows.len()),
                Change::Snapshot { .. } => "Snapshot".to_owned(),
                Change::DropPartition(_) => "DropPartition".to_owned(),
                other => format!("{other:?}"),
            };
            lines.push(format!("{} {}: {change}", entry.effective_time, entry.table));
        }
        lines.sort();
        lines.join("\n")
    }

    /// Whether a table's rows ever come or go with no events, after the entry that starts the log.
    pub fn has_discontinuity(&self) -> bool {
        self.entries[1..].iter().any(|entry| entry.change.is_discontinuity())
    }
}

fn apply(tables: &mut Tables, name: &'static str, change: &Change) {
    match change {
        Change::Announce(table) | Change::Create(table) => {
            tables.insert(name, table.clone());
        }
        Change::Drop => {
            tables.remove(name);
        }
        Change::Rename { to } => rename(tables, name, to),
        Change::Swap { shadow, old } => {
            rename(tables, name, old);
            rename(tables, shadow, name);
        }
        _ => apply_within(tables.get_mut(name).unwrap(), change),
    }
}

fn rename(tables: &mut Tables, from: &str, to: &'static str) {
    let table = tables.remove(from).unwrap();
    tables.insert(to, table);
}

fn apply_within(table: &mut Table, change: &Change) {
    match change {
        Change::Insert(row) => table.put(row),
        Change::Update { before, after } | Change::Rekey { before, after } => {
            table.remove(before);
            table.put(after);
        }
        Change::Delete(row) => table.remove(row),
        Change::Truncate(_) => table.rows.clear(),
        Change::Snapshot { unlogged } => unlogged.iter().for_each(|row| table.put(row)),
        Change::AddColumn(column) => table.add_column(column),
        Change::DropColumn(name) => table.drop_column(name),
        Change::RenameColumn { from, to } => table.column_mut(from).name.clone_from(to),
        Change::WidenColumn(name) => table.column_mut(name).column_type = ColumnType::BigInt,
        Change::DropPartition(rows) => rows.iter().for_each(|row| table.remove(row)),
        Change::Announce(_) | Change::Create(_) | Change::Drop | Change::Rename { .. } | Change::Swap { .. } => {
            panic!("{change:?} is no change within a table")
        }
    }
}
