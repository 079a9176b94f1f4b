//! Finds the folders of export tasks, without reading any file.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use snapflight_core::Result;

use crate::log::{Export, State};
use crate::storage::Folder;

/// The manifests of this many of the newest tasks are listed again at each poll, in case more of them arrive.
const RECENT_TASKS: usize = 3;
const CONCURRENT_LISTINGS: usize = 32;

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
pub async fn list_exports(exports: &Folder, state: &State) -> Result<ExportListing> {
    let settled = settled_folders(state);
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
    let gone = state.exports.keys().filter(|known| !present.contains(*known)).cloned().collect();
    Ok(ExportListing { tasks, gone })
}

/// The folders of the known tasks that are not expected to change: those that are not recent, and have every table.
fn settled_folders(state: &State) -> HashSet<&str> {
    let mut newest_first: Vec<&Arc<Export>> = state.exports.values().collect();
    newest_first.sort_by_key(|export| Reverse(export.started));
    let older = newest_first.into_iter().skip(RECENT_TASKS);
    older.filter(|export| export.unfinished.is_empty()).map(|export| export.folder.as_str()).collect()
}

fn is_manifest(file: &ObjectMeta, prefix: &str) -> bool {
    file.location.filename().is_some_and(|name| name.starts_with(prefix) && name.ends_with(".json"))
}
