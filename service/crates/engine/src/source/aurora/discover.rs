//! Reads the manifests of listed export tasks, and records the complete tasks in the log.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use object_store::ObjectMeta;
use serde::de::DeserializeOwned;
use snapflight_core::{Error, ErrorKind, Result};

use super::copying::{TaskFiles, is_recent};
use super::listing::{ExportListing, ListedTask, Reach, SweepSchedule, list_exports};
use super::manifest::{self, TablesInfo, TaskInfo};
use super::parts::forget_export;
use crate::log::{Commit, CompleteTable, Export, Layout, Log, State};
use crate::runtime::Task;
use crate::storage::Folder;

const CONCURRENT_TASK_READS: usize = 16;
const TASKS_PER_COMMIT: usize = 32;
/// Of the tasks that have just appeared, this many have all their files listed, in case they are still being copied.
const LISTED_NEW_TASKS: usize = 4;

/// A complete task, as its manifests describe it.
struct DescribedTask {
    /// The task's record for the log. Its `tables` stay empty until a commit gives their layouts numbers.
    export: Export,
    tables: Vec<DescribedTable>,
}

struct DescribedTable {
    layout: Layout,
    /// How long after the task's start the table's window closes.
    delay_micros: i64,
    least_files: u32,
}

impl DescribedTask {
    /// Counts the tables whose files are still coming as unfinished.
    fn hold_back_awaited(&mut self, files: &TaskFiles, lake_has_success_files: bool) {
        let is_awaited = |table: &mut DescribedTable| {
            files.is_awaited(&table.layout.table, table.least_files, lake_has_success_files)
        };
        for table in self.tables.extract_if(.., is_awaited) {
            self.export.unfinished.push(table.layout.table);
            self.export.is_arriving = true;
        }
        self.export.has_success_files = files.has_success_files();
    }

    fn is_recorded(&self, state: &State) -> bool {
        let Export { folder, version, unfinished, .. } = &self.export;
        state.exports.get(folder).is_some_and(|known| known.version == *version && known.unfinished == *unfinished)
    }
}

/// Says what the folder holds, or why the newest task in it cannot be used.
pub async fn check_exports(exports: &Folder) -> Result<String> {
    let tasks = list_exports(exports, &State::default(), Reach::Sweep).await?.tasks;
    let task_count = tasks.len();
    let Some(newest) = tasks.into_iter().max_by_key(|task| task.task_manifest.last_modified) else {
        return Err(ErrorKind::NotFound.error("it holds no export_info_*.json; give a folder above the export tasks"));
    };
    let DescribedTask { export, tables } = describe(exports.clone(), newest).await?;
    // Data files are encrypted with the export's own KMS key, so readable manifests do not show that they can be read.
    if let Some(table) = tables.first() {
        let files = exports.list(&format!("{}/{}", export.folder, manifest::table_folder(&table.layout.table))).await?;
        if let Some(smallest) = files.iter().min_by_key(|file| file.size) {
            exports.read(&smallest.location).await?;
        }
    }
    let Export { task, started, .. } = export;
    Ok(format!("{task_count} tasks. The newest is {task:?}, of {started}, with {} tables", tables.len()))
}

/// Brings the log's exports in line with a listing. Returns what is wrong with the tasks that cannot be used.
pub async fn sync_exports(
    exports: &Folder,
    listing: ExportListing,
    schedule: &SweepSchedule,
    log: &mut Log,
) -> Result<Vec<String>> {
    let ExportListing { mut tasks, mut gone, earlier_problems, mut sweep } = listing;
    gone.retain(|folder| log.state.exports.contains_key(folder));
    if !gone.is_empty() {
        for folder in &gone {
            forget_export(log.folder(), folder).await?;
        }
        log.commit(Commit { removed_exports: gone, ..Commit::default() }).await?;
    }
    tasks.retain(|task| !is_recorded(task, &log.state));
    let task_files = list_newest_tasks(exports, &tasks, &log.state).await?;
    let lake_has_success_files = log.state.exports.values().any(|export| export.has_success_files)
        || task_files.values().any(TaskFiles::has_success_files);

    let exports = exports.clone();
    let describing = stream::iter(tasks).map(move |task| {
        let folder = task.folder.clone();
        Task::spawn(describe(exports.clone(), task)).map(|outcome| (folder, outcome))
    });
    let mut batches = std::pin::pin!(describing.buffered(CONCURRENT_TASK_READS).chunks(TASKS_PER_COMMIT));
    let mut problems = earlier_problems;
    while let Some(batch) = batches.next().await {
        let mut usable = Vec::new();
        for (folder, outcome) in batch {
            match outcome {
                Ok(task) => usable.push(task),
                Err(error) => {
                    // A sweep that could not read a task is made again.
                    sweep = sweep.filter(|_| error.kind != ErrorKind::Unavailable);
                    if let Some(sweep) = &mut sweep {
                        sweep.problems.insert(folder, error.message.clone());
                    }
                    problems.push(error.message);
                }
            }
        }
        for task in &mut usable {
            if let Some(files) = task_files.get(&task.export.folder) {
                task.hold_back_awaited(files, lake_has_success_files);
            }
        }
        problems.extend(usable.iter().filter(|task| task.export.is_arriving).map(|task| still_arriving(&task.export)));
        usable.retain(|task| !task.is_recorded(&log.state));
        if usable.is_empty() {
            continue;
        }
        let is_committed = log.commit(commit_of(usable, &log.state)).await?;
        if !is_committed {
            // A commit that loses to another writer's is made good by the next poll.
            return Ok(problems);
        }
    }
    if let Some(sweep) = sweep {
        schedule.note_read(sweep);
    }
    Ok(problems)
}

fn is_recorded(task: &ListedTask, state: &State) -> bool {
    state.exports.get(&task.folder).is_some_and(|known| known.version == task.version && !known.is_arriving)
}

/// Lists the files of the tasks that may still be being copied, by the tasks' folders. Others are checked when read.
async fn list_newest_tasks(
    exports: &Folder,
    tasks: &[ListedTask],
    state: &State,
) -> Result<HashMap<String, TaskFiles>> {
    let mut new: Vec<&ListedTask> = tasks.iter().filter(|task| is_recent(&task.task_manifest)).collect();
    new.sort_by_key(|task| Reverse((task.task_manifest.last_modified, &task.folder)));
    let is_arriving = |task: &&ListedTask| state.exports.get(&task.folder).is_some_and(|known| known.is_arriving);
    let chosen = new.into_iter().take(LISTED_NEW_TASKS).chain(tasks.iter().filter(is_arriving));
    let folders: HashSet<String> = chosen.map(|task| task.folder.clone()).collect();
    let mut listed = HashMap::new();
    for folder in folders {
        let files = TaskFiles::list(&exports.child(&folder)?).await?;
        listed.insert(folder, files);
    }
    Ok(listed)
}

fn still_arriving(export: &Export) -> String {
    let table = export.unfinished.last().map(ToString::to_string).unwrap_or_default();
    format!("export {} lacks files of {table}, so that table of it is not used; finish copying it", export.task)
}

/// Reads a task's manifests. A task that is not complete is an error.
async fn describe(exports: Folder, task: ListedTask) -> Result<DescribedTask> {
    let info: TaskInfo = read_manifest(&exports, &task.task_manifest).await?;
    if !info.is_complete() {
        let status = info.status.as_deref().unwrap_or("missing");
        let problem = format!("its status is {status:?}; wait until it is COMPLETE, or export again");
        return Err(unusable(&exports, &task.task_manifest, &problem));
    }
    if task.table_manifests.is_empty() {
        let problem = "no export_tables_info file lies beside it; copy the whole task folder";
        return Err(unusable(&exports, &task.task_manifest, problem));
    }
    let started = info.started().map_err(|problem| damaged(&exports, &task.task_manifest, &problem))?;

    let mut tables = Vec::new();
    let mut unfinished = Vec::new();
    for file in &task.table_manifests {
        let tables_info: TablesInfo = read_manifest(&exports, file).await?;
        for table in tables_info.per_table_status {
            let Some(name) = table.name() else { continue };
            if !table.is_complete() {
                unfinished.push(name);
                continue;
            }
            let window_end = info.window_end(&table).map_err(|problem| damaged(&exports, file, &problem))?;
            let delay_micros = (window_end.0 - started.0).max(0);
            let least_files = table.least_files();
            tables.push(DescribedTable { layout: table.into_layout(name), delay_micros, least_files });
        }
    }
    let folder_name = task.folder.rsplit('/').next().unwrap_or_default();
    let export = Export {
        cluster: info.cluster().map(str::to_owned),
        task: info.export_task_identifier.unwrap_or_else(|| folder_name.to_owned()),
        folder: task.folder,
        version: task.version,
        started,
        tables: Vec::new(),
        unfinished,
        least_files: Vec::new(),
        is_arriving: false,
        has_success_files: false,
    };
    Ok(DescribedTask { export, tables })
}

async fn read_manifest<T: DeserializeOwned>(exports: &Folder, file: &ObjectMeta) -> Result<T> {
    let bytes = exports.read(&file.location).await?;
    manifest::parse(&bytes).map_err(|problem| damaged(exports, file, &problem))
}

fn unusable(exports: &Folder, manifest: &ObjectMeta, problem: &str) -> Error {
    let manifest = exports.describe(&manifest.location);
    ErrorKind::Damaged.error(format!("the export described by {manifest} is not used: {problem}"))
}

fn damaged(exports: &Folder, manifest: &ObjectMeta, problem: &str) -> Error {
    unusable(exports, manifest, &format!("{problem}; repair the file, or export again"))
}

/// The commit that records `tasks`, each in place of any earlier record of its folder. A layout is stored only once.
fn commit_of(tasks: Vec<DescribedTask>, state: &State) -> Commit {
    let mut layout_numbers: HashMap<Arc<Layout>, u32> = state.layouts.iter().cloned().zip(0..).collect();
    let mut commit = Commit::default();
    for DescribedTask { mut export, tables } in tasks {
        for DescribedTable { layout, delay_micros, least_files } in tables {
            let next_number = (state.layouts.len() + commit.layouts.len()) as u32;
            let number = *layout_numbers.entry(Arc::new(layout)).or_insert_with_key(|new_layout| {
                commit.layouts.push(Arc::clone(new_layout));
                next_number
            });
            export.tables.push(CompleteTable { layout: number, delay_micros });
            export.least_files.push(least_files);
        }
        let stated = export.least_files.iter().rposition(|files| *files > 0).map_or(0, |last| last + 1);
        export.least_files.truncate(stated);
        if state.exports.contains_key(&export.folder) {
            commit.removed_exports.push(export.folder.clone());
        }
        commit.exports.push(Arc::new(export));
    }
    commit
}
