//! Tells from a task's files which of its tables are still being copied into the lake.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use object_store::ObjectMeta;
use snapflight_core::{Result, TableName};

use super::manifest::table_folder;
use super::parts::is_data_file;
use crate::storage::Folder;

const SUCCESS_FILE: &str = "_SUCCESS";
/// A copy that has added no file for this long is taken to have ended.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

pub fn is_recent(file: &ObjectMeta) -> bool {
    // A time in the future is recent too.
    SystemTime::from(file.last_modified).elapsed().ok().is_none_or(|age| age < LONGEST_PAUSE)
}

/// The files of one task, by the folders of its tables.
#[derive(Default)]
pub struct TaskFiles {
    tables: HashMap<String, TableFiles>,
    has_recent_file: bool,
}

/// The folders here are those of a table's batches. The table's own is the empty name.
#[derive(Default)]
struct TableFiles {
    data_files: u32,
    with_data: HashSet<String>,
    with_success_file: HashSet<String>,
}

impl TableFiles {
    fn has_success_file(&self, batch: &str) -> bool {
        self.with_success_file.contains(batch) || self.with_success_file.contains("")
    }

    fn is_marked_whole(&self) -> bool {
        self.with_data.iter().all(|batch| self.has_success_file(batch))
    }
}

impl TaskFiles {
    pub async fn list(task: &Folder) -> Result<Self> {
        let mut files = Self::default();
        for file in task.list("").await? {
            files.has_recent_file |= is_recent(&file);
            files.add(task.relative(&file.location), is_data_file(&file));
        }
        Ok(files)
    }

    /// `path` is `<db>/<db>.<table>/[<batch>/]<name>`.
    fn add(&mut self, path: &str, has_data: bool) {
        let Some((table_end, _)) = path.match_indices('/').nth(1) else { return };
        let within_table = &path[table_end + 1..];
        let (batch, name) = within_table.rsplit_once('/').unwrap_or(("", within_table));
        let table = self.tables.entry(path[..table_end].to_owned()).or_default();
        if has_data {
            table.data_files += 1;
            table.with_data.insert(batch.to_owned());
        } else if name == SUCCESS_FILE {
            table.with_success_file.insert(batch.to_owned());
        }
    }

    /// Whether the task has data, and a `_SUCCESS` file beside all of it.
    pub fn has_success_files(&self) -> bool {
        self.tables.values().any(|table| table.data_files > 0) && self.tables.values().all(TableFiles::is_marked_whole)
    }

    /// Whether more of a table's files are expected. `lake_has_success_files` says that other tasks have those.
    pub fn is_awaited(&self, table: &TableName, least_files: u32, lake_has_success_files: bool) -> bool {
        if !self.has_recent_file {
            return false;
        }
        let Some(files) = self.tables.get(&table_folder(table)) else { return true };
        let expects_success_files = lake_has_success_files || !files.with_success_file.is_empty();
        files.data_files < least_files || (expects_success_files && !files.is_marked_whole())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_awaited(names: &[&str], least_files: u32, lake_has_success_files: bool) -> bool {
        let mut files = TaskFiles { has_recent_file: true, ..TaskFiles::default() };
        for name in names {
            files.add(&format!("shop/shop.t/{name}"), name.ends_with(".parquet"));
        }
        files.is_awaited(&TableName::new("shop", "t"), least_files, lake_has_success_files)
    }

    #[test]
    fn a_table_is_awaited_while_the_manifest_or_the_success_files_promise_more() {
        assert!(is_awaited(&[], 0, false));
        assert!(is_awaited(&["1/a.parquet", "1/_SUCCESS", "2/_SUCCESS"], 2, false));
        assert!(is_awaited(&["1/a.parquet", "1/_SUCCESS", "2/b.parquet"], 0, false));
        assert!(is_awaited(&["1/a.parquet"], 0, true));
        assert!(!is_awaited(&["1/a.parquet"], 0, false));
        assert!(!is_awaited(&["1/a.parquet", "_SUCCESS"], 1, true));
        assert!(!is_awaited(&["1/_SUCCESS"], 0, true));
    }
}
