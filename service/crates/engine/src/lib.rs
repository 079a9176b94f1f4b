//! The engine: it discovers exports, ingests change events into a durable log, and merges the two on request.
//! It knows neither gRPC nor SQL.

mod catalog;
mod clock;
mod context;
mod cores;
mod engine;
mod erasure;
mod export;
mod file_slice;
mod followed;
pub mod health;
mod hot;
mod ingest;
mod intake;
mod log;
pub mod managed;
mod pins;
pub mod read;
pub mod request;
pub mod settings;
mod storage;
mod table;

pub use clock::Clock;
pub use context::{Statistics, Task};
pub use cores::Threads;
pub use engine::{Engine, Progress};
pub use export::guarded;
pub use hot::{Held, HotChange, HotRules, HotStatus};
pub use ingest::avro::AvroDecoder;
pub use ingest::count_events;
pub use ingest::live::{Batch, Delivery, Message, WatermarkClaim};
pub use intake::ConsumerPosition;
pub use log::format::Gap;
pub use pins::Pin;
pub use storage::aws_credentials;
