//! Group commit for pushed events: all that is pushed while one commit is being written goes into the next.

use std::sync::Arc;

use parking_lot::Mutex;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use crate::catalog::SourceLog;
use crate::runtime::Context;
use crate::source::debezium::{Batch, Delivery, Message, append_batch};

/// A push is refused while this many bytes wait for a commit.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// A pushed message's offset is the log's version, shifted left by this many bits, plus its place in the commit.
/// Offsets therefore rise from commit to commit.
const OFFSET_BITS_PER_COMMIT: u32 = 24;

#[derive(Default)]
struct Waiting {
    messages: Vec<Message>,
    /// One sender for each message, which gets the version of the log that has it.
    acknowledgements: Vec<oneshot::Sender<Result<Sequence>>>,
    bytes: usize,
}

pub(super) struct PushQueue {
    source_log: Arc<SourceLog>,
    waiting: Mutex<Waiting>,
}

impl PushQueue {
    pub fn new(source_log: Arc<SourceLog>) -> Self {
        Self { source_log, waiting: Mutex::default() }
    }

    /// Queues the message at once. It is committed whether or not the future is awaited.
    pub fn push(
        self: &Arc<Self>,
        context: Context,
        message: Message,
    ) -> Result<impl Future<Output = Result<Sequence>> + use<>> {
        let mut waiting = self.waiting.lock();
        if waiting.bytes >= MAX_WAITING_BYTES {
            return Err(ErrorKind::Unavailable.error("too many events wait to be stored; send these again shortly"));
        }
        if waiting.messages.is_empty() {
            let queue = Arc::clone(self);
            tokio::spawn(async move { queue.commit_waiting(&context).await });
        }
        let (acknowledge, acknowledged) = oneshot::channel();
        waiting.bytes += message.value.len();
        waiting.messages.push(message);
        waiting.acknowledgements.push(acknowledge);
        Ok(async { acknowledged.await.map_err(Error::internal)? })
    }

    async fn commit_waiting(&self, context: &Context) {
        let mut log = self.source_log.lock().await;
        let Waiting { mut messages, acknowledgements, .. } = std::mem::take(&mut *self.waiting.lock());
        for (message, offset) in messages.iter_mut().zip(log.state.sequence.0 << OFFSET_BITS_PER_COMMIT..) {
            message.offset = offset;
        }
        let batch = Batch { deliveries: vec![Delivery { origin: "push".into(), messages }], ..Batch::default() };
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
}
