//! What a file slice's schema is worked out from.

use crate::column_type::{ColumnType, WIDEST_DECIMAL};
use crate::ddl::{Action, Column, Ddl, Definition};
use crate::instant::Instant;
use crate::position::Position;
use crate::wire::{Hint, ValueForms};

/// Everything that says what a file slice's columns are.
pub struct Evidence<'a> {
    /// The table's schema changes in log order, through the end of the file slice.
    pub changes: &'a [(Position, &'a Ddl)],
    /// How many of `changes` precede every event of the file slice.
    pub settled: usize,
    /// The first definition after the file slice, which can still refine an export's bare types.
    pub later: Option<&'a Definition>,
    /// The export's columns, with the earliest and the latest instant that it may show.
    pub export: Option<(&'a [Column], Instant, Instant)>,
    /// The fields that the events' row images have.
    pub observed: &'a [Observed],
}

impl<'a> Evidence<'a> {
    /// The last definition that precedes the file slice's events, if there is one, and every definition after it.
    pub(super) fn definitions(&self) -> Vec<LoggedDefinition<'a>> {
        let preceding = &self.changes[..self.settled];
        let in_force = preceding.iter().rposition(|(_, ddl)| ddl.definition().is_some()).unwrap_or(0);
        self.changes[in_force..].iter().filter_map(|(position, ddl)| LoggedDefinition::of(*position, ddl)).collect()
    }
}

/// A definition, with the schema change that gave it.
pub(super) struct LoggedDefinition<'a> {
    pub position: Position,
    pub time: Instant,
    pub definition: &'a Definition,
    /// Whether a schema snapshot came across the definition, so that nobody saw its new columns being added.
    pub from_snapshot: bool,
}

impl<'a> LoggedDefinition<'a> {
    fn of(position: Position, ddl: &'a Ddl) -> Option<Self> {
        let from_snapshot = matches!(ddl.action, Action::Found(_));
        Some(Self { position, time: ddl.time, definition: ddl.definition()?, from_snapshot })
    }
}

/// A field of the events' row images.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Observed {
    pub name: String,
    pub hint: Option<Hint>,
    /// The forms that the field's values took.
    pub seen: ValueForms,
    /// The time of the first event that had the field.
    pub first: Instant,
    /// The time of the last event that had the field.
    pub last: Instant,
}

impl Observed {
    /// The type that the Connect schema gives, or else one that holds the values as they are.
    pub(super) fn column_type(&self) -> ColumnType {
        if let Some(hint) = self.hint {
            return hint.column_type;
        }
        if self.seen.has(ValueForms::STRING) {
            ColumnType::Text
        } else if self.seen.has(ValueForms::OBJECT) {
            ColumnType::Json
        } else if self.seen.has(ValueForms::LONG_NUMBER) {
            WIDEST_DECIMAL
        } else if self.seen.has(ValueForms::FRACTION) {
            ColumnType::Double
        } else if self.seen.has(ValueForms::INTEGER) {
            ColumnType::Int64
        } else {
            ColumnType::Text
        }
    }
}
