//! Joins the parts of a `RENAME TABLE`, which Debezium sends as one event each.
//!
//! In `RENAME TABLE a TO tmp, b TO a, tmp TO b`, a table only passes through the name `tmp`, and `b` gets the rows of `a`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;

use super::view::{View, beside, has_rows_before, is_same_statement, log_mut};
use crate::catalog::constraints::ddl_in_order;
use crate::log::TableLog;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rename {
    old: TableName,
    new: TableName,
}

/// The renames of one statement, and any one of its changes.
struct RenameStatement {
    ddl: Arc<Ddl>,
    renames: BTreeSet<Rename>,
}

pub fn skip_passing_names(view: &mut View<'_>, generations: &Generations) {
    let mut statements: BTreeMap<Position, RenameStatement> = BTreeMap::new();
    for ddl in view.tables.values().flat_map(|log| &log.ddl) {
        if let Action::RenamedFrom(old, _) = &ddl.action {
            let statement = statements.entry(generations.position(ddl.coordinate, ddl.time));
            let statement =
                statement.or_insert_with(|| RenameStatement { ddl: Arc::clone(ddl), renames: BTreeSet::new() });
            statement.renames.insert(Rename { old: old.clone(), new: ddl.table.clone() });
        }
    }
    for statement in statements.into_values().filter(|statement| statement.renames.len() > 1) {
        statement.resolve(view, generations);
    }
}

impl RenameStatement {
    fn resolve(&self, view: &mut View<'_>, generations: &Generations) {
        let given_up: BTreeSet<&TableName> = self.renames.iter().map(|rename| &rename.old).collect();
        let taken: BTreeSet<&TableName> = self.renames.iter().map(|rename| &rename.new).collect();
        let uses_a_name_twice = given_up.len() < self.renames.len() || taken.len() < self.renames.len();
        if uses_a_name_twice {
            // The order of the parts is not stored, and here it decides which rows went where.
            taken.into_iter().for_each(|name| self.set_source(view, name, None));
            return;
        }
        let is_passing =
            |name: &&TableName| view.tables.get(*name).is_some_and(|log| self.passes_through(log, generations));
        let passing: BTreeSet<&TableName> = taken.intersection(&given_up).copied().filter(is_passing).collect();
        for rename in
            self.renames.iter().filter(|rename| passing.contains(&rename.old) && !passing.contains(&rename.new))
        {
            let earlier_name = |name: &&TableName| Some(&self.renames.iter().find(|other| other.new == **name)?.old);
            let mut names = std::iter::successors(Some(&rename.old), earlier_name).take(self.renames.len());
            self.set_source(view, &rename.new, names.find(|name| !passing.contains(name)));
        }
        for name in passing {
            log_mut(view, name).ddl.retain(|ddl| !is_same_statement(ddl, &self.ddl));
        }
    }

    /// Whether a name that the statement both took and gave up was free before it.
    fn passes_through(&self, log: &TableLog, generations: &Generations) -> bool {
        let position = generations.position(self.ddl.coordinate, self.ddl.time);
        if let Some(last) = ddl_in_order(log, generations).iter().rfind(|change| change.position < position) {
            return last.ddl.action == Action::Drop;
        }
        let first_to_arrive = log.ddl.iter().find(|ddl| is_same_statement(ddl, &self.ddl));
        first_to_arrive.is_some_and(|ddl| ddl.action != Action::Drop) && !has_rows_before(log, self.ddl.time)
    }

    /// Says whose rows a table took. With no source, they are not known.
    fn set_source(&self, view: &mut View<'_>, name: &TableName, source: Option<&TableName>) {
        for ddl in log_mut(view, name).ddl.iter_mut().filter(|ddl| is_same_statement(ddl, &self.ddl)) {
            let Action::RenamedFrom(_, definition) = ddl.action.clone() else { continue };
            let action = match source {
                Some(source) => Action::RenamedFrom(source.clone(), definition),
                None => Action::Replace(definition),
            };
            *ddl = beside(ddl, name, action);
        }
    }
}
