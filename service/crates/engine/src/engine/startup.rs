//! Opens the folders, logs and caches that the settings name.

use std::path::PathBuf;
use std::sync::Arc;

use snapflight_core::{Error, Result};

use crate::catalog::{Logs, MANAGED_SOURCE, SourceLog};
use crate::log::Log;
use crate::runtime::Resources;
use crate::settings::{Settings, SourceSettings};
use crate::source::ddl::SchemaDump;
use crate::source::{Source, SourceUsage, mysql};
use crate::storage::{DiskCache, Folder};

const MANAGED_FOLDER: &str = "managed";

/// The folders that one source reads.
pub(super) struct InputFolders {
    exports: Option<Folder>,
    changes: Option<Folder>,
}

impl InputFolders {
    pub fn open(source: &SourceSettings) -> Result<Self> {
        Ok(Self {
            exports: source.exports.as_deref().map(Folder::open).transpose()?,
            changes: source.changes.as_deref().map(Folder::open).transpose()?,
        })
    }

    /// The state's own files would be read as events if they lay among the change files.
    fn check_apart_from(&self, state: &Folder) -> Result<()> {
        let Some(changes) = &self.changes else { return Ok(()) };
        if (state.url() + "/").starts_with(&(changes.url() + "/")) {
            let message = format!("--state lies within the changes folder {}; move it out", changes.url());
            return Err(Error::invalid(message));
        }
        Ok(())
    }
}

pub(super) fn open_state_folder(settings: &Settings) -> Result<Folder> {
    match &settings.state_store {
        Some(store) => Ok(Folder::of_store(Arc::clone(store), &settings.state)),
        None => Folder::open_or_create(&settings.state),
    }
}

/// `inputs` has the folders of each of the settings' sources.
pub(super) async fn open_logs(settings: &Settings, state: &Folder, inputs: Vec<InputFolders>) -> Result<Logs> {
    let mut sources = Vec::new();
    for (source_settings, folders) in settings.sources.iter().zip(inputs) {
        folders.check_apart_from(state)?;
        let log = Log::open(state.child(&format!("sources/{}", source_settings.name))?).await?;
        let source = Source {
            follows_binlog: mysql::is_binlog_source(source_settings, &log.state)?,
            settings: source_settings.clone(),
            schema_dump: source_settings.schema_dump.as_deref().map(SchemaDump::parse).unwrap_or_default(),
            exports: folders.exports,
            changes: folders.changes,
            log: log.folder().clone(),
            one_of_many: settings.sources.len() > 1,
            is_managed: false,
            usage: SourceUsage::new(settings, source_settings),
        };
        sources.push(Arc::new(SourceLog::new(source, log)));
    }
    let log = Log::open(state.child(MANAGED_FOLDER)?).await?;
    let managed = Source {
        settings: SourceSettings { name: MANAGED_SOURCE.into(), streamed: true, ..SourceSettings::new(None, None) },
        schema_dump: SchemaDump::default(),
        exports: None,
        changes: None,
        log: log.folder().clone(),
        one_of_many: false,
        is_managed: true,
        follows_binlog: false,
        usage: SourceUsage::new(settings, &SourceSettings::new(None, None)),
    };
    Ok(Logs::new(sources, Arc::new(SourceLog::new(managed, log))))
}

pub(super) fn open_resources(settings: &Settings, state: &Folder) -> Result<Resources> {
    let disk = settings.disk_cache.as_ref().map(|cache| DiskCache::open(&cache.folder, cache.budget_bytes));
    Resources::new(settings.memory, disk.transpose()?, scratch_folder(settings, state))
}

/// The system's temporary folder comes last, because it may lie in memory.
fn scratch_folder(settings: &Settings, state: &Folder) -> PathBuf {
    if let Some(cache) = &settings.disk_cache {
        return cache.folder.clone();
    }
    if state.is_local() && cfg!(unix) {
        return state.url().into();
    }
    std::env::temp_dir()
}
