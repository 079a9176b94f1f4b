//! Group commit for pushed events: all that is pushed while one commit is being written goes into the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Instant, Result};
use tokio::sync::oneshot;

use crate::catalog::SourceLog;
use crate::log::{Commit, Gap, State};
use crate::runtime::Context;
use crate::source::debezium::{Batch, Delivery, Message, append_batch};

/// A push is refused while this many bytes wait for a commit.
pub(super) const MAX_WAITING_BYTES: usize = 64 << 20;
/// A pushed message's offset is the log's version, shifted left by this many bits, plus its place in the commit.
/// Offsets therefore rise from commit to commit.
const OFFSET_BITS_PER_COMMIT: u32 = 24;
/// Under this name, the log's offsets hold the id of the spool that may have acknowledged events which it lacks.
const SPOOL_IN_USE: &str = "push#spool";
const NO_SPOOL: u64 = 0;

pub(super) fn too_many_waiting() -> Error {
    ErrorKind::Unavailable.error("too many events wait to be stored; send these again shortly")
}

fn spool_in_use(state: &State) -> u64 {
    state.offsets.get(SPOOL_IN_USE).copied().unwrap_or(NO_SPOOL)
}

#[derive(Default)]
struct Waiting {
    messages: Vec<Message>,
    /// One sender for each push, which gets the version of the log that has it.
    acknowledgements: Vec<oneshot::Sender<Result<Sequence>>>,
    bytes: usize,
}

pub(super) struct PushQueue {
    source_log: Arc<SourceLog>,
    waiting: Mutex<Waiting>,
    /// The id of this server's spool for the source.
    spool: AtomicU64,
}

impl PushQueue {
    pub fn new(source_log: Arc<SourceLog>, spool: Option<u64>) -> Self {
        Self { source_log, waiting: Mutex::default(), spool: AtomicU64::new(spool.unwrap_or(NO_SPOOL)) }
    }

    /// The log's version, if the log knows of this server's spool. Until it does, the spool's loss would go unnoticed.
    pub fn version_with_spool(&self) -> Option<Sequence> {
        let state = &self.source_log.catalog().state;
        (spool_in_use(state) == self.spool.load(Ordering::Relaxed)).then_some(state.sequence)
    }

    /// Records that this server's spool is empty, and stays so.
    pub async fn release_spool(&self) -> Result<()> {
        let own = self.spool.swap(NO_SPOOL, Ordering::Relaxed);
        let release = |state: &State| {
            let offsets = [(SPOOL_IN_USE.to_owned(), NO_SPOOL)].into();
            (spool_in_use(state) == own).then(|| Commit { offsets, ..Commit::default() })
        };
        self.source_log.commit(release).await.map(drop)
    }

    /// Queues the messages at once, for one commit. They are committed whether or not the future is awaited.
    pub fn push(
        self: &Arc<Self>,
        context: Context,
        messages: Vec<Message>,
    ) -> Result<impl Future<Output = Result<Sequence>> + use<>> {
        let mut waiting = self.waiting.lock();
        if waiting.bytes >= MAX_WAITING_BYTES {
            return Err(too_many_waiting());
        }
        if waiting.messages.is_empty() {
            let queue = Arc::clone(self);
            tokio::spawn(async move { queue.commit_waiting(&context).await });
        }
        let (acknowledge, acknowledged) = oneshot::channel();
        waiting.bytes += messages.iter().map(|message| message.value.len()).sum::<usize>();
        waiting.messages.extend(messages);
        waiting.acknowledgements.push(acknowledge);
        Ok(async { acknowledged.await.map_err(Error::internal)? })
    }

    async fn commit_waiting(&self, context: &Context) {
        let mut log = self.source_log.lock().await;
        let Waiting { mut messages, acknowledgements, .. } = std::mem::take(&mut *self.waiting.lock());
        for (message, offset) in messages.iter_mut().zip(log.state.sequence.0 << OFFSET_BITS_PER_COMMIT..) {
            message.offset = offset;
        }
        let deliveries = vec![Delivery { origin: "push".into(), messages }];
        let batch = Batch { deliveries, ..self.change_of_spool(&log.state) };
        let outcome = match append_batch(context, &mut log, &batch).await {
            Ok(()) => Ok(log.state.sequence),
            Err(error) => Err(error),
        };
        self.source_log.publish(&log);
        for acknowledge in acknowledgements {
            // The pusher may have left.
            acknowledge.send(outcome.clone()).ok();
        }
    }

    /// Makes this server's spool the one in use. Another that was never emptied may hold the events that came next.
    fn change_of_spool(&self, state: &State) -> Batch {
        let (in_use, own) = (spool_in_use(state), self.spool.load(Ordering::Relaxed));
        let mut batch = Batch::default();
        if in_use == own {
            return batch;
        }
        batch.offsets.insert(SPOOL_IN_USE.to_owned(), own);
        if in_use != NO_SPOOL {
            tracing::warn!("the push_spool of an earlier server was not emptied; the loss is recorded as a gap");
            let to = Instant::floor(jiff::Timestamp::now());
            batch.gaps.push(Gap { origin: "the push spool".into(), from: state.watermark, to });
        }
        batch
    }
}
