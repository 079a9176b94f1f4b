//! Gathers the evidence for a window's columns and key.

use std::collections::HashMap;
use std::ops::Range;

use snapflight_core::cell::Cell;
use snapflight_core::ddl::{Action, Column, Fill};
use snapflight_core::kind::Kind;
use snapflight_core::name::{same_name, unknown};
use snapflight_core::schema::{Evidence, Observed, WindowSchema};
use snapflight_core::{ErrorKind, Instant, Result};

use super::Extent;
use crate::export::ExportFiles;
use crate::table::Table;

/// The stretch between two drops. A table that is created anew owes nothing to the one that had its name.
struct Life {
    /// Its share of the table's schema changes.
    ddl: Range<usize>,
    after: Instant,
    until: Instant,
}

impl Life {
    fn of(table: &Table, instant: Instant) -> Self {
        let all = table.ddl.iter().enumerate();
        let drops = all.filter(|(_, (_, ddl))| ddl.action == Action::Drop).map(|(index, (_, ddl))| (index, ddl.time));
        let previous = drops.clone().rfind(|(_, time)| *time <= instant);
        let (start, after) = previous.map_or((0, Instant::MIN), |(index, time)| (index + 1, time));
        let (end, until) = drops.clone().find(|(index, _)| *index >= start).unwrap_or((table.ddl.len(), Instant::MAX));
        Self { ddl: start..end, after, until }
    }
}

pub fn schema(table: &Table, extent: &Extent, export: Option<&ExportFiles>) -> WindowSchema {
    let life = Life::of(table, extent.base.usable_from);
    let within = |index: usize| index.clamp(life.ddl.start, life.ddl.end) - life.ddl.start;
    let (changes, later) = table.ddl[life.ddl.clone()].split_at(within(extent.ddl_through));
    let changes: Vec<_> = changes.iter().map(|(position, ddl)| (*position, &**ddl)).collect();
    let defined = changes.iter().filter_map(|(_, ddl)| ddl.definition()).flat_map(|definition| &definition.columns);
    let known: Vec<&Column> = defined.chain(export.iter().flat_map(|export| &export.columns)).collect();
    let mut schema = WindowSchema::resolve(&Evidence {
        changes: &changes,
        settled: within(extent.ddl_settled),
        later: later.iter().find_map(|(_, ddl)| ddl.definition()),
        export: export.map(|export| (&export.columns[..], extent.base.replay_from, extent.base.usable_from)),
        observed: &observed(table, extent, &life, &known),
    });
    for column in schema.versions.iter_mut().flat_map(|version| &mut version.columns) {
        let configured = table.source.settings.column_type(&table.name, &column.name);
        if let Some((kind, digits)) = configured.and_then(|text| Kind::of_declaration(text)) {
            (column.kind, column.digits, schema.slots[column.slot].kind) = (kind, digits, kind);
        }
    }
    for slot in &mut schema.slots {
        if matches!(&slot.fill, Fill::Value(text) if Cell::parse(slot.kind, text).is_err()) {
            slot.fill = Fill::Unknown;
        }
    }
    schema
}

/// A segment may also hold events of another table of the same name. A field that may be only theirs counts if the
/// `known` columns have it, or if there are none.
fn observed(table: &Table, extent: &Extent, life: &Life, known: &[&Column]) -> Vec<Observed> {
    let mut observed: Vec<Observed> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    for placed in &extent.segments {
        for field in &placed.segment.fields {
            let (first, last) = field.present.unwrap_or((placed.earliest, placed.latest));
            let is_foreign = last <= life.after || first > life.until;
            let is_own = !placed.is_cut() && first > life.after && last < life.until;
            let is_known = || known.is_empty() || known.iter().any(|column| same_name(&column.name, &field.name));
            if is_foreign || !(is_own || is_known()) {
                continue;
            }
            let place = *places.entry(field.name.to_lowercase()).or_insert_with_key(|name| {
                let seen = table.seen.get(name).copied().unwrap_or_default().with(field.seen);
                observed.push(Observed { name: field.name.clone(), hint: field.hint, seen, first, last });
                observed.len() - 1
            });
            let merged = &mut observed[place];
            (merged.first, merged.last) = (merged.first.min(first), merged.last.max(last));
            if let Some(mut hint) = field.hint {
                hint.kind = merged.hint.and_then(|earlier| earlier.kind.widen(hint.kind)).unwrap_or(hint.kind);
                merged.hint = Some(hint);
            }
        }
    }
    observed
}

pub fn key(table: &Table, extent: &Extent, schema: &WindowSchema) -> Result<Vec<usize>> {
    let slot = |name: &str| schema.versions.iter().find_map(|version| version.find(name)).map(|column| column.slot);
    let Some(declared) = table.declared_key(extent.base.usable_from) else {
        return Ok(slot("id").into_iter().collect());
    };
    let missing = |name: &str| {
        let error =
            unknown(ErrorKind::Unsettled, "key column", name, schema.slots.iter().map(|slot| slot.name.as_str()));
        error.kind.error(format!("{error}; correct it with --primary-key"))
    };
    declared.iter().map(|name| slot(name).ok_or_else(|| missing(name))).collect()
}
