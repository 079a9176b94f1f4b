//! The work that goes on beside calls: following Kafka, SQS and folders, maintenance, pipes, and the task webhook.

mod kafka;
pub mod polling;
mod queue;
mod webhook;

pub use self::kafka::{Kafka, KafkaSettings};
pub use self::queue::Queue;
pub use self::webhook::Webhook;
