//! Follows columns through their renames between two offsets of a stream, which has only the later names.

use std::sync::Arc;

use snapflight_core::ddl::Ddl;
use snapflight_core::name::same_name;
use snapflight_core::position::ReadBound;
use snapflight_core::schema::VersionColumn;

use crate::catalog::{PositionedDdl, Table};
use crate::read::epoch::SchemaEpoch;

/// The statements between the offsets, in log order. It is empty if none of them renames a column.
#[derive(Default)]
pub(super) struct Renames(Vec<Arc<Ddl>>);

impl Renames {
    /// Each table is at the version of the log that its bound is read in.
    pub fn between(old_table: &Table, from: ReadBound, table: &Table, to: ReadBound) -> Self {
        let renames_column = |ddl: &Ddl| ddl.definition().is_some_and(|after| !after.renamed.is_empty());
        if !table.ddl.iter().any(|change| renames_column(&change.ddl)) {
            return Self::default();
        }
        let was_read = |ddl: &Ddl| {
            old_table
                .ddl
                .iter()
                .any(|old| has_run(old, from) && old.ddl.coordinate == ddl.coordinate && old.ddl.time == ddl.time)
        };
        let statements = table.ddl.iter().filter(|change| has_run(change, to) && !was_read(&change.ddl));
        let statements: Vec<Arc<Ddl>> = statements.map(|change| Arc::clone(&change.ddl)).collect();
        if statements.iter().any(|ddl| renames_column(ddl)) { Self(statements) } else { Self::default() }
    }

    /// Gives the columns of an epoch at the earlier offset their later names.
    ///
    /// A dropped column keeps its name unless a renamed one has taken it. If a column of that name is added again, a
    /// consumer still holds the old values, and the stream must replace those.
    pub fn applied_to(&self, epoch: SchemaEpoch) -> SchemaEpoch {
        if self.0.is_empty() {
            return epoch;
        }
        let later_names: Vec<Option<&str>> = epoch.columns.iter().map(|column| self.later_name(&column.name)).collect();
        let is_taken = |name: &str| later_names.iter().flatten().any(|later| same_name(later, name));
        let mut columns = Vec::new();
        for (column, later_name) in epoch.columns.iter().zip(&later_names) {
            match later_name {
                Some(name) => columns.push(VersionColumn { name: (*name).to_owned(), ..column.clone() }),
                None if is_taken(&column.name) => {}
                None => columns.push(column.clone()),
            }
        }
        SchemaEpoch { columns: columns.into(), ..epoch }
    }

    /// The name of a column after all of the statements. `None` if one of them dropped it.
    fn later_name<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        let mut definitions = self.0.iter().filter_map(|ddl| ddl.definition());
        definitions.try_fold(name, |name, after| after.name_after(name))
    }
}

fn has_run(change: &PositionedDdl, bound: ReadBound) -> bool {
    change.ddl.time <= bound.at && bound.before.is_none_or(|before| change.position < before.position)
}
