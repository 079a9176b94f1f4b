//! The Kafka settings of one source.

use std::collections::BTreeMap;

#[derive(Clone)]
pub struct KafkaSettings {
    /// The name of the source whose log the events go into.
    pub source: String,
    pub brokers: String,
    /// Regular expressions, each for a topic's whole name.
    pub topics: Vec<String>,
    /// Settings that are passed to librdkafka as they are.
    pub properties: BTreeMap<String, String>,
    /// Whether to sign in to MSK with AWS credentials.
    pub iam: bool,
    /// The URL of a schema registry, which may hold a user and a password.
    pub registry: Option<String>,
}
