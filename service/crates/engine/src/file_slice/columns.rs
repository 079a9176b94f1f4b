//! Gathers the evidence for a window's columns and key.

use std::collections::HashMap;
use std::ops::Range;

use snapflight_core::cell::Cell;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Action, Column, Fill};
use snapflight_core::name::{same_name, unknown};
use snapflight_core::schema::{Evidence, Observed, SliceSchema};
use snapflight_core::{ErrorKind, Instant, Result};

use super::SliceManifest;
use crate::export::ExportFiles;
use crate::table::Table;

/// The stretch between two drops. A table that is created anew owes nothing to the one that had its name.
struct Incarnation {
    /// Its share of the table's schema changes.
    ddl: Range<usize>,
    after: Instant,
    until: Instant,
}

impl Incarnation {
    fn of(table: &Table, instant: Instant) -> Self {
        let all = table.ddl.iter().enumerate();
        let drops = all.filter(|(_, (_, ddl))| ddl.action == Action::Drop).map(|(index, (_, ddl))| (index, ddl.time));
        let previous = drops.clone().rfind(|(_, time)| *time <= instant);
        let (start, after) = previous.map_or((0, Instant::MIN), |(index, time)| (index + 1, time));
        let (end, until) = drops.clone().find(|(index, _)| *index >= start).unwrap_or((table.ddl.len(), Instant::MAX));
        Self { ddl: start..end, after, until }
    }
}

pub fn schema(table: &Table, manifest: &SliceManifest, export: Option<&ExportFiles>) -> SliceSchema {
    let incarnation = Incarnation::of(table, manifest.base.usable_from);
    let within = |index: usize| index.clamp(incarnation.ddl.start, incarnation.ddl.end) - incarnation.ddl.start;
    let (changes, later) = table.ddl[incarnation.ddl.clone()].split_at(within(manifest.ddl_through));
    let changes: Vec<_> = changes.iter().map(|(position, ddl)| (*position, &**ddl)).collect();
    let defined = changes.iter().filter_map(|(_, ddl)| ddl.definition()).flat_map(|definition| &definition.columns);
    let known: Vec<&Column> = defined.chain(export.iter().flat_map(|export| &export.columns)).collect();
    let mut schema = SliceSchema::resolve(&Evidence {
        changes: &changes,
        settled: within(manifest.ddl_settled),
        later: later.iter().find_map(|(_, ddl)| ddl.definition()),
        export: export.map(|export| (&export.columns[..], manifest.base.replay_from, manifest.base.usable_from)),
        observed: &observed(table, manifest, &incarnation, &known),
    });
    for column in schema.versions.iter_mut().flat_map(|version| &mut version.columns) {
        let configured = table.source.settings.column_type(&table.name, &column.name);
        if let Some((column_type, digits)) = configured.and_then(|text| ColumnType::of_declaration(text)) {
            (column.column_type, column.digits, schema.fields[column.field_id].column_type) =
                (column_type, digits, column_type);
        }
    }
    for field_id in &mut schema.fields {
        if matches!(&field_id.fill, Fill::Value(text) if Cell::parse(field_id.column_type, text).is_err()) {
            field_id.fill = Fill::Unknown;
        }
    }
    schema
}

/// A segment may also hold events of another table of the same name. A field that may be only theirs counts if the
/// `known` columns have it, or if there are none.
fn observed(table: &Table, manifest: &SliceManifest, incarnation: &Incarnation, known: &[&Column]) -> Vec<Observed> {
    let mut observed: Vec<Observed> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    for positioned in &manifest.segments {
        for field in &positioned.segment.fields {
            let (first, last) = field.present.unwrap_or((positioned.earliest, positioned.latest));
            let is_foreign = last <= incarnation.after || first > incarnation.until;
            let is_own = !positioned.is_cut() && first > incarnation.after && last < incarnation.until;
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
                hint.column_type = merged
                    .hint
                    .and_then(|earlier| earlier.column_type.widen(hint.column_type))
                    .unwrap_or(hint.column_type);
                merged.hint = Some(hint);
            }
        }
    }
    observed
}

pub fn key(table: &Table, manifest: &SliceManifest, schema: &SliceSchema) -> Result<Vec<usize>> {
    let field_id =
        |name: &str| schema.versions.iter().find_map(|version| version.find(name)).map(|column| column.field_id);
    let Some(declared) = table.declared_key(manifest.base.usable_from) else {
        return Ok(field_id("id").into_iter().collect());
    };
    let missing = |name: &str| {
        let error = unknown(
            ErrorKind::Unsettled,
            "key column",
            name,
            schema.fields.iter().map(|field_id| field_id.name.as_str()),
        );
        error.kind.error(format!("{error}; correct it with --primary-key"))
    };
    declared.iter().map(|name| field_id(name).ok_or_else(|| missing(name))).collect()
}
