//! A source's settings and folders, and the bases that they give its tables.

use std::sync::Arc;

use snapflight_core::TableName;

use super::aurora;
use super::base::StoredBase;
use crate::log::{Reject, TableLog};
use crate::settings::SourceSettings;
use crate::storage::Folder;

/// What never changes about a source while the server runs.
pub struct Source {
    pub settings: SourceSettings,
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

    /// Whether the source is set up to find stored bases. It may not have found any yet.
    pub fn has_stored_bases(&self) -> bool {
        self.exports.is_some()
    }

    /// A table's stored bases, in the order in which its log lists them. No I/O happens here.
    ///
    /// Exports that the log remembers do not count while the source has no exports folder.
    pub fn stored_bases(&self, log: &TableLog) -> Vec<Arc<dyn StoredBase>> {
        match &self.exports {
            Some(exports) => aurora::export_bases(exports, self.settings.export_margin, &log.exports),
            None => Vec::new(),
        }
    }
}
