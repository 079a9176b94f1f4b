//! Shares one source's log between its writers, who take turns, and its readers, who never wait.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use snapflight_cache::Admission;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Result};
use tokio::sync::watch;

use super::tables::Catalog;
use crate::log::{Commit, Log, LogStore, State};
use crate::runtime::{CacheKey, Context, Digest};
use crate::source::Source;

/// Tickets are mostly used at once, so this many of the latest versions are not read back from storage.
const RECENT_VERSIONS: usize = 64;

/// One source's log while the server runs.
pub struct SourceLog {
    source: Arc<Source>,
    log: tokio::sync::Mutex<Log>,
    /// The catalog that readers see.
    published: watch::Sender<Arc<Catalog>>,
    /// The states that were published before it, newest first.
    recent: RwLock<VecDeque<Arc<State>>>,
    problems: Mutex<Vec<String>>,
    /// How far compaction and the writing of bases have got.
    pub maintained: DoneUpTo,
    pub outages_dated: DoneUpTo,
}

/// The last version of a log for which some background work was completed, so that its next round looks only at what
/// has changed. At the start it is the empty log.
#[derive(Default)]
pub struct DoneUpTo(Mutex<Arc<State>>);

impl DoneUpTo {
    pub fn get(&self) -> Arc<State> {
        Arc::clone(&self.0.lock())
    }

    pub fn set(&self, state: &Arc<State>) {
        *self.0.lock() = Arc::clone(state);
    }
}

impl SourceLog {
    pub fn new(source: Source, log: Log) -> Self {
        let source = Arc::new(source);
        let catalog = Catalog::new(Arc::clone(&source), Arc::clone(&log.state));
        Self {
            source,
            log: log.into(),
            published: watch::Sender::new(Arc::new(catalog)),
            recent: RwLock::default(),
            problems: Mutex::default(),
            maintained: DoneUpTo::default(),
            outages_dated: DoneUpTo::default(),
        }
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    /// The latest catalog that has been published.
    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.published.borrow())
    }

    /// Gives a receiver that is told of each catalog as it is published.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Catalog>> {
        self.published.subscribe()
    }

    /// Waits for the turn to write. Readers see nothing that is committed until it is passed to [`Self::publish`].
    pub async fn lock(&self) -> tokio::sync::MutexGuard<'_, Log> {
        self.log.lock().await
    }

    /// Shows readers the log's present state. The caller still holds the lock, so versions are published in order.
    pub fn publish(&self, log: &Log) {
        let previous = self.catalog();
        if previous.state.sequence == log.state.sequence {
            return;
        }
        let mut recent = self.recent.write();
        recent.push_front(Arc::clone(&previous.state));
        recent.truncate(RECENT_VERSIONS);
        self.published.send_replace(Arc::new(previous.at_state(Arc::clone(&log.state))));
    }

    /// Reads and publishes the commits that other servers have made.
    pub async fn catch_up(&self) -> Result<()> {
        let mut log = self.lock().await;
        log.catch_up().await?;
        self.publish(&log);
        Ok(())
    }

    /// Commits what `make` gives for the present state, if anything, and returns the state after it. Whenever another
    /// server commits first, `make` is called again with the newer state.
    pub async fn commit(&self, make: impl Fn(&State) -> Option<Commit>) -> Result<Arc<State>> {
        let mut log = self.lock().await;
        while let Some(commit) = make(&log.state) {
            let has_won = log.commit(commit).await?;
            if has_won {
                break;
            }
        }
        self.publish(&log);
        Ok(Arc::clone(&log.state))
    }

    /// The catalog at any version of the log that cleanup has kept.
    pub async fn at(&self, context: &Context, version: Sequence) -> Result<Arc<Catalog>> {
        if version > self.catalog().state.sequence {
            Box::pin(self.catch_up()).await?;
        }
        let latest = self.catalog();
        if version == latest.state.sequence {
            return Ok(latest);
        }
        let name = &self.source.settings.name;
        if version > latest.state.sequence {
            let message = format!("the log of source {name:?} has no version {version}; ask again");
            return Err(ErrorKind::NotFound.error(message));
        }
        let key = CacheKey::Catalog(Digest::of((name, version)));
        context.cached(key, Admission::Keep, |_| self.rebuild(version)).await
    }

    fn rebuild(&self, version: Sequence) -> impl Future<Output = Result<Catalog>> + use<> {
        let latest = self.catalog();
        let recent = self.recent.read().iter().find(|state| state.sequence == version).cloned();
        async move {
            let state = match recent {
                Some(state) => state,
                None => Arc::new(LogStore::new(latest.source.log.clone()).state_at(version).await?),
            };
            Ok(latest.at_state(state))
        }
    }

    /// What is wrong with the source's inputs that cannot be used yet.
    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().clone()
    }

    /// Replaces the list of problems, and warns of each one that was not on it.
    pub fn set_problems(&self, problems: Vec<String>) {
        let known = std::mem::replace(&mut *self.problems.lock(), problems.clone());
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            tracing::warn!("{problem}");
        }
    }
}
