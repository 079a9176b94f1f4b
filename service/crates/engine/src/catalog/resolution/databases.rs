//! Turns the drop of a database into a drop of each of its tables.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Ddl, EVERY_TABLE};
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;

use super::view::{View, beside, gives_name, has_rows_before, log_mut};
use crate::catalog::constraints::ddl_in_order;
use crate::log::TableLog;

pub fn drop_tables(view: &mut View<'_>, generations: &Generations) {
    let databases: Vec<TableName> = view.tables.keys().filter(|name| name.table == EVERY_TABLE).cloned().collect();
    for database in databases {
        let Some(drops) = view.to_mut().tables.remove(&database) else { continue };
        for name in tables_of(view, &database.database) {
            for drop in ddl_in_order(&drops, generations) {
                if view.tables.get(&name).is_some_and(|log| may_exist_at(log, &drop.ddl, generations)) {
                    log_mut(view, &name).ddl.push(beside(&drop.ddl, &name, Action::Drop));
                }
            }
        }
    }
}

/// A server that folds names accepts the database's in any letter case.
fn tables_of(view: &View<'_>, database: &str) -> Vec<TableName> {
    let tables = || view.tables.keys().filter(|name| name.table != EVERY_TABLE);
    let exact: Vec<TableName> = tables().filter(|name| name.database == database).cloned().collect();
    if !exact.is_empty() {
        return exact;
    }
    tables().filter(|name| same_name(&name.database, database)).cloned().collect()
}

fn may_exist_at(log: &TableLog, drop: &Arc<Ddl>, generations: &Generations) -> bool {
    let position = generations.position(drop.coordinate, drop.time);
    let changes = ddl_in_order(log, generations);
    if let Some(last) = changes.iter().rfind(|change| change.position <= position) {
        return last.ddl.action != Action::Drop;
    }
    let is_made_later = changes.first().is_some_and(|first| gives_name(&first.ddl.action));
    !is_made_later || has_rows_before(log, drop.time)
}
