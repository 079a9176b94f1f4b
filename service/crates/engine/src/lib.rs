//! The engine: it discovers exports, ingests change events into a durable log, and merges the two on request.
//! It knows neither gRPC nor SQL.
//!
//! The modules are layers, and each imports only those before it in this order: `storage`, `runtime`, `settings`,
//! `log`, `source`, `catalog`, `index`, `request`, `read`, `intake`, `managed`, `maintenance`, `engine`.

mod catalog;
mod engine;
mod index;
mod intake;
mod log;
mod maintenance;
pub mod managed;
pub mod read;
pub mod request;
mod runtime;
pub mod settings;
mod source;
mod storage;

pub use catalog::{Assumption, Completeness, IncompletenessReason, Premise, PremiseStatus};
pub use engine::{Engine, health};
pub use intake::{ConsumerPosition, Follower, Intake, RejectAction};
pub use log::{Gap, Pin};
pub use maintenance::{Held, HotChange, HotStatus, HotTier, PinRegistry, erase};
pub use runtime::{Clock, Progress, Statistics, Task, Threads, catch_decoder_panic};
pub use settings::HotRules;
pub use source::debezium::{AvroDecoder, Batch, Delivery, Message, WatermarkClaim, count_events};
pub use source::mysql::{Advice, check_mysql, connect_to_mysql, mysql_failure};
pub use storage::aws_credentials;
