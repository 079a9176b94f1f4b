//! Sources, which turn outside formats into bases and change events.
//!
//! [`aurora`] finds Aurora's exports and offers each exported table as a [`StoredBase`]. [`debezium`] reads Debezium's
//! events into the log, and [`mysql`] reads a server's tables and binlog.
//! The layers that read tables see only the traits in `base`, and never an outside format.

pub mod aurora;
mod base;
mod base_reads;
mod column;
pub mod ddl;
pub mod debezium;
mod descriptor;
pub mod mysql;
mod packing;

pub use base::{BaseRows, ColumnChunk, LayoutId, StoredBase, ValueRange, load_column};
pub use base_reads::BaseRead;
pub use column::{CHUNK_ROWS, Column};
pub use descriptor::{Source, SourceUsage};
pub use packing::unpacked;
