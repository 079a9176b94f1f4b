//! Gives a table that has no definition in the log the one that a schema dump has for it.

use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::ddl::{Action, Ddl, Definition, has_name};
use snapflight_core::name::same_name;
use snapflight_core::position::Coordinate;

use super::view::{View, log_mut};
use crate::log::TableLog;
use crate::source::ddl::SchemaDump;

pub fn define_tables(view: &mut View<'_>, dump: &SchemaDump) {
    if dump.is_empty() {
        return;
    }
    let mut definitions = Vec::new();
    for (name, log) in view.tables.iter().filter(|(_, log)| is_one_undefined_table(log)) {
        if let Some(time) = first_sign(log)
            && let Some(definition) = dump.definition(name)
        {
            // An `Alter` says nothing of the table's rows, and the blank coordinate puts it ahead of every event.
            let action = Action::Alter(without_passing_columns(definition, log));
            definitions.push(Ddl { table: name.clone(), coordinate: Coordinate::default(), time, action });
        }
    }
    for ddl in definitions {
        let log = log_mut(view, &ddl.table);
        log.ddl.insert(0, Arc::new(ddl));
    }
}

/// Whether the log has no definition of the table, and does not show its name passing to another.
fn is_one_undefined_table(log: &TableLog) -> bool {
    log.ddl
        .iter()
        .all(|ddl| ddl.definition().is_none() && !matches!(ddl.action, Action::Drop | Action::RenamedFrom(..)))
}

fn first_sign(log: &TableLog) -> Option<Instant> {
    let events = log.segments.iter().map(|segment| segment.earliest());
    events.chain(log.exports.iter().map(|exported| exported.export.started)).min()
}

/// A dump shows one moment. It does not speak for a column that some events lack, which was added or dropped since.
fn without_passing_columns(mut definition: Definition, log: &TableLog) -> Definition {
    let is_in_every_event = |name: &str| {
        let mut with_rows = log.segments.iter().filter(|segment| !segment.fields.is_empty());
        with_rows
            .all(|segment| segment.fields.iter().any(|field| same_name(&field.name, name) && field.present.is_none()))
    };
    definition.columns.retain(|column| has_name(&definition.key, &column.name) || is_in_every_event(&column.name));
    definition
}
