//! Follows Debezium's topics. Offsets live in the log's own commits, so no consumer group is joined.

mod avro_references;
mod brokers;
mod follower;
mod frames;
mod partition;
mod reader;
mod registry;
mod schemas;
mod settings;

pub use self::follower::Kafka;
pub use self::settings::KafkaSettings;
