//! Reads Debezium's change events into the log.
//!
//! Events come from `change_files`, or in a `batch` of messages that is handed to `append`. Either way, `collect` turns
//! the bytes into segments, schema changes and rejects:
//!
//! 1. `text` gives the bytes as text, out of gzip or one of the `containers`, and `records` splits it into JSON values.
//! 2. `wrappers` finds the `envelope` in each value, and rebuilds one that was `flattened`.
//! 3. The `collector` adds a row event to a segment, and passes a schema change to `schema_change`.
//!
//! `change_listing` finds the new files. Before a commit, `shortfalls` and `sink_files` note the events and the files that should be there and are not.

mod append;
mod arrow_json;
mod arrow_schema;
mod avro;
mod batch;
mod change_files;
mod change_listing;
mod collect;
mod collected;
mod collector;
mod connect;
mod containers;
mod end_markers;
mod envelope;
mod flattened;
mod input_state;
mod key_ranges;
mod records;
mod reject_limits;
mod schema_change;
mod shortfalls;
mod sink_files;
mod snapshot_notes;
mod stated_time;
mod table_transactions;
mod text;
mod wrappers;

pub use append::append_batch;
pub use avro::AvroDecoder;
pub use batch::{Batch, Delivery, Message, WatermarkClaim};
pub use change_files::{FileReading, count_events, holds_events};
pub use change_listing::{ChangeListing, ChangeSweeps, Sweep};
pub use reject_limits::RejectedFile;
pub use sink_files::SinkPartitions;
