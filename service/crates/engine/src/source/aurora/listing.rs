//! Finds the folders of export tasks, without reading any file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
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
#[derive(Clone, Copy)]
pub(super) enum Reach<'a> {
    /// Every folder above a task is listed.
    Sweep,
    /// Older folders are taken to be as this sweep found them, so the requests do not grow with the history.
    Since(&'a Sweep),
}

/// What a listing of every folder has found, besides the tasks that went into the log.
pub(super) struct Sweep {
    began: Instant,
    /// The folders that were listed.
    folders: HashSet<String>,
    /// What is wrong with the tasks that cannot be used, by their folders.
    pub problems: BTreeMap<String, String>,
}

/// Says of each poll of one folder of exports whether it is a sweep.
#[derive(Default)]
pub struct SweepSchedule {
    /// The last sweep whose tasks have all been read.
    last_sweep: Mutex<Option<Arc<Sweep>>>,
}

impl SweepSchedule {
    /// Listing a local folder costs no requests, so that is always swept.
    pub async fn list(&self, exports: &Folder, state: &State) -> Result<ExportListing> {
        let last_sweep = self.last_sweep.lock().clone();
        let last_sweep = last_sweep.filter(|sweep| sweep.began.elapsed() < SWEEP_INTERVAL && !exports.is_local());
        list_exports(exports, state, last_sweep.as_deref().map_or(Reach::Sweep, Reach::Since)).await
    }

    pub(super) fn note_read(&self, sweep: Sweep) {
        *self.last_sweep.lock() = Some(Arc::new(sweep));
    }
}

/// How a folder of exports may differ from what the log knows of it.
pub struct ExportListing {
    /// The tasks that may be new or changed.
    pub(super) tasks: Vec<ListedTask>,
    /// The folders of known tasks that are no longer there.
    pub(super) gone: Vec<String>,
    /// What the last sweep found wrong with tasks that were not looked at again.
    pub(super) earlier_problems: Vec<String>,
    /// This listing, if it was a sweep. Its problems are yet to be filled in.
    pub(super) sweep: Option<Sweep>,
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
pub(super) async fn list_exports(exports: &Folder, state: &State, reach: Reach<'_>) -> Result<ExportListing> {
    let began = Instant::now();
    let known = KnownFolders::new(state, reach);
    let mut tasks = Vec::new();
    let mut listed = HashSet::new();
    let mut skipped = HashSet::new();
    let mut level = vec![String::new()];
    while !level.is_empty() {
        let list = async |folder: String| exports.list_level(&folder).await.map(|listing| (folder, listing));
        let listing_level = stream::iter(std::mem::take(&mut level)).map(list).buffered(CONCURRENT_LISTINGS);
        let listings: Vec<_> = listing_level.try_collect().await?;
        for (folder, listing) in listings {
            let task = ListedTask::recognize(&folder, listing.objects);
            listed.insert(folder);
            if let Some(task) = task {
                tasks.push(task);
                continue;
            }
            let first_recent = listing.common_prefixes.len().saturating_sub(RECENT_TASKS);
            for (index, prefix) in listing.common_prefixes.iter().enumerate() {
                let child = exports.relative(prefix).to_owned();
                let is_old_and_fruitless = index < first_recent && known.has_given_no_task(&child);
                if is_old_and_fruitless || known.settled.contains(child.as_str()) {
                    skipped.insert(child);
                } else {
                    level.push(child);
                }
            }
        }
    }
    let is_skipped = |folder: &str| with_ancestors(folder).any(|folder| skipped.contains(folder));
    let found: HashSet<&String> = tasks.iter().map(|task| &task.folder).collect();
    let gone = state.exports.keys().filter(|folder| !found.contains(folder) && !is_skipped(folder)).cloned().collect();
    let mut listing = ExportListing { tasks, gone, earlier_problems: Vec::new(), sweep: None };
    match reach {
        Reach::Sweep => listing.sweep = Some(Sweep { began, folders: listed, problems: BTreeMap::new() }),
        Reach::Since(sweep) => {
            let of_skipped = sweep.problems.iter().filter(|(folder, _)| is_skipped(folder));
            listing.earlier_problems = of_skipped.map(|(_, problem)| problem.clone()).collect();
        }
    }
    Ok(listing)
}

/// What is known of the folders ahead of a listing.
struct KnownFolders<'a> {
    reach: Reach<'a>,
    /// The folders of the log's tasks, and those above them.
    with_tasks: HashSet<&'a str>,
    /// Those of them that are not expected to change, and are not listed.
    settled: HashSet<&'a str>,
}

impl<'a> KnownFolders<'a> {
    fn new(state: &'a State, reach: Reach<'a>) -> Self {
        let mut newest_first: Vec<&Arc<Export>> = state.exports.values().collect();
        newest_first.sort_by_key(|export| Reverse(export.started));
        let with_tasks: HashSet<&str> = newest_first.iter().flat_map(|export| with_ancestors(&export.folder)).collect();
        let (recent, older) = newest_first.split_at(RECENT_TASKS.min(newest_first.len()));
        let settled = match reach {
            Reach::Sweep => {
                let with_every_table = older.iter().filter(|export| export.unfinished.is_empty());
                with_every_table.map(|export| export.folder.as_str()).collect()
            }
            Reach::Since(_) => {
                let unsettled = recent.iter().chain(older.iter().filter(|export| export.is_arriving));
                &with_tasks - &unsettled.flat_map(|export| with_ancestors(&export.folder)).collect()
            }
        };
        Self { reach, with_tasks, settled }
    }

    /// Whether the last sweep went through a folder in vain, as it does through that of a task that failed.
    fn has_given_no_task(&self, folder: &str) -> bool {
        let Reach::Since(sweep) = self.reach else { return false };
        sweep.folders.contains(folder) && !self.with_tasks.contains(folder)
    }
}

/// A folder and each one above it, short of the folder of exports.
fn with_ancestors(folder: &str) -> impl Iterator<Item = &str> {
    folder.match_indices('/').map(|(end, _)| &folder[..end]).chain([folder])
}

fn is_manifest(file: &ObjectMeta, prefix: &str) -> bool {
    file.location.filename().is_some_and(|name| name.starts_with(prefix) && name.ends_with(".json"))
}
