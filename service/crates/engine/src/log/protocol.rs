//! The commit protocol: how a server adds to a log, and takes up what others have added.
//!
//! Safety comes from the create-only commit alone. Of two writers, one wins each number, and the other reads that
//! commit before it tries again.

use std::sync::Arc;

use imbl::OrdMap;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, Instant, Result};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use super::commit::{Commit, FileRecord};
use super::state::State;
use super::store::{Checkpoint, LogStore};
use crate::storage::Folder;

/// A checkpoint follows at least this many commits.
const MIN_COMMITS_PER_CHECKPOINT: usize = 128;
/// A checkpoint waits one commit longer for every so many files, segments and documents that it would list. Each
/// commit's part of the cost of checkpoints therefore stays the same as the log grows.
const ITEMS_PER_FURTHER_COMMIT: usize = 200;

/// A log at the newest version that this server has seen.
pub struct Log {
    pub store: LogStore,
    pub state: Arc<State>,
    /// The change files that have been read, by their paths.
    pub files: OrdMap<String, FileRecord>,
    /// A version from which on `files` has not changed.
    pub files_changed_at: Sequence,
    /// Held by the one task that reads change files, which does so outside the log's own lock.
    pub file_reading: Arc<Mutex<()>>,
    /// The version of the last checkpoint that this server has read or handed out for writing.
    last_checkpoint: Sequence,
}

impl Log {
    pub async fn open(folder: Folder) -> Result<Self> {
        let mut log = Self::from_newest_checkpoint(LogStore::new(folder)).await?;
        log.catch_up().await?;
        Ok(log)
    }

    async fn from_newest_checkpoint(store: LogStore) -> Result<Self> {
        let checkpoint = store.checkpoint_at(Sequence(u64::MAX)).await?;
        let state = Arc::new(store.restore(&checkpoint)?);
        let files = checkpoint.summary.files.into_iter().map(|file| (file.path.clone(), file)).collect();
        Ok(Self {
            store,
            state,
            files,
            files_changed_at: checkpoint.version,
            file_reading: Arc::default(),
            last_checkpoint: checkpoint.version,
        })
    }

    pub fn folder(&self) -> &Folder {
        self.store.folder()
    }

    /// Reads the commits that others have made, or that were made with an unknown outcome.
    pub async fn catch_up(&mut self) -> Result<()> {
        // The floor is read after the commits. If cleanup has overtaken this state, then what was read does not
        // count, whether it is a list or an error.
        let mut commits = self.store.commits_after(self.state.sequence).await;
        if self.store.floor().await? > self.state.sequence {
            let restored = Self::from_newest_checkpoint(self.store.clone()).await?;
            *self = Self { file_reading: Arc::clone(&self.file_reading), ..restored };
            commits = self.store.commits_after(self.state.sequence).await;
        }
        self.apply(commits?)
    }

    /// Tries to make `commit` the next version, and says whether it won that number. If it lost, the log has caught
    /// up, and the caller starts over from the new state. After an error the outcome is unknown until the next
    /// [`Self::catch_up`].
    pub async fn commit(&mut self, mut commit: Commit) -> Result<bool> {
        let version = self.state.sequence.next();
        prepare(&mut commit, version);
        let is_created = self.store.create_commit(version, &commit).await?;
        // A number at or below the floor is free only because its commit has been cleaned up.
        let has_won = is_created && self.store.floor().await? < version;
        if !has_won {
            self.catch_up().await?;
            return Ok(false);
        }
        self.apply(vec![commit])?;
        Ok(true)
    }

    /// Returns the checkpoint of the present version, if it is time for one. The caller writes it. The next one is
    /// due later, whether that write succeeds or not.
    pub fn checkpoint_due(&mut self) -> Option<DueCheckpoint> {
        // Cleanup takes a segment for abandoned if a later checkpoint lacks it, as one that is being read would be.
        if self.file_reading.try_lock().is_err() {
            return None;
        }
        let segments: usize = self.state.tables.values().map(|table| table.segments.len()).sum();
        let documents: usize = self.state.documents.values().map(|of_kind| of_kind.len()).sum();
        let items = self.files.len() + segments + documents;
        let interval = MIN_COMMITS_PER_CHECKPOINT + items / ITEMS_PER_FURTHER_COMMIT;
        let version = self.state.sequence;
        if version.0 - self.last_checkpoint.0 < interval as u64 {
            return None;
        }
        self.last_checkpoint = version;
        Some(DueCheckpoint { state: Arc::clone(&self.state), files: self.files.clone() })
    }

    fn apply(&mut self, commits: Vec<Commit>) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        self.state = Arc::new(self.store.apply(&self.state, &commits)?);
        for file in commits.into_iter().flat_map(|commit| commit.files) {
            self.files.insert(file.path.clone(), file);
            self.files_changed_at = self.state.sequence;
        }
        Ok(())
    }
}

/// A version of a log that is to get a checkpoint. It shares all its memory with the log.
pub struct DueCheckpoint {
    state: Arc<State>,
    files: OrdMap<String, FileRecord>,
}

impl DueCheckpoint {
    pub async fn write(self, store: &LogStore) -> Result<()> {
        let version = self.state.sequence;
        let summarise = move || Commit { files: self.files.values().cloned().collect(), ..self.state.summary() };
        let summary = spawn_blocking(summarise).await.map_err(Error::internal)?;
        store.write_checkpoint(Checkpoint { version, summary }).await
    }
}

/// Fills in what belongs to one attempt at committing: a new id, the time, and the version.
fn prepare(commit: &mut Commit, version: Sequence) {
    commit.id = uuid::Uuid::new_v4().to_string();
    for file in &mut commit.files {
        file.committed = Instant::floor(jiff::Timestamp::now());
    }
    // A joined segment keeps the version with which its events arrived.
    if !commit.is_compaction() {
        for segment in &mut commit.segments {
            Arc::make_mut(segment).arrived = version;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::store::commit_path;

    fn reading(path: &str) -> Commit {
        let file = FileRecord { path: path.into(), ..FileRecord::default() };
        Commit { files: vec![file], ..Commit::default() }
    }

    async fn open(folder: &tempfile::TempDir) -> Result<Log> {
        Log::open(Folder::open(folder.path().to_str().unwrap())?).await
    }

    #[tokio::test]
    async fn of_two_writers_one_wins_and_the_other_catches_up() {
        let folder = tempfile::tempdir().unwrap();
        let mut first = open(&folder).await.unwrap();
        let mut second = open(&folder).await.unwrap();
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
        for index in 0..MIN_COMMITS_PER_CHECKPOINT + 2 {
            log.commit(reading(&index.to_string())).await.unwrap();
            if let Some(checkpoint) = log.checkpoint_due() {
                checkpoint.write(&log.store).await.unwrap();
            }
        }
        std::fs::write(folder.path().join(commit_path(Sequence(5))), "not read").unwrap();
        assert_eq!(open(&folder).await.unwrap().files.len(), MIN_COMMITS_PER_CHECKPOINT + 2);
    }

    #[tokio::test]
    async fn a_stalled_writer_does_not_win_a_number_that_was_cleaned_up() {
        let folder = tempfile::tempdir().unwrap();
        let mut stalled = open(&folder).await.unwrap();
        let mut log = open(&folder).await.unwrap();
        for path in ["a", "b"] {
            log.commit(reading(path)).await.unwrap();
        }
        log.store.write_checkpoint(Checkpoint { version: Sequence(2), summary: log.state.summary() }).await.unwrap();
        log.store.raise_floor(Sequence(2)).await.unwrap();
        std::fs::remove_file(folder.path().join(commit_path(Sequence(1)))).unwrap();
        assert_eq!(stalled.commit(reading("c")).await, Ok(false));
        assert_eq!(stalled.state.sequence, Sequence(2));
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
        assert!(open(&folder).await.err().unwrap().message.contains("01.json is damaged (it is missing"));
    }
}
