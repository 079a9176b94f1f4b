//! The work that goes on beside calls: following MySQL, Kafka, SQS and folders, maintenance, pipes, and the task webhook.

mod kafka;
mod mysql;
pub mod polling;
mod queue;
mod webhook;

pub use self::kafka::{Kafka, KafkaSettings};
pub use self::mysql::Mysql;
pub use self::queue::Queue;
pub use self::webhook::Webhook;
