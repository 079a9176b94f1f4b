//! Reads the partitions in rounds, and knows when all of them have caught up. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use rdkafka::consumer::Consumer;
use rdkafka::{Message as _, Offset};
use snapflight_core::Instant;
use snapflight_engine::{Batch, ConsumerPosition, WatermarkClaim};

use super::brokers::{Brokers, Cleanup, PartitionId};
use super::partition::{Fetched, Hole, Partition};
use super::settings::KafkaSettings;

/// A round, and so a commit, takes about this long while events flow.
const ROUND: Duration = Duration::from_millis(150);
/// A round ends early once its messages have this many bytes.
const ROUND_BYTES: usize = 32 << 20;
const LONGEST_SURVEY_PAUSE: Duration = Duration::from_secs(10);
/// How long a topic's cleanup policy is taken to stay as it is.
const CLEANUP_LIFETIME: Duration = Duration::from_secs(600);

/// What one commit is made of.
#[derive(Default)]
pub struct Round {
    pub fetched: Vec<Fetched>,
    /// The offsets, the gaps and the watermark claim. Its deliveries are added as they are decoded.
    pub batch: Batch,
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

struct KnownCleanup {
    cleanup: Cleanup,
    asked: std::time::Instant,
}

pub struct Reader {
    brokers: Brokers,
    /// The partitions that are being read, by topic and number.
    partitions: HashMap<String, BTreeMap<i32, Partition>>,
    /// The cleanup policy of each topic in which a hole has been seen, and when it was asked for.
    cleanups: HashMap<String, KnownCleanup>,
    /// There is no goal from when one has been reached until the next survey.
    goal: Option<Goal>,
    next_survey: std::time::Instant,
}

impl Reader {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let brokers = Brokers::new(settings)?;
        Ok(Self {
            brokers,
            partitions: HashMap::new(),
            cleanups: HashMap::new(),
            goal: None,
            next_survey: std::time::Instant::now(),
        })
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
            self.poll(position, &mut round.batch)?;
        }
        if self.goal.is_none() && began >= self.next_survey {
            self.survey(position, &mut round.batch)?;
        }
        self.poll(position, &mut round.batch)?;
        self.pass_markers(position)?;
        self.judge_holes(&mut round.batch);
        let new_watermark = self.take_reached_watermark().filter(|reached| Some(*reached) > position.watermark);
        round.batch.claim = WatermarkClaim::UpTo(new_watermark);
        for partition in self.partitions.values_mut().flat_map(BTreeMap::values_mut) {
            round.fetched.extend(partition.finish_round(&mut round.batch));
        }
        if new_watermark.is_none() && round.batch.offsets.is_empty() && round.batch.gaps.is_empty() {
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
            let partition = Partition::start(id.to_string(), first..=end, position, batch);
            self.brokers.assign(&id, partition.first_offset())?;
            self.partitions.entry(id.topic).or_default().insert(id.number, partition);
        }
        let ends = self.brokers.offsets(Offset::End, &all)?;
        let ends = all.into_iter().zip(ends).map(|(partition, offset)| PartitionEnd { partition, offset }).collect();
        self.goal = Some(Goal { watermark: position.newest, ends });
        self.next_survey = began + (began.elapsed() * 3).clamp(ROUND, LONGEST_SURVEY_PAUSE);
        Ok(())
    }

    /// Takes messages for the time of one round.
    fn poll(&mut self, position: &ConsumerPosition, batch: &mut Batch) -> Result<()> {
        let until = std::time::Instant::now() + ROUND;
        let mut bytes = 0;
        while let Some(polled) = self.brokers.consumer.poll(until.saturating_duration_since(std::time::Instant::now()))
        {
            let message = polled?;
            let of_topic = self.partitions.get_mut(message.topic());
            if let Some(partition) = of_topic.and_then(|partitions| partitions.get_mut(&message.partition())) {
                partition.take(&message, position.watermark, batch);
            }
            bytes += message.payload_len();
            if bytes > ROUND_BYTES || std::time::Instant::now() >= until {
                break;
            }
        }
        Ok(())
    }

    fn pass_markers(&mut self, position: &ConsumerPosition) -> Result<()> {
        for consumed in self.brokers.consumer.position()?.elements() {
            let of_topic = self.partitions.get_mut(consumed.topic());
            if let Some(partition) = of_topic.and_then(|partitions| partitions.get_mut(&consumed.partition()))
                && let Offset::Offset(offset) = consumed.offset()
            {
                partition.pass_markers(offset, position.watermark);
            }
        }
        Ok(())
    }

    /// Records as gaps the holes that compaction may have made.
    fn judge_holes(&mut self, batch: &mut Batch) {
        for (topic, partitions) in &mut self.partitions {
            for Hole { width, gap } in partitions.values_mut().filter_map(Partition::take_hole) {
                self.cleanups.retain(|_, known| known.asked.elapsed() < CLEANUP_LIFETIME);
                let known = self.cleanups.entry(topic.clone()).or_insert_with(|| KnownCleanup {
                    cleanup: self.brokers.cleanups(&[topic]).remove(topic).unwrap_or(Cleanup::Unknown),
                    asked: std::time::Instant::now(),
                });
                if is_loss(known.cleanup, width) {
                    tracing::warn!(
                        "{} lacks messages, which is recorded as a gap; set cleanup.policy=delete",
                        gap.origin
                    );
                    batch.gaps.push(gap);
                }
            }
        }
    }

    /// Ends the goal and gives its watermark, if every partition has been read to the goal's end.
    fn take_reached_watermark(&mut self) -> Option<Instant> {
        for PartitionEnd { partition, offset } in &self.goal.as_ref()?.ends {
            if !self.partition(partition)?.has_reached(*offset) {
                return None;
            }
        }
        self.goal.take()?.watermark
    }
}

/// Whether `width` offsets in a row with no message may have held events.
fn is_loss(cleanup: Cleanup, width: i64) -> bool {
    match cleanup {
        Cleanup::Delete => false,
        Cleanup::Compact => true,
        // A transaction's marker takes one offset.
        Cleanup::Unknown => width > 1,
    }
}
