//! The schema of a whole file slice, built by following each column through the schema changes.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::zip::zip;

use super::evidence::{Evidence, LoggedDefinition, Observed};
use super::export::ExportSchema;
use super::field::{BaseLineage, Derivation, SchemaField};
use super::linking::link_to_export;
use super::version::{SchemaVersion, VersionColumn, VersionStart};
use crate::column_type::ColumnType;
use crate::conversion::{OldColumn, TypeChange};
use crate::ddl::{Column, Definition, Fill, has_name};
use crate::error::Result;
use crate::instant::Instant;
use crate::position::Position;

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
            None => Self::from_definitions(&with_predecessor(&definitions), evidence),
        };
        schema.add_observed(evidence.observed, export.as_ref(), &definitions);
        schema
    }

    /// One version for each definition, or a single empty one if there are none.
    fn from_definitions(definitions: &[LoggedDefinition<'_>], evidence: &Evidence<'_>) -> Self {
        let Some((first, later)) = definitions.split_first() else {
            return Self { fields: Vec::new(), versions: vec![SchemaVersion { begins: None, columns: Vec::new() }] };
        };
        Self::starting_with(&first.definition, later, evidence)
    }

    fn from_export(export: &ExportSchema<'_>, logged: &[LoggedDefinition<'_>], evidence: &Evidence<'_>) -> Self {
        // If the log starts with a change within the window, the export may show the table from before that.
        let starts_within_window = logged.first().is_some_and(|first| export.window_contains(first.time));
        let definitions = if starts_within_window { with_predecessor(logged) } else { logged.to_vec() };
        let matching = export.matching_definitions(&definitions);
        if !matching.is_empty() {
            let mut schema = Self::from_definitions(&definitions, evidence);
            schema.link(export, &matching, export.definition_at_window_start(&definitions), &definitions, evidence);
            return schema;
        }
        // No definition describes the export, so its own columns take the place of those up to the end of its window.
        let precedes_log = definitions.len() > logged.len();
        let (replaced, later) =
            logged.split_at(if precedes_log { 0 } else { export.definitions_by_window_end(logged) });
        let nearest = replaced.last().or(later.first()).map(|logged| &*logged.definition).or(evidence.later);
        let mut schema = Self::starting_with(&export.to_definition(nearest, evidence.observed), later, evidence);
        schema.link(export, &[0], 0, &[], evidence);
        schema
    }

    /// Links the fields to an export that shows one of the `candidates` among the versions.
    fn link(
        &mut self,
        export: &ExportSchema<'_>,
        candidates: &[usize],
        at_window_start: usize,
        definitions: &[LoggedDefinition<'_>],
        evidence: &Evidence<'_>,
    ) {
        let versions: Vec<&SchemaVersion> = candidates.iter().map(|index| &self.versions[*index]).collect();
        let defined_key = definitions.get(candidates[0]).map_or(&[][..], |logged| &logged.definition.key);
        let key_names = defined_key.iter().chain(evidence.configured_key);
        let key: Vec<usize> = key_names.filter_map(|name| Some(versions[0].find(name)?.field_id)).collect();
        link_to_export(&mut self.fields, export, &versions, &self.versions[at_window_start], &key);
    }

    /// One version for `first`, whose columns all rows have, and one for each `later` definition.
    fn starting_with(first: &Definition, later: &[LoggedDefinition<'_>], evidence: &Evidence<'_>) -> Self {
        let mut schema = Self::default();
        let mut columns = Vec::new();
        for column in &first.columns {
            columns.push(version_column(column, schema.add_field(column, Fill::Null)));
        }
        schema.versions.push(SchemaVersion { begins: None, columns });
        for logged in later {
            let mut columns = Vec::new();
            for column in &logged.definition.columns {
                let is_key =
                    has_name(&logged.definition.key, &column.name) || has_name(evidence.configured_key, &column.name);
                let role = if is_key { Role::Key } else { Role::Value };
                columns.push(version_column(column, schema.assign_field(column, role, logged)));
            }
            let begins = Some(VersionStart { position: logged.position, time: logged.time });
            schema.versions.push(SchemaVersion { begins, columns });
        }
        schema
    }

    /// Returns the id of the field for a column of the next version. That is the column's field in the last version,
    /// renamed and widened, if its values carry over. Otherwise it is a new field.
    fn assign_field(&mut self, column: &Column, role: Role, logged: &LoggedDefinition<'_>) -> usize {
        let unknown = if logged.meets_rows { Fill::Unknown } else { Fill::Null };
        let Some(previous) = self.previous_column(column, &logged.definition).cloned() else {
            // A column that a snapshot found may have been filled in any way since it was added.
            let is_unexplained = column.declared.is_some() && !has_name(&logged.definition.added, &column.name);
            let is_unknown = logged.from_snapshot || is_unexplained || column.fill == Fill::Unknown;
            return self.add_field(column, if is_unknown { unknown } else { column.fill.clone() });
        };
        let old = OldColumn { column_type: previous.column_type, declared: previous.declared.as_deref() };
        let change = if logged.follows_guess && has_name(&logged.definition.modified, &column.name) {
            Some(TypeChange::Unknown)
        } else {
            logged.definition.type_change(old, column)
        };
        let stored_type = self.fields[previous.field_id].column_type;
        // Events find their rows by the key, so it needs one field throughout. The catalog flags a change to its values.
        let stays_in_field = match &change {
            Some(_) if role == Role::Key => true,
            Some(TypeChange::Keeps(_)) => is_stored_alike(stored_type, column.column_type),
            Some(TypeChange::Rewrites(_) | TypeChange::Unknown) => false,
            None => true,
        };
        // A derived field has the type that its conversion gives, and so cannot be widened.
        let is_derived = self.fields[previous.field_id].derived.is_some();
        let widened = stored_type.widen(column.column_type).filter(|widened| !is_derived || *widened == stored_type);
        if stays_in_field && let Some(widened) = widened {
            let field = &mut self.fields[previous.field_id];
            field.column_type = widened;
            field.name.clone_from(&column.name);
            return previous.field_id;
        }
        match change {
            Some(TypeChange::Keeps(conversion) | TypeChange::Rewrites(conversion)) if logged.meets_rows => {
                let field_id = self.add_field(column, Fill::Null);
                self.fields[field_id].derived = Some(Derivation { from: previous.field_id, conversion });
                field_id
            }
            _ => self.add_field(column, unknown),
        }
    }

    /// What a column of `definition` was in the last version, unless the column is new.
    fn previous_column(&self, column: &Column, definition: &Definition) -> Option<&VersionColumn> {
        let last = self.versions.last()?;
        let previous_name = definition.name_before(&column.name)?;
        // MariaDB's `CHANGE IF EXISTS` may name a column that was renamed before.
        last.find(previous_name).or_else(|| last.find(definition.name_after(&column.name)?))
    }

    /// Returns the new field's id.
    fn add_field(&mut self, column: &Column, fill: Fill) -> usize {
        self.fields.push(SchemaField::new(&column.name, column.column_type, fill));
        self.fields.len() - 1
    }

    /// Adds the events' fields that no version names to every version, up to one whose statement dropped them.
    fn add_observed(
        &mut self,
        observed: &[Observed],
        export: Option<&ExportSchema<'_>>,
        definitions: &[LoggedDefinition<'_>],
    ) {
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
            let column = Column::new(&field.name, field.column_type(), None);
            let field_id = self.add_field(&column, fill);
            self.fields[field_id].appears = appears;

            let drop = definitions.iter().rfind(|logged| has_name(&logged.definition.dropped, &field.name));
            let drop = drop.filter(|drop| field.last <= drop.time);
            let until = drop.map_or(self.versions.len(), |drop| self.version_at(drop.position));
            for version in &mut self.versions[..until] {
                version.columns.push(version_column(&column, field_id));
            }
        }
    }

    /// Marks the fields that are derived from unknown values as unknown too. Call it once the fills are final.
    pub fn spread_unknown_values(&mut self) {
        for field_id in 0..self.fields.len() {
            let Some(derivation) = &self.fields[field_id].derived else { continue };
            let source = &self.fields[derivation.from];
            if source.fill == Fill::Unknown && source.exported.is_none() {
                self.fields[field_id].fill = Fill::Unknown;
            }
        }
    }

    /// Where the rows of the base get a field's values.
    pub fn base_lineage(&self, field_id: usize) -> BaseLineage<'_> {
        let mut lineage = BaseLineage { origin: field_id, conversions: Vec::new() };
        while let SchemaField { exported: None, derived: Some(derivation), .. } = &self.fields[lineage.origin] {
            lineage.origin = derivation.from;
            lineage.conversions.insert(0, &derivation.conversion);
        }
        lineage
    }

    /// Computes the derived fields of the rows that are older than them. `columns` has an array for every field, and
    /// `versions` has the version under which each row was written, or `None` for a row that has no values.
    pub fn derive(&self, columns: &mut [ArrayRef], versions: &[Option<usize>]) -> Result<()> {
        for (field_id, field) in self.fields.iter().enumerate() {
            let Some(Derivation { from, conversion }) = &field.derived else { continue };
            let has_field = |version: &SchemaVersion| version.column_of_field(field_id).is_some();
            let first_version = self.versions.iter().position(has_field).unwrap_or(0);
            let is_older = versions.iter().map(|version| version.is_some_and(|version| version < first_version));
            let is_older = BooleanArray::from(is_older.collect::<Vec<_>>());
            if is_older.true_count() > 0 {
                columns[field_id] = zip(&is_older, &conversion.apply(&columns[*from])?, &columns[field_id])?;
            }
        }
        Ok(())
    }

    /// The index of the version under which an event at `position` was written.
    pub fn version_at(&self, position: Position) -> usize {
        let later_versions = &self.versions[1..];
        later_versions.partition_point(|version| version.begins.is_some_and(|start| start.position <= position))
    }

    /// The columns of `version` that have appeared by `instant`.
    pub fn columns_at(&self, version: usize, instant: Instant) -> impl Iterator<Item = &VersionColumn> {
        let columns = self.versions[version].columns.iter();
        columns.filter(move |column| self.fields[column.field_id].appears.is_none_or(|appears| appears <= instant))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Key,
    Value,
}

/// The definitions, with the one before them in front if the first is a change to the columns of existing rows.
fn with_predecessor<'a>(definitions: &[LoggedDefinition<'a>]) -> Vec<LoggedDefinition<'a>> {
    let mut all = definitions.to_vec();
    if let Some(first) = definitions.first()
        && first.alters_rows()
    {
        all[0].follows_guess = true;
        all.insert(0, first.undone());
    }
    all
}

/// Whether events and exports spell the values of the old type as they do those of the new one.
fn is_stored_alike(old: ColumnType, new: ColumnType) -> bool {
    old == new || matches!((old, new), (ColumnType::Int32, ColumnType::Int64) | (ColumnType::Int64, ColumnType::Int32))
}

fn version_column(column: &Column, field_id: usize) -> VersionColumn {
    let Column { name, column_type, digits, declared, .. } = column.clone();
    VersionColumn { name, field_id, column_type, digits, declared }
}
