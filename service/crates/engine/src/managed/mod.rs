//! What SQL writes: managed tables, the transactions that change them, streams' offsets, and the files of stages.
//!
//! Tables and offsets share one log, which is read as any source's is. A write and the stream offsets that it consumed
//! are therefore one commit.

mod conversion;
mod event_queue;
mod formats;
mod images;
mod stages;
mod streams;
mod table_writer;
mod transaction;
mod unload;

pub use conversion::{convert, sql_type_name};
pub use formats::{
    CsvFormat, CsvSyntax, FilePart, FileRows, Format, ParquetRows, Place, ReadOptions, TextEncoding, spelled_alike,
};
pub(crate) use images::images;
pub use stages::{Location, StagedFile, StagedRows, Stages};
pub(crate) use streams::versions_held_by_streams;
pub use streams::{MovedBy, Retention, Stream, StreamMode, check_offset_kept};
pub use table_writer::{Counts, RepeatedRows, StatementReads, Writer};
pub use transaction::Transaction;
pub use unload::ParquetFile;

pub use crate::catalog::{DEFAULT_DATABASE, MANAGED_SOURCE, ROW_NUMBER, TEMPORARY_DATABASE_PREFIX};
pub use crate::log::{Document, Documents};
