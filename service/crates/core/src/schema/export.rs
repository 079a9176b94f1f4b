//! Matches an export's columns to the table's definitions, and refines the bare types that an export gives.

use super::evidence::{BaseColumns, Evidence, LoggedDefinition, Observed};
use crate::column_type::ColumnType;
use crate::ddl::{Column, Definition};
use crate::instant::Instant;
use crate::name::{position_of, same_name};

/// An export's columns, and its window: the export shows the table at one unknown instant within that.
pub(super) struct ExportSchema<'a> {
    columns: &'a [Column],
    window_start: Instant,
    pub window_end: Instant,
    is_ahead_of_log: bool,
}

impl<'a> ExportSchema<'a> {
    /// Returns `None` if the file slice's base is no export.
    pub(super) fn of(evidence: &Evidence<'a>) -> Option<Self> {
        let BaseColumns { columns, window_start, window_end, is_ahead_of_log } = evidence.base?;
        Some(Self { columns, window_start, window_end, is_ahead_of_log })
    }

    pub(super) fn window_contains(&self, instant: Instant) -> bool {
        (self.window_start..=self.window_end).contains(&instant)
    }

    /// The index of the exported column of this name.
    pub(super) fn column_index(&self, name: &str) -> Option<usize> {
        position_of(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    /// How many of `definitions` had been made when the window ended.
    pub(super) fn definitions_by_window_end(&self, definitions: &[LoggedDefinition<'_>]) -> usize {
        definitions.iter().take_while(|logged| logged.time <= self.window_end).count()
    }

    /// The index of the definition that was in force when the window began, or else 0.
    pub(super) fn definition_at_window_start(&self, definitions: &[LoggedDefinition<'_>]) -> usize {
        definitions.iter().take_while(|logged| logged.time < self.window_start).count().saturating_sub(1)
    }

    /// The indexes of the definitions that the export may show. They were in force within the window and have the
    /// export's column names, and no other such definition agrees with more of its types.
    pub(super) fn matching_definitions(&self, definitions: &[LoggedDefinition<'_>]) -> Vec<usize> {
        let in_force = self.definition_at_window_start(definitions)..self.definitions_by_window_end(definitions);
        let mut matching: Vec<usize> =
            in_force.filter(|index| self.has_columns_of(&definitions[*index].definition)).collect();
        if self.is_ahead_of_log {
            matching.retain(|index| !self.has_outgrown(&definitions[*index].definition));
        }
        if matching.len() > 1 {
            let agreement = |index: &usize| self.agreeing_types(&definitions[*index].definition);
            let best = matching.iter().map(agreement).max();
            matching.retain(|index| Some(agreement(index)) == best);
        }
        matching
    }

    /// Whether a number in the export has a wider type than the definition gives it.
    fn has_outgrown(&self, definition: &Definition) -> bool {
        self.columns.iter().any(|exported| {
            let Some(defined) = definition.column(&exported.name).map(|column| column.column_type) else {
                return false;
            };
            let is_number =
                exported.column_type.is_integer() || matches!(exported.column_type, ColumnType::Decimal(..));
            let is_wider = defined.widen(exported.column_type).is_some_and(|both| both != defined);
            is_number && is_wider && !has_unknown_scale(exported)
        })
    }

    fn agreeing_types(&self, definition: &Definition) -> usize {
        let agrees = |exported: &&Column| {
            definition.column(&exported.name).is_some_and(|defined| type_agrees(exported, defined.column_type))
        };
        self.columns.iter().filter(agrees).count()
    }

    fn has_columns_of(&self, definition: &Definition) -> bool {
        if self.columns.is_empty() {
            // An export that lists no columns contradicts no definition.
            return true;
        }
        definition.columns.len() == self.columns.len()
            && definition.columns.iter().all(|column| self.column_index(&column.name).is_some())
    }

    /// A definition made of the export's own columns, for when none matches it. An export gives bare types, so they
    /// are refined by the `nearest` definition, or else by a Connect schema, wherever that agrees with them.
    pub(super) fn to_definition(&self, nearest: Option<&Definition>, observed: &[Observed]) -> Definition {
        let defined = nearest.map_or(&[][..], |definition| &definition.columns);
        let refined = self.columns.iter().map(|column| {
            refine_by_definition(column, defined).unwrap_or_else(|| refine_by_connect_schema(column, observed))
        });
        Definition { columns: refined.collect(), ..Definition::default() }
    }
}

/// Whether the export says that a column is a decimal, but not with what scale.
fn has_unknown_scale(exported: &Column) -> bool {
    matches!(exported.column_type, ColumnType::Decimal(..)) && exported.digits.is_none()
}

/// Whether a column that is defined with the type `defined` could have been exported as `exported`.
fn type_agrees(exported: &Column, defined: ColumnType) -> bool {
    match (exported.column_type, defined) {
        (ColumnType::Decimal(_, exported_scale), ColumnType::Decimal(_, defined_scale)) => {
            has_unknown_scale(exported) || exported_scale == defined_scale
        }
        (ColumnType::Int32, ColumnType::Int64) => true,
        _ => exported.column_type == defined,
    }
}

/// Returns `None` unless one of the `defined` columns has the exported column's name and agrees with its type.
fn refine_by_definition(exported: &Column, defined: &[Column]) -> Option<Column> {
    let defined = defined
        .iter()
        .find(|defined| same_name(&defined.name, &exported.name) && type_agrees(exported, defined.column_type))?;
    let column_type = if has_unknown_scale(exported) {
        defined.column_type
    } else {
        defined.column_type.widen(exported.column_type).unwrap_or(defined.column_type)
    };
    Some(Column { column_type, digits: defined.digits, ..exported.clone() })
}

/// A Connect schema can give a decimal its scale, and can widen a decimal or an integer. It changes nothing else.
fn refine_by_connect_schema(exported: &Column, observed: &[Observed]) -> Column {
    let mut column = exported.clone();
    let field = observed.iter().find(|field| same_name(&field.name, &exported.name));
    let Some(hint) = field.and_then(|field| field.hint) else { return column };
    match (exported.column_type, hint.column_type) {
        (_, ColumnType::Decimal(_, scale)) if has_unknown_scale(exported) => {
            column.column_type = hint.column_type;
            column.digits = Some(scale);
        }
        (ColumnType::Decimal(..), ColumnType::Decimal(..)) | (ColumnType::Int32, ColumnType::Int64) => {
            column.column_type = exported.column_type.widen(hint.column_type).unwrap_or(exported.column_type);
        }
        _ => {}
    }
    column
}
