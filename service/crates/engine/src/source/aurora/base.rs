//! One table of one export, as a stored base.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_core::{Instant, Result};

use super::files::{ExportFiles, ExportLake};
use crate::log::ExportedTable;
use crate::runtime::Context;
use crate::source::base::{BaseIdentity, BaseRows, LayoutId, StoredBase};

/// The loader of a row that comes from an export.
const LOADER: &str = "aurora_cluster_export";

struct ExportBase {
    lake: Arc<ExportLake>,
    table: ExportedTable,
    replay_from: Instant,
}

/// A base for each export of a table. An export may show a state up to `margin_micros` before its stated start.
pub fn export_bases<'a>(
    lake: ExportLake,
    margin_micros: i64,
    tables: impl Iterator<Item = &'a ExportedTable>,
) -> Vec<Arc<dyn StoredBase>> {
    let lake = Arc::new(lake);
    let mut bases: Vec<Arc<dyn StoredBase>> = Vec::new();
    for table in tables {
        let replay_from = table.export.started.plus(-margin_micros);
        bases.push(Arc::new(ExportBase { lake: Arc::clone(&lake), table: table.clone(), replay_from }));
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

    fn cluster(&self) -> Option<&str> {
        self.table.export.cluster.as_deref()
    }

    fn stored_bytes(&self) -> BoxFuture<'_, Result<u64>> {
        Box::pin(async {
            let files = self.lake.folder_of(&self.table)?.list("").await?;
            Ok(files.iter().map(|file| file.size).sum())
        })
    }

    fn open<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn BaseRows>>> {
        Box::pin(async move {
            let files: Arc<dyn BaseRows> = ExportFiles::open(context, &self.lake, &self.table).await?;
            Ok(files)
        })
    }
}
