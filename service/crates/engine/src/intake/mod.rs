//! Brings inputs into the sources' logs: files that are polled, batches from a consumer, and pushed events.

mod follower;
mod inputs;
mod poll;
mod push_queue;
mod push_spool;
mod rejects;
mod spool_files;
mod table_reads;

pub use follower::Follower;
pub use inputs::{ConsumerPosition, Intake};
pub use rejects::RejectAction;
