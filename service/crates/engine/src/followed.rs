//! One source while the server runs: its log, who may write to it when, and the versions that readers see.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use snapflight_cache::Admission;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result};
use tokio::sync::{oneshot, watch};

use crate::Progress;
use crate::catalog::{Catalog, Source};
use crate::context::{CacheKey, Context, Digest};
use crate::export::discover;
use crate::ingest;
use crate::ingest::live::{self, Batch, Delivery, Message};
use crate::log::format::Commit;
use crate::log::{Log, LogStore, State, cleanup, compaction};

/// Tickets are mostly used at once, so this many of the latest versions are not read back from storage.
const RECENT_VERSIONS: usize = 64;
/// Pushes that would have more than this waiting for a commit are refused.
const MOST_WAITING_BYTES: usize = 64 << 20;

type Acknowledge = oneshot::Sender<Result<Sequence>>;

pub(crate) struct SourceLog {
    pub log: tokio::sync::Mutex<Log>,
    /// What readers see. They never wait for the log's lock.
    pub published: watch::Sender<Arc<Catalog>>,
    recent: RwLock<VecDeque<Arc<State>>>,
    waiting: Mutex<Vec<(Message, Acknowledge)>>,
    pub problems: Mutex<Vec<String>>,
}

impl SourceLog {
    pub fn new(source: Source, log: Log) -> Self {
        let published = watch::Sender::new(Arc::new(Catalog::new(Arc::new(source), Arc::clone(&log.state))));
        Self {
            log: log.into(),
            published,
            recent: RwLock::default(),
            waiting: Mutex::default(),
            problems: Mutex::default(),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.published.borrow())
    }

    pub fn publish(&self, log: &Log) {
        let catalog = self.catalog();
        if catalog.state.sequence != log.state.sequence {
            let mut recent = self.recent.write();
            recent.push_front(Arc::clone(&catalog.state));
            recent.truncate(RECENT_VERSIONS);
            self.published.send_replace(Arc::new(Catalog::new(Arc::clone(&catalog.source), Arc::clone(&log.state))));
        }
    }

    pub async fn catch_up(&self) -> Result<()> {
        let mut log = self.log.lock().await;
        log.catch_up().await.map(|()| self.publish(&log))
    }

    /// `again` names files to read even if they have not changed.
    pub async fn sync(&self, context: &Context, progress: &Progress, again: &[String]) -> Result<()> {
        let source = Arc::clone(&self.catalog().source);
        // Listing takes long in a large lake, and must not hold up pushes.
        let listed = match &source.changes {
            Some(changes) => Some((changes, changes.list("").await)),
            None => None,
        };
        let walked = match &source.exports {
            Some(exports) => Some((exports, discover::walk(exports, &self.catalog().state).await)),
            None => None,
        };
        let mut log = self.log.lock().await;
        log.catch_up().await?;
        let mut outcomes = Vec::new();
        // Events go first, so that a new export is not published ahead of the changes within its window.
        if let Some((changes, listed)) = listed {
            outcomes.push(async { ingest::sync(context, (changes, listed?), &mut log, progress, again).await }.await);
        }
        if let Some((exports, walked)) = walked {
            outcomes.push(async { discover::sync(exports, walked?, &mut log).await }.await);
        }
        self.publish(&log);
        let problems: Vec<String> = outcomes.iter().flatten().flatten().cloned().collect();
        let known = std::mem::replace(&mut *self.problems.lock(), problems.clone());
        problems.iter().filter(|problem| !known.contains(problem)).for_each(|problem| tracing::warn!("{problem}"));
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    pub async fn append(&self, context: &Context, batch: &Batch) -> Result<()> {
        let mut log = self.log.lock().await;
        live::append(context, &mut log, batch).await.map(|()| self.publish(&log))
    }

    /// All that is pushed while one commit is being written goes into the next.
    pub fn push(
        self: &Arc<Self>,
        context: Context,
        message: Message,
    ) -> Result<impl Future<Output = Result<Sequence>> + use<>> {
        let (acknowledge, acknowledged) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if waiting.iter().map(|(message, _)| message.value.len()).sum::<usize>() >= MOST_WAITING_BYTES {
            return Err(ErrorKind::Unavailable.error("too many events wait to be stored; send these again shortly"));
        }
        if waiting.is_empty() {
            let source = Arc::clone(self);
            tokio::spawn(async move { source.commit_waiting(&context).await });
        }
        waiting.push((message, acknowledge));
        Ok(async { acknowledged.await.map_err(Error::internal)? })
    }

    async fn commit_waiting(&self, context: &Context) {
        let mut log = self.log.lock().await;
        let (mut messages, senders): (Vec<_>, Vec<_>) = std::mem::take(&mut *self.waiting.lock()).into_iter().unzip();
        messages.iter_mut().zip(log.state.sequence.0 << 24..).for_each(|(message, offset)| message.offset = offset);
        let batch = Batch { deliveries: vec![Delivery { origin: "push".into(), messages }], ..Batch::default() };
        let outcome = live::append(context, &mut log, &batch).await.map(|()| log.state.sequence);
        self.publish(&log);
        senders.into_iter().for_each(|sender| drop(sender.send(outcome.clone())));
    }

    /// Commits what `make` gives for the present state, if anything, and returns the state after it.
    pub async fn commit(&self, make: impl Fn(&State) -> Option<Commit>) -> Result<Arc<State>> {
        let mut log = self.log.lock().await;
        while let Some(commit) = make(&log.state)
            && !log.commit(commit).await?
        {}
        self.publish(&log);
        Ok(Arc::clone(&log.state))
    }

    pub async fn at(&self, context: &Context, version: Sequence) -> Result<Arc<Catalog>> {
        if version > self.catalog().state.sequence {
            self.catch_up().await?;
        }
        let current = self.catalog();
        let name = &current.source.settings.name;
        if version == current.state.sequence {
            return Ok(current);
        }
        if version > current.state.sequence {
            return Err(
                ErrorKind::NotFound.error(format!("the log of source {name:?} has no version {version}; ask again"))
            );
        }
        let rebuild = |_| {
            let (source, recent) = (
                Arc::clone(&current.source),
                self.recent.read().iter().find(|state| state.sequence == version).cloned(),
            );
            async move {
                let state = match recent {
                    Some(state) => state,
                    None => Arc::new(LogStore(source.log.clone()).state_at(version).await?),
                };
                Ok(Catalog::new(source, state))
            }
        };
        context.cached(CacheKey::Catalog(Digest::of((name, version))), Admission::Keep, rebuild).await
    }

    /// Joins small segments, and writes a checkpoint if one is due.
    pub async fn tidy(&self, context: &Context) -> Result<()> {
        let catalog = self.catalog();
        for sets in compaction::choose(&catalog.state).chunks(32) {
            let mut segments = Vec::new();
            for set in sets {
                segments.push(Arc::new(compaction::join(context, &catalog.source.log, set.clone()).await?));
            }
            let commit = |state: &State| {
                // Another writer may have joined them meanwhile.
                let is_there = |id: &String, table| {
                    state.tables.get(table).is_some_and(|log| log.segments.iter().any(|own| own.id == *id))
                };
                let replaced = sets.iter().flatten().map(|old| is_there(&old.id, &old.table).then(|| old.id.clone()));
                Some(Commit {
                    replaced: replaced.collect::<Option<_>>()?,
                    segments: segments.clone(),
                    ..Commit::default()
                })
            };
            self.commit(commit).await?;
        }
        let mut log = self.log.lock().await;
        let (history, version, due) = (log.history.clone(), log.state.sequence, log.checkpoint_due());
        drop(log);
        match due {
            Some(summary) => history.write_checkpoint(version, &summary).await,
            None => Ok(()),
        }
    }

    /// `pinned` gives the versions that pins hold. It is asked late, so that it knows of every pin made until then.
    pub async fn clean(&self, lifetime: Duration, pinned: impl Future<Output = Result<Vec<Sequence>>>) -> Result<()> {
        let history = LogStore(self.catalog().source.log.clone());
        let Some(floor) = cleanup::next_floor(&history, lifetime).await? else { return Ok(()) };
        let present = self.commit(|_| Some(Commit::default())).await?;
        cleanup::clean(&history, floor, &present, &pinned.await?, lifetime).await
    }
}
