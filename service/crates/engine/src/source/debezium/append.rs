//! Commits a batch of messages to the log.

use futures::future::try_join_all;
use snapflight_core::{Instant, Result};

use super::batch::{Batch, Delivery, Message, WatermarkClaim};
use super::collect::collect_messages;
use super::collected::{CommitPart, join_parts};
use super::reject_limits::join_message_rejects;
use crate::log::Log;
use crate::runtime::Context;
use crate::storage::Folder;

/// A batch is divided among the cores in parts of about this size.
const PART_BYTES: usize = 4 << 20;

/// Returns once the batch is durable. A message that cannot be read is stored whole, and its table flagged.
/// If another writer commits first, the batch is read again and committed after that.
pub async fn append_batch(context: &Context, log: &mut Log, batch: &Batch) -> Result<()> {
    let offsets_at_start = log.state.offsets.clone();
    loop {
        // Whatever a stream loses lies after the time up to which everything had arrived.
        let safe_until = log.state.watermark.unwrap_or(Instant::MIN);
        let folder = log.folder().clone();
        // The commit that came first may be an earlier one of these very messages, whose outcome was not known.
        let is_stored = |origin: &str, message: &Message| {
            let stored =
                offsets_at_start.get(origin).copied().unwrap_or(0)..*log.state.offsets.get(origin).unwrap_or(&0);
            stored.contains(&message.offset) && batch.offsets.contains_key(origin)
        };
        let parts = divide(&batch.deliveries, is_stored).into_iter();
        let storing: Vec<_> = parts.map(|part| store_part(context, &folder, part, safe_until)).collect();
        let mut commit = join_parts(context, log, try_join_all(storing).await?).await?;
        if let WatermarkClaim::UpTo(instant) = batch.claim {
            commit.watermark = instant;
        }
        commit.offsets = batch.offsets.clone();
        commit.gaps = batch.gaps.clone();
        commit.cleared = batch.cleared.clone();
        for reject in &commit.rejects {
            tracing::warn!("{}/{}: {}", folder.url(), reject.file, reject.reason);
        }
        // A retry goes through the rejects by their files' names, which must not change under it.
        if batch.cleared.is_empty() {
            join_message_rejects(log, &mut commit).await?;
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

/// Divides the messages that are not stored yet.
fn divide(deliveries: &[Delivery], is_stored: impl Fn(&str, &Message) -> bool) -> Vec<Part> {
    let mut parts = Vec::new();
    let mut open = Part::default();
    for delivery in deliveries {
        for message in delivery.messages.iter().filter(|message| !is_stored(&delivery.origin, message)) {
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
async fn store_part(context: &Context, log_folder: &Folder, part: Part, safe_until: Instant) -> Result<CommitPart> {
    let collected = context.compute(move || collect_messages(&part.deliveries, safe_until)).await?;
    collected.store(log_folder).await
}
