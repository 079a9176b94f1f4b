//! What operators are told of the engine: metrics, and checks of its folders.

use std::sync::atomic::Ordering;

use snapflight_cache::Usage;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, Instant, Result, TableName};

use crate::catalog::{Catalog, Logs};
use crate::runtime::Resources;
use crate::source::{aurora, debezium};
use crate::storage::{Folder, TRAFFIC};

pub struct LogMetrics {
    pub source: String,
    pub version: Sequence,
    /// The managed log cannot lag, and has no watermark here.
    pub watermark: Option<Instant>,
    pub rejects: usize,
}

impl LogMetrics {
    fn of(catalog: &Catalog) -> Self {
        Self {
            source: catalog.source.settings.name.clone(),
            version: catalog.state.sequence,
            watermark: if catalog.source.is_managed { None } else { catalog.state.watermark },
            rejects: catalog.state.rejects.len(),
        }
    }
}

pub struct EngineMetrics {
    pub cache: Usage,
    pub logs: Vec<LogMetrics>,
    /// The number of operations on S3. One may be several requests, with its retries and pages.
    pub storage_operations: u64,
    pub storage_failures: u64,
    pub storage_bytes_read: u64,
}

impl EngineMetrics {
    pub(super) fn gather(resources: &Resources, logs: &Logs) -> Self {
        Self {
            cache: resources.cache.usage(),
            logs: logs.all().map(|log| LogMetrics::of(&log.catalog())).collect(),
            storage_operations: TRAFFIC.operations.load(Ordering::Relaxed),
            storage_failures: TRAFFIC.failures.load(Ordering::Relaxed),
            storage_bytes_read: TRAFFIC.bytes_read.load(Ordering::Relaxed),
        }
    }
}

pub struct KnownColumn {
    pub source: String,
    pub table: TableName,
    pub name: String,
}

pub(super) fn known_columns(logs: &Logs) -> Vec<KnownColumn> {
    let mut columns = Vec::new();
    for catalog in logs.latest_catalogs() {
        for table in catalog.tables() {
            columns.extend(table.known_column_names().map(|name| KnownColumn {
                source: table.source_name().to_owned(),
                table: table.name.clone(),
                name: name.to_owned(),
            }));
        }
    }
    columns
}

/// Tries all that a writer does to its state folder, on one file that it then deletes.
pub async fn check_writable_state(url: &str) -> Result<String> {
    let folder = Folder::open_or_create(url)?;
    folder.list_level("").await?;
    let name = format!("doctor-{}", uuid::Uuid::new_v4().simple());
    folder.create(&name, "first".into()).await?;
    let was_overwritten = folder.create(&name, "second".into()).await;
    folder.delete(&name).await?;
    if was_overwritten? {
        let problem = "its store ignores If-None-Match, so two writers could lose commits; use another store";
        return Err(Error::invalid(problem));
    }
    Ok("it takes conditional writes and deletes".into())
}

pub async fn check_listable(url: &str) -> Result<String> {
    Folder::open(url)?.list_level("").await?;
    Ok("it can be listed".into())
}

pub async fn check_exports(url: &str) -> Result<String> {
    aurora::check_exports(&Folder::open(url)?).await
}

/// Reads the change file that was written last.
pub async fn check_changes(url: &str) -> Result<String> {
    let folder = Folder::open(url)?;
    let mut files = folder.list("").await?;
    files.retain(|file| debezium::holds_events(folder.relative(&file.location)));
    let Some(newest) = files.iter().max_by_key(|file| file.last_modified) else {
        return Err(Error::invalid("it holds no change file; point the sink at it, or correct the path"));
    };
    let bytes = folder.read(&newest.location).await?;
    let (events, rejects) =
        tokio::task::spawn_blocking(|| debezium::count_events(bytes)).await.map_err(Error::internal)??;
    if rejects > 0 {
        let file = folder.describe(&newest.location);
        return Err(Error::invalid(format!(
            "{rejects} records of {file} are not Debezium events; check the sink's format"
        )));
    }
    Ok(format!("{} files, and {events} events in the newest", files.len()))
}
