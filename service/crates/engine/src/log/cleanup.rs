//! Deletes what only old versions of the log need, unless a pin holds them or a ticket still might.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Result};

use super::history::{checkpoint_path, commit_path};
use super::{LogStore, State};

/// A segment is written before its commit, by no more than this.
const LONGEST_COMMIT: Duration = Duration::from_secs(3600);

/// The newest checkpoint before which every version was superseded over `lifetime` ago, if it is above the floor.
pub async fn next_floor(history: &LogStore, lifetime: Duration) -> Result<Option<(Sequence, SystemTime)>> {
    let is_old = |written: &SystemTime| written.elapsed().is_ok_and(|age| age >= lifetime);
    let (floor, checkpoints) = (history.floor().await?, history.numbered("checkpoints").await?);
    Ok(checkpoints.into_iter().rfind(|(number, written)| *number > floor && is_old(written)))
}

/// `present` must come from a commit made after the floor was chosen. A writer that stalled between writing its
/// segments and committing them has then lost its number, and cannot commit what is deleted here.
pub async fn clean(
    history: &LogStore,
    (floor, written): (Sequence, SystemTime),
    present: &State,
    pinned: &[Sequence],
    lifetime: Duration,
) -> Result<()> {
    let mut needed = HashSet::new();
    let mut keep = |state: &State| {
        needed.extend(state.tables.values().flat_map(|log| &log.segments).map(|segment| segment.path()))
    };
    let checkpoints: Vec<Sequence> =
        history.numbered("checkpoints").await?.into_iter().map(|(number, _)| number).collect();
    keep(present);
    for version in pinned.iter().chain([&floor]) {
        let state = match history.state_at(*version).await {
            // A stream that went stale, and was given a longer retention too late.
            Err(error) if error.kind == ErrorKind::NotFound && *version < floor => continue,
            state => state?,
        };
        keep(&state);
        if *version < floor && !checkpoints.contains(version) {
            history.write_checkpoint(*version, &state.summary()).await?;
        }
    }
    history.raise_floor(floor).await?;

    let commits = history.numbered("commits").await?.into_iter().filter(|(number, _)| *number <= floor);
    let checkpoints = checkpoints.into_iter().filter(|number| *number < floor && !pinned.contains(number));
    let mut doomed: Vec<String> =
        commits.map(|(number, _)| commit_path(number)).chain(checkpoints.map(checkpoint_path)).collect();
    // A later segment may belong to a version between the floor and the present.
    let is_early = |at: SystemTime| at + LONGEST_COMMIT.min(lifetime) < written;
    for file in history.0.list("segments").await?.iter().filter(|file| is_early(file.last_modified.into())) {
        doomed.extend(Some(history.0.relative(&file.location).to_owned()).filter(|path| !needed.contains(path)));
    }
    history.0.delete_all(doomed).await
}
