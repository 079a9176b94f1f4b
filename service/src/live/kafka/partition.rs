//! Follows one partition's offsets, and notices the messages that were gone before they could be read.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use rdkafka::Message as KafkaMessage;
use snapflight_core::Instant;
use snapflight_engine::{Batch, ConsumerPosition, Delivery, Gap, Message};

/// How long the watermark waits for the message that was read last to come again. Compaction may have removed it.
const LONGEST_RECHECK: Duration = Duration::from_secs(20);

/// The messages that one round has read from one partition, before they are decoded.
#[derive(Default)]
pub struct Fetched {
    pub delivery: Delivery,
    /// The key of each message of the delivery.
    pub keys: Vec<Option<Bytes>>,
}

/// What tells a message from another at the same offset, in a topic that was deleted and made again. The log keeps
/// that of each partition's last message beside the partition's offset.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Fingerprint {
    offset: u64,
    checksum: u64,
}

impl Fingerprint {
    fn of(message: &impl KafkaMessage) -> Self {
        let mut checksum = flate2::Crc::new();
        checksum.update(message.key().unwrap_or_default());
        checksum.update(message.payload().unwrap_or_default());
        Self { offset: message.offset() as u64, checksum: checksum.sum().into() }
    }

    fn stored(origin: &str, offsets: &BTreeMap<String, u64>) -> Option<Self> {
        let offset = *offsets.get(&format!("{origin}#last"))?;
        Some(Self { offset, checksum: *offsets.get(&format!("{origin}#checksum"))? })
    }

    fn store(self, origin: &str, offsets: &mut BTreeMap<String, u64>) {
        offsets.insert(format!("{origin}#last"), self.offset);
        offsets.insert(format!("{origin}#checksum"), self.checksum);
    }
}

/// The message that was read last before a restart, which is fetched again to show that the topic is the same.
struct Recheck {
    expected: Fingerprint,
    began: std::time::Instant,
}

/// Offsets that had no message. Transaction markers and aborted messages leave such holes, and so does compaction.
pub struct Hole {
    /// The most offsets in a row that had none.
    pub width: i64,
    /// The gap that there is if messages were removed.
    pub gap: Gap,
}

pub struct Partition {
    /// The partition's name in the log.
    origin: String,
    next_offset: i64,
    /// The offset that the log holds, or will hold once the last round is committed.
    stored_offset: Option<i64>,
    recheck: Option<Recheck>,
    /// Messages that were lost, up to a time that the next message will tell.
    open_gap: Option<Gap>,
    /// What the present round has read, the last message of it, and the holes in it as one.
    fetched: Option<Fetched>,
    last_message: Option<Fingerprint>,
    hole: Option<Hole>,
}

impl Partition {
    /// Starts where the log left the partition. `held` is the offsets at which Kafka can start. If the wanted one is
    /// not among them, reading starts at the first, and the loss is a gap.
    pub fn start(origin: String, held: RangeInclusive<i64>, position: &ConsumerPosition, batch: &mut Batch) -> Self {
        let stored_offset = position.offsets.get(&origin).map(|offset| *offset as i64);
        let mut partition = Self {
            origin,
            next_offset: stored_offset.unwrap_or(0),
            stored_offset,
            recheck: None,
            open_gap: None,
            fetched: None,
            last_message: None,
            hole: None,
        };
        let origin = &partition.origin;
        if held.contains(&partition.next_offset) {
            let last = Fingerprint::stored(origin, &position.offsets);
            let readable = last.filter(|last| (*held.start()..partition.next_offset).contains(&(last.offset as i64)));
            partition.recheck = readable.map(|expected| Recheck { expected, began: std::time::Instant::now() });
            return partition;
        }
        partition.next_offset = *held.start();
        let mut gap = partition.gap_after(position.watermark);
        match stored_offset {
            Some(stored) => {
                tracing::warn!(
                    "{origin} holds offsets {held:?} and was read up to {stored}; the loss is recorded as a gap"
                );
            }
            // The gap of a partition that was never read reaches back to the beginning of time.
            None => gap.from = None,
        }
        let has_message_to_end_gap = partition.next_offset != *held.end();
        if has_message_to_end_gap {
            partition.open_gap = Some(gap);
        } else {
            batch.gaps.push(gap);
        }
        partition
    }

    /// The offset from which to fetch.
    pub fn first_offset(&self) -> i64 {
        self.recheck.as_ref().map_or(self.next_offset, |recheck| recheck.expected.offset as i64)
    }

    fn gap_after(&self, watermark: Option<Instant>) -> Gap {
        let from = watermark.map(|watermark| watermark.plus(1));
        Gap { origin: self.origin.clone(), from, to: Instant::floor(Timestamp::now()) }
    }

    /// Takes the next message. `watermark` is the log's.
    pub fn take(&mut self, message: &impl KafkaMessage, watermark: Option<Instant>, batch: &mut Batch) {
        let fingerprint = Fingerprint::of(message);
        let recheck = self.recheck.take();
        if recheck.is_some_and(|recheck| recheck.expected == fingerprint) {
            return;
        }
        if message.offset() < self.next_offset {
            tracing::warn!("{} has other messages than it had; the loss is recorded as a gap", self.origin);
            self.open_gap = Some(self.gap_after(watermark));
        }
        if let Some(gap) = self.open_gap.take() {
            batch.gaps.push(ended_by(gap, message));
        } else if message.offset() > self.next_offset {
            self.note_hole(message.offset(), ended_by(self.gap_after(watermark), message));
        }
        self.next_offset = message.offset() + 1;
        self.last_message = Some(fingerprint);
        // A tombstone has no payload, and only moves the offset.
        let fetched = self.fetched.get_or_insert_default();
        if let Some(payload) = message.payload() {
            let value = Bytes::copy_from_slice(payload);
            fetched.delivery.messages.push(Message { offset: message.offset() as u64, value, ..Message::default() });
            fetched.keys.push(message.key().map(Bytes::copy_from_slice));
        }
    }

    /// Moves on to the consumer's own position, which also passes the transaction markers after the last message. With
    /// that offset in the log, retention that removes only those markers makes no gap.
    pub fn pass_markers(&mut self, consumed_offset: i64, watermark: Option<Instant>) {
        if self.open_gap.is_some() || consumed_offset < self.next_offset {
            return;
        }
        self.recheck = None;
        if consumed_offset > self.next_offset {
            self.note_hole(consumed_offset, self.gap_after(watermark));
            self.next_offset = consumed_offset;
        }
    }

    fn note_hole(&mut self, end_offset: i64, gap: Gap) {
        let width = end_offset - self.next_offset;
        let hole = self.hole.get_or_insert_with(|| Hole { width, gap: gap.clone() });
        hole.width = hole.width.max(width);
        hole.gap.to = hole.gap.to.max(gap.to);
    }

    pub fn take_hole(&mut self) -> Option<Hole> {
        self.hole.take()
    }

    /// Whether every message before `end_offset` has been taken, or is known to be lost.
    pub fn has_reached(&self, end_offset: i64) -> bool {
        let awaits_recheck = self.recheck.as_ref().is_some_and(|recheck| recheck.began.elapsed() < LONGEST_RECHECK);
        self.open_gap.is_none() && !awaits_recheck && self.next_offset >= end_offset
    }

    /// Gives what the round has read, and adds the partition's new offset to `batch`.
    pub fn finish_round(&mut self, batch: &mut Batch) -> Option<Fetched> {
        // An offset beyond lost messages is committed only together with their gap.
        let has_moved = self.stored_offset != Some(self.next_offset) || self.last_message.is_some();
        if self.open_gap.is_none() && has_moved {
            batch.offsets.insert(self.origin.clone(), self.next_offset as u64);
            self.stored_offset = Some(self.next_offset);
        }
        if let Some(last) = self.last_message.take() {
            last.store(&self.origin, &mut batch.offsets);
        }
        let mut fetched = self.fetched.take()?;
        fetched.delivery.origin.clone_from(&self.origin);
        Some(fetched)
    }
}

/// Ends a gap with the millisecond in which Kafka says that the message after it was written.
fn ended_by(gap: Gap, message: &impl KafkaMessage) -> Gap {
    let written = message.timestamp().to_millis().and_then(|millis| millis.checked_add(1)?.checked_mul(1000));
    let end = written.map_or(gap.to, Instant);
    Gap { to: end.max(gap.from.unwrap_or(Instant::MIN)), ..gap }
}

#[cfg(test)]
mod tests {
    use rdkafka::message::OwnedMessage;

    use super::*;

    const ORIGIN: &str = "main.shop.items+0";
    const WATERMARK: Option<Instant> = Some(Instant(1_000));

    fn message(offset: i64, payload: &str) -> OwnedMessage {
        let written = rdkafka::Timestamp::CreateTime(10 + offset);
        OwnedMessage::new(Some(payload.into()), None, "main.shop.items".into(), written, 0, offset, None)
    }

    fn start(held: RangeInclusive<i64>, offsets: BTreeMap<String, u64>, batch: &mut Batch) -> Partition {
        let position = ConsumerPosition { offsets, watermark: WATERMARK, newest: WATERMARK };
        Partition::start(ORIGIN.into(), held, &position, batch)
    }

    /// What the log holds after one message, and the marker of its transaction.
    fn offsets_after_transaction() -> BTreeMap<String, u64> {
        let mut batch = Batch::default();
        let mut partition = start(0..=2, BTreeMap::new(), &mut batch);
        partition.take(&message(0, "first"), None, &mut batch);
        partition.pass_markers(2, None);
        partition.finish_round(&mut batch);
        batch.offsets
    }

    #[test]
    fn retention_that_passes_only_a_marker_is_no_gap() {
        let mut batch = Batch::default();
        let partition = start(2..=2, offsets_after_transaction(), &mut batch);
        assert!(batch.gaps.is_empty() && partition.has_reached(2));
    }

    #[test]
    fn another_message_at_the_last_offset_is_a_gap() {
        for (payload, gaps) in [("first", 0), ("of a new topic", 1)] {
            let mut batch = Batch::default();
            let mut partition = start(0..=9, offsets_after_transaction(), &mut batch);
            assert!(partition.first_offset() == 0 && !partition.has_reached(2));
            partition.take(&message(0, payload), WATERMARK, &mut batch);
            assert_eq!(batch.gaps.len(), gaps);
            assert_eq!(partition.finish_round(&mut batch).is_some(), gaps > 0);
        }
    }

    #[test]
    fn the_holes_of_a_round_are_one() {
        let mut batch = Batch::default();
        let mut partition = start(0..=9, BTreeMap::new(), &mut batch);
        for offset in [0, 4, 6] {
            partition.take(&message(offset, "event"), WATERMARK, &mut batch);
        }
        let Hole { width, gap } = partition.take_hole().unwrap();
        assert_eq!((width, gap.from, gap.to), (3, Some(Instant(1_001)), Instant(17_000)));
    }
}
