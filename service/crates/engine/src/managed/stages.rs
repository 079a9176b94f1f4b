//! Where stages may lie, and the files under them.

use std::sync::Arc;

use bytes::Bytes;
use snapflight_core::error::quoted;
use snapflight_core::name::natural_key;
use snapflight_core::{Error, ErrorKind, Result};

use super::Format;
use crate::followed::SourceLog;
use crate::read::{Batches, Session};
use crate::storage::{Folder, file_version};

pub struct Allowed {
    /// Each as the config spells it, and opened.
    roots: Vec<(String, Folder)>,
    /// The sources' exports and changes. They can be read through a stage, and never written.
    inputs: Vec<String>,
}

fn lies_in(url: &str, folder: &str) -> bool {
    url.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Allowed {
    pub fn open(locations: &[String], state: &Folder, sources: &[Arc<SourceLog>]) -> Result<Self> {
        let mut roots = Vec::new();
        for location in locations {
            let root = Folder::open(location, false).map_err(|error| error.within("stage_locations"))?;
            if lies_in(&root.url(), &state.url()) || lies_in(&state.url(), &root.url()) {
                return Err(Error::invalid(format!("stage location {} overlaps --state; narrow it", root.url())));
            }
            roots.push((location.clone(), root));
        }
        let sources = sources.iter().map(|source| Arc::clone(&source.catalog().source));
        let inputs = sources.flat_map(|source| [source.exports.clone(), source.changes.clone()]);
        Ok(Self { roots, inputs: inputs.flatten().map(|folder| folder.url()).collect() })
    }
}

/// A stage's folder, and what the paths of the files that are meant start with.
pub struct Location {
    pub(super) session: Session,
    folder: Folder,
    prefix: String,
}

pub struct StagedFile {
    /// From the stage's folder.
    pub path: String,
    pub url: String,
    pub version: String,
    pub bytes: u64,
}

impl Session {
    /// This is the only way from SQL to a file. It is checked at each use, as the config may have changed.
    pub fn location(&self, url: &str, prefix: &str) -> Result<Location> {
        let plain = url.strip_prefix("file://").unwrap_or(url);
        let within = |(given, root): &(String, Folder)| {
            let spellings = [given.strip_prefix("file://").unwrap_or(given).to_owned(), root.url()];
            let spelling = spellings.into_iter().find(|spelling| lies_in(plain, spelling))?;
            Some(root.child(plain[spelling.trim_end_matches('/').len()..].trim_matches('/')))
        };
        let refusal =
            || ErrorKind::Denied.error(format!("{} is not under any of the server's stage_locations", quoted(url)));
        let folder = self.engine().managed.stages.roots.iter().find_map(within).ok_or_else(refusal)??;
        folder.path(prefix)?;
        Ok(Location { session: self.clone(), folder, prefix: prefix.to_owned() })
    }
}

impl Location {
    /// In the order of their names, without hidden files and those that tools leave beside data.
    pub async fn files(&self) -> Result<Vec<StagedFile>> {
        let listed = self.folder.list(self.prefix.rsplit_once('/').map_or("", |(folder, _)| folder)).await?;
        let mut files = Vec::new();
        for file in listed {
            let path = self.folder.relative(&file.location);
            if path.starts_with(&self.prefix) && crate::ingest::holds_events(path) {
                let (url, version) = (self.folder.describe(&file.location), file_version(&file));
                files.push(StagedFile { path: path.to_owned(), url, version, bytes: file.size });
            }
        }
        files.sort_by_cached_key(|file| natural_key(&file.path));
        Ok(files)
    }

    /// A file's column names, and its rows. With `as_json`, each row of Parquet or JSON is one text, `$1`.
    pub async fn read(
        &self,
        file: &StagedFile,
        format: &Format,
        as_json: bool,
    ) -> Result<(arrow::datatypes::SchemaRef, Batches)> {
        let context = self.session.context();
        let memory = context.resources.loads.reserve(file.bytes).await;
        let bytes = self.folder.read(&self.folder.path(&file.path)?).await?;
        format.read(context, bytes, as_json, memory).await
    }

    /// From the stage's folder, for a name within the prefix taken as a folder.
    pub fn path(&self, name: &str) -> String {
        if self.prefix.is_empty() { name.to_owned() } else { format!("{}/{name}", self.prefix.trim_end_matches('/')) }
    }

    fn check_writable(&self, path: &str) -> Result<()> {
        let url = self.folder.describe(&self.folder.path(path)?);
        match self.session.engine().managed.stages.inputs.iter().find(|input| lies_in(&url, input)) {
            Some(input) => Err(ErrorKind::Denied.error(format!("{input} holds a source's inputs; unload elsewhere"))),
            None => Ok(()),
        }
    }

    pub async fn write(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.check_writable(path)?;
        self.folder.write(path, bytes).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.check_writable(path)?;
        self.folder.delete(path).await
    }
}
