//! What a file slice's schema is worked out from.

use std::borrow::Cow;

use crate::column_type::{ColumnType, WIDEST_DECIMAL};
use crate::ddl::{Action, Column, Ddl, Definition, has_name};
use crate::instant::Instant;
use crate::position::Position;
use crate::wire::{Hint, ValueForms};

/// The columns of a stored base, which shows the table at one unknown instant within its window.
#[derive(Clone, Copy)]
pub struct BaseColumns<'a> {
    pub columns: &'a [Column],
    pub window_start: Instant,
    pub window_end: Instant,
    /// Whether schema changes from before the end of the window may be yet to arrive.
    pub is_ahead_of_log: bool,
}

/// Everything that says what a file slice's columns are.
pub struct Evidence<'a> {
    /// The table's schema changes in log order, through the end of the file slice.
    pub changes: &'a [(Position, &'a Ddl)],
    /// How many of `changes` precede every event of the file slice.
    pub settled: usize,
    /// How many of `changes` no row of the file slice was there for.
    pub before_any_row: usize,
    /// The key's columns, where the settings name them.
    pub configured_key: &'a [String],
    /// The first definition after the file slice, which can still refine an export's bare types.
    pub later: Option<&'a Definition>,
    /// A base that has no stored rows has no columns.
    pub base: Option<BaseColumns<'a>>,
    /// The fields that the events' row images have.
    pub observed: &'a [Observed],
}

impl<'a> Evidence<'a> {
    /// The last definition that precedes the file slice's events, if there is one, and every definition after it.
    pub(super) fn definitions(&self) -> Vec<LoggedDefinition<'a>> {
        let preceding = &self.changes[..self.settled];
        let in_force = preceding.iter().rposition(|(_, ddl)| ddl.definition().is_some()).unwrap_or(0);
        let mut definitions = Vec::new();
        for (index, (position, ddl)) in self.changes.iter().enumerate().skip(in_force) {
            let Some(definition) = ddl.definition() else { continue };
            definitions.push(LoggedDefinition {
                position: *position,
                time: ddl.time,
                definition: Cow::Borrowed(definition),
                from_snapshot: matches!(ddl.action, Action::Found(_)),
                meets_rows: index >= self.before_any_row,
                follows_guess: false,
            });
        }
        definitions
    }
}

/// A definition, with the schema change that gave it.
#[derive(Clone)]
pub(super) struct LoggedDefinition<'a> {
    pub position: Position,
    pub time: Instant,
    pub definition: Cow<'a, Definition>,
    /// Whether a schema snapshot came across the definition, so that nobody saw its new columns being added.
    pub from_snapshot: bool,
    /// Whether the file slice may have rows that were written before the change.
    pub meets_rows: bool,
    /// Whether the definition before this one was made by [`Self::undone`].
    pub follows_guess: bool,
}

impl LoggedDefinition<'_> {
    /// Whether the statement changed the columns of a table that had rows.
    pub(super) fn alters_rows(&self) -> bool {
        let Definition { renamed, dropped, added, modified, converted_to, .. } = &*self.definition;
        let alters_nothing = renamed.is_empty() && dropped.is_empty() && added.is_empty() && modified.is_empty();
        self.meets_rows && (!alters_nothing || converted_to.is_some())
    }

    /// The definition before the statement, as far as the statement shows it. It lacks the dropped columns, and has
    /// the later types of the modified ones.
    pub(super) fn undone(&self) -> Self {
        let after = &*self.definition;
        let mut columns = Vec::new();
        for column in after.columns.iter().filter(|column| !has_name(&after.added, &column.name)) {
            let name = after.name_before(&column.name).unwrap_or(&column.name).to_owned();
            let is_redeclared = has_name(&after.modified, &column.name) || after.converted_to.is_some();
            let declared = if is_redeclared { None } else { column.declared.clone() };
            columns.push(Column { name, declared, ..column.clone() });
        }
        let definition = Cow::Owned(Definition { columns, ..Definition::default() });
        Self { position: Position::default(), time: Instant::MIN, definition, ..*self }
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
