//! Gathers the evidence for a file slice's columns and key.

use std::collections::HashMap;
use std::ops::Range;

use snapflight_core::cell::Cell;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::{Action, Column, Fill};
use snapflight_core::name::{same_name, unknown};
use snapflight_core::schema::{BaseColumns, Evidence, Observed, SliceSchema, VersionColumn};
use snapflight_core::wire::Hint;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use crate::catalog::{GUESSED_KEY, KeyBasis, KeyEvidence, PositionedDdl, SliceManifest, Table};
use crate::log::TimeRange;

/// The life of a table between two drops. A table that is created anew owes nothing to the one that had its name.
struct Incarnation {
    /// Which of the schema changes under that name are its own.
    ddl: Range<usize>,
    /// When the table before it was dropped.
    after: Instant,
    /// When it was dropped.
    until: Instant,
}

impl Incarnation {
    fn at(table: &Table, instant: Instant) -> Self {
        let changes = &table.ddl;
        let previous_drop =
            changes.iter().rposition(|change| change.ddl.action == Action::Drop && change.ddl.time <= instant);
        let start = previous_drop.map_or(0, |index| index + 1);
        let own_drop = (start..changes.len()).find(|index| changes[*index].ddl.action == Action::Drop);
        Self {
            ddl: start..own_drop.unwrap_or(changes.len()),
            after: previous_drop.map_or(Instant::MIN, |index| changes[index].ddl.time),
            until: own_drop.map_or(Instant::MAX, |index| changes[index].ddl.time),
        }
    }

    /// How many of its own schema changes are among the first `count` under its name.
    fn own_among_first(&self, count: usize) -> usize {
        count.clamp(self.ddl.start, self.ddl.end) - self.ddl.start
    }

    fn overlaps(&self, times: TimeRange) -> bool {
        times.last > self.after && times.first <= self.until
    }

    fn encloses(&self, times: TimeRange) -> bool {
        times.first > self.after && times.last < self.until
    }
}

/// Works out a file slice's columns. `base_columns` is `None` where the base has no stored rows.
pub fn resolve_schema(table: &Table, manifest: &SliceManifest, base_columns: Option<&[Column]>) -> SliceSchema {
    let incarnation = Incarnation::at(table, manifest.base.usable_from);
    let own_ddl = &table.ddl[incarnation.ddl.clone()];
    let (so_far, later) = own_ddl.split_at(incarnation.own_among_first(manifest.ddl_range.end));
    let changes: Vec<_> = so_far.iter().map(|change| (change.position, &*change.ddl)).collect();

    let settled = incarnation.own_among_first(manifest.ddl_range.start);
    let first_in_force = so_far[..settled].iter().rposition(|change| change.ddl.definition().is_some()).unwrap_or(0);
    let definitions = so_far[first_in_force..].iter().filter_map(|change| change.ddl.definition());
    let defined_columns = definitions.flat_map(|definition| &definition.columns);
    let known_columns: Vec<&Column> = defined_columns.chain(base_columns.unwrap_or_default()).collect();

    let mut schema = SliceSchema::resolve(&Evidence {
        changes: &changes,
        settled,
        before_any_row: so_far.iter().take_while(|change| precedes_every_row(manifest, change)).count(),
        configured_key: table.source.settings.primary_key(&table.name).map_or(&[], Vec::as_slice),
        later: later.iter().find_map(|change| change.ddl.definition()),
        base: base_columns.map(|columns| BaseColumns {
            columns,
            window_start: manifest.base.replay_from,
            window_end: manifest.base.usable_from,
            is_ahead_of_log: table.state.watermark < Some(manifest.base.usable_from),
        }),
        observed: &observed_fields(table, manifest, &incarnation, &known_columns),
    });
    apply_configured_types(table, &mut schema);
    forget_unreadable_fills(&mut schema);
    schema.spread_unknown_values();
    schema
}

/// Whether no row of the file slice was written before a schema change.
fn precedes_every_row(manifest: &SliceManifest, change: &PositionedDdl) -> bool {
    if manifest.stored_base.is_some() {
        return false;
    }
    let replay_from = manifest.base.replay_from;
    if change.ddl.time < replay_from {
        return true;
    }
    let Some(first) = manifest.segments.iter().find(|segment| segment.latest >= replay_from) else { return true };
    // A snapshot's rows share their position with the definition that it found.
    change.position < first.first || (change.position == first.first && matches!(change.ddl.action, Action::Found(_)))
}

/// A column's type in the settings wins over all other evidence.
fn apply_configured_types(table: &Table, schema: &mut SliceSchema) {
    for column in schema.versions.iter_mut().flat_map(|version| &mut version.columns) {
        let declaration = table.source.settings.column_type(&table.name, &column.name);
        if let Some((column_type, digits)) = declaration.and_then(|text| ColumnType::of_declaration(text)) {
            column.column_type = column_type;
            column.digits = digits;
            let field = &mut schema.fields[column.field_id];
            field.column_type = column_type;
            if field.derived.as_ref().is_some_and(|derivation| derivation.conversion.column_type() != column_type) {
                field.derived = None;
                field.fill = Fill::Unknown;
            }
        }
    }
}

/// A default that is no value of its column's type says nothing about older rows.
fn forget_unreadable_fills(schema: &mut SliceSchema) {
    for field in &mut schema.fields {
        if matches!(&field.fill, Fill::Value(text) if Cell::parse(field.column_type, text).is_err()) {
            field.fill = Fill::Unknown;
        }
    }
}

/// The fields of the segments' row images, in the order of their first appearance.
///
/// A segment may also hold events that a snapshot has replaced, or those of another table of the same name. A
/// field that may be only theirs counts if `known_columns` has it, or is empty.
fn observed_fields(
    table: &Table,
    manifest: &SliceManifest,
    incarnation: &Incarnation,
    known_columns: &[&Column],
) -> Vec<Observed> {
    let mut observed: Vec<Observed> = Vec::new();
    let mut index_by_name: HashMap<String, usize> = HashMap::new();
    for positioned in &manifest.segments {
        for field in &positioned.segment.fields {
            let times = field.present.unwrap_or(TimeRange { first: positioned.earliest, last: positioned.latest });
            if !incarnation.overlaps(times) {
                continue;
            }
            let is_surely_own = !positioned.is_divided() && incarnation.encloses(times);
            if !is_surely_own && !may_be_column(&field.name, known_columns) {
                continue;
            }
            let index = *index_by_name.entry(field.name.to_lowercase()).or_insert(observed.len());
            if index == observed.len() {
                let seen = table.value_forms(&field.name).with(field.seen);
                let TimeRange { first, last } = times;
                observed.push(Observed { name: field.name.clone(), hint: field.hint, seen, first, last });
            }
            let merged = &mut observed[index];
            merged.first = merged.first.min(times.first);
            merged.last = merged.last.max(times.last);
            if let Some(later) = field.hint {
                merged.hint = Some(widened_hint(merged.hint, later));
            }
        }
    }
    observed
}

fn may_be_column(name: &str, known_columns: &[&Column]) -> bool {
    known_columns.is_empty() || known_columns.iter().any(|column| same_name(&column.name, name))
}

/// The later hint, with a type that also holds the values of the earlier one where there is such a type.
fn widened_hint(earlier: Option<Hint>, later: Hint) -> Hint {
    let widened = earlier.and_then(|earlier| earlier.column_type.widen(later.column_type));
    Hint { column_type: widened.unwrap_or(later.column_type), ..later }
}

/// A file slice's primary key.
pub struct SliceKey {
    pub field_ids: Vec<usize>,
    pub basis: KeyBasis,
}

/// Fails if the key is declared with a column that the file slice does not have.
pub fn resolve_key(table: &Table, manifest: &SliceManifest, schema: &SliceSchema) -> Result<SliceKey> {
    // A snapshot may date the definition that it found later than its rows.
    let preceding = table.ddl[..manifest.ddl_range.start].last().map(|change| change.ddl.time);
    let from = preceding.map_or(manifest.base.usable_from, |time| time.max(manifest.base.usable_from));
    // A name may pass from one column to another, so it is looked up in the version that it was given for.
    let KeyEvidence { defined_at, is_keyless } = KeyEvidence::of(table, from);
    let first_rows_at = table.ddl.iter().take_while(|change| precedes_every_row(manifest, change)).last();
    let named_at = defined_at.max(first_rows_at.map(|change| change.position)).unwrap_or_default();
    let version = &schema.versions[schema.version_at(named_at)];
    let find = |name: &str| version.find(name).or_else(|| find_column(schema, name));

    let Some(declared) = table.declared_key(from) else {
        return Ok(match find(GUESSED_KEY) {
            _ if table.source.follows_binlog && manifest.stored_base.is_none() => {
                SliceKey { field_ids: Vec::new(), basis: KeyBasis::Bag }
            }
            Some(column) if !is_keyless => SliceKey { field_ids: vec![column.field_id], basis: KeyBasis::Guessed },
            _ => SliceKey { field_ids: Vec::new(), basis: KeyBasis::Missing },
        });
    };
    let mut field_ids = Vec::with_capacity(declared.len());
    for name in declared {
        field_ids.push(find(name).ok_or_else(|| unknown_key_column(schema, name))?.field_id);
    }
    Ok(SliceKey { field_ids, basis: KeyBasis::Declared })
}

/// Finds a column in the first version of the schema that has one of that name.
pub fn find_column<'a>(schema: &'a SliceSchema, name: &str) -> Option<&'a VersionColumn> {
    schema.versions.iter().find_map(|version| version.find(name))
}

fn unknown_key_column(schema: &SliceSchema, name: &str) -> Error {
    let names = schema.fields.iter().map(|field| field.name.as_str());
    let error = unknown(ErrorKind::Unsettled, "key column", name, names);
    error.kind.error(format!("{error}; correct it with --primary-key"))
}
