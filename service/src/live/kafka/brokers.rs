//! The connection to the brokers: signing in, and asking for partitions and their offsets. Everything here blocks.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use object_store::aws::AwsCredentialProvider;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier};
use rdkafka::client::{DefaultClientContext, OAuthToken};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::MetadataTopic;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use regex::RegexSet;
use tokio::runtime::Handle;

use super::settings::KafkaSettings;
use crate::support::aws;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a check polls for the callback that makes its token.
const SIGN_IN_PAUSE: Duration = Duration::from_millis(150);
/// When no topic matches, the error names this many of the others.
const TOPICS_NAMED: usize = 10;

#[derive(Clone)]
pub struct PartitionId {
    pub topic: String,
    pub number: i32,
}

/// Writes the name under which the log stores the partition's offset.
impl fmt::Display for PartitionId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}+{}", self.topic, self.number)
    }
}

/// What a topic's `cleanup.policy` does to old messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cleanup {
    /// The oldest messages go.
    Delete,
    /// A message goes, wherever it lies, once a later one has its key.
    Compact,
    /// The brokers do not say.
    Unknown,
}

/// What it takes to make MSK's tokens on one of librdkafka's calls.
struct Iam {
    region: String,
    credentials: AwsCredentialProvider,
    runtime: Handle,
}

/// Answers librdkafka's callbacks.
pub struct Callbacks {
    iam: Option<Iam>,
}

impl ClientContext for Callbacks {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let iam = self.iam.as_ref().ok_or("OAUTHBEARER is for MSK only; set kafka_iam")?;
        let credential = iam.runtime.block_on(iam.credentials.get_credential())?;
        let now = SystemTime::now();
        let expires = (now + aws::MSK_TOKEN_LIFETIME).duration_since(SystemTime::UNIX_EPOCH)?;
        Ok(OAuthToken {
            token: aws::msk_token(&credential, &iam.region, now)?,
            principal_name: "snapflight".into(),
            // Despite its name, this field is the time at which the token expires.
            lifetime_ms: expires.as_millis() as i64,
        })
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!("Kafka: {error}: {reason}");
    }
}

impl ConsumerContext for Callbacks {}

pub struct Brokers {
    pub consumer: BaseConsumer<Callbacks>,
    topics: RegexSet,
    /// The settings of a client that asks for topics' own. There is none under IAM, as it cannot be given a token.
    admin_config: Option<ClientConfig>,
}

impl Brokers {
    /// Makes a consumer, and waits for no broker.
    pub fn new(settings: &KafkaSettings) -> Result<Self> {
        let whole_names = settings.topics.iter().map(|pattern| format!("^(?:{pattern})$"));
        let topics = RegexSet::new(whole_names).context("kafka_topics")?;
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &settings.brokers).set("group.id", "snapflight").set("client.id", "snapflight");
        config.set("fetch.wait.max.ms", "50").set("fetch.queue.backoff.ms", "10");
        let mut callbacks = Callbacks { iam: None };
        if settings.iam {
            config.set("security.protocol", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
            callbacks.iam = Some(Iam {
                region: aws::region(&settings.brokers)?,
                credentials: snapflight_engine::aws_credentials()?,
                runtime: Handle::current(),
            });
        }
        config.extend(settings.properties.clone());
        // These come last, so that no property can override them.
        config.set("enable.auto.commit", "false").set("auto.offset.reset", "error");
        let consumer = config.create_with_context(callbacks).map_err(|error| match error {
            // The error's own text repeats the value, which may be a password.
            KafkaError::ClientConfig(_, problem, ..) => anyhow::anyhow!(problem),
            other => other.into(),
        })?;
        Ok(Self { consumer, topics, admin_config: (!settings.iam).then(|| admin_config(settings)) })
    }

    /// Says how many topics and partitions would be followed, or what to fix.
    pub fn check(&self) -> Result<String> {
        // A token is made only within a poll. What fails there fails again below, with its remedy.
        self.consumer.poll(SIGN_IN_PAUSE);
        let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT);
        let metadata =
            metadata.context("no broker answers; check kafka_brokers, and security.protocol in kafka_property")?;
        let (matching, others): (Vec<_>, Vec<_>) =
            metadata.topics().iter().partition(|topic| self.topics.is_match(topic.name()));
        if matching.is_empty() {
            let names: Vec<&str> = others.iter().take(TOPICS_NAMED).map(|topic| topic.name()).collect();
            bail!("no topic matches kafka_topics, which must match whole names; there are {names:?}");
        }
        let partitions: Vec<_> = matching.iter().copied().flat_map(partitions_of).collect();
        let ends = self.offsets(Offset::End, &partitions).context("allow Describe and Read on the topics")?;
        let names: Vec<&str> = matching.iter().map(|topic| topic.name()).collect();
        let cleanups = self.cleanups(&names);
        if let Some((topic, _)) = cleanups.iter().find(|(_, cleanup)| **cleanup == Cleanup::Compact) {
            bail!("topic {topic} is compacted, which removes events; set its cleanup.policy to delete");
        }
        let unchecked = if cleanups.len() < names.len() { "; see yourself that none is compacted" } else { "" };
        Ok(format!("{} topics match, with {} partitions{unchecked}", matching.len(), ends.len()))
    }

    /// The cleanup policies of those of the topics for which the brokers tell it.
    pub fn cleanups(&self, topics: &[&str]) -> BTreeMap<String, Cleanup> {
        let described = self.describe(topics).inspect_err(|error| tracing::debug!("Kafka: cleanup.policy: {error:#}"));
        let mut cleanups = BTreeMap::new();
        for resource in described.unwrap_or_default() {
            let policy = resource.get("cleanup.policy").and_then(|entry| entry.value.as_deref());
            if let (OwnedResourceSpecifier::Topic(topic), Some(policy)) = (&resource.specifier, policy) {
                let cleanup = if policy.contains("compact") { Cleanup::Compact } else { Cleanup::Delete };
                cleanups.insert(topic.clone(), cleanup);
            }
        }
        cleanups
    }

    fn describe(&self, topics: &[&str]) -> Result<Vec<ConfigResource>> {
        let Some(config) = &self.admin_config else { return Ok(Vec::new()) };
        let admin: AdminClient<DefaultClientContext> = config.create().ok().context("no client can be made")?;
        let resources: Vec<_> = topics.iter().copied().map(ResourceSpecifier::Topic).collect();
        let options = AdminOptions::new().request_timeout(Some(DESCRIBE_TIMEOUT));
        let described = futures::executor::block_on(admin.describe_configs(&resources, &options))?;
        Ok(described.into_iter().flatten().collect())
    }

    /// The partitions of the topics that match now. It is an error if there is none.
    pub fn partitions(&self) -> Result<Vec<PartitionId>> {
        let metadata = self.consumer.fetch_metadata(None, REQUEST_TIMEOUT)?;
        let mut partitions = Vec::new();
        for topic in metadata.topics().iter().filter(|topic| self.topics.is_match(topic.name())) {
            if let Some(error) = topic.error() {
                bail!("topic {}: {}", topic.name(), RDKafkaErrorCode::from(error));
            }
            partitions.extend(partitions_of(topic));
        }
        if partitions.is_empty() {
            bail!("no topic matches kafka_topics");
        }
        Ok(partitions)
    }

    /// For each partition, the offset of its first message ([`Offset::Beginning`]) or of its next ([`Offset::End`]).
    pub fn offsets(&self, which: Offset, partitions: &[PartitionId]) -> Result<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut asked = TopicPartitionList::new();
        for partition in partitions {
            asked.add_partition_offset(&partition.topic, partition.number, which)?;
        }
        let answered = self.consumer.offsets_for_times(asked, REQUEST_TIMEOUT)?;
        let mut offsets = Vec::new();
        for element in answered.elements() {
            match (element.error(), element.offset()) {
                (Ok(()), Offset::Offset(offset)) => offsets.push(offset),
                (outcome, _) => bail!("{}+{} has no offsets ({outcome:?})", element.topic(), element.partition()),
            }
        }
        Ok(offsets)
    }

    /// Adds a partition to those that the consumer fetches.
    pub fn assign(&self, partition: &PartitionId, first_offset: i64) -> Result<()> {
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_offset(&partition.topic, partition.number, Offset::Offset(first_offset))?;
        Ok(self.consumer.incremental_assign(&assignment)?)
    }
}

fn admin_config(settings: &KafkaSettings) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &settings.brokers).set("client.id", "snapflight");
    config.extend(settings.properties.clone());
    config
}

fn partitions_of(topic: &MetadataTopic) -> impl Iterator<Item = PartitionId> {
    topic.partitions().iter().map(|partition| PartitionId { topic: topic.name().to_owned(), number: partition.id() })
}
