//! Keeps an exported table to the files that it had when it was first used.
//!
//! An export says nothing of its own files, so the first use records them in the state folder, beside the log. The
//! record is no part of any version of the log, and so holds under a pin too. Files may be added, as a copy of the
//! export may have been under way. None may go or change.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use object_store::ObjectMeta;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use snapflight_core::{ErrorKind, Result, TableName};

use crate::log::{ExportedTable, read_versioned, write_versioned};
use crate::runtime::{CacheKey, Context, Digest};
use crate::storage::{Folder, file_version};

/// A folder is listed again for this long after it was opened.
const WATCH_TIME: Duration = Duration::from_secs(24 * 3600);
/// The pause between two listings of a folder is its time under watch, divided by this.
const PAUSES_PER_AGE: u32 = 4;
const LISTINGS_PER_LOOK: usize = 32;

/// What tells one Parquet file from another, wherever it is copied and whatever it is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Part {
    pub bytes: u64,
    /// The CRC-32 of the footer, which has the sizes and the bounds of all columns.
    pub footer: u32,
}

/// The files of one table in one export.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartsRecord {
    export: String,
    version: u32,
    table: TableName,
    /// The files that have rows, in order.
    parts: Vec<Part>,
}

impl PartsRecord {
    pub fn new(table: &ExportedTable, mut parts: Vec<Part>) -> Self {
        parts.sort_unstable();
        let export = &table.export;
        Self { export: export.folder.clone(), version: export.version, table: table.layout.table.clone(), parts }
    }

    /// Reads a table's record. One that cannot be read counts as none, so that reads do not hang on the state folder.
    pub async fn read(log: &Folder, table: &ExportedTable) -> Option<Self> {
        let wanted = Self::new(table, Vec::new());
        let stored: Self = read_versioned(log, &wanted.path()).await.ok()??;
        let is_wanted = stored.export == wanted.export && stored.version == wanted.version;
        (is_wanted && stored.table == wanted.table).then_some(stored)
    }

    /// Writes the record while the read goes on. If that fails, the next use writes it.
    pub fn write_in_background(self, log: Folder) {
        tokio::spawn(async move {
            if let Err(error) = write_versioned(&log, &self.path(), &self).await {
                tracing::warn!("the files of an export could not be recorded: {error}");
            }
        });
    }

    /// Fails unless every recorded file is among those that are `present` in `folder`.
    pub fn check_kept(&self, present: &Self, folder: &Folder) -> Result<()> {
        let lost = self.parts.iter().filter(|part| present.parts.binary_search(part).is_err()).count();
        if lost == 0 {
            return Ok(());
        }
        let recorded = self.parts.len();
        Err(ErrorKind::Damaged.error(format!(
            "{} has lost or changed {lost} of the {recorded} files that it had when it was first read; \
             restore them, or remove the task's folder",
            folder.url()
        )))
    }

    fn path(&self) -> String {
        let table = crc32fast::hash(self.table.to_string().as_bytes());
        format!("{}/{table:08x}.json", records_folder(&self.export))
    }
}

fn records_folder(export: &str) -> String {
    format!("parts/{:08x}", crc32fast::hash(export.as_bytes()))
}

/// Deletes the records of an export that is gone, so that another may take its folder.
pub async fn forget_export(log: &Folder, export: &str) -> Result<()> {
    let records = log.list(&records_folder(export)).await?;
    log.delete_all(records.iter().map(|file| log.relative(&file.location).to_owned()).collect()).await
}

/// A digest of files and their versions, which are given in the order of their names.
pub fn listing_digest(folder: &Folder, files: &[ObjectMeta]) -> Digest {
    let versions: Vec<_> = files.iter().map(|file| (file.location.as_ref(), file_version(file))).collect();
    Digest::of((folder.url(), versions))
}

/// The Parquet files among those of a table's folder, in the order of their names.
pub fn data_files(mut files: Vec<ObjectMeta>) -> Vec<ObjectMeta> {
    files.retain(is_data_file);
    files.sort_by(|left, right| left.location.cmp(&right.location));
    files
}

pub fn is_data_file(file: &ObjectMeta) -> bool {
    let Some(name) = file.location.filename() else { return false };
    file.size > 0 && name.ends_with(".parquet") && !name.starts_with(['.', '_'])
}

/// Notices when the files of an opened table change, so that it is opened anew.
pub struct PartsWatch {
    /// Whether this server writes the state folder.
    pub(super) may_record: bool,
    opened: Mutex<HashMap<CacheKey, OpenedFolder>>,
    changes: AtomicU64,
}

#[derive(Clone)]
struct OpenedFolder {
    folder: Folder,
    listing: Digest,
    since: Instant,
    next_look: Instant,
}

impl PartsWatch {
    pub fn of_writer() -> Self {
        Self { may_record: true, opened: Mutex::default(), changes: AtomicU64::new(0) }
    }

    pub fn of_reader() -> Self {
        Self { may_record: false, ..Self::of_writer() }
    }

    /// How often an opened table's files have changed since the server started.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// Starts to watch a folder, whose footers are cached under `key`.
    pub(super) fn watch(&self, key: CacheKey, folder: &Folder, listing: Digest) {
        let now = Instant::now();
        let opened = OpenedFolder { folder: folder.clone(), listing, since: now, next_look: now };
        let mut watched = self.opened.lock();
        let known = watched.entry(key).or_insert_with(|| opened.clone());
        if known.listing != listing {
            *known = opened;
            self.changes.fetch_add(1, Ordering::Release);
        }
    }

    /// Lists the folders whose turn it is. One that cannot be listed is tried again at its next turn.
    pub async fn look_again(&self, context: &Context) {
        let looks = self.take_due().into_iter().map(async |(key, opened)| {
            let Ok(files) = opened.folder.list("").await else { return };
            if listing_digest(&opened.folder, &data_files(files)) != opened.listing {
                self.opened.lock().remove(&key);
                context.resources.cache.remove(&key);
                self.changes.fetch_add(1, Ordering::Release);
            }
        });
        futures::future::join_all(looks).await;
    }

    fn take_due(&self) -> Vec<(CacheKey, OpenedFolder)> {
        let now = Instant::now();
        let mut watched = self.opened.lock();
        watched.retain(|_, opened| now - opened.since < WATCH_TIME);
        let mut due: Vec<_> = watched.iter_mut().filter(|(_, opened)| opened.next_look <= now).collect();
        due.sort_by_key(|(_, opened)| opened.next_look);
        due.truncate(LISTINGS_PER_LOOK);
        for (_, opened) in &mut due {
            opened.next_look = now + (now - opened.since) / PAUSES_PER_AGE;
        }
        due.into_iter().map(|(key, opened)| (*key, opened.clone())).collect()
    }
}
