//! Works out a table's columns over one window, from its schema changes, its export and its events.
//!
//! A *slot* is one column's storage for the whole window: it keeps its values through renames, and has the widest
//! kind that the column takes. A *version* maps the names of some stretch of the log to slots.

use crate::Instant;
use crate::column_type::{ColumnType, WIDEST_DECIMAL};
use crate::ddl::{Action, Column, Ddl, Definition, Fill};
use crate::name::{position_of, same_name};
use crate::position::Position;
use crate::wire::{Hint, ValueForms};

/// A field of the events' row images.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Observed {
    pub name: String,
    pub hint: Option<Hint>,
    pub seen: ValueForms,
    /// The times of the first and the last event that had it.
    pub first: Instant,
    pub last: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaField {
    /// The column's last name in the window.
    pub name: String,
    pub column_type: ColumnType,
    /// Which of the export's columns holds it.
    pub exported: Option<usize>,
    /// The value in rows written before the column existed.
    pub fill: Fill,
    /// For a column that only events reveal: when it first appears.
    pub appears: Option<Instant>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VersionColumn {
    pub name: String,
    pub field_id: usize,
    pub column_type: ColumnType,
    pub digits: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaVersion {
    /// The schema change that began it, with its source time. The first version has none.
    pub begins: Option<(Position, Instant)>,
    pub columns: Vec<VersionColumn>,
}

impl SchemaVersion {
    pub fn find(&self, name: &str) -> Option<&VersionColumn> {
        position_of(name, self.columns.iter().map(|column| column.name.as_str())).map(|index| &self.columns[index])
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SliceSchema {
    pub fields: Vec<SchemaField>,
    pub versions: Vec<SchemaVersion>,
}

/// Everything that says what a window's columns are.
pub struct Evidence<'a> {
    /// The table's schema changes in log order, through the end of the window.
    pub changes: &'a [(Position, &'a Ddl)],
    /// How many of `changes` precede every event of the window.
    pub settled: usize,
    /// The first definition after the window, which can still sharpen an export's bare types.
    pub later: Option<&'a Definition>,
    /// The export's columns, with the earliest and the latest instant that it may show.
    pub export: Option<(&'a [Column], Instant, Instant)>,
    pub observed: &'a [Observed],
}

type Defined<'a> = (Position, &'a Ddl, &'a Definition);

impl SliceSchema {
    pub fn resolve(evidence: &Evidence<'_>) -> Self {
        let defined =
            |changes: &[(Position, &'_ Ddl)]| changes.iter().filter(|(_, ddl)| ddl.definition().is_some()).count();
        let all = evidence.changes.iter().filter_map(|(position, ddl)| Some((*position, *ddl, ddl.definition()?)));
        let in_force = defined(&evidence.changes[..evidence.settled]).saturating_sub(1);
        let mut changes: Vec<Defined<'_>> = all.skip(in_force).collect();
        let mut schema = Self::default();
        let mut anchor = None;
        if let Some((exported, earliest, latest)) = evidence.export {
            anchor = version_exported(&changes, exported, earliest, latest);
            if anchor.is_none() {
                let before = changes.iter().take_while(|(_, ddl, _)| ddl.time <= latest).count();
                let nearest = changes.get(before.saturating_sub(1)).map(|change| change.2).or(evidence.later);
                let columns = exported.iter().map(|column| sharpened(column, nearest, evidence.observed)).collect();
                schema.add_version(None, &Definition { columns, key: vec![], renamed: vec![], dropped: vec![] }, false);
                changes.drain(..before);
            }
        }
        for (position, ddl, definition) in changes {
            let begins = (!schema.versions.is_empty()).then_some((position, ddl.time));
            schema.add_version(begins, definition, matches!(ddl.action, Action::Found(_)));
        }
        if schema.versions.is_empty() {
            schema.versions.push(SchemaVersion { begins: None, columns: Vec::new() });
        }
        if let Some((exported, ..)) = evidence.export {
            for column in &schema.versions[anchor.unwrap_or(0)].columns {
                schema.fields[column.field_id].exported =
                    position_of(&column.name, exported.iter().map(|c| c.name.as_str()));
            }
        }
        schema.add_observed(evidence.observed, evidence.export.map(|(.., latest)| latest));
        schema
    }

    /// `found` says that the definition was only come across, so that nobody saw its new columns being added.
    fn add_version(&mut self, begins: Option<(Position, Instant)>, definition: &Definition, found: bool) {
        let mut columns = Vec::new();
        for column in &definition.columns {
            let earlier = self.versions.last().and_then(|previous| previous.find(name_before(definition, column)?));
            let kept = earlier.and_then(|earlier| {
                Some((earlier.field_id, self.fields[earlier.field_id].column_type.widen(column.column_type)?))
            });
            let field_id = match kept {
                Some((field_id, column_type)) => {
                    (self.fields[field_id].column_type, self.fields[field_id].name) =
                        (column_type, column.name.clone());
                    field_id
                }
                None => {
                    let fill = match () {
                        () if self.versions.is_empty() => Fill::Null,
                        () if earlier.is_some() || found => Fill::Unknown,
                        () => column.fill.clone(),
                    };
                    self.fields.push(SchemaField {
                        name: column.name.clone(),
                        column_type: column.column_type,
                        exported: None,
                        fill,
                        appears: None,
                    });
                    self.fields.len() - 1
                }
            };
            columns.push(VersionColumn {
                name: column.name.clone(),
                field_id,
                column_type: column.column_type,
                digits: column.digits,
            });
        }
        self.versions.push(SchemaVersion { begins, columns });
    }

    /// Adds the fields that no definition names.
    fn add_observed(&mut self, observed: &[Observed], exported_by: Option<Instant>) {
        let first_event = observed.iter().map(|field| field.first).min();
        for field in observed {
            let gone_by_export = exported_by.is_some_and(|latest| field.last < latest);
            if gone_by_export || self.versions.iter().any(|version| version.find(&field.name).is_some()) {
                continue;
            }
            let column_type = field.hint.map_or_else(|| inferred(field.seen), |hint| hint.column_type);
            let original = exported_by.is_none() && Some(field.first) == first_event;
            let fill = if exported_by.is_some() { Fill::Unknown } else { Fill::Null };
            let appears = (!original).then_some(field.first);
            self.fields.push(SchemaField { name: field.name.clone(), column_type, exported: None, fill, appears });
            let named =
                VersionColumn { name: field.name.clone(), field_id: self.fields.len() - 1, column_type, digits: None };
            self.versions.iter_mut().for_each(|version| version.columns.push(named.clone()));
        }
    }

    /// The version under which an event at `position` was written.
    pub fn version_at(&self, position: Position) -> usize {
        self.versions[1..].partition_point(|version| version.begins.is_some_and(|(begins, _)| begins <= position))
    }

    /// The columns that exist at `instant`, under the version then in force.
    pub fn columns_at(&self, version: usize, instant: Instant) -> impl Iterator<Item = &VersionColumn> {
        let exists = move |column: &&VersionColumn| {
            self.fields[column.field_id].appears.is_none_or(|appears| appears <= instant)
        };
        self.versions[version].columns.iter().filter(exists)
    }
}

/// The latest version that the export can show, judged by its column names.
fn version_exported(changes: &[Defined<'_>], exported: &[Column], earliest: Instant, latest: Instant) -> Option<usize> {
    let oldest = changes.iter().take_while(|(_, ddl, _)| ddl.time < earliest).count().saturating_sub(1);
    let newest = changes.iter().take_while(|(_, ddl, _)| ddl.time <= latest).count();
    (oldest..newest).rev().find(|index| {
        let columns = &changes[*index].2.columns;
        let is_exported = |column: &Column| exported.iter().any(|other| same_name(&other.name, &column.name));
        exported.is_empty() || (columns.len() == exported.len() && columns.iter().all(is_exported))
    })
}

/// The name that a column had before the change, or `None` if the change made it anew.
fn name_before<'a>(definition: &'a Definition, column: &'a Column) -> Option<&'a str> {
    if let Some((old, _)) = definition.renamed.iter().find(|(_, new)| same_name(new, &column.name)) {
        return Some(old);
    }
    let mut vacated = definition.dropped.iter().chain(definition.renamed.iter().map(|(old, _)| old));
    (!vacated.any(|name| same_name(name, &column.name))).then_some(&column.name)
}

/// An export gives bare types. A definition or a Connect schema that agrees with it gives the rest.
fn sharpened(column: &Column, definition: Option<&Definition>, observed: &[Observed]) -> Column {
    let open_decimal = matches!(column.column_type, ColumnType::Decimal(..)) && column.digits.is_none();
    let agrees = |column_type: ColumnType| match (column.column_type, column_type) {
        (ColumnType::Decimal(_, scale), ColumnType::Decimal(_, other)) => open_decimal || scale == other,
        (ColumnType::Int32, ColumnType::Int64) => true,
        (exported, column_type) => exported == column_type,
    };
    let mut defined = definition.iter().flat_map(|definition| &definition.columns);
    if let Some(defined) = defined.find(|other| same_name(&other.name, &column.name) && agrees(other.column_type)) {
        let column_type = if open_decimal {
            defined.column_type
        } else {
            defined.column_type.widen(column.column_type).unwrap_or(defined.column_type)
        };
        return Column { column_type, digits: defined.digits, ..column.clone() };
    }
    let hint = observed.iter().find(|field| same_name(&field.name, &column.name)).and_then(|field| field.hint);
    match (column.column_type, hint.map(|hint| hint.column_type)) {
        (_, Some(column_type @ ColumnType::Decimal(_, scale))) if open_decimal => {
            Column { column_type, digits: Some(scale), ..column.clone() }
        }
        (ColumnType::Decimal(..), Some(column_type @ ColumnType::Decimal(..)))
        | (ColumnType::Int32, Some(column_type @ ColumnType::Int64)) => Column {
            column_type: column.column_type.widen(column_type).unwrap_or(column.column_type),
            ..column.clone()
        },
        _ => column.clone(),
    }
}

/// The kind that holds a field's values as they are, when nothing says what they mean.
fn inferred(seen: ValueForms) -> ColumnType {
    match () {
        () if seen.has(ValueForms::STRING) => ColumnType::Text,
        () if seen.has(ValueForms::OBJECT) => ColumnType::Json,
        () if seen.has(ValueForms::LONG_NUMBER) => WIDEST_DECIMAL,
        () if seen.has(ValueForms::FRACTION) => ColumnType::Double,
        () if seen.has(ValueForms::INTEGER) => ColumnType::Int64,
        () => ColumnType::Text,
    }
}
