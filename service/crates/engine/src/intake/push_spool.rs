//! Acknowledges pushes from a local disk, so that a sender of single events does not wait for a commit after each.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use snapflight_core::{Error, ErrorKind, Result};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::push_queue::{MAX_WAITING_BYTES, PushQueue, too_many_waiting};
use super::spool_files::{SpoolFile, SpoolFiles};
use crate::runtime::Context;
use crate::source::debezium::Message;

/// Messages gather for this long, so that a quick store does not get a commit for each.
const GATHERING_TIME: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct PushSpool {
    folder: PathBuf,
    pub id: u64,
    files: Mutex<SpoolFiles>,
    is_closed: AtomicBool,
    has_new: Notify,
    /// Held while files are moved into the log.
    emptying: tokio::sync::Mutex<()>,
}

impl PushSpool {
    pub fn open(folder: &Path) -> Result<Self> {
        let files = SpoolFiles::open(folder);
        let files = files.map_err(|error| Error::invalid(format!("push_spool {}: {error}", folder.display())))?;
        Ok(Self {
            folder: folder.to_owned(),
            id: files.id,
            files: Mutex::new(files),
            is_closed: AtomicBool::new(false),
            has_new: Notify::new(),
            emptying: tokio::sync::Mutex::default(),
        })
    }

    /// Returns once the message is on the disk.
    pub async fn append(self: &Arc<Self>, message: Message) -> Result<()> {
        self.blocking(move |spool| {
            let mut files = spool.files.lock();
            if spool.is_closed.load(Ordering::Relaxed) {
                return Ok(Err(ErrorKind::Unavailable.error("the server is stopping; send these events again")));
            }
            if files.bytes() >= MAX_WAITING_BYTES as u64 {
                return Ok(Err(too_many_waiting()));
            }
            files.append(&message)?;
            spool.has_new.notify_one();
            Ok(Ok(()))
        })
        .await?
    }

    /// Moves messages into the log as they come, starting with those that an earlier run has left.
    pub async fn keep_empty(self: Arc<Self>, queue: Arc<PushQueue>, context: Context) {
        loop {
            while let Err(error) = self.empty_into(&queue, &context).await {
                tracing::warn!("spooled events wait to be stored: {error}");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            self.has_new.notified().await;
            tokio::time::sleep(GATHERING_TIME).await;
        }
    }

    /// Takes no more messages, stores those that it has, and tells the log that the folder is no longer needed.
    pub async fn close(self: &Arc<Self>, queue: &Arc<PushQueue>, context: &Context) -> Result<()> {
        self.is_closed.store(true, Ordering::Relaxed);
        self.empty_into(queue, context).await?;
        queue.release_spool().await
    }

    /// All messages go into one commit, so that none is stored ahead of an earlier one.
    async fn empty_into(self: &Arc<Self>, queue: &Arc<PushQueue>, context: &Context) -> Result<()> {
        let _emptying = self.emptying.lock().await;
        let read = |spool: &Self| {
            let sealed = spool.files.lock().seal();
            sealed.iter().map(SpoolFile::messages).collect::<io::Result<Vec<_>>>()
        };
        let of_files = self.blocking(read).await?;
        let count = of_files.len();
        let messages: Vec<Message> = of_files.into_iter().flatten().collect();
        if !messages.is_empty() {
            queue.push(context.clone(), messages)?.await?;
        }
        self.blocking(move |spool| spool.files.lock().remove(count)).await
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let spool = Arc::clone(self);
        let outcome = spawn_blocking(move || work(&spool)).await.map_err(Error::internal)?;
        outcome.map_err(|error| ErrorKind::Unavailable.error(format!("push_spool {}: {error}", self.folder.display())))
    }
}
