//! Keeps the list of each table's runs, in memory and in the state folder.
//!
//! A table's list is read when the table first is, so the store costs nothing for a table that nobody reads.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{self, Duration};

use parking_lot::{Mutex, MutexGuard, RwLock};
use snapflight_core::{ErrorKind, Result, TableName};
use tokio::sync::OnceCell;

use super::demand::Demand;
use super::description::RunDescription;
use super::run::Run;
use crate::log::{read_versioned, write_versioned};
use crate::source::Source;
use crate::storage::Folder;

const LIST_FILE: &str = "runs.json";
/// A list that may be out of date is read again this often at most, and only while reads miss runs.
const LIST_LIFETIME: Duration = Duration::from_secs(5);

pub struct VersionStore {
    /// Whether another server writes the store.
    is_reader: bool,
    /// The tables that have been asked for, by the name of their source.
    tables: RwLock<HashMap<String, HashMap<TableName, Arc<TableVersions>>>>,
}

impl VersionStore {
    pub fn new(is_reader: bool) -> Self {
        Self { is_reader, tables: RwLock::default() }
    }

    /// No I/O happens here.
    pub fn table(&self, source: &Source, name: &TableName) -> Result<Arc<TableVersions>> {
        if let Some(known) = self.tables.read().get(&source.settings.name).and_then(|tables| tables.get(name)) {
            return Ok(Arc::clone(known));
        }
        let folder = format!("versions/{}.{}", escaped(&name.database), escaped(&name.table));
        let versions = Arc::new(TableVersions {
            folder: source.log.child(&folder)?,
            is_reader: self.is_reader,
            first_read: OnceCell::new(),
            list: RwLock::default(),
            demand: Mutex::default(),
            writing: tokio::sync::Mutex::default(),
        });
        let mut tables = self.tables.write();
        let of_source = tables.entry(source.settings.name.clone()).or_default();
        Ok(Arc::clone(of_source.entry(name.clone()).or_insert(versions)))
    }

    /// The tables of a source that have been asked for.
    pub fn known_tables(&self, source: &Source) -> HashMap<TableName, Arc<TableVersions>> {
        self.tables.read().get(&source.settings.name).cloned().unwrap_or_default()
    }
}

/// Spells a name so that it can be part of a folder's, with no dot.
fn escaped(name: &str) -> String {
    url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('.', "%2E")
}

#[derive(Default)]
struct RunList {
    /// The runs in the order in which they were built.
    runs: Arc<[Arc<Run>]>,
    /// How often the runs have changed.
    generation: u64,
    /// When the list is to be read again. `None` if only this server changes it.
    expires: Option<time::Instant>,
}

/// One table's part of the store.
pub struct TableVersions {
    folder: Folder,
    is_reader: bool,
    first_read: OnceCell<()>,
    list: RwLock<RunList>,
    demand: Mutex<Demand>,
    writing: tokio::sync::Mutex<()>,
}

impl TableVersions {
    /// Reads the list of runs unless that has been tried. A list that cannot be read counts as empty.
    pub async fn open(&self) {
        self.first_read.get_or_init(|| Box::pin(self.try_to_read_list())).await;
    }

    pub fn runs(&self) -> Arc<[Arc<Run>]> {
        Arc::clone(&self.list.read().runs)
    }

    /// A number that changes whenever the runs do.
    pub fn generation(&self) -> u64 {
        self.list.read().generation
    }

    pub fn demand(&self) -> MutexGuard<'_, Demand> {
        self.demand.lock()
    }

    /// Reads the list again in the background, if it may be out of date.
    pub(super) fn look_again(self: &Arc<Self>) {
        if self.list.read().expires.is_none_or(|expires| time::Instant::now() < expires) {
            return;
        }
        self.list.write().expires = None;
        let versions = Arc::clone(self);
        tokio::spawn(async move {
            let _writing = versions.writing.lock().await;
            versions.try_to_read_list().await;
        });
    }

    async fn try_to_read_list(&self) {
        let has_failed = self.read_list().await.is_err();
        self.list.write().expires = (has_failed || self.is_reader).then(|| time::Instant::now() + LIST_LIFETIME);
    }

    async fn read_list(&self) -> Result<()> {
        match read_versioned::<Vec<RunDescription>>(&self.folder, LIST_FILE).await {
            Ok(descriptions) => self.set_runs(descriptions.unwrap_or_default()),
            Err(error) if error.kind == ErrorKind::Unavailable => Err(error),
            // The next run that is built replaces a damaged list.
            Err(_) => self.set_runs(Vec::new()),
        }
    }

    fn set_runs(&self, descriptions: Vec<RunDescription>) -> Result<()> {
        let mut list = self.list.write();
        if list.runs.iter().map(|run| &run.description).eq(&descriptions) {
            return Ok(());
        }
        let mut runs = Vec::with_capacity(descriptions.len());
        for description in descriptions {
            runs.push(match list.runs.iter().find(|run| run.description == description) {
                Some(unchanged) => Arc::clone(unchanged),
                None => Arc::new(Run::new(&self.folder, description)?),
            });
        }
        list.runs = runs.into();
        list.generation += 1;
        Ok(())
    }

    /// Waits until nothing else on this server changes the table's runs.
    pub async fn writer(&self) -> Result<StoreWriter<'_>> {
        self.open().await;
        let _writing = self.writing.lock().await;
        self.read_list().await?;
        Ok(StoreWriter { versions: self, _writing })
    }
}

/// The right to change a table's runs.
pub struct StoreWriter<'a> {
    versions: &'a TableVersions,
    _writing: tokio::sync::MutexGuard<'a, ()>,
}

impl StoreWriter<'_> {
    pub(super) fn folder(&self) -> &Folder {
        &self.versions.folder
    }

    pub fn descriptions(&self) -> Vec<RunDescription> {
        self.versions.runs().iter().map(|run| run.description.clone()).collect()
    }

    /// Makes these the table's runs, and deletes every file that none of them has, such as those of a failed build.
    /// A read that was using a deleted file goes on with its own file slice.
    pub async fn publish(&self, runs: Vec<RunDescription>) -> Result<()> {
        let folder = self.folder();
        let mut kept: Vec<String> = runs.iter().map(|run| format!("{}/", run.folder)).collect();
        if !runs.is_empty() {
            write_versioned(folder, LIST_FILE, &runs).await?;
            kept.push(LIST_FILE.to_owned());
        }
        self.versions.set_runs(runs)?;
        let files = folder.list("").await?;
        let names = files.iter().map(|file| folder.relative(&file.location));
        let unlisted = names.filter(|name| !kept.iter().any(|prefix| name.starts_with(prefix)));
        folder.delete_all(unlisted.map(str::to_owned).collect()).await
    }
}
