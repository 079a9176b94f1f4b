//! Finds the folders of export tasks, without reading any file.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use snapflight_core::Result;

use crate::log::{Export, State};
use crate::storage::Folder;

/// The manifests of this many of the newest tasks are listed again at each poll, in case more of them arrive.
const RECENT_TASKS: usize = 3;
const CONCURRENT_LISTINGS: usize = 32;
/// How often a bucket's older folders are looked through for tasks that came late or were removed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(600);

/// How far into the past a listing goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// Every folder above a task is listed.
    Sweep,
    /// A folder that holds only settled tasks is taken to be as it was, so the requests do not grow with the history.
    Recent,
}

/// Says of each poll of one folder of exports whether it is a sweep.
#[derive(Default)]
pub struct SweepSchedule {
    last_sweep: Mutex<Option<Instant>>,
}

impl SweepSchedule {
    /// Listing a local folder costs no requests, so that is always swept.
    pub async fn list(&self, exports: &Folder, state: &State) -> Result<ExportListing> {
        let was_swept_lately = self.last_sweep.lock().is_some_and(|last| last.elapsed() < SWEEP_INTERVAL);
        if was_swept_lately && !exports.is_local() {
            return list_exports(exports, state, Reach::Recent).await;
        }
        let listing = list_exports(exports, state, Reach::Sweep).await?;
        *self.last_sweep.lock() = Some(Instant::now());
        Ok(listing)
    }
}

/// How a folder of exports may differ from what the log knows of it.
pub struct ExportListing {
    /// The tasks that may be new or changed.
    pub(super) tasks: Vec<ListedTask>,
    /// The folders of known tasks that are no longer there.
    pub(super) gone: Vec<String>,
}

/// An export task whose manifests have been found, and not yet read.
pub(super) struct ListedTask {
    /// The task's folder, relative to the folder of exports.
    pub folder: String,
    pub task_manifest: ObjectMeta,
    pub table_manifests: Vec<ObjectMeta>,
    /// A checksum of the manifests' names and sizes.
    pub version: u32,
}

impl ListedTask {
    /// The task in a folder that directly holds `files`, if it is a task's folder.
    fn recognize(folder: &str, mut files: Vec<ObjectMeta>) -> Option<Self> {
        files.sort_by(|left, right| left.location.cmp(&right.location));
        let task_manifest = files.iter().find(|file| is_manifest(file, "export_info_"))?.clone();
        files.retain(|file| is_manifest(file, "export_tables_info_"));
        // The log stores this checksum, so the text that it covers must keep its form.
        let names_and_sizes: Vec<_> =
            files.iter().chain([&task_manifest]).map(|file| (file.location.filename(), file.size)).collect();
        let version = crc32fast::hash(format!("{names_and_sizes:?}").as_bytes());
        Some(Self { folder: folder.to_owned(), task_manifest, table_manifests: files, version })
    }
}

/// Looks for tasks at any depth below `exports`. It lists level by level, and never below a task's own folder.
pub(super) async fn list_exports(exports: &Folder, state: &State, reach: Reach) -> Result<ExportListing> {
    let settled = settled_folders(state, reach);
    let mut tasks = Vec::new();
    let mut present = HashSet::new();
    let mut level = vec![String::new()];
    while !level.is_empty() {
        let list = async |folder: String| exports.list_level(&folder).await.map(|listing| (folder, listing));
        let listing_level = stream::iter(std::mem::take(&mut level)).map(list).buffered(CONCURRENT_LISTINGS);
        let listings: Vec<_> = listing_level.try_collect().await?;
        for (folder, listing) in listings {
            if let Some(task) = ListedTask::recognize(&folder, listing.objects) {
                tasks.push(task);
                present.insert(folder);
                continue;
            }
            for prefix in &listing.common_prefixes {
                let child = exports.relative(prefix).to_owned();
                if settled.contains(child.as_str()) {
                    present.insert(child);
                } else {
                    level.push(child);
                }
            }
        }
    }
    let is_skipped = |folder: &str| settled.contains(folder) && present.contains(folder);
    let is_present = |known: &String| present.contains(known) || with_ancestors(known).any(is_skipped);
    let gone = state.exports.keys().filter(|known| !is_present(known)).cloned().collect();
    Ok(ExportListing { tasks, gone })
}

/// The folders that are not listed. A task is settled, and not expected to change, if it is not recent and has every table.
fn settled_folders(state: &State, reach: Reach) -> HashSet<&str> {
    let mut newest_first: Vec<&Arc<Export>> = state.exports.values().collect();
    newest_first.sort_by_key(|export| Reverse(export.started));
    let (recent, older) = newest_first.split_at(RECENT_TASKS.min(newest_first.len()));
    let settled = older.iter().filter(|export| export.unfinished.is_empty()).map(|export| export.folder.as_str());
    if reach == Reach::Sweep {
        return settled.collect();
    }
    let mut folders: HashSet<&str> = settled.flat_map(with_ancestors).collect();
    let unsettled = recent.iter().chain(older.iter().filter(|export| !export.unfinished.is_empty()));
    for folder in unsettled.flat_map(|export| with_ancestors(&export.folder)) {
        folders.remove(folder);
    }
    folders
}

/// A folder and each one above it, short of the folder of exports.
fn with_ancestors(folder: &str) -> impl Iterator<Item = &str> {
    folder.match_indices('/').map(|(end, _)| &folder[..end]).chain([folder])
}

fn is_manifest(file: &ObjectMeta, prefix: &str) -> bool {
    file.location.filename().is_some_and(|name| name.starts_with(prefix) && name.ends_with(".json"))
}
