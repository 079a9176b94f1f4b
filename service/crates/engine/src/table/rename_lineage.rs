//! The names that a table and its columns have had. A mask or an erasure holds under all of them.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::Action;

use super::Table;
use crate::Engine;
use crate::log::State;

pub struct RenameLineage {
    /// The table's own name, and those that renames link it to.
    pub tables: Vec<TableName>,
    /// Of their columns, in lower case.
    renames: Vec<[String; 2]>,
}

/// All that can be reached from `start` over links in either direction.
fn linked<T: Clone + PartialEq>(start: T, links: &[[T; 2]]) -> Vec<T> {
    let mut found = vec![start];
    while let Some(more) = links
        .iter()
        .filter(|link| link.iter().any(|end| found.contains(end)))
        .flatten()
        .find(|end| !found.contains(end))
    {
        found.push(more.clone());
    }
    found
}

impl RenameLineage {
    pub fn of(state: &State, name: &TableName) -> Self {
        let renamed = |ddl: &Arc<snapflight_core::ddl::Ddl>| match &ddl.action {
            Action::RenamedFrom(from, ..) => Some([from.clone(), ddl.table.clone()]),
            _ => None,
        };
        let links: Vec<_> = state.tables.values().flat_map(|log| &log.ddl).filter_map(renamed).collect();
        let tables = linked(name.clone(), &links);
        let definitions = tables.iter().filter_map(|name| state.tables.get(name)).flat_map(|log| &log.ddl);
        let renames = definitions.filter_map(|ddl| ddl.definition()).flat_map(|definition| &definition.renamed);
        Self { renames: renames.map(|(from, to)| [from.to_lowercase(), to.to_lowercase()]).collect(), tables }
    }

    /// In lower case, the given one first.
    pub fn names_of(&self, column: &str) -> Vec<String> {
        linked(column.to_lowercase(), &self.renames)
    }
}

impl Engine {
    /// From the latest log, whatever version the table is of.
    pub(crate) fn rename_lineage(&self, table: &Table) -> RenameLineage {
        let latest = self.logs().map(|log| log.catalog()).find(|catalog| Arc::ptr_eq(&catalog.source, &table.source));
        RenameLineage::of(latest.as_ref().map_or(&table.state, |catalog| &catalog.state), &table.name)
    }
}
