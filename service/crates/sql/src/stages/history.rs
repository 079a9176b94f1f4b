//! Which files each table has taken. The record commits with the rows, which is what loads a file once.

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};
use snapflight_engine::managed::Document;
use snapflight_engine::read::{Session, listing, numbers, texts, timestamps};

use crate::objects::{Name, key};
use crate::options::Options;
use crate::work::Work;

#[derive(Clone, Serialize, Deserialize)]
pub struct Loaded {
    pub table: TableName,
    pub url: String,
    pub version: String,
    pub rows: u64,
    pub at: Instant,
    /// Why none of its rows were taken.
    pub error: Option<String>,
}

impl Document for Loaded {
    const KIND: &'static str = "load of file";
}

impl Loaded {
    pub fn key(table: &TableName, url: &str) -> String {
        format!("{}\0{url}", key(table))
    }

    pub fn status(&self) -> &'static str {
        if self.error.is_some() { "LOAD_FAILED" } else { "LOADED" }
    }
}

pub fn forget_loads(work: &mut Work<'_>, table: &TableName) {
    work.transaction.remove_all::<Loaded>(&Loaded::key(table, ""));
}

/// `information_schema.copy_history`.
pub fn history(session: &Session, arguments: &Options) -> Result<RecordBatch> {
    session.scope().require_admin("see the history of loads")?;
    arguments.check("TABLE_NAME START_TIME END_TIME")?;
    let table = arguments.text("TABLE_NAME")?.map(|name| Name::spelled(name).full(session));
    let times = arguments.instants(session, ["START_TIME", "END_TIME"])?;
    let mut loads: Vec<Loaded> = session.objects(&table.map(|table| Loaded::key(&table, "")).unwrap_or_default())?;
    loads.retain(|load| times.contains(&load.at));
    listing([
        ("table_name", texts(loads.iter().map(|load| Some(load.table.to_string())))),
        ("file_name", texts(loads.iter().map(|load| Some(load.url.clone())))),
        ("status", texts(loads.iter().map(|load| Some(load.status().to_owned())))),
        ("row_count", numbers(loads.iter().map(|load| load.rows))),
        ("first_error_message", texts(loads.iter().map(|load| load.error.clone()))),
        ("last_load_time", timestamps(loads.iter().map(|load| Some(load.at)))),
    ])
}
