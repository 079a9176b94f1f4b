//! Commits a batch of messages to the log.

use futures::future::try_join_all;
use snapflight_core::{Instant, Result};

use super::batch::{Batch, Delivery, Message, WatermarkClaim};
use super::collect::collect_messages;
use crate::log::{Commit, Log};
use crate::runtime::Context;
use crate::storage::Folder;

/// A batch is divided among the cores in parts of about this size.
const PART_BYTES: usize = 4 << 20;

/// Returns once the batch is durable. A message that cannot be read is stored whole, and its table flagged.
/// If another writer commits first, the batch is read again and committed after that.
pub async fn append_batch(context: &Context, log: &mut Log, batch: &Batch) -> Result<()> {
    loop {
        // Whatever a stream loses lies after the time up to which everything had arrived.
        let safe_until = log.state.watermark.unwrap_or(Instant::MIN);
        let folder = log.folder().clone();
        let parts = divide(&batch.deliveries).into_iter();
        let storing: Vec<_> = parts.map(|part| store_part(context, &folder, part, safe_until)).collect();
        let mut commit = Commit::merge(try_join_all(storing).await?);
        if let WatermarkClaim::UpTo(instant) = batch.claim {
            commit.watermark = instant;
        }
        commit.offsets = batch.offsets.clone();
        commit.gaps = batch.gaps.clone();
        commit.cleared = batch.cleared.clone();
        for reject in &commit.rejects {
            tracing::warn!("{}/{}: {}", folder.url(), reject.file, reject.reason);
        }
        let is_committed = log.commit(commit).await?;
        if is_committed {
            return Ok(());
        }
    }
}

/// Consecutive messages of a batch, which one core reads.
#[derive(Default)]
struct Part {
    deliveries: Vec<Delivery>,
    bytes: usize,
}

impl Part {
    fn push(&mut self, origin: &str, message: &Message) {
        self.bytes += message.value.len();
        match self.deliveries.last_mut() {
            Some(last) if last.origin == origin => last.messages.push(message.clone()),
            _ => self.deliveries.push(Delivery { origin: origin.to_owned(), messages: vec![message.clone()] }),
        }
    }
}

fn divide(deliveries: &[Delivery]) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut open = Part::default();
    for delivery in deliveries {
        for message in &delivery.messages {
            open.push(&delivery.origin, message);
            if open.bytes >= PART_BYTES {
                parts.push(std::mem::take(&mut open));
            }
        }
    }
    if !open.deliveries.is_empty() {
        parts.push(open);
    }
    parts
}

/// Writes the segments and the rejected messages of a part, and returns its part of the commit.
async fn store_part(context: &Context, log_folder: &Folder, part: Part, safe_until: Instant) -> Result<Commit> {
    let collected = context.compute(move || collect_messages(&part.deliveries, safe_until)).await?;
    collected.store(log_folder).await
}
