//! The schema of a whole file slice, built by following each column through the schema changes.

use super::evidence::{Evidence, LoggedDefinition, Observed};
use super::export::ExportSchema;
use super::version::{SchemaVersion, VersionColumn};
use crate::column_type::ColumnType;
use crate::ddl::{Column, Definition, Fill};
use crate::instant::Instant;
use crate::name::same_name;
use crate::position::Position;

/// The storage of one column for a whole file slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchemaField {
    /// The column's last name in the file slice.
    pub name: String,
    /// A type that holds the column's values under every version.
    pub column_type: ColumnType,
    /// The index of the export's column that holds the field.
    pub exported: Option<usize>,
    /// The value in rows that were written before the column existed.
    pub fill: Fill,
    /// When the column first appears, if only events reveal it and it may not have been there from the start.
    pub appears: Option<Instant>,
}

/// Every column that a table has within one file slice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SliceSchema {
    /// A field's id is its index here.
    pub fields: Vec<SchemaField>,
    /// The versions in log order. A resolved schema has at least one.
    pub versions: Vec<SchemaVersion>,
}

impl SliceSchema {
    /// Works out the schema. Definitions count for most, then the export's columns, and then the events' fields.
    pub fn resolve(evidence: &Evidence<'_>) -> Self {
        let definitions = evidence.definitions();
        let export = ExportSchema::of(evidence);
        let mut schema = match &export {
            Some(export) => Self::from_export(export, &definitions, evidence),
            None => Self::from_definitions(&definitions),
        };
        schema.add_observed(evidence.observed, export.as_ref());
        schema
    }

    /// One version for each definition, or a single empty one if there are none.
    fn from_definitions(definitions: &[LoggedDefinition<'_>]) -> Self {
        let Some((first, later)) = definitions.split_first() else {
            return Self { fields: Vec::new(), versions: vec![SchemaVersion { begins: None, columns: Vec::new() }] };
        };
        Self::starting_with(first.definition, later)
    }

    fn from_export(export: &ExportSchema<'_>, definitions: &[LoggedDefinition<'_>], evidence: &Evidence<'_>) -> Self {
        if let Some(exported_version) = export.matching_definition(definitions) {
            let mut schema = Self::from_definitions(definitions);
            schema.link_to_export(exported_version, export);
            return schema;
        }
        // No definition describes the export, so its own columns take the place of those up to the end of its window.
        let (replaced, later) = definitions.split_at(export.definitions_by_window_end(definitions));
        let nearest = replaced.last().or(later.first()).map(|logged| logged.definition).or(evidence.later);
        let mut schema = Self::starting_with(&export.to_definition(nearest, evidence.observed), later);
        schema.link_to_export(0, export);
        schema
    }

    /// One version for `first`, whose columns all rows have, and one for each `later` definition.
    fn starting_with(first: &Definition, later: &[LoggedDefinition<'_>]) -> Self {
        let mut schema = Self::default();
        let mut columns = Vec::new();
        for column in &first.columns {
            columns.push(version_column(column, schema.add_field(column, Fill::Null)));
        }
        schema.versions.push(SchemaVersion { begins: None, columns });
        for logged in later {
            schema.add_version(logged);
        }
        schema
    }

    fn add_version(&mut self, logged: &LoggedDefinition<'_>) {
        let mut columns = Vec::new();
        for column in &logged.definition.columns {
            columns.push(version_column(column, self.assign_field(column, logged)));
        }
        self.versions.push(SchemaVersion { begins: Some((logged.position, logged.time)), columns });
    }

    /// Returns the id of the field for a column of the next version. That is the column's field in the last version,
    /// renamed and widened, if its values carry over. Otherwise it is a new field.
    fn assign_field(&mut self, column: &Column, logged: &LoggedDefinition<'_>) -> usize {
        let Some(field_id) = self.previous_field(column, logged.definition) else {
            // A column that a snapshot found may have been filled in any way since it was added.
            let fill = if logged.from_snapshot { Fill::Unknown } else { column.fill.clone() };
            return self.add_field(column, fill);
        };
        let field = &mut self.fields[field_id];
        let Some(widened) = field.column_type.widen(column.column_type) else {
            // MySQL converted the old rows to an unrelated type, and logged none of the results.
            return self.add_field(column, Fill::Unknown);
        };
        field.column_type = widened;
        field.name.clone_from(&column.name);
        field_id
    }

    /// The id of the field that a column of `definition` had in the last version, unless the column is new.
    fn previous_field(&self, column: &Column, definition: &Definition) -> Option<usize> {
        let previous_name = name_before(definition, &column.name)?;
        Some(self.versions.last()?.find(previous_name)?.field_id)
    }

    /// Returns the new field's id.
    fn add_field(&mut self, column: &Column, fill: Fill) -> usize {
        let name = column.name.clone();
        self.fields.push(SchemaField { name, column_type: column.column_type, exported: None, fill, appears: None });
        self.fields.len() - 1
    }

    /// Notes which of the export's columns holds each field of the version that the export shows.
    fn link_to_export(&mut self, version: usize, export: &ExportSchema<'_>) {
        for column in &self.versions[version].columns {
            self.fields[column.field_id].exported = export.column_index(&column.name);
        }
    }

    /// Adds the events' fields that no version names to every version.
    fn add_observed(&mut self, observed: &[Observed], export: Option<&ExportSchema<'_>>) {
        let first_event = observed.iter().map(|field| field.first).min();
        for field in observed {
            let dropped_before_export = export.is_some_and(|export| field.last < export.window_end);
            if dropped_before_export {
                continue;
            }
            let is_known = self.versions.iter().any(|version| version.find(&field.name).is_some());
            if is_known {
                continue;
            }
            // An export that lacks the column shows that it was added, and nothing says what its old rows got.
            let fill = if export.is_some() { Fill::Unknown } else { Fill::Null };
            let was_always_there = export.is_none() && Some(field.first) == first_event;
            let appears = if was_always_there { None } else { Some(field.first) };
            let column_type = field.column_type();
            let field_id = self.fields.len();
            self.fields.push(SchemaField { name: field.name.clone(), column_type, exported: None, fill, appears });
            for version in &mut self.versions {
                version.columns.push(VersionColumn { name: field.name.clone(), field_id, column_type, digits: None });
            }
        }
    }

    /// The index of the version under which an event at `position` was written.
    pub fn version_at(&self, position: Position) -> usize {
        let later_versions = &self.versions[1..];
        later_versions.partition_point(|version| version.begins.is_some_and(|(begins, _)| begins <= position))
    }

    /// The columns of `version` that have appeared by `instant`.
    pub fn columns_at(&self, version: usize, instant: Instant) -> impl Iterator<Item = &VersionColumn> {
        let columns = self.versions[version].columns.iter();
        columns.filter(move |column| self.fields[column.field_id].appears.is_none_or(|appears| appears <= instant))
    }
}

fn version_column(column: &Column, field_id: usize) -> VersionColumn {
    VersionColumn { name: column.name.clone(), field_id, column_type: column.column_type, digits: column.digits }
}

/// The name under which a column of `definition` would be found before the change. Returns `None` if the change freed
/// the name by a drop or a rename, and then made a new column with it.
fn name_before<'a>(definition: &'a Definition, name: &'a str) -> Option<&'a str> {
    if let Some((old, _)) = definition.renamed.iter().find(|(_, new)| same_name(new, name)) {
        return Some(old);
    }
    let was_dropped = definition.dropped.iter().any(|dropped| same_name(dropped, name));
    let was_renamed_away = definition.renamed.iter().any(|(old, _)| same_name(old, name));
    if was_dropped || was_renamed_away {
        return None;
    }
    Some(name)
}
