//! A source's durable log: numbered, create-only commits over immutable segments.
//!
//! `docs/state.md` describes the files. Start with `protocol`, which commits and catches up, and `state`, which is
//! what the commits add up to.

mod arrival_notes;
pub mod cleanup;
mod commit;
pub mod compaction;
mod documents;
mod events;
mod packs;
mod pins;
mod protocol;
mod segment;
mod segment_builder;
mod segment_list;
mod segment_reader;
mod segment_writer;
mod shared;
mod snapshots;
mod spans;
mod state;
mod store;
mod transaction_ranges;
mod versioned;

pub use arrival_notes::{Shortfall, SinkRecords, TransactionBoundary};
pub use commit::{
    Commit, CompleteTable, Export, FileRecord, Gap, Layout, ManifestColumn, PartialBase, Prefix, RawDocument, Reject,
    Verification, WrittenBase,
};
pub use documents::{Document, DocumentChanges, Documents, decode_document};
pub use events::{Event, EventHeaders, Events};
pub use packs::{fits_in_pack, store_segments};
pub use pins::{Pin, Pins, Suggest};
pub use protocol::Log;
pub use segment::{FieldSummary, MAX_SEGMENT_IMAGE_BYTES, MAX_SEGMENT_ROWS, Segment, TimeRange};
pub use segment_builder::{Hints, SegmentBuilder};
pub use segment_list::SegmentList;
pub use segment_reader::read_segment;
pub use segment_writer::{SegmentWriter, replacement_file};
pub use shared::SharedList;
pub use snapshots::{LastStreamed, RowMarkers, Snapshot, SnapshotRows, SnapshotSignal, Snapshots};
pub use state::{ChangedTable, ExportedTable, State, TableLog};
pub use store::LogStore;
pub use transaction_ranges::split_transaction_id;
pub use versioned::{read_versioned, write_versioned};
