//! A table of a query, once its name has been resolved to a read.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use snapflight_engine::managed::MANAGED_SOURCE;
use snapflight_engine::read::{Table, TableDetails};

use crate::catalog::view::View;
use crate::planner::source_table::SourceTable;
use crate::syntax::table_references::TableReference;

pub struct ResolvedTable {
    /// The name that stands for it in the syntax tree.
    pub name: String,
    pub provider: Arc<dyn TableProvider>,
    /// Only a source's table has these, or a view on such tables.
    pub source: Option<SourceFacts>,
}

pub struct SourceFacts {
    label: String,
    details: TableDetails,
    is_series: bool,
}

impl SourceFacts {
    /// It is `None` for a managed table.
    pub fn of(table: &Table, is_series: bool, details: impl FnOnce() -> TableDetails) -> Option<Self> {
        (table.source_name() != MANAGED_SOURCE).then(|| Self {
            label: table.label.clone(),
            details: details(),
            is_series,
        })
    }

    /// For a view that reads only sources' tables.
    pub fn of_view(view: &View, details: TableDetails) -> Self {
        Self { label: view.name.to_string(), details, is_series: false }
    }
}

impl ResolvedTable {
    pub fn new(reference: &TableReference, provider: Arc<dyn TableProvider>) -> Self {
        Self { name: reference.registered_name.clone(), provider, source: None }
    }

    pub fn details(&self) -> Option<&TableDetails> {
        self.source.as_ref().map(|source| &source.details)
    }

    pub fn into_source_table(self) -> Option<SourceTable> {
        let SourceFacts { label, details, is_series } = self.source?;
        Some(SourceTable { name: self.name, label, provider: self.provider, details, is_series })
    }
}
