//! Turns the drop of a database into a drop of each of its tables, and gives its collation to those made in it.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Ddl, EVERY_TABLE};
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;
use snapflight_core::position::Position;

use super::view::{View, beside, gives_name, has_rows_before, log_mut};
use crate::catalog::constraints::ddl_in_order;
use crate::catalog::positioned::PositionedDdl;
use crate::log::TableLog;

pub fn drop_tables(view: &mut View<'_>, generations: &Generations) {
    let databases: Vec<TableName> = view.tables.keys().filter(|name| name.table == EVERY_TABLE).cloned().collect();
    for database in databases {
        let Some(log) = view.to_mut().tables.remove(&database) else { continue };
        let changes = ddl_in_order(&log, generations);
        for name in tables_of(view, &database.database) {
            inherit_collation(view, &name, &changes, generations);
            for drop in changes.iter().filter(|change| change.ddl.action == Action::Drop) {
                if view.tables.get(&name).is_some_and(|log| may_exist_at(log, &drop.ddl, generations)) {
                    log_mut(view, &name).ddl.push(beside(&drop.ddl, &name, Action::Drop));
                }
            }
        }
    }
}

/// A table that is created with no character set or collation takes the default that its database has then.
fn inherit_collation(view: &mut View<'_>, name: &TableName, of_database: &[PositionedDdl], generations: &Generations) {
    let inherited = |ddl: &Ddl| match &ddl.action {
        Action::Create(created) if created.collation.is_none() && created.constraints.like.is_none() => {
            default_at(of_database, generations.position(ddl.coordinate, ddl.time))
        }
        _ => None,
    };
    let Some(log) = view.tables.get(name).filter(|log| log.ddl.iter().any(|ddl| inherited(ddl).is_some())) else {
        return;
    };
    let with_collation = |ddl: &Arc<Ddl>| {
        let mut ddl = Arc::clone(ddl);
        if let Some(collation) = inherited(&ddl)
            && let Some(created) = Arc::make_mut(&mut ddl).definition_mut()
        {
            created.collation = Some(collation.to_owned());
        }
        ddl
    };
    let changes: Vec<Arc<Ddl>> = log.ddl.iter().map(with_collation).collect();
    log_mut(view, name).ddl = changes.into();
}

fn default_at(of_database: &[PositionedDdl], position: Position) -> Option<&str> {
    let mut default = None;
    for change in of_database.iter().take_while(|change| change.position <= position) {
        default = match change.ddl.definition() {
            Some(stated) if stated.is_conditional => default.or(stated.collation.as_deref()),
            Some(stated) => stated.collation.as_deref(),
            None => None,
        };
    }
    default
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
