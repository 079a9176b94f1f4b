//! Reads the partitions in rounds, and knows when all of them have caught up. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use jiff::Timestamp;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use snapflight_core::Instant;
use snapflight_engine::{Batch, ConsumerPosition, Delivery, Gap, Message, WatermarkClaim};

use super::brokers::{Brokers, PartitionId};
use super::settings::KafkaSettings;

/// A round, and so a commit, takes about this long while events flow.
const ROUND: Duration = Duration::from_millis(150);
/// A round ends early once its messages have this many bytes.
const ROUND_BYTES: usize = 32 << 20;
const LONGEST_SURVEY_PAUSE: Duration = Duration::from_secs(10);

/// The messages that one round has read from one partition, before they are decoded.
#[derive(Default)]
pub struct Fetched {
    pub delivery: Delivery,
    /// The key of each message of the delivery.
    pub keys: Vec<Option<Bytes>>,
}

/// What one commit is made of.
#[derive(Default)]
pub struct Round {
    pub fetched: Vec<Fetched>,
    /// The offsets, the gaps and the watermark claim. Its deliveries are added as they are decoded.
    pub batch: Batch,
}

/// A partition that is being read.
struct Partition {
    /// The partition's name in the log.
    origin: String,
    next_offset: i64,
    /// Messages that were lost, up to a time that the next message will tell.
    open_gap: Option<Gap>,
    /// What the present round has read.
    fetched: Option<Fetched>,
}

impl Partition {
    fn take(&mut self, message: &BorrowedMessage<'_>, batch: &mut Batch) {
        if let Some(gap) = self.open_gap.take() {
            let end = just_after_write(message).unwrap_or(gap.to);
            batch.gaps.push(Gap { to: end.max(gap.from.unwrap_or(Instant::MIN)), ..gap });
        }
        self.next_offset = message.offset() + 1;
        // A tombstone has no payload, and only moves the offset.
        let fetched = self.fetched.get_or_insert_default();
        if let Some(payload) = message.payload() {
            let value = Bytes::copy_from_slice(payload);
            fetched.delivery.messages.push(Message { offset: message.offset() as u64, value, ..Message::default() });
            fetched.keys.push(message.key().map(Bytes::copy_from_slice));
        }
    }
}

/// The end of the millisecond in which Kafka says that a message was written.
fn just_after_write(message: &BorrowedMessage<'_>) -> Option<Instant> {
    let millis = message.timestamp().to_millis()?;
    Some(Instant(millis.checked_add(1)?.checked_mul(1000)?))
}

/// The ends of all partitions at one time. Every event up to the log's latest source time was in Kafka by then, so
/// reading to all of these ends moves the watermark to that source time.
struct Goal {
    watermark: Option<Instant>,
    ends: Vec<PartitionEnd>,
}

struct PartitionEnd {
    partition: PartitionId,
    /// The offset after the partition's last message.
    offset: i64,
}

pub struct Reader {
    brokers: Brokers,
    /// The partitions that are being read, by topic and number.
    partitions: HashMap<String, BTreeMap<i32, Partition>>,
    /// There is no goal from when one has been reached until the next survey.
    goal: Option<Goal>,
    next_survey: std::time::Instant,
}

impl Reader {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let brokers = Brokers::new(settings)?;
        Ok(Self { brokers, partitions: HashMap::new(), goal: None, next_survey: std::time::Instant::now() })
    }

    pub fn check(&self) -> Result<String> {
        self.brokers.check()
    }

    /// Reads one round, and gives it if it has anything to commit. `position` is what the log holds.
    pub fn read(&mut self, position: &ConsumerPosition) -> Result<Option<Round>> {
        let began = std::time::Instant::now();
        let mut round = Round::default();
        if self.partitions.is_empty() {
            // A token is made only within a poll, and nothing can be asked without one.
            self.poll(&mut round.batch)?;
        }
        if self.goal.is_none() && began >= self.next_survey {
            self.survey(position, &mut round.batch)?;
        }
        self.poll(&mut round.batch)?;
        let new_watermark = self.take_reached_watermark()?.filter(|reached| Some(*reached) > position.watermark);
        round.batch.claim = WatermarkClaim::UpTo(new_watermark);
        for partition in self.partitions.values_mut().flat_map(BTreeMap::values_mut) {
            if let Some(mut fetched) = partition.fetched.take() {
                fetched.delivery.origin.clone_from(&partition.origin);
                round.batch.offsets.insert(partition.origin.clone(), partition.next_offset as u64);
                round.fetched.push(fetched);
            }
        }
        if new_watermark.is_none() && round.batch.offsets.is_empty() {
            return Ok(None);
        }
        Ok(Some(round))
    }

    fn partition(&self, id: &PartitionId) -> Option<&Partition> {
        self.partitions.get(&id.topic)?.get(&id.number)
    }

    /// Finds the partitions that there are now, starts on the new ones, and sets the goal. Surveys take a third of
    /// the time at most.
    fn survey(&mut self, position: &ConsumerPosition, batch: &mut Batch) -> Result<()> {
        let began = std::time::Instant::now();
        let all = self.brokers.partitions()?;
        let new: Vec<_> = all.iter().filter(|id| self.partition(id).is_none()).cloned().collect();
        let firsts = self.brokers.offsets(Offset::Beginning, &new)?;
        let ends = self.brokers.offsets(Offset::End, &new)?;
        for ((id, first), end) in new.into_iter().zip(firsts).zip(ends) {
            self.start(id, first..=end, position, batch)?;
        }
        let ends = self.brokers.offsets(Offset::End, &all)?;
        let ends = all.into_iter().zip(ends).map(|(partition, offset)| PartitionEnd { partition, offset }).collect();
        self.goal = Some(Goal { watermark: position.newest, ends });
        self.next_survey = began + (began.elapsed() * 3).clamp(ROUND, LONGEST_SURVEY_PAUSE);
        Ok(())
    }

    /// Starts on a partition where the log left it. `held` is the offsets at which Kafka can start. If the wanted one
    /// is not among them, reading starts at the first, and the loss is a gap.
    fn start(
        &mut self,
        id: PartitionId,
        held: RangeInclusive<i64>,
        position: &ConsumerPosition,
        batch: &mut Batch,
    ) -> Result<()> {
        let origin = id.to_string();
        let stored_offset = position.offsets.get(&origin).map(|offset| *offset as i64);
        let mut next_offset = stored_offset.unwrap_or(0);
        let mut open_gap = None;
        if !held.contains(&next_offset) {
            next_offset = *held.start();
            // The gap of a partition that was never read reaches back to the beginning of time.
            let mut gap = Gap { origin: origin.clone(), from: None, to: Instant::floor(Timestamp::now()) };
            if let Some(stored) = stored_offset {
                tracing::warn!(
                    "{origin} holds offsets {held:?} and was read up to {stored}; the loss is recorded as a gap"
                );
                gap.from = position.watermark.map(|watermark| watermark.plus(1));
            }
            let has_message_to_end_gap = next_offset != *held.end();
            if has_message_to_end_gap {
                open_gap = Some(gap);
            } else {
                batch.gaps.push(gap);
            }
        }
        // An offset beyond lost messages is committed only together with their gap.
        if open_gap.is_none() && stored_offset != Some(next_offset) {
            batch.offsets.insert(origin.clone(), next_offset as u64);
        }
        self.brokers.assign(&id, next_offset)?;
        let partition = Partition { origin, next_offset, open_gap, fetched: None };
        self.partitions.entry(id.topic).or_default().insert(id.number, partition);
        Ok(())
    }

    /// Takes messages for the time of one round.
    fn poll(&mut self, batch: &mut Batch) -> Result<()> {
        let until = std::time::Instant::now() + ROUND;
        let mut bytes = 0;
        while let Some(polled) = self.brokers.consumer.poll(until.saturating_duration_since(std::time::Instant::now()))
        {
            let message = polled?;
            let of_topic = self.partitions.get_mut(message.topic());
            if let Some(partition) = of_topic.and_then(|partitions| partitions.get_mut(&message.partition())) {
                partition.take(&message, batch);
            }
            bytes += message.payload_len();
            if bytes > ROUND_BYTES || std::time::Instant::now() >= until {
                break;
            }
        }
        Ok(())
    }

    /// Ends the goal and gives its watermark, if every partition has been read to the goal's end.
    fn take_reached_watermark(&mut self) -> Result<Option<Instant>> {
        let consumed = self.brokers.consumer.position()?.to_topic_map();
        let Some(goal) = &self.goal else { return Ok(None) };
        for PartitionEnd { partition: id, offset: end } in &goal.ends {
            let Some(partition) = self.partition(id) else { return Ok(None) };
            if partition.open_gap.is_some() {
                return Ok(None);
            }
            // The consumer's own position also passes transaction markers, which are not delivered as messages.
            let consumed_offset = consumed.get(&(id.topic.clone(), id.number)).and_then(|offset| offset.to_raw());
            if partition.next_offset.max(consumed_offset.unwrap_or(0)) < *end {
                return Ok(None);
            }
        }
        Ok(self.goal.take().and_then(|goal| goal.watermark))
    }
}
