//! One source's durable log: numbered, create-only commits over immutable segments.
//!
//! Safety comes from the commit alone. Of two writers, one wins each number, and the other reads that commit before
//! it tries again. Nothing is ever deleted, so every past version of the log stays readable.

pub mod format;
pub mod segment;
mod state;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, Result};

use self::format::{Commit, FileRecord, damaged_state};
pub use self::state::{ExportedTable, State, TableLog};
use crate::context::Task;
use crate::storage::Folder;

/// A checkpoint repeats this many commits in one file, so that a start reads few files.
const CHECKPOINT_COMMITS: usize = 128;

/// Reads the commits in a file, given its bytes and its name.
type Decode = fn(&[u8], &str) -> Result<Vec<Arc<Commit>>>;

pub struct Log {
    pub folder: Folder,
    pub state: Arc<State>,
    pub commits: Vec<Arc<Commit>>,
    pub files: HashMap<String, FileRecord>,
    checkpoints: usize,
}

fn commit_path(sequence: Sequence) -> String {
    format!("commits/{:020}.json", sequence.0)
}

fn checkpoint_path(index: usize) -> String {
    format!("checkpoints/{:020}.json.gz", (index + 1) * CHECKPOINT_COMMITS)
}

impl Log {
    pub async fn open(folder: Folder) -> Result<Self> {
        let mut log = Self { folder, state: Arc::default(), commits: vec![], files: HashMap::new(), checkpoints: 0 };
        let mut listed: Vec<Path> =
            log.folder.list("checkpoints").await?.into_iter().map(|file| file.location).collect();
        listed.sort();
        let in_line = |(index, path): &(usize, Path)| log.folder.relative(path) == checkpoint_path(*index);
        let usable: Vec<Path> = listed.into_iter().enumerate().take_while(in_line).map(|(_, path)| path).collect();
        log.checkpoints = usable.len();
        let commits = log.read_all(usable, |bytes, file| {
            let mut text = Vec::new();
            GzDecoder::new(bytes).read_to_end(&mut text).map_err(|error| damaged_state(file, error))?;
            format::decode(&text, file)
        });
        let commits = commits.await?;
        log.apply(commits)?;
        log.catch_up().await?;
        Ok(log)
    }

    async fn read_all(&self, paths: Vec<Path>, decode: Decode) -> Result<Vec<Arc<Commit>>> {
        let folder = self.folder.clone();
        let read = move |path: Path| {
            let folder = folder.clone();
            Task::spawn(async move { decode(&folder.read(&path).await?, &folder.describe(&path)) })
        };
        stream::iter(paths).map(read).buffered(16).try_concat().await
    }

    /// Reads the commits that others have made, or that were made with an unknown outcome.
    pub async fn catch_up(&mut self) -> Result<()> {
        let listed = self.folder.list_after("commits", &commit_path(self.state.sequence)).await?;
        let number = |path: &Path| path.filename()?.strip_suffix(".json")?.parse::<u64>().ok();
        let last = listed.iter().filter_map(|file| number(&file.location)).max().unwrap_or(0);
        let missing = (self.state.sequence.0 + 1..=last).take(listed.len() + 1);
        let paths = missing.map(|number| self.folder.path(&commit_path(Sequence(number)))).collect::<Result<_>>()?;
        let commits = self.read_all(paths, |bytes, file| Ok(vec![format::decode(bytes, file)?])).await?;
        self.apply(commits)
    }

    fn apply(&mut self, commits: Vec<Arc<Commit>>) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let state = self.state.after(&commits);
        self.state = Arc::new(state.ok_or_else(|| damaged_state(&self.folder.url(), "an export has no layout"))?);
        let files = commits.iter().flat_map(|commit| &commit.files);
        self.files.extend(files.map(|file| (file.path.clone(), file.clone())));
        self.commits.extend(commits);
        Ok(())
    }

    /// Says whether the commit won its number. If it lost, the log has caught up, and the caller starts over from
    /// the new state. After an error the outcome is unknown until the next [`Self::catch_up`].
    pub async fn commit(&mut self, mut commit: Commit) -> Result<bool> {
        commit.id = uuid::Uuid::new_v4().to_string();
        let path = commit_path(self.state.sequence.next());
        if !self.folder.create(&path, format::encode(&commit)?.into()).await? {
            self.catch_up().await?;
            return Ok(false);
        }
        self.apply(vec![Arc::new(commit)])?;
        if let Err(error) = self.checkpoint().await {
            tracing::warn!("no checkpoint was written, so the next start is slower: {error}");
        }
        Ok(true)
    }

    async fn checkpoint(&mut self) -> Result<()> {
        while let Some(commits) = self.commits.chunks_exact(CHECKPOINT_COMMITS).nth(self.checkpoints) {
            let mut zipped = GzEncoder::new(Vec::new(), Compression::fast());
            zipped.write_all(&format::encode(&commits)?).map_err(Error::internal)?;
            let zipped = zipped.finish().map_err(Error::internal)?;
            self.folder.write(&checkpoint_path(self.checkpoints), zipped.into()).await?;
            self.checkpoints += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(path: &str) -> Commit {
        let file = FileRecord { path: path.into(), version: String::new(), read: format::Prefix::default() };
        Commit { files: vec![file], ..Commit::default() }
    }

    async fn open(folder: &tempfile::TempDir) -> Result<Log> {
        Log::open(Folder::open(folder.path().to_str().unwrap(), true)?).await
    }

    #[tokio::test]
    async fn of_two_writers_one_wins_and_the_other_catches_up() {
        let folder = tempfile::tempdir().unwrap();
        let (mut first, mut second) = (open(&folder).await.unwrap(), open(&folder).await.unwrap());
        assert_eq!(first.commit(reading("a")).await, Ok(true));
        assert_eq!(second.commit(reading("b")).await, Ok(false));
        assert!(second.files.contains_key("a") && !second.files.contains_key("b"));
        assert_eq!(second.commit(reading("b")).await, Ok(true));
        assert_eq!(open(&folder).await.unwrap().state.sequence, Sequence(2));
    }

    #[tokio::test]
    async fn a_start_reads_the_checkpoint_and_not_the_commits_behind_it() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = open(&folder).await.unwrap();
        for index in 0..CHECKPOINT_COMMITS + 2 {
            log.commit(reading(&index.to_string())).await.unwrap();
        }
        std::fs::write(folder.path().join(commit_path(Sequence(5))), "not read").unwrap();
        assert_eq!(open(&folder).await.unwrap().files.len(), CHECKPOINT_COMMITS + 2);
    }

    #[tokio::test]
    async fn a_newer_format_or_a_missing_commit_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let mut log = open(&folder).await.unwrap();
        for path in ["a", "b"] {
            log.commit(reading(path)).await.unwrap();
        }
        let first = folder.path().join(commit_path(Sequence(1)));
        std::fs::write(&first, r#"{"format": 99, "content": 7}"#).unwrap();
        assert!(open(&folder).await.err().unwrap().message.contains("has format 99"));
        std::fs::remove_file(first).unwrap();
        assert!(open(&folder).await.err().unwrap().message.contains("01.json: it does not exist"));
    }
}
