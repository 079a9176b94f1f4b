//! Serves a read that stops at a transaction which was still open when the next base took over.
//!
//! Without GTIDs an event has the time at which its statement began. That time picks a file slice which ends too early:
//! other transactions went on to commit after the takeover, and ahead of this one.

use std::sync::Arc;

use snapflight_core::Result;
use snapflight_core::position::ReadBound;

use super::session::Session;
use crate::catalog::Table;
use crate::index::{IndexLevels, LaterEvents, open_file_slice};

/// Dates `bound` after each stored base that its transaction is known to have committed after.
pub(super) async fn past_outlived_bases(
    session: &Session,
    table: &Arc<Table>,
    mut bound: ReadBound,
) -> Result<ReadBound> {
    let Some(stop) = bound.before else { return Ok(bound) };
    while let Some(base) = table.timeline.base_at(bound.base_instant())
        && table.stored_base(base + 1).is_some()
        && table.timeline.bases()[base + 1].usable_from < stop.ceiling
    {
        let file_slice = open_file_slice(session.context(), table, base).await?;
        let levels = IndexLevels::of(session.context(), &file_slice).await?;
        if later_events(table, base, &levels).after_takeover >= stop.position {
            break;
        }
        bound.at = table.timeline.bases()[base + 1].usable_from.plus(1);
    }
    Ok(bound)
}

/// Whether `bound` takes in events that are later than the file slice on `base`, which then lacks them.
pub(super) fn reaches_past_file_slice(table: &Table, base: usize, levels: &IndexLevels, bound: ReadBound) -> bool {
    let last = table.timeline.last_instant(base);
    bound
        .before
        .is_some_and(|stop| last < stop.ceiling && later_events(table, base, levels).from_takeover < stop.position)
}

/// The index knows of the file slice's own segments, and the summaries tell of all the others.
fn later_events(table: &Table, base: usize, levels: &IndexLevels) -> LaterEvents {
    let last = table.timeline.last_instant(base);
    let mut later = levels.later_events();
    for change in table.changes_after_slice(base) {
        later.note(change.time, change.position, last);
    }
    later
}
