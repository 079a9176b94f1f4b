//! Reads a MySQL server's tables as bases, and its binlog as events. It never writes to the server.
//!
//! The `recorder` turns the binlog's events into commits. It knows each table's `shape`, which `schema_changes` carries
//! through the DDL, and by which a `row_decoder` writes row images.
//!
//! A table whose rows the binlog does not tell has a pending read. That is tied to an *anchor*, a place in the binlog
//! from which on all of the table's events are recorded. `table_read` reads the rows with no lock, while they go on
//! changing, and replaying the events from the anchor on makes them exact.

mod base_rows;
mod charsets;
mod connection;
mod cursor;
mod doctor;
mod followed_tables;
mod gtid_set;
mod images;
mod json_documents;
mod pending_commit;
mod pending_reads;
mod recorder;
mod resume;
mod row_decoder;
mod schema_changes;
mod server;
mod shape;
mod shown_table;
mod statements;
mod table_read;
mod transaction;

pub use base_rows::push_base_row;
pub use charsets::MissingCharset;
pub use connection::{connect_to_mysql, mysql_failure};
pub use cursor::{Anchor, Cursor, Place, is_binlog_source};
pub use doctor::{Advice, check_mysql};
pub use followed_tables::has_pending_read;
pub use images::exact_hints;
pub use pending_reads::{CheckedTable, PendingReads};
pub use recorder::Recorder;
pub use resume::{Resumed, resume};
pub use server::{LONGEST_SILENCE, Listing, Probe, Server, ServerFacts, silence};
pub use shown_table::ShownTable;
pub use table_read::{ReadBudget, ReadStep, TableRead};
