//! Where stages may lie, and the files under them.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_stream::try_stream;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use snapflight_core::error::quoted;
use snapflight_core::name::natural_key;
use snapflight_core::{Error, ErrorKind, Result};

use super::formats::{FileDecoder, FilePart, ReadOptions};
use super::unload::{ParquetFile, parquet_files};
use crate::catalog::Logs;
use crate::read::{Answer, Session};
use crate::runtime::{Context, catch_decoder_panic};
use crate::source::debezium::holds_events;
use crate::storage::{Folder, file_version};

/// One of the server's `stage_locations`.
struct StageRoot {
    /// The location as the config spells it.
    configured: String,
    folder: Folder,
}

impl StageRoot {
    /// Gives the path from this root to `url`, if that lies within it under either spelling of the root.
    fn path_to<'a>(&self, url: &'a str) -> Option<&'a str> {
        let url = without_file_scheme(url);
        path_within(url, without_file_scheme(&self.configured)).or_else(|| path_within(url, &self.folder.url()))
    }
}

fn without_file_scheme(url: &str) -> &str {
    url.strip_prefix("file://").unwrap_or(url)
}

fn path_within<'a>(url: &'a str, folder: &str) -> Option<&'a str> {
    let rest = url.strip_prefix(folder.trim_end_matches('/'))?;
    (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_matches('/'))
}

fn lies_in(url: &str, folder: &str) -> bool {
    path_within(url, folder).is_some()
}

/// The folders that SQL may reach. This is the only way from SQL to a file.
pub struct Stages {
    roots: Vec<StageRoot>,
    /// The URLs of the sources' exports and changes. They can be read through a stage, and never written.
    input_urls: Arc<[String]>,
}

impl Stages {
    pub(crate) fn open(locations: &[String], state: &Folder, logs: &Logs) -> Result<Self> {
        let mut roots = Vec::new();
        for location in locations {
            let folder = Folder::open(location).map_err(|error| error.within("stage_locations"))?;
            if lies_in(&folder.url(), &state.url()) || lies_in(&state.url(), &folder.url()) {
                return Err(Error::invalid(format!("stage location {} overlaps --state; narrow it", folder.url())));
            }
            roots.push(StageRoot { configured: location.clone(), folder });
        }
        let inputs = logs.sources.iter().flat_map(|log| log.source().exports.iter().chain(&log.source().changes));
        Ok(Self { roots, input_urls: inputs.map(Folder::url).collect() })
    }

    /// A stage's URL is checked at each use, as the config may have changed since the stage was created.
    pub fn location(&self, session: &Session, url: &str, prefix: &str) -> Result<Location> {
        for root in &self.roots {
            let Some(path) = root.path_to(url) else { continue };
            let folder = root.folder.child(path)?;
            // This refuses a prefix that would lead out of the folder.
            folder.path(prefix)?;
            return Ok(Location {
                context: session.context().clone(),
                input_urls: Arc::clone(&self.input_urls),
                folder,
                prefix: prefix.to_owned(),
            });
        }
        Err(ErrorKind::Denied.error(format!("{} is not under any of the server's stage_locations", quoted(url))))
    }
}

pub struct StagedFile {
    /// The path from the stage's folder.
    pub path: String,
    pub url: String,
    /// A text that changes when the file's content does.
    pub version: String,
    pub bytes: u64,
}

pub struct StagedRows {
    pub schema: SchemaRef,
    /// Which options would suit the file better, for an error to say.
    pub advice: Option<String>,
    pub parts: BoxStream<'static, Result<FilePart>>,
}

/// The files of a stage whose paths start with a prefix.
pub struct Location {
    context: Context,
    input_urls: Arc<[String]>,
    folder: Folder,
    prefix: String,
}

impl Location {
    /// Lists the files in the order of their names, without hidden ones and those that tools leave beside data.
    pub async fn files(&self) -> Result<Vec<StagedFile>> {
        let folder_of_prefix = self.prefix.rsplit_once('/').map_or("", |(folder, _)| folder);
        let mut files = Vec::new();
        for file in self.folder.list(folder_of_prefix).await? {
            let path = self.folder.relative(&file.location);
            if path.starts_with(&self.prefix) && holds_events(path) {
                let url = self.folder.describe(&file.location);
                files.push(StagedFile { path: path.to_owned(), url, version: file_version(&file), bytes: file.size });
            }
        }
        files.sort_by_cached_key(|file| natural_key(&file.path));
        Ok(files)
    }

    /// The file is held in memory, under the budget, until its last batch has been read.
    pub async fn read(&self, file: &StagedFile, options: &ReadOptions) -> Result<StagedRows> {
        let context = self.context.clone();
        let memory = context.resources.loads.reserve(file.bytes).await;
        let bytes = self.folder.read(&self.folder.path(&file.path)?).await?;
        let options = options.clone();
        let open = move || catch_decoder_panic(|| FileDecoder::open(bytes, &options)).map_err(Error::invalid);
        let FileDecoder { schema, advice, parts: mut decoder } = context.compute(open).await?;
        let parts = try_stream! {
            loop {
                // The decoder goes to a compute thread for each batch, and comes back with it.
                let decode_next = move || {
                    let part = catch_decoder_panic(|| decoder.next().transpose()).map_err(Error::invalid)?;
                    Ok((part, decoder))
                };
                let (Some(part), returned) = context.compute(decode_next).await? else { break };
                decoder = returned;
                memory.progress();
                yield part;
            }
        };
        Ok(StagedRows { schema: Arc::new(schema), advice, parts: parts.boxed() })
    }

    /// Encodes an answer's rows as files of about `file_bytes` each. It writes none of them.
    pub fn parquet_files(&self, answer: Answer, file_bytes: usize) -> BoxStream<'static, Result<ParquetFile>> {
        parquet_files(self.context.clone(), answer.batches, file_bytes)
    }

    /// Gives the path from the stage's folder of a file within the prefix, which is here taken as a folder.
    pub fn path(&self, name: &str) -> String {
        if self.prefix.is_empty() { name.to_owned() } else { format!("{}/{name}", self.prefix.trim_end_matches('/')) }
    }

    /// The path from the stage's folder of the file with this URL, if that is among the location's.
    pub fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        path_within(url, &self.folder.url()).filter(|path| path.starts_with(&self.prefix))
    }

    fn check_writable(&self, path: &str) -> Result<()> {
        let url = self.folder.describe(&self.folder.path(path)?);
        match self.input_urls.iter().find(|input| lies_in(&url, input)) {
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
