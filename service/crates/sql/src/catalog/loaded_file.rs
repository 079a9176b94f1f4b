//! Which files each table has taken. The record commits with the rows, which is what loads a file once.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, TableName};
use snapflight_engine::managed::{Document, Transaction};

use super::lookup::object_key;

/// The last load of one file into one table.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoadedFile {
    pub table: TableName,
    pub url: String,
    /// The version that the file had. It changes when the file is written again.
    pub version: String,
    pub rows: u64,
    pub at: Instant,
    /// Why none of its rows were taken.
    pub error: Option<String>,
    /// How many of its rows could not be taken.
    #[serde(default)]
    pub bad_rows: u64,
    #[serde(default)]
    pub rows_parsed: Option<u64>,
    /// Of a file that was loaded, the error of the first row that was left out, or a warning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Document for LoadedFile {
    const KIND: &'static str = "load of file";
}

impl LoadedFile {
    /// What the keys of all of a table's records start with.
    pub fn key_prefix(table: &TableName) -> String {
        format!("{}\0", object_key(table))
    }

    pub fn key(table: &TableName, url: &str) -> String {
        Self::key_prefix(table) + url
    }

    pub fn status(&self) -> &'static str {
        if self.error.is_some() {
            "LOAD_FAILED"
        } else if self.bad_rows > 0 {
            "PARTIALLY_LOADED"
        } else {
            "LOADED"
        }
    }

    pub fn rows_parsed(&self) -> u64 {
        self.rows_parsed.unwrap_or(self.rows)
    }

    pub fn first_error(&self) -> Option<&str> {
        self.error.as_deref().or(self.note.as_deref())
    }

    /// Removes a table's records, so that it takes the same files again.
    pub fn forget_all(transaction: &mut Transaction, table: &TableName) {
        transaction.remove_all::<Self>(&Self::key_prefix(table));
    }
}
