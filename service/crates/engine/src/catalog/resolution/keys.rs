//! Gives a table with no primary key a unique key of `NOT NULL` columns, or else none.
//!
//! Debezium reports the first unique key as the primary one even if it allows nulls, and even after it was dropped.

use std::collections::BTreeSet;
use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Ddl, Definition, same_columns};
use snapflight_core::generation::Generations;

use super::view::{View, log_mut};
use crate::catalog::constraints::{ConstraintLog, Step};
use crate::log::State;

pub fn settle_unique_keys(view: &mut View<'_>, generations: &Generations) {
    let mut settled = Vec::new();
    for name in tables_without_primary_key(view) {
        let steps = ConstraintLog::new(view, generations).steps(name);
        settled.extend(with_settled_keys(&steps, name).map(|ddl| (name.clone(), ddl)));
    }
    for (name, ddl) in settled {
        log_mut(view, &name).ddl = ddl.into();
    }
}

/// The tables that may have had no primary key at some time, and those that were renamed or copied from them.
fn tables_without_primary_key(state: &State) -> BTreeSet<&TableName> {
    let all = || state.tables.values().flat_map(|log| &log.ddl);
    let mut found: BTreeSet<&TableName> = all().filter(|ddl| shows_no_primary_key(ddl)).map(|ddl| &ddl.table).collect();
    let mut known = 0;
    while known < found.len() {
        known = found.len();
        for ddl in all() {
            if origin(ddl).is_some_and(|origin| found.contains(origin)) {
                found.insert(&ddl.table);
            }
        }
    }
    found
}

fn shows_no_primary_key(ddl: &Ddl) -> bool {
    let Some(changes) = ddl.constraint_changes().filter(|changes| !changes.adds_primary_key) else { return false };
    let reports_other_key = |definition: &Definition| {
        definition.is_keyless || changes.unique_keys.iter().any(|key| same_columns(&key.columns, &definition.key))
    };
    changes.drops_primary_key || ddl.definition().is_some_and(reports_other_key)
}

fn origin(ddl: &Ddl) -> Option<&TableName> {
    match &ddl.action {
        Action::RenamedFrom(old, _) => Some(old),
        _ => ddl.constraint_changes()?.like.as_ref(),
    }
}

/// The table's own schema changes with the keys of `steps`, or `None` if they have those already.
fn with_settled_keys(steps: &[Step], name: &TableName) -> Option<Vec<Arc<Ddl>>> {
    let mut settled: Vec<Arc<Ddl>> = Vec::new();
    let mut has_changed = false;
    for Step { change, constraints } in steps.iter().filter(|step| step.change.ddl.table == *name) {
        let in_force = change.ddl.definition().or_else(|| settled.iter().rev().find_map(|ddl| ddl.definition()));
        let outdated = in_force.filter(|definition| !same_columns(&definition.key, &constraints.key));
        let mut ddl = Arc::clone(&change.ddl);
        if let Some(outdated) = outdated
            && let Some(changes) = change.ddl.constraint_changes()
        {
            let ddl = Arc::make_mut(&mut ddl);
            if ddl.definition().is_none() {
                let columns = outdated.columns.clone();
                ddl.action =
                    Action::Alter(Definition { columns, constraints: changes.clone(), ..Definition::default() });
            }
            let definition = ddl.definition_mut()?;
            definition.key.clone_from(&constraints.key);
            definition.is_keyless = constraints.key.is_empty();
            has_changed = true;
        }
        settled.push(ddl);
    }
    has_changed.then_some(settled)
}
