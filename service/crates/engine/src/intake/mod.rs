//! Brings inputs into the sources' logs: files that are polled, batches from a consumer, and pushed events.

mod inputs;
mod poll;
mod push_queue;
mod rejects;

pub use inputs::{ConsumerPosition, Intake};
pub use rejects::RejectAction;
