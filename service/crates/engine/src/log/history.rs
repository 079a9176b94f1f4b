//! The files that hold a log's versions: commits, checkpoints, and the floor below which they may be gone.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::SystemTime;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result, TableName};

use super::State;
use super::format::{self, Commit, Segment, damaged_state};
use crate::context::Task;
use crate::storage::Folder;

const MOST_READS_AT_ONCE: u64 = 32;

pub fn commit_path(sequence: Sequence) -> String {
    format!("commits/{:020}.json", sequence.0)
}

pub fn checkpoint_path(sequence: Sequence) -> String {
    format!("checkpoints/{:020}.json.gz", sequence.0)
}

fn floor_path(sequence: Sequence) -> String {
    format!("floors/{:020}", sequence.0)
}

#[derive(Clone)]
pub struct LogStore(pub Folder);

impl LogStore {
    /// The numbered files of a folder in order, each with when it was written.
    pub async fn numbered(&self, folder: &str) -> Result<Vec<(Sequence, SystemTime)>> {
        let number = |name: &str| name.split('.').next()?.parse().ok().map(Sequence);
        let listed = self.0.list(folder).await?.into_iter();
        let mut all: Vec<_> =
            listed.filter_map(|file| Some((number(file.location.filename()?)?, file.last_modified.into()))).collect();
        all.sort();
        Ok(all)
    }

    /// It has a checkpoint, and every later version can be read.
    pub async fn floor(&self) -> Result<Sequence> {
        Ok(self.numbered("floors").await?.pop().map(|(floor, _)| floor).unwrap_or_default())
    }

    /// The floor is the highest of its files, so that a slow writer cannot lower it.
    pub async fn raise_floor(&self, floor: Sequence) -> Result<()> {
        self.0.write(&floor_path(floor), Default::default()).await?;
        let lower = self.numbered("floors").await?.into_iter().filter(|(other, _)| *other < floor);
        self.0.delete_all(lower.map(|(other, _)| floor_path(other)).collect()).await
    }

    pub async fn create(&self, number: Sequence, commit: &Commit) -> Result<bool> {
        self.0.create(&commit_path(number), format::encode(commit)?.into()).await
    }

    fn commit(&self, number: u64) -> Task<Option<Commit>> {
        let (folder, path) = (self.0.clone(), commit_path(Sequence(number)));
        Task::spawn(async move {
            let bytes = folder.read_if_there(&path).await?;
            bytes.map(|bytes| format::decode(&bytes, &format!("{}/{path}", folder.url()))).transpose()
        })
    }

    async fn existing_commit(&self, number: u64) -> Result<Commit> {
        let file = format!("{}/{}", self.0.url(), commit_path(Sequence(number)));
        self.commit(number).await?.ok_or_else(|| damaged_state(&file, "it is missing, and a later commit is not"))
    }

    /// Asks for the next numbers until there are no more. A listing would take as long as the log is.
    pub async fn commits_after(&self, sequence: Sequence) -> Result<Vec<Commit>> {
        let (mut commits, mut width) = (Vec::new(), 2);
        loop {
            let first = sequence.0 + 1 + commits.len() as u64;
            let found = try_join_all((first..first + width).map(|number| self.commit(number))).await?;
            let Some(last) = found.iter().rposition(Option::is_some) else { return Ok(commits) };
            for (commit, number) in found.into_iter().take(last + 1).zip(first..) {
                commits.push(match commit {
                    Some(commit) => commit,
                    None => self.existing_commit(number).await?,
                });
            }
            width = MOST_READS_AT_ONCE.min(width * 4);
        }
    }

    /// The newest checkpoint that is not after `version`. Before the first one, the log is empty.
    pub async fn checkpoint_at(&self, version: Sequence) -> Result<(Sequence, Commit)> {
        let Some((number, _)) = self.numbered("checkpoints").await?.into_iter().rfind(|(number, _)| *number <= version)
        else {
            return Ok(Default::default());
        };
        let path = self.0.path(&checkpoint_path(number))?;
        let (zipped, file) = (self.0.read(&path).await?, self.0.describe(&path));
        let decode = move || {
            let mut text = Vec::new();
            GzDecoder::new(&zipped[..]).read_to_end(&mut text).map_err(|error| damaged_state(&file, error))?;
            Ok((number, format::decode(&text, &file)?))
        };
        tokio::task::spawn_blocking(decode).await.map_err(Error::internal)?
    }

    pub async fn write_checkpoint(&self, version: Sequence, summary: &Commit) -> Result<()> {
        let text = format::encode(summary)?;
        let zip = move || {
            let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
            zipped.write_all(&text).and_then(|()| zipped.finish())
        };
        let zipped = tokio::task::spawn_blocking(zip).await.map_err(Error::internal)?.map_err(Error::internal)?;
        self.0.write(&checkpoint_path(version), zipped.into()).await
    }

    pub fn applied(&self, state: &State, commits: &[Commit]) -> Result<State> {
        state.after(commits).ok_or_else(|| damaged_state(&self.0.url(), "an export has no layout"))
    }

    pub fn restored(&self, sequence: Sequence, summary: &Commit) -> Result<State> {
        Ok(State { sequence, ..self.applied(&State::default(), std::slice::from_ref(summary))? })
    }

    /// The segments of some tables that came after `since`, up to `version`. With no `since`, or one that has been
    /// cleaned up, those of every version that can still be read.
    pub async fn segments_of(
        &self,
        tables: &[TableName],
        since: Option<Sequence>,
        version: Sequence,
    ) -> Result<Vec<Arc<Segment>>> {
        let (floor, mut found) = (self.floor().await?, BTreeMap::new());
        let mut note = |commit: Commit| {
            let own = commit.segments.into_iter().filter(|segment| tables.contains(&segment.table));
            found.extend(own.map(|segment| (segment.id.clone(), segment)));
        };
        if since.is_none_or(|since| since < floor) {
            for (number, _) in self.numbered("checkpoints").await?.into_iter().filter(|(number, _)| *number <= floor) {
                note(self.checkpoint_at(number).await?.1);
            }
        }
        let commits = stream::iter(floor.max(since.unwrap_or_default()).0 + 1..=version.0)
            .map(|number| self.existing_commit(number));
        let mut commits = commits.buffered(MOST_READS_AT_ONCE as usize).boxed();
        while let Some(commit) = commits.try_next().await? {
            note(commit);
        }
        Ok(found.into_values().collect())
    }

    /// An earlier version of the log.
    pub async fn state_at(&self, version: Sequence) -> Result<State> {
        let (checkpoint, summary) = self.checkpoint_at(version).await?;
        if checkpoint < version && version < self.floor().await? {
            let remedy = "ask for a new ticket, or use a pin to keep a version";
            return Err(ErrorKind::NotFound.error(format!("log version {version} has been cleaned up; {remedy}")));
        }
        let commits = stream::iter(checkpoint.0 + 1..=version.0).map(|number| self.existing_commit(number));
        let commits: Vec<Commit> = commits.buffered(MOST_READS_AT_ONCE as usize).boxed().try_collect().await?;
        self.applied(&self.restored(checkpoint, &summary)?, &commits)
    }
}
