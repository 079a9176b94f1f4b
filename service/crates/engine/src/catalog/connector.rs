//! Decides what the connector's settings mean for a table's answers.

use super::caveats::Caveat;
use super::summaries::TableSummaries;

/// The settings under which the table's events do not tell all of its changes or values.
pub fn caveats(_table: TableSummaries<'_>) -> Vec<Caveat> {
    Vec::new()
}
