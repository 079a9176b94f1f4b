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
        if self.error.is_some() { "LOAD_FAILED" } else { "LOADED" }
    }

    /// Removes a table's records, so that it takes the same files again.
    pub fn forget_all(transaction: &mut Transaction, table: &TableName) {
        transaction.remove_all::<Self>(&Self::key_prefix(table));
    }
}
