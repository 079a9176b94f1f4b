//! Says what a `CREATE TABLE` means for a table that the log shows to exist already.

use std::sync::Arc;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Ddl, Definition};
use snapflight_core::generation::Generations;
use snapflight_core::name::same_name;

use super::view::{View, beside, gives_name, has_rows_before, log_mut};
use crate::catalog::constraints::ddl_in_order;
use crate::log::TableLog;

pub fn settle_repeats(view: &mut View<'_>, generations: &Generations) {
    let mut settled: Vec<(TableName, Vec<Arc<Ddl>>)> = Vec::new();
    for (name, log) in view.tables.iter().filter(|(_, log)| may_repeat_creation(log)) {
        settled.extend(without_repeats(log, generations).map(|ddl| (name.clone(), ddl)));
    }
    for (name, ddl) in settled {
        log_mut(view, &name).ddl = ddl.into();
    }
}

fn may_repeat_creation(log: &TableLog) -> bool {
    let beginnings = log.ddl.iter().filter(|ddl| gives_name(&ddl.action)).count();
    log.ddl.iter().any(|ddl| matches!(&ddl.action, Action::Create(created) if beginnings > 1 || created.is_conditional))
}

/// The table's schema changes, or `None` if they can stay as they are.
fn without_repeats(log: &TableLog, generations: &Generations) -> Option<Vec<Arc<Ddl>>> {
    let changes = ddl_in_order(log, generations);
    let mut settled = Vec::new();
    let mut has_repeat = false;
    let mut in_force = None;
    for (index, change) in changes.iter().enumerate() {
        let ddl = &change.ddl;
        let exists =
            match changes[..index].iter().rfind(|earlier| !matches!(earlier.ddl.action, Action::NotUnderstood(_))) {
                Some(last) => last.ddl.action != Action::Drop && last.position < change.position,
                None => false,
            };
        match &ddl.action {
            Action::Create(created)
                if created.is_conditional && (exists || (index == 0 && has_rows_before(log, ddl.time))) =>
            {
                has_repeat = true;
                // The statement did nothing, but Debezium takes over the definition and labels later events by it.
                let has_later_events = log.segments.latest() >= Some(ddl.time);
                if has_later_events && in_force.is_some_and(|actual| !has_same_columns(actual, created)) {
                    let statement = "CREATE TABLE IF NOT EXISTS, whose other columns Debezium took for the table's";
                    settled.push(beside(ddl, &ddl.table, Action::NotUnderstood(statement.into())));
                }
                continue;
            }
            // The statement would have failed if the table had not been dropped. Older formats lack `is_conditional`.
            Action::Create(created) if exists && created.columns.iter().all(|column| column.declared.is_some()) => {
                has_repeat = true;
                settled.push(beside(ddl, &ddl.table, Action::Drop));
            }
            _ => {}
        }
        in_force = ddl.definition().or(in_force);
        settled.push(Arc::clone(ddl));
    }
    has_repeat.then_some(settled)
}

fn has_same_columns(left: &Definition, right: &Definition) -> bool {
    left.columns.len() == right.columns.len()
        && left.columns.iter().zip(&right.columns).all(|(left, right)| {
            same_name(&left.name, &right.name) && left.column_type == right.column_type && left.digits == right.digits
        })
}
