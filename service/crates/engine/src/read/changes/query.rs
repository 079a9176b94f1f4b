//! Which changes a caller wants.

use snapflight_core::position::ReadBound;

use crate::read::filter::Filter;
use crate::request::ChangeMode;

/// Asks for the changes after `from`, up to and including `to`.
#[derive(Clone)]
pub struct ChangesQuery {
    pub from: ReadBound,
    pub to: ReadBound,
    pub mode: ChangeMode,
    pub columns: Option<Vec<String>>,
    pub filters: ChangeFilters,
    /// If this names any columns, a change is kept only if one of them differs.
    pub changed: Vec<String>,
}

impl ChangesQuery {
    /// Asks for every change, in the table's default columns.
    pub fn new(from: ReadBound, to: ReadBound, mode: ChangeMode) -> Self {
        Self { from, to, mode, columns: None, filters: ChangeFilters::default(), changed: Vec::new() }
    }
}

/// A change is kept if it passes all three filters. Only their lists of values count.
#[derive(Clone, Default)]
pub struct ChangeFilters {
    /// The row must match before the change or after it.
    pub either: Filter,
    pub before: Filter,
    pub after: Filter,
}
