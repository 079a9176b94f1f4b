//! Tells whether a reader replica has fallen behind the writer on a managed table.
//!
//! A source's table has a watermark that says how far it is known. A managed table is taken to be known up to the
//! present, which holds only on the server that writes it.

use snapflight_core::{Instant, Result};

use super::session::Session;
use crate::catalog::Table;

/// Whether the writer has changed the table in a way that a read at `instant` should show, and this session lacks.
/// Where that is possible, it takes up the writer's commits, so that the next session has them.
pub(super) async fn lags_behind(session: &Session, table: &Table, instant: Instant) -> Result<bool> {
    let scope = session.scope();
    if !session.settings().is_reader || !table.source.is_managed || scope.pin.is_some() {
        return Ok(false);
    }
    let managed = &session.live_logs().managed;
    let until = if session.reads_latest() {
        // A ticket names its version of the log, and the latest state of that version is what it asks for.
        let has_older_version = table.state.sequence < managed.catalog().state.sequence;
        if !scope.require_complete || has_older_version {
            return Ok(false);
        }
        scope.ceiling
    } else {
        instant
    };
    if until <= table.latest() {
        return Ok(false);
    }
    Box::pin(managed.catch_up()).await?;
    let catalog = managed.catalog();
    let Some(present) = catalog.state.tables.get(&table.name) else { return Ok(true) };
    let is_missed = |time: Instant| table.latest() < time && time <= until;
    let mut event_times = present.segments.iter().flat_map(|segment| [segment.earliest(), segment.latest()]);
    Ok(event_times.any(is_missed) || present.ddl.iter().any(|ddl| is_missed(ddl.time)))
}
