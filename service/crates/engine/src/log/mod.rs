//! One source's durable log: numbered, create-only commits over immutable segments.
//!
//! Safety comes from the commit alone. Of two writers, one wins each number, and the other reads that commit before
//! it tries again.

pub mod cleanup;
pub mod compaction;
pub mod format;
mod history;
pub mod segment;
mod state;

use std::collections::HashMap;
use std::sync::Arc;

use snapflight_core::position::Sequence;
use snapflight_core::{Instant, Result};

use self::format::{Commit, FileRecord};
pub use self::history::LogStore;
pub use self::state::{ExportedTable, State, TableLog};
use crate::storage::Folder;

/// A checkpoint follows this many commits, and one more for each so many of the things that it would list.
const CHECKPOINT_COMMITS: usize = 128;
const ITEMS_PER_COMMIT: usize = 200;

pub struct Log {
    pub history: LogStore,
    pub state: Arc<State>,
    pub files: HashMap<String, FileRecord>,
    checkpointed: Sequence,
}

impl Log {
    pub async fn open(folder: Folder) -> Result<Self> {
        let mut log = Self::from_checkpoint(LogStore(folder)).await?;
        log.catch_up().await?;
        Ok(log)
    }

    async fn from_checkpoint(history: LogStore) -> Result<Self> {
        let (checkpointed, summary) = history.checkpoint_at(Sequence(u64::MAX)).await?;
        let state = Arc::new(history.restored(checkpointed, &summary)?);
        let files = summary.files.into_iter().map(|file| (file.path.clone(), file)).collect();
        Ok(Self { history, state, files, checkpointed })
    }

    pub fn folder(&self) -> &Folder {
        &self.history.0
    }

    /// Reads the commits that others have made, or that were made with an unknown outcome.
    pub async fn catch_up(&mut self) -> Result<()> {
        let mut commits = self.history.commits_after(self.state.sequence).await;
        if self.history.floor().await? > self.state.sequence {
            *self = Self::from_checkpoint(self.history.clone()).await?;
            commits = self.history.commits_after(self.state.sequence).await;
        }
        self.apply(commits?)
    }

    fn apply(&mut self, commits: Vec<Commit>) -> Result<()> {
        if !commits.is_empty() {
            self.state = Arc::new(self.history.applied(&self.state, &commits)?);
            self.files
                .extend(commits.into_iter().flat_map(|commit| commit.files).map(|file| (file.path.clone(), file)));
        }
        Ok(())
    }

    /// Says whether the commit won its number. If it lost, the log has caught up, and the caller starts over from
    /// the new state. After an error the outcome is unknown until the next [`Self::catch_up`].
    pub async fn commit(&mut self, mut commit: Commit) -> Result<bool> {
        commit.id = uuid::Uuid::new_v4().to_string();
        commit.files.iter_mut().for_each(|file| file.committed = Instant::floor(jiff::Timestamp::now()));
        let number = self.state.sequence.next();
        for segment in commit.segments.iter_mut().filter(|_| commit.replaced.is_empty()) {
            Arc::make_mut(segment).arrived = number;
        }
        // A number below the floor is free only because its commit has been cleaned up.
        let won = self.history.create(number, &commit).await? && self.history.floor().await? < number;
        if won { self.apply(vec![commit]) } else { self.catch_up().await }.map(|()| won)
    }

    /// What to write as the checkpoint of the present version, if it is time for one.
    pub fn checkpoint_due(&mut self) -> Option<Commit> {
        let items = self.files.len() + self.state.tables.values().map(|log| log.segments.len()).sum::<usize>();
        let due = CHECKPOINT_COMMITS + items / ITEMS_PER_COMMIT;
        (self.state.sequence.0 - self.checkpointed.0 >= due as u64).then(|| {
            self.checkpointed = self.state.sequence;
            Commit { files: self.files.values().cloned().collect(), ..self.state.summary() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::history::commit_path;
    use super::*;

    fn reading(path: &str) -> Commit {
        let file = FileRecord { path: path.into(), ..FileRecord::default() };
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
            if let Some(summary) = log.checkpoint_due() {
                log.history.write_checkpoint(log.state.sequence, &summary).await.unwrap();
            }
        }
        std::fs::write(folder.path().join(commit_path(Sequence(5))), "not read").unwrap();
        assert_eq!(open(&folder).await.unwrap().files.len(), CHECKPOINT_COMMITS + 2);
    }

    #[tokio::test]
    async fn a_stalled_writer_does_not_win_a_number_that_was_cleaned_up() {
        let folder = tempfile::tempdir().unwrap();
        let (mut stalled, mut log) = (open(&folder).await.unwrap(), open(&folder).await.unwrap());
        for path in ["a", "b"] {
            log.commit(reading(path)).await.unwrap();
        }
        log.history.write_checkpoint(Sequence(2), &log.state.summary()).await.unwrap();
        log.history.raise_floor(Sequence(2)).await.unwrap();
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
