//! What a table's schema changes say of its key, besides the names of its columns.

use snapflight_core::Instant;
use snapflight_core::position::Position;

use super::table::Table;

pub struct KeyEvidence {
    /// The position of the definition that gives the key.
    pub defined_at: Option<Position>,
    /// Whether that definition shows no key, so that none may be guessed.
    pub is_keyless: bool,
}

impl KeyEvidence {
    pub fn of(table: &Table, instant: Instant) -> Self {
        let summaries = table.summaries();
        let defined_at = summaries.key_change(instant).map(|change| change.position);
        Self { defined_at, is_keyless: summaries.is_keyless(instant) }
    }
}
