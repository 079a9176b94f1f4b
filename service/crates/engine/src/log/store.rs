//! The files that hold a log's versions: commits, checkpoints, and the floor below which they may be gone.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectMeta;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result, TableName};
use tokio::task::spawn_blocking;

use super::commit::Commit;
use super::packs::{PackFate, take_out_of_packs};
use super::segment::Segment;
use super::state::State;
use super::versioned::{damaged_state, decode, encode, read_versioned};
use crate::runtime::Task;
use crate::storage::Folder;

const MAX_CONCURRENT_READS: u64 = 32;
/// The search for new commits first asks for this many numbers, as there are mostly none or one.
const FIRST_PROBE_WIDTH: u64 = 2;
const PROBE_GROWTH: u64 = 4;

pub(super) fn commit_path(version: Sequence) -> String {
    format!("commits/{:020}.json", version.0)
}

pub(super) fn checkpoint_path(version: Sequence) -> String {
    format!("checkpoints/{:020}.json.gz", version.0)
}

fn floor_path(version: Sequence) -> String {
    format!("floors/{:020}", version.0)
}

/// A whole version of the log in one file, which spares a reader the commits up to it. The default is the empty log.
#[derive(Default)]
pub struct Checkpoint {
    pub version: Sequence,
    /// One commit that, on an empty log, gives that version.
    pub summary: Commit,
}

/// A listed file that is named after a version of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NumberedFile {
    pub version: Sequence,
    /// When the file was written, by the store's clock.
    pub written: SystemTime,
}

impl NumberedFile {
    fn parse(file: &ObjectMeta) -> Option<Self> {
        let number = file.location.filename()?.split('.').next()?.parse().ok()?;
        Some(Self { version: Sequence(number), written: file.last_modified.into() })
    }
}

/// Reads and writes the files of one log. It remembers nothing between calls.
#[derive(Clone)]
pub struct LogStore {
    folder: Folder,
}

impl LogStore {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Rebuilds an earlier version of the log. Below the floor, only a version with its own checkpoint is left.
    pub async fn state_at(&self, version: Sequence) -> Result<State> {
        let checkpoint = self.checkpoint_at(version).await?;
        let needs_commits = checkpoint.version < version;
        if needs_commits && version < self.floor().await? {
            let remedy = "ask for a new ticket, or use a pin to keep a version";
            return Err(ErrorKind::NotFound.error(format!("log version {version} has been cleaned up; {remedy}")));
        }
        let commits: Vec<Commit> = self.commits_between(checkpoint.version, version).try_collect().await?;
        self.apply(&self.restore(&checkpoint)?, &commits)
    }

    /// The segments of some tables that came after `since`, up to `version`. With no `since`, or one that has been
    /// cleaned up, these are the segments of every version that can still be read.
    ///
    /// They are taken out of their packs first. Replacing the file at a segment's path then leaves no other copy of it.
    pub async fn segments_of(
        &self,
        tables: &[TableName],
        since: Option<Sequence>,
        version: Sequence,
    ) -> Result<Vec<Arc<Segment>>> {
        let floor = self.floor().await?;
        let mut by_id = BTreeMap::new();
        if since.is_none_or(|since| since < floor) {
            for file in self.list_checkpoints().await?.into_iter().filter(|file| file.version <= floor) {
                collect_segments(self.checkpoint_at(file.version).await?.summary, tables, &mut by_id);
            }
        }
        let mut commits = self.commits_between(floor.max(since.unwrap_or_default()), version);
        while let Some(commit) = commits.try_next().await? {
            collect_segments(commit, tables, &mut by_id);
        }
        let segments: Vec<Arc<Segment>> = by_id.into_values().collect();
        take_out_of_packs(&self.folder, &segments, PackFate::Blanked).await?;
        Ok(segments)
    }

    /// The version up to which cleanup may have deleted commits. It has a checkpoint, and every later version can be
    /// read. It is zero before the first cleanup.
    pub async fn floor(&self) -> Result<Sequence> {
        Ok(self.list_numbered("floors").await?.last().map(|file| file.version).unwrap_or_default())
    }

    /// Records a floor in a file of its own. The highest such file counts, so that a slow writer cannot lower the floor.
    pub(super) async fn raise_floor(&self, floor: Sequence) -> Result<()> {
        self.folder.write(&floor_path(floor), Bytes::new()).await?;
        let lower = self.list_numbered("floors").await?.into_iter().filter(|file| file.version < floor);
        self.folder.delete_all(lower.map(|file| floor_path(file.version)).collect()).await
    }

    /// Writes a commit unless its number is taken, and says whether the number is this commit's.
    pub(super) async fn create_commit(&self, version: Sequence, commit: &Commit) -> Result<bool> {
        self.folder.create(&commit_path(version), encode(commit)?.into()).await
    }

    /// Reads all commits after `version`. It asks for the next numbers until there are no more, because a listing
    /// would take as long as the log is.
    pub(super) async fn commits_after(&self, version: Sequence) -> Result<Vec<Commit>> {
        let mut commits = Vec::new();
        let mut width = FIRST_PROBE_WIDTH;
        loop {
            let first = version.0 + 1 + commits.len() as u64;
            let probed = try_join_all((first..first + width).map(|number| self.read_commit(Sequence(number)))).await?;
            let Some(last_found) = probed.iter().rposition(Option::is_some) else { return Ok(commits) };
            for (commit, number) in probed.into_iter().take(last_found + 1).zip(first..) {
                commits.push(match commit {
                    Some(commit) => commit,
                    // This commit may have been written between the read of it and that of a later one.
                    None => self.read_existing_commit(Sequence(number)).await?,
                });
            }
            width = MAX_CONCURRENT_READS.min(width * PROBE_GROWTH);
        }
    }

    /// Reads the commits that lead from the version `from` to the version `to`, in order.
    fn commits_between(&self, from: Sequence, to: Sequence) -> BoxStream<'_, Result<Commit>> {
        let reads = stream::iter(from.0 + 1..=to.0).map(|number| self.read_existing_commit(Sequence(number)));
        reads.buffered(MAX_CONCURRENT_READS as usize).boxed()
    }

    /// Reads a commit in a task of its own, so that several are decoded side by side.
    fn read_commit(&self, version: Sequence) -> Task<Option<Commit>> {
        let folder = self.folder.clone();
        Task::spawn(async move { read_versioned(&folder, &commit_path(version)).await })
    }

    async fn read_existing_commit(&self, version: Sequence) -> Result<Commit> {
        self.read_commit(version).await?.ok_or_else(|| {
            let url = format!("{}/{}", self.folder.url(), commit_path(version));
            damaged_state(&url, "it is missing, and a later commit is not")
        })
    }

    /// Reads the newest checkpoint that is not after `version`. Before the first one, the log is empty.
    pub(super) async fn checkpoint_at(&self, version: Sequence) -> Result<Checkpoint> {
        let Some(file) = self.list_checkpoints().await?.into_iter().rfind(|file| file.version <= version) else {
            return Ok(Checkpoint::default());
        };
        let path = self.folder.path(&checkpoint_path(file.version))?;
        let zipped = self.folder.read(&path).await?;
        let url = self.folder.describe(&path);
        let summary = spawn_blocking(move || unzip_summary(&zipped, &url)).await.map_err(Error::internal)??;
        Ok(Checkpoint { version: file.version, summary })
    }

    pub(super) async fn write_checkpoint(&self, Checkpoint { version, summary }: Checkpoint) -> Result<()> {
        let zipped = spawn_blocking(move || zip(&encode(&summary)?)).await.map_err(Error::internal)??;
        self.folder.write(&checkpoint_path(version), zipped).await
    }

    /// The state that `commits` make of `state`. The error of a damaged commit names this log.
    pub(super) fn apply(&self, state: &State, commits: &[Commit]) -> Result<State> {
        state.after(commits).ok_or_else(|| damaged_state(&self.folder.url(), "an export has no layout"))
    }

    /// The state that a checkpoint holds.
    pub(super) fn restore(&self, checkpoint: &Checkpoint) -> Result<State> {
        let state = self.apply(&State::default(), std::slice::from_ref(&checkpoint.summary))?;
        Ok(State { sequence: checkpoint.version, ..state })
    }

    pub(super) async fn list_commits(&self) -> Result<Vec<NumberedFile>> {
        self.list_numbered("commits").await
    }

    pub(super) async fn list_checkpoints(&self) -> Result<Vec<NumberedFile>> {
        self.list_numbered("checkpoints").await
    }

    /// Lists the numbered files of a subfolder, in the order of their versions.
    async fn list_numbered(&self, subfolder: &str) -> Result<Vec<NumberedFile>> {
        let mut files: Vec<_> = self.folder.list(subfolder).await?.iter().filter_map(NumberedFile::parse).collect();
        files.sort();
        Ok(files)
    }
}

fn collect_segments(commit: Commit, tables: &[TableName], by_id: &mut BTreeMap<String, Arc<Segment>>) {
    let of_partial_bases = commit.partial_bases.iter().flat_map(|part| &part.segments);
    let of_bases = commit.written_bases.iter().flat_map(|base| &base.segments).chain(of_partial_bases).cloned();
    for segment in commit.segments.into_iter().chain(of_bases) {
        if tables.contains(&segment.table) {
            by_id.insert(segment.id.clone(), segment);
        }
    }
}

fn zip(text: &[u8]) -> Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).map_err(Error::internal)?;
    encoder.finish().map(Bytes::from).map_err(Error::internal)
}

fn unzip_summary(zipped: &[u8], url: &str) -> Result<Commit> {
    let mut text = Vec::new();
    GzDecoder::new(zipped).read_to_end(&mut text).map_err(|error| damaged_state(url, error))?;
    decode(&text, url)
}
