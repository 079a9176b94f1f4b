//! Puts a table's events in binlog order, drops redeliveries and gives each event its effective time.
//!
//! Source times may run backwards. An event's effective time is the greatest source time up to it in binlog order,
//! so that the events up to any instant are a prefix of the log.

mod event;
mod sequencer;
mod ties;

pub use event::{ImageHashes, Op, SequencedEvent, SourceOrder};
pub use sequencer::Sequencer;
