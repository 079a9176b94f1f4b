//! Follows a table's foreign keys through its own schema changes and those of its parents.

use snapflight_core::ddl::ForeignKey;
use snapflight_core::generation::Generations;
use snapflight_core::position::Position;
use snapflight_core::{Instant, TableName};

use crate::log::State;

/// A foreign key over a range of the log in which none of the names in it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ForeignKeyPeriod {
    pub key: ForeignKey,
    /// The key acts on the parent's events in `from..until`.
    pub from: Position,
    pub until: Position,
    /// The source times of the schema changes at `from` and `until`.
    pub from_time: Instant,
    pub until_time: Instant,
}

/// The foreign keys that the table of this name has had as a child, in the order of their `from`.
pub fn foreign_keys(_state: &State, _generations: &Generations, _child: &TableName) -> Vec<ForeignKeyPeriod> {
    Vec::new()
}
