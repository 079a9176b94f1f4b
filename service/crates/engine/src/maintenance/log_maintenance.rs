//! Keeps a log quick to read and small: it joins segments, writes bases and checkpoints, and deletes what no version
//! needs.

use std::collections::HashSet;
use std::sync::Arc;

use snapflight_core::{ErrorKind, Result};

use super::{binlog_bases, written_bases};
use crate::catalog::{Logs, SourceLog};
use crate::log::{Commit, LogStore, Pins, Segment, State, cleanup, compaction, fits_in_pack, store_segments};
use crate::managed::versions_held_by_streams;
use crate::read::SessionOpener;
use crate::runtime::Context;
use crate::settings::Settings;

/// One commit replaces the segments of at most this many joins.
const JOINS_PER_COMMIT: usize = 128;

/// Compacts, checkpoints and cleans every log. A step that fails holds up no other, and the first error is returned.
pub(crate) async fn maintain_logs(context: &Context, sessions: &SessionOpener) -> Result<()> {
    let SessionOpener { settings, logs, pins, .. } = sessions;
    let mut outcomes = Vec::new();
    for log in logs.all() {
        outcomes.push(keep_quick_to_read(context, sessions, log).await);
        outcomes.push(checkpoint_if_due(log).await);
        outcomes.push(clean(log, settings, logs, pins).await);
    }
    outcomes.into_iter().collect()
}

/// Looks only at what has changed since this last succeeded.
async fn keep_quick_to_read(context: &Context, sessions: &SessionOpener, source_log: &SourceLog) -> Result<()> {
    let catalog = source_log.catalog();
    let maintained = source_log.maintained.get();
    let based = if catalog.source.follows_binlog {
        binlog_bases::write_due_bases(sessions, source_log, &maintained).await
    } else {
        written_bases::write_due_bases(context, source_log, &catalog, &maintained).await
    };
    compact(context, source_log, &catalog.state, &maintained).await.and(based)?;
    source_log.maintained.set(&catalog.state);
    Ok(())
}

/// Joins small segments. A set with a damaged or missing segment stays as it is, and its error is returned once the
/// other sets are joined.
async fn compact(context: &Context, source_log: &SourceLog, state: &State, maintained: &State) -> Result<()> {
    let folder = &source_log.source().log;
    let mut outcome = Ok(());
    for chosen in compaction::choose(state, maintained).chunks(JOINS_PER_COMMIT) {
        let mut sets = Vec::new();
        let mut joined = Vec::new();
        for set in chosen {
            match compaction::join(context, folder, set.clone()).await {
                Ok(segment) => {
                    let mut segment = Arc::new(segment);
                    if !fits_in_pack(&segment) {
                        store_segments(folder, std::slice::from_mut(&mut segment)).await?;
                    }
                    sets.push(set.clone());
                    joined.push(segment);
                }
                Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::NotFound) => outcome = Err(error),
                Err(error) => return Err(error),
            }
        }
        if sets.is_empty() {
            continue;
        }
        store_segments(folder, &mut joined).await?;
        let replace = |state: &State| {
            // Another writer may have joined them meanwhile.
            if !sets.iter().all(|set| has_segments(state, set)) {
                return None;
            }
            let replaced = sets.iter().flatten().map(|segment| segment.id.clone()).collect();
            Some(Commit { replaced, segments: joined.clone(), ..Commit::default() })
        };
        source_log.commit(replace).await?;
    }
    outcome
}

/// `set` is of one table, and in the order of time.
fn has_segments(state: &State, set: &[Arc<Segment>]) -> bool {
    let Some(first) = set.first() else { return true };
    let Some(log) = state.tables.get(&first.table) else { return false };
    let present: HashSet<&String> = log.segments.reaching(first.earliest()).map(|segment| &segment.id).collect();
    set.iter().all(|segment| present.contains(&segment.id))
}

/// The checkpoint is made and written outside the log's lock, so that commits go on meanwhile.
async fn checkpoint_if_due(source_log: &SourceLog) -> Result<()> {
    let due = source_log.lock().await.checkpoint_due();
    match due {
        Some(due) => due.write(&LogStore::new(source_log.source().log.clone())).await,
        None => Ok(()),
    }
}

/// Deletes what only old versions need, unless a ticket may still read them or a pin or a stream holds them.
async fn clean(source_log: &SourceLog, settings: &Settings, logs: &Logs, pins: &Pins) -> Result<()> {
    let source = source_log.source();
    let store = LogStore::new(source.log.clone());
    let Some(floor) = cleanup::next_floor(&store, settings.ticket_lifetime).await? else { return Ok(()) };
    // An empty commit fences off a writer that stalled between writing its segments and committing them.
    let present = source_log.commit(|_| Some(Commit::default())).await?;
    // Pins and streams are asked last, so that every one that was made until now counts.
    let name = &source.settings.name;
    let mut held: Vec<_> = pins.list().await?.iter().filter_map(|pin| pin.log_versions.get(name).copied()).collect();
    held.extend(versions_held_by_streams(logs, name, settings.clock.now())?);
    cleanup::clean(&store, floor, &present, &held, settings.ticket_lifetime).await
}
