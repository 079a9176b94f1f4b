//! Collects the names that a table and its columns have had. A mask or an erasure holds under all of them.

use snapflight_core::TableName;
use snapflight_core::ddl::Action;

use super::resolution::folded_names;
use crate::log::State;

pub struct RenameLineage {
    /// The table's own name, and then those that renames link it to.
    pub tables: Vec<TableName>,
    /// The column renames of all those tables, in lower case.
    column_renames: Vec<Rename<String>>,
}

struct Rename<Name> {
    old: Name,
    new: Name,
}

impl RenameLineage {
    pub fn of(state: &State, name: &TableName) -> Self {
        let mut table_renames = Vec::new();
        for ddl in state.tables.values().flat_map(|log| &log.ddl) {
            if let Action::RenamedFrom(old, ..) = &ddl.action {
                table_renames.push(Rename { old: old.clone(), new: ddl.table.clone() });
            }
        }
        let folded = folded_names(state);
        if folded.is_proven {
            table_renames.extend(folded.stored.into_iter().map(|(old, new)| Rename { old, new }));
        }
        let tables = linked_names(name.clone(), &table_renames);

        let column_renames = tables
            .iter()
            .filter_map(|table| state.tables.get(table))
            .flat_map(|log| &log.ddl)
            .filter_map(|ddl| ddl.definition())
            .flat_map(|definition| &definition.renamed)
            .map(|rename| Rename { old: rename.old.to_lowercase(), new: rename.new.to_lowercase() })
            .collect();
        Self { tables, column_renames }
    }

    /// Every name that a column has had, in lower case, starting with the given one.
    pub fn names_of(&self, column: &str) -> Vec<String> {
        linked_names(column.to_lowercase(), &self.column_renames)
    }
}

/// `start`, and every name that a chain of renames in either direction leads to.
fn linked_names<Name: Clone + PartialEq>(start: Name, renames: &[Rename<Name>]) -> Vec<Name> {
    let mut found = vec![start];
    while let Some(next) = renames.iter().find_map(|rename| rename.leads_beyond(&found)) {
        found.push(next.clone());
    }
    found
}

impl<Name: PartialEq> Rename<Name> {
    /// The rename's other name, if exactly one of its two is among `known`.
    fn leads_beyond(&self, known: &[Name]) -> Option<&Name> {
        match (known.contains(&self.old), known.contains(&self.new)) {
            (true, false) => Some(&self.new),
            (false, true) => Some(&self.old),
            _ => None,
        }
    }
}
