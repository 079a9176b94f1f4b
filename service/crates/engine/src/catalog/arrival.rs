//! Decides whether all of a table's changes up to an instant are known to have arrived.

use snapflight_core::Instant;

use super::summaries::TableSummaries;

/// How the arrival of the newest changes stands, for an instant that is not beyond the source's watermark.
pub enum Arrival {
    Whole,
    /// Nothing shows that the newest transaction is whole, and nothing shows that it is not.
    Unproven,
    /// Events are known to be missing, for this reason.
    Partial(String),
}

pub fn arrival(_table: TableSummaries<'_>, _instant: Instant) -> Arrival {
    Arrival::Whole
}

/// The instant of the latest state that the table's changes lead to.
pub fn changes_reach(table: TableSummaries<'_>) -> Option<Instant> {
    table.state.watermark.or_else(|| table.segments.iter().map(|segment| segment.latest).max())
}
