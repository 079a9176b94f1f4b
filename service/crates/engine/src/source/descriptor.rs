//! A source's settings and folders, and the bases that they give its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use snapflight_core::TableName;
use snapflight_core::name::same_name;
use tokio::sync::Notify;

use super::aurora::{self, ExportLake, PartsWatch, SweepSchedule};
use super::base::StoredBase;
use super::base_reads::BaseReads;
use super::ddl::SchemaDump;
use super::debezium::{ChangeSweeps, SinkPartitions};
use crate::log::{Reject, TableLog};
use crate::settings::{Settings, SourceSettings};
use crate::storage::Folder;

/// A source as the server was started with it. Only its `usage` changes.
pub struct Source {
    pub settings: SourceSettings,
    /// The definitions in the settings' schema dump.
    pub schema_dump: SchemaDump,
    /// The folder above Aurora's export tasks.
    pub exports: Option<Folder>,
    /// The folder above Debezium's change files.
    pub changes: Option<Folder>,
    /// The folder of the source's own log.
    pub log: Folder,
    /// Whether its tables' names need the source's name in front.
    pub one_of_many: bool,
    /// Whether it holds the tables that SQL writes.
    pub is_managed: bool,
    /// Whether its log was read straight from MySQL's binlog, with no connector between.
    pub follows_binlog: bool,
    pub usage: SourceUsage,
}

/// What this server's reads and polls of a source leave for its later work.
pub struct SourceUsage {
    /// Whether this server verifies the source.
    pub verifies: bool,
    pub reads: BaseReads,
    pub export_parts: Arc<PartsWatch>,
    pub export_sweeps: SweepSchedule,
    pub change_sweeps: ChangeSweeps,
    pub sink_partitions: Mutex<SinkPartitions>,
    /// Wakes the follower of the binlog, as a caller waits for the watermark or a read has found a table in doubt.
    pub wanted: Notify,
    /// The tables whose latest rows a read has found in doubt.
    pub doubted_tables: Mutex<BTreeSet<TableName>>,
    /// Why tables could not be read from MySQL.
    pub unread_tables: Mutex<BTreeMap<TableName, String>>,
}

impl SourceUsage {
    pub fn new(server: &Settings, source: &SourceSettings) -> Self {
        let export_parts = if server.is_reader { PartsWatch::of_reader() } else { PartsWatch::of_writer() };
        Self {
            verifies: source.verify && source.exports.is_some() && !server.is_reader,
            reads: BaseReads::default(),
            export_parts: Arc::new(export_parts),
            export_sweeps: SweepSchedule::default(),
            change_sweeps: ChangeSweeps::default(),
            sink_partitions: Mutex::default(),
            wanted: Notify::new(),
            doubted_tables: Mutex::default(),
            unread_tables: Mutex::default(),
        }
    }
}

impl Source {
    /// The URL of the input that a reject came from, or its bare path if that folder is no longer configured.
    pub fn locate(&self, reject: &Reject) -> String {
        let folder = if reject.stored { Some(&self.log) } else { self.changes.as_ref() };
        match folder {
            Some(folder) => format!("{}/{}", folder.url(), reject.file),
            None => reject.file.clone(),
        }
    }

    /// The name that answers and errors use for one of the source's tables.
    pub fn label(&self, table: &TableName) -> String {
        if self.one_of_many { format!("{}.{table}", self.settings.name) } else { table.to_string() }
    }

    /// Whether the events at one offset are numbered in their order. A connector numbers each statement of a compressed
    /// transaction from zero.
    pub fn numbers_rows_in_order(&self) -> bool {
        self.is_managed || self.follows_binlog
    }

    /// Whether the source is set up to find stored bases. It may not have found any yet.
    pub fn has_stored_bases(&self) -> bool {
        self.exports.is_some()
    }

    /// A table's stored bases, in the order in which its log lists them. No I/O happens here.
    ///
    /// Exports that the log remembers do not count while the source has no exports folder, nor do those of a cluster
    /// that the settings leave out.
    pub fn stored_bases(&self, log: &TableLog) -> Vec<Arc<dyn StoredBase>> {
        let Some(exports) = &self.exports else { return Vec::new() };
        let watch = Arc::clone(&self.usage.export_parts);
        let lake = ExportLake { exports: exports.clone(), log: self.log.clone(), watch };
        let tables = log.exports.iter().filter(|table| self.counts_cluster(table.export.cluster.as_deref()));
        aurora::export_bases(lake, self.settings.export_margin, tables)
    }

    /// An export that does not name its cluster always counts.
    fn counts_cluster(&self, cluster: Option<&str>) -> bool {
        let wanted = &self.settings.export_clusters;
        wanted.is_empty() || cluster.is_none_or(|cluster| wanted.iter().any(|name| same_name(name, cluster)))
    }
}
