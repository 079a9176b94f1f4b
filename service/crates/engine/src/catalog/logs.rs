//! Holds all the logs that a server follows.

use std::sync::Arc;

use futures::future::select_all;
use snapflight_core::TableName;

use super::managed_numbers::ManagedNumbers;
use super::rename_lineage::RenameLineage;
use super::shadow_tables::is_shadow_of;
use super::source_log::SourceLog;
use super::table::Table;
use super::tables::Catalog;

pub struct Logs {
    /// The sources' logs, in the order of the settings.
    pub sources: Vec<Arc<SourceLog>>,
    /// The log of the tables that SQL writes.
    pub managed: Arc<SourceLog>,
    pub managed_numbers: ManagedNumbers,
}

impl Logs {
    pub fn new(sources: Vec<Arc<SourceLog>>, managed: Arc<SourceLog>) -> Self {
        let managed_numbers = ManagedNumbers::after(managed.catalog().state.watermark.unwrap_or_default());
        Self { sources, managed, managed_numbers }
    }

    /// The sources' logs, and last that of the managed tables.
    pub fn all(&self) -> impl Iterator<Item = &Arc<SourceLog>> {
        self.sources.iter().chain([&self.managed])
    }

    /// Finds a log by its source's exact name. The managed log has a name too.
    pub fn named(&self, name: &str) -> Option<&Arc<SourceLog>> {
        self.all().find(|log| log.source().settings.name == name)
    }

    /// The latest catalog of each log, in the order of [`Self::all`].
    pub fn latest_catalogs(&self) -> Vec<Arc<Catalog>> {
        self.all().map(|log| log.catalog()).collect()
    }

    /// Ends when any log has a commit that it did not have at this call.
    pub fn next_commit(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut receivers: Vec<_> = self.all().map(|log| log.subscribe()).collect();
        async move {
            let changes = receivers.iter_mut().map(|receiver| Box::pin(receiver.changed()));
            // An error means that the logs are gone, which ends the wait as well.
            drop(select_all(changes).await);
        }
    }

    /// What is wrong with the inputs that cannot be used yet.
    pub fn problems(&self) -> Vec<String> {
        self.sources.iter().flat_map(|log| log.problems()).collect()
    }

    /// A table's rename lineage according to the latest version of its log, whatever version the table is of.
    pub fn rename_lineage(&self, table: &Table) -> RenameLineage {
        self.rename_lineage_of(table.source_name(), &table.name)
    }

    /// The lineage takes in the shadow tables of online schema changes, which hold the same rows before their swap.
    pub fn rename_lineage_of(&self, source: &str, name: &TableName) -> RenameLineage {
        let state = self.named(source).map(|log| Arc::clone(&log.catalog().state)).unwrap_or_default();
        let original = state.tables.keys().find(|other| is_shadow_of(name, other));
        let mut lineage = RenameLineage::of(&state, original.unwrap_or(name));
        if original.is_some() {
            lineage.tables.extend(RenameLineage::of(&state, name).tables);
        }
        let is_shadow = |other: &&TableName| lineage.tables.iter().any(|linked| is_shadow_of(other, linked));
        let shadows: Vec<TableName> = state.tables.keys().filter(is_shadow).cloned().collect();
        lineage.tables.extend(shadows);
        lineage.tables.sort();
        lineage.tables.dedup();
        lineage
    }
}
