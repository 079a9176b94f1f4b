//! Deletes what only old versions of the log need, unless a pin holds them or a ticket still might.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use object_store::ObjectMeta;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Result};

use super::packs::{PackFate, take_out_of_packs};
use super::segment::Segment;
use super::state::State;
use super::store::{Checkpoint, LogStore, NumberedFile, checkpoint_path, commit_path};

/// A segment is written before its commit, by no more than this.
const LONGEST_COMMIT: Duration = Duration::from_secs(3600);

/// The checkpoint that is to become the log's floor.
pub type Floor = NumberedFile;

/// Finds the newest checkpoint before which every version was superseded over `lifetime` ago, if it is above the floor.
pub async fn next_floor(store: &LogStore, lifetime: Duration) -> Result<Option<Floor>> {
    let floor = store.floor().await?;
    let checkpoints = store.list_checkpoints().await?;
    Ok(checkpoints.into_iter().rfind(|checkpoint| {
        let is_old = checkpoint.written.elapsed().is_ok_and(|age| age >= lifetime);
        is_old && checkpoint.version > floor
    }))
}

/// Raises the floor, and deletes the commits, checkpoints and segments that only unpinned versions below it need.
///
/// `present` must come from a commit made after the floor was chosen. A writer that stalled between writing its
/// segments and committing them has then lost its number, and cannot commit what is deleted here.
pub async fn clean(
    store: &LogStore,
    floor: Floor,
    present: &State,
    pinned: &[Sequence],
    lifetime: Duration,
) -> Result<()> {
    let checkpoints: Vec<Sequence> = store.list_checkpoints().await?.iter().map(|file| file.version).collect();
    let mut needed = NeededFiles::default();
    needed.add(present);
    for &version in pinned.iter().chain([&floor.version]) {
        let loses_its_commits = version < floor.version;
        let state = match store.state_at(version).await {
            Ok(state) => state,
            // This is the version of a stream that went stale, and was given a longer retention too late.
            Err(error) if error.kind == ErrorKind::NotFound && loses_its_commits => continue,
            Err(error) => return Err(error),
        };
        needed.add(&state);
        if loses_its_commits && !checkpoints.contains(&version) {
            store.write_checkpoint(Checkpoint { version, summary: state.summary() }).await?;
        }
    }
    store.raise_floor(floor.version).await?;

    let old_commits = store.list_commits().await?.into_iter().filter(|file| file.version <= floor.version);
    let mut obsolete: Vec<String> = old_commits.map(|file| commit_path(file.version)).collect();
    let old_checkpoints = checkpoints.into_iter().filter(|version| *version < floor.version);
    obsolete.extend(old_checkpoints.filter(|version| !pinned.contains(version)).map(checkpoint_path));
    let mut survivors = Vec::new();
    for file in segments_older_than(store, floor, lifetime).await? {
        let path = store.folder().relative(&file.location);
        let members = needed.by_pack.remove(path).unwrap_or_default();
        // What no version needs must not stay on in a pack, where an erasure would not look for it.
        let is_wholly_needed_pack = !members.is_empty() && packed_bytes(&members) == file.size;
        if !is_wholly_needed_pack && !needed.own_paths.contains(path) {
            survivors.extend(members.into_values());
            obsolete.push(path.to_owned());
        }
    }
    take_out_of_packs(store.folder(), &survivors, PackFate::Abandoned).await?;
    store.folder().delete_all(obsolete).await
}

/// The files of the segments of some versions.
#[derive(Default)]
struct NeededFiles {
    own_paths: HashSet<String>,
    /// The segments that were written into packs, by the pack's path and their offset in it.
    by_pack: HashMap<String, BTreeMap<u64, Arc<Segment>>>,
}

impl NeededFiles {
    fn add(&mut self, state: &State) {
        for segment in state.tables.values().flat_map(|table| table.stored_segments()) {
            self.own_paths.insert(segment.path());
            if let Some(place) = &segment.pack {
                self.by_pack.entry(place.path()).or_default().insert(place.offset, Arc::clone(segment));
            }
        }
    }
}

fn packed_bytes(members: &BTreeMap<u64, Arc<Segment>>) -> u64 {
    members.values().map(|segment| segment.file_bytes).sum()
}

/// The segment files and packs that were written well before the floor's checkpoint. A later one may belong to a
/// version between the floor and the present.
async fn segments_older_than(store: &LogStore, floor: Floor, lifetime: Duration) -> Result<Vec<ObjectMeta>> {
    let margin = LONGEST_COMMIT.min(lifetime);
    let mut files = store.folder().list("segments").await?;
    files.retain(|file| SystemTime::from(file.last_modified) + margin < floor.written);
    Ok(files)
}
