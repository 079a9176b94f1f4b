//! Reads the partitions in rounds, and knows when all of them have caught up. Everything here blocks.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use jiff::Timestamp;
use object_store::aws::AwsCredentialProvider;
use rdkafka::client::OAuthToken;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};
use regex::RegexSet;
use snapflight_core::Instant;
use snapflight_engine::{Batch, ConsumerPosition, Delivery, Gap, Message, WatermarkClaim};
use tokio::runtime::Handle;

use super::KafkaSettings;
use crate::live::aws;

const PATIENCE: Duration = Duration::from_secs(10);
/// A round, and so a commit, takes about this long while events flow.
const ROUND: Duration = Duration::from_millis(150);
const ROUND_BYTES: usize = 32 << 20;

/// Gives MSK its tokens, if it has a region and credentials.
struct Iam(Option<(String, AwsCredentialProvider, Handle)>);

impl ClientContext for Iam {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let (region, credentials, runtime) = self.0.as_ref().ok_or("OAUTHBEARER is for MSK only; set kafka_iam")?;
        let (credential, now) = (runtime.block_on(credentials.get_credential())?, Timestamp::now());
        let lifetime_ms = now.as_millisecond() + 1000 * aws::TOKEN_SECONDS;
        Ok(OAuthToken {
            token: aws::msk_token(&credential, region, now),
            principal_name: "snapflight".into(),
            lifetime_ms,
        })
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka: {error}: {reason}");
    }
}

impl ConsumerContext for Iam {}

/// A partition's messages, with their keys still as bytes.
#[derive(Default)]
pub struct Fetched {
    pub delivery: Delivery,
    pub keys: Vec<Option<Bytes>>,
}

#[derive(Default)]
pub struct Round {
    pub deliveries: Vec<Fetched>,
    batch: Batch,
}

impl From<Round> for Batch {
    fn from(round: Round) -> Self {
        Self { deliveries: round.deliveries.into_iter().map(|fetched| fetched.delivery).collect(), ..round.batch }
    }
}

struct Partition {
    origin: String,
    next: i64,
    /// Messages were lost, up to a time that the next one will tell.
    gap: Option<Gap>,
    fetched: Option<Fetched>,
}

/// A topic, a partition, and the offset after its last message.
type End = (String, i32, i64);

pub struct Reader {
    consumer: BaseConsumer<Iam>,
    topics: RegexSet,
    partitions: HashMap<String, BTreeMap<i32, Partition>>,
    /// The latest source time in the log when the ends of all partitions were taken, and those not yet reached.
    /// Every event up to that time was in Kafka then, so reaching them all moves the watermark there.
    goal: Option<(Option<Instant>, Vec<End>)>,
    next_survey: std::time::Instant,
}

impl Reader {
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let topics =
            RegexSet::new(settings.topics.iter().map(|pattern| format!("^(?:{pattern})$"))).context("kafka_topics")?;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &settings.brokers).set("group.id", "snapflight").set("client.id", "snapflight");
        config.set("fetch.wait.max.ms", "50").set("fetch.queue.backoff.ms", "10");
        let mut iam = Iam(None);
        if settings.iam {
            config.set("security.protocol", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
            iam.0 = Some((aws::region(&settings.brokers)?, snapflight_engine::aws_credentials()?, Handle::current()));
        }
        config.extend(settings.properties.clone());
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
        let consumer = config.create_with_context(iam).map_err(|error| match error {
            // Its own text repeats the value, which may be a password.
            KafkaError::ClientConfig(_, problem, ..) => anyhow::anyhow!(problem),
            other => other.into(),
        })?;
        Ok(Self { consumer, topics, partitions: HashMap::new(), goal: None, next_survey: std::time::Instant::now() })
    }

    pub fn check(&self) -> Result<String> {
        let metadata = self.consumer.fetch_metadata(None, PATIENCE);
        let metadata =
            metadata.context("no broker answers; check kafka_brokers, and security.protocol in kafka_property")?;
        let (own, others): (Vec<_>, Vec<_>) =
            metadata.topics().iter().partition(|topic| self.topics.is_match(topic.name()));
        if own.is_empty() {
            let names: Vec<&str> = others.iter().take(10).map(|topic| topic.name()).collect();
            bail!("no topic matches kafka_topics, which must match whole names; there are {names:?}");
        }
        let partitions =
            own.iter().flat_map(|topic| topic.partitions().iter().map(|part| (topic.name().to_owned(), part.id())));
        let count = self
            .offsets(Offset::End, &partitions.collect::<Vec<_>>())
            .context("allow Describe and Read on the topics")?
            .len();
        Ok(format!("{} topics match, with {count} partitions", own.len()))
    }

    /// The first or the next offset of some partitions.
    fn offsets(&self, which: Offset, partitions: &[(String, i32)]) -> Result<Vec<i64>> {
        let mut asked = TopicPartitionList::new();
        partitions.iter().try_for_each(|(topic, number)| asked.add_partition_offset(topic, *number, which))?;
        let answered = if partitions.is_empty() { asked } else { self.consumer.offsets_for_times(asked, PATIENCE)? };
        let offset = |element: &rdkafka::topic_partition_list::TopicPartitionListElem<'_>| match (
            element.error(),
            element.offset(),
        ) {
            (Ok(()), Offset::Offset(offset)) => Ok(offset),
            (outcome, _) => bail!("{}+{} has no offsets ({outcome:?})", element.topic(), element.partition()),
        };
        answered.elements().iter().map(offset).collect()
    }

    /// Finds the topics and partitions that there are now, starts on the new ones, and sets the goal.
    fn survey(&mut self, consumer_position: &ConsumerPosition, batch: &mut Batch) -> Result<()> {
        let began = std::time::Instant::now();
        let (metadata, mut all) = (self.consumer.fetch_metadata(None, PATIENCE)?, Vec::new());
        for topic in metadata.topics().iter().filter(|topic| self.topics.is_match(topic.name())) {
            if let Some(error) = topic.error() {
                bail!("topic {}: {}", topic.name(), RDKafkaErrorCode::from(error));
            }
            all.extend(topic.partitions().iter().map(|partition| (topic.name().to_owned(), partition.id())));
        }
        if all.is_empty() {
            bail!("no topic matches kafka_topics");
        }
        let is_known = |(topic, number): &&(String, i32)| {
            self.partitions.get(topic).is_some_and(|known| known.contains_key(number))
        };
        let new: Vec<_> = all.iter().filter(|partition| !is_known(partition)).cloned().collect();
        let bounds = self.offsets(Offset::Beginning, &new)?.into_iter().zip(self.offsets(Offset::End, &new)?);
        for (partition, (first, end)) in new.into_iter().zip(bounds) {
            self.start(partition, first..=end, consumer_position, batch)?;
        }
        let ends = self.offsets(Offset::End, &all)?;
        self.goal = Some((
            consumer_position.newest,
            all.into_iter().zip(ends).map(|((topic, number), end)| (topic, number, end)).collect(),
        ));
        self.next_survey = began + (began.elapsed() * 3).clamp(ROUND, PATIENCE);
        Ok(())
    }

    fn start(
        &mut self,
        (topic, number): (String, i32),
        held: std::ops::RangeInclusive<i64>,
        consumer_position: &ConsumerPosition,
        batch: &mut Batch,
    ) -> Result<()> {
        let origin = format!("{topic}+{number}");
        let stored = consumer_position.offsets.get(&origin).map(|offset| *offset as i64);
        let next = Some(stored.unwrap_or(0)).filter(|next| held.contains(next));
        let from = consumer_position.watermark.filter(|_| stored.is_some()).map(|watermark| watermark.plus(1));
        let mut gap =
            next.is_none().then(|| Gap { origin: origin.clone(), from, to: Instant::floor(Timestamp::now()) });
        let next = next.unwrap_or(*held.start());
        if let (Some(stored), Some(_)) = (stored, &gap) {
            tracing::warn!(
                "{origin} holds offsets {held:?} and was read up to {stored}; the loss is recorded as a gap"
            );
        }
        batch.gaps.extend(gap.take_if(|_| next == *held.end()));
        if gap.is_none() && stored != Some(next) {
            batch.offsets.insert(origin.clone(), next as u64);
        }
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(&topic, number, Offset::Offset(next))?;
        self.consumer.incremental_assign(&assignment)?;
        self.partitions.entry(topic).or_default().insert(number, Partition { origin, next, gap, fetched: None });
        Ok(())
    }

    fn take(partition: &mut Partition, message: &BorrowedMessage<'_>, batch: &mut Batch) {
        if let Some(gap) = partition.gap.take() {
            let written = message.timestamp().to_millis().and_then(|millis| millis.checked_add(1)?.checked_mul(1000));
            batch.gaps.push(Gap { to: written.map_or(gap.to, Instant).max(gap.from.unwrap_or(Instant::MIN)), ..gap });
        }
        partition.next = message.offset() + 1;
        let fetched = partition.fetched.get_or_insert_default();
        if let Some(value) = message.payload() {
            let (offset, value) = (message.offset() as u64, Bytes::copy_from_slice(value));
            fetched.delivery.messages.push(Message { offset, value, ..Message::default() });
            fetched.keys.push(message.key().map(Bytes::copy_from_slice));
        }
    }

    /// Takes messages for one round.
    fn poll(&mut self, until: std::time::Instant, batch: &mut Batch) -> Result<()> {
        let mut bytes = 0;
        while let Some(polled) = self.consumer.poll(until.saturating_duration_since(std::time::Instant::now())) {
            let message = polled?;
            if let Some(partition) =
                self.partitions.get_mut(message.topic()).and_then(|all| all.get_mut(&message.partition()))
            {
                Self::take(partition, &message, batch);
            }
            bytes += message.payload_len();
            if bytes > ROUND_BYTES || std::time::Instant::now() >= until {
                break;
            }
        }
        Ok(())
    }

    /// The watermark, once the goal is reached. The consumer's own position also passes transaction markers.
    fn reached(&mut self) -> Result<Option<Instant>> {
        let positions = self.consumer.position()?.to_topic_map();
        let is_ahead = |(topic, number, end): &End| {
            let (partition, position) = (&self.partitions[topic][number], positions.get(&(topic.clone(), *number)));
            partition.gap.is_some() || partition.next.max(position.and_then(|at| at.to_raw()).unwrap_or(0)) < *end
        };
        Ok(self.goal.take_if(|(_, ends)| !ends.iter().any(is_ahead)).and_then(|(newest, _)| newest))
    }

    /// What to commit next, if anything.
    pub fn read(&mut self, consumer_position: &ConsumerPosition) -> Result<Option<Round>> {
        let (mut round, began) = (Round::default(), std::time::Instant::now());
        if self.partitions.is_empty() {
            // A token is made only within a poll, and nothing can be asked without one.
            self.poll(began + ROUND, &mut round.batch)?;
        }
        if self.goal.is_none() && began >= self.next_survey {
            self.survey(consumer_position, &mut round.batch)?;
        }
        self.poll(std::time::Instant::now() + ROUND, &mut round.batch)?;
        let watermark = self.reached()?.filter(|watermark| Some(*watermark) > consumer_position.watermark);
        for partition in self.partitions.values_mut().flat_map(BTreeMap::values_mut) {
            if let Some(mut fetched) = partition.fetched.take() {
                fetched.delivery.origin.clone_from(&partition.origin);
                round.batch.offsets.insert(partition.origin.clone(), partition.next as u64);
                round.deliveries.push(fetched);
            }
        }
        round.batch.claim = WatermarkClaim::UpTo(watermark);
        Ok((watermark.is_some() || !round.batch.offsets.is_empty()).then_some(round))
    }
}
