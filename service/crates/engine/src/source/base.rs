//! What a base with stored rows is, whoever wrote it.
//!
//! A base is a whole state of one table. [`StoredBase`] describes one from the log's summaries alone, and
//! [`BaseRows`] reads it.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_cache::Admission;
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::Key;
use snapflight_core::{Instant, Result, ddl};

use super::column::Column;
use crate::runtime::{CacheKey, Context, Digest};

/// A whole state of one table that lies in storage. Only the methods that give a future do I/O.
///
/// The rows were read at some unknown time within the base's window, `replay_from..=usable_from`.
pub trait StoredBase: Send + Sync {
    /// The name that receipts and messages use. It need not be unique.
    fn name(&self) -> &str;

    fn identity(&self) -> BaseIdentity<'_>;

    /// The start of the window. The rows show every change before it, and later changes must be replayed on them.
    fn replay_from(&self) -> Instant;

    /// The end of the window. The rows show no change after it.
    fn usable_from(&self) -> Instant;

    /// The time that the rows' metadata gives as their capture. It lies within the window.
    fn captured_at(&self) -> Instant;

    /// The value of `_metadata_source_loader_type` for the rows.
    fn loader(&self) -> &'static str;

    /// The names of the columns that the base declares. [`BaseRows::columns`] has those that it really holds.
    fn column_names(&self) -> Vec<&str>;

    fn layout_id(&self) -> LayoutId;

    /// The database cluster that the rows are of, where the base says.
    fn cluster(&self) -> Option<&str>;

    /// How much room the rows take in storage. None of them is read.
    fn stored_bytes(&self) -> BoxFuture<'_, Result<u64>>;

    /// Reads what describes the rows, or finds it in the cache.
    fn open<'a>(&'a self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn BaseRows>>>;
}

/// What tells a stored base from the other bases of its table, across restarts too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BaseIdentity<'a> {
    /// The key under which the log records the base's verification.
    pub id: &'a str,
    /// A number that changes when the base is described anew under the same id.
    pub version: u32,
}

/// A value that is equal for bases that declare the same columns.
///
/// It compares only bases of one version of one log, and only while they are alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LayoutId(usize);

impl LayoutId {
    /// The id of a list of columns that is stored once, and shared by all the bases that declare it.
    pub(super) fn of_shared<T>(layout: &Arc<T>) -> Self {
        Self(Arc::as_ptr(layout).addr())
    }
}

/// The rows of an opened base, in row groups. Row groups and columns are numbered from 0.
pub trait BaseRows: Send + Sync {
    /// A digest of the stored files and their versions.
    fn digest(&self) -> Digest;

    /// The key under which this value is cached. With that entry removed, the base is opened anew.
    fn cache_key(&self) -> CacheKey;

    /// About how much memory this value takes, without any column's values.
    fn memory_bytes(&self) -> usize;

    /// In how many files the rows lie, counting those that have none.
    fn files(&self) -> usize;

    fn columns(&self) -> &[ddl::Column];

    /// The number of rows in each row group. No row group is empty.
    fn row_group_sizes(&self) -> &[usize];

    /// Bounds on the chunk's values, where the base states any that order as keys of the chunk's type do.
    fn value_range(&self, chunk: ColumnChunk) -> Option<ValueRange<'_>>;

    /// About how much memory the chunk takes once it is decoded.
    fn decoded_bytes(&self, chunk: ColumnChunk) -> u64;

    /// Fetches and decodes the chunk. [`load_column`] does so through the cache.
    fn read_column<'a>(&'a self, context: &'a Context, chunk: ColumnChunk) -> BoxFuture<'a, Result<Column>>;
}

/// One column of one row group, and the type to read it as.
#[derive(Clone, Copy, Debug)]
pub struct ColumnChunk {
    pub row_group: usize,
    pub column: usize,
    pub column_type: ColumnType,
}

/// Inclusive bounds on the values of a column chunk.
#[derive(Clone, Copy, Debug)]
pub struct ValueRange<'a> {
    pub min: Key<'a>,
    pub max: Key<'a>,
}

/// A column chunk from the cache or from storage: a cold read is this same call with nothing cached.
pub async fn load_column(
    context: &Context,
    rows: &Arc<dyn BaseRows>,
    key: CacheKey,
    chunk: ColumnChunk,
    admission: Admission,
) -> Result<Arc<Column>> {
    let load = |context: Context| {
        let rows = Arc::clone(rows);
        async move { rows.read_column(&context, chunk).await }
    };
    context.cached(key, admission, load).await
}
