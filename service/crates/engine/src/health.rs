//! What operators are told of the engine: figures for metrics, and checks of its folders.

use std::sync::atomic::Ordering;

use snapflight_cache::Usage;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, Instant, Result, TableName};

use crate::export::discover;
use crate::storage::{Folder, TRAFFIC};
use crate::{Engine, ingest};

pub struct LogMetrics {
    pub source: String,
    pub version: Sequence,
    /// `None` for the managed log, which cannot lag.
    pub watermark: Option<Instant>,
    pub rejects: usize,
}

pub struct EngineMetrics {
    pub cache: Usage,
    pub logs: Vec<LogMetrics>,
    /// Operations on S3. One may be several requests, with its retries and pages.
    pub storage_operations: u64,
    pub storage_failures: u64,
    pub storage_bytes_read: u64,
}

impl Engine {
    pub fn metrics(&self) -> EngineMetrics {
        let log = |catalog: std::sync::Arc<crate::catalog::Catalog>| LogMetrics {
            source: catalog.source.settings.name.clone(),
            version: catalog.state.sequence,
            watermark: catalog.state.watermark.filter(|_| !catalog.source.is_managed),
            rejects: catalog.state.rejects.len(),
        };
        EngineMetrics {
            cache: self.resources.cache.usage(),
            logs: self.logs().map(|followed| log(followed.catalog())).collect(),
            storage_operations: TRAFFIC.operations.load(Ordering::Relaxed),
            storage_failures: TRAFFIC.failures.load(Ordering::Relaxed),
            storage_bytes_read: TRAFFIC.bytes_read.load(Ordering::Relaxed),
        }
    }

    /// Whether a read has been waiting a while for memory that others hold.
    pub fn is_short_of_memory(&self) -> bool {
        self.resources.loads.is_starved()
    }

    /// Every column that the logs' summaries name, with its source and table. One may come more than once.
    pub fn known_columns(&self) -> Vec<(String, TableName, String)> {
        let mut all = Vec::new();
        for table in self.logs().flat_map(|log| log.catalog().tables().collect::<Vec<_>>()) {
            let exported =
                table.exports().last().into_iter().flat_map(|export| &export.layout.columns).map(|own| &own.name);
            let defined =
                table.ddl.iter().filter_map(|(_, ddl)| ddl.definition()).flat_map(|definition| &definition.columns);
            let names = exported.chain(defined.map(|column| &column.name)).chain(table.seen.keys());
            all.extend(names.map(|name| (table.source_name().to_owned(), table.name.clone(), name.clone())));
        }
        all
    }
}

/// Tries all that a writer does to its state folder, on one file that it then deletes. A reader only lists.
pub async fn check_state(url: &str, is_reader: bool) -> Result<String> {
    let (folder, name) = (Folder::open(url, !is_reader)?, format!("doctor-{}", uuid::Uuid::new_v4().simple()));
    folder.list_level("").await?;
    if is_reader {
        return Ok("it can be listed".into());
    }
    folder.create(&name, "first".into()).await?;
    let overwrites = folder.create(&name, "second".into()).await;
    folder.delete(&name).await?;
    match overwrites? {
        true => {
            Err(Error::invalid("its store ignores If-None-Match, so two writers could lose commits; use another store"))
        }
        false => Ok("it takes conditional writes and deletes".into()),
    }
}

pub async fn check_exports(url: &str) -> Result<String> {
    discover::check(&Folder::open(url, false)?).await
}

/// Reads the change file that was written last.
pub async fn check_changes(url: &str) -> Result<String> {
    let folder = Folder::open(url, false)?;
    let mut files = folder.list("").await?;
    files.retain(|file| ingest::holds_events(folder.relative(&file.location)));
    let none = || Error::invalid("it holds no change file; point the sink at it, or correct the path");
    let last = files.iter().max_by_key(|file| file.last_modified).ok_or_else(none)?;
    let (file, bytes) = (folder.describe(&last.location), folder.read(&last.location).await?);
    match tokio::task::spawn_blocking(|| ingest::count_events(bytes)).await.map_err(Error::internal)?? {
        (events, 0) => Ok(format!("{} files, and {events} events in the newest", files.len())),
        (_, rejects) => {
            Err(Error::invalid(format!("{rejects} records of {file} are not Debezium events; check the sink's format")))
        }
    }
}

pub async fn check_listable(url: &str) -> Result<String> {
    Folder::open(url, false)?.list_level("").await.map(|_| "it can be listed".into())
}
