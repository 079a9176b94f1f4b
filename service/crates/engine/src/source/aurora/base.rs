//! One table of one export, as a stored base.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_core::{Instant, Result};

use super::files::ExportFiles;
use crate::log::ExportedTable;
use crate::runtime::Context;
use crate::source::base::{BaseIdentity, BaseRows, LayoutId, StoredBase};
use crate::storage::Folder;

/// The loader of a row that comes from an export.
const LOADER: &str = "aurora_cluster_export";

struct ExportBase {
    /// The folder above all export tasks.
    exports: Arc<Folder>,
    table: ExportedTable,
    replay_from: Instant,
}

/// A base for each export of a table. An export may show a state up to `margin_micros` before its stated start.
pub fn export_bases(exports: &Folder, margin_micros: i64, tables: &[ExportedTable]) -> Vec<Arc<dyn StoredBase>> {
    let exports = Arc::new(exports.clone());
    let mut bases: Vec<Arc<dyn StoredBase>> = Vec::with_capacity(tables.len());
    for table in tables {
        let replay_from = table.export.started.plus(-margin_micros);
        bases.push(Arc::new(ExportBase { exports: Arc::clone(&exports), table: table.clone(), replay_from }));
    }
    bases
}

impl StoredBase for ExportBase {
    fn name(&self) -> &str {
        &self.table.export.task
    }

    fn identity(&self) -> BaseIdentity<'_> {
        BaseIdentity { id: &self.table.export.folder, version: self.table.export.version }
    }

    fn replay_from(&self) -> Instant {
        self.replay_from
    }

    fn usable_from(&self) -> Instant {
        self.table.usable_from
    }

    fn captured_at(&self) -> Instant {
        self.table.export.started
    }

    fn loader(&self) -> &'static str {
        LOADER
    }

    fn column_names(&self) -> Vec<&str> {
        self.table.layout.columns.iter().map(|column| column.name.as_str()).collect()
    }

    fn layout_id(&self) -> LayoutId {
        LayoutId::of_shared(&self.table.layout)
    }

    fn open<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn BaseRows>>> {
        Box::pin(async move {
            let files: Arc<dyn BaseRows> = ExportFiles::open(context, &self.exports, &self.table).await?;
            Ok(files)
        })
    }
}
