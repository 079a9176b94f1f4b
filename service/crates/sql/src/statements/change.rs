//! What all statements that change something have in common.

use std::iter::once;

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use snapflight_core::Result;
use snapflight_engine::read::{listing, numbers, texts};

use super::context::StatementContext;
use crate::syntax::name::Name;

/// The rows with which a statement says what it has done.
pub type Report<'a> = BoxFuture<'a, Result<RecordBatch>>;

/// The statements that a definition stores, to be run later.
pub enum StoredBody<'a> {
    Task(&'a str),
    Procedure { text: &'a str, parameters: Vec<String> },
}

/// A parsed statement that changes something.
pub trait Change: Send + Sync {
    /// Adds the statement's effects to the transaction. If that then loses a conflict, this is called again.
    ///
    /// It is not written with `async_trait`, under whose bounds the compiler proves syntax trees `Send` anew for each
    /// implementation, which is slow.
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a>;

    /// The table whose rows it changes.
    fn target(&self) -> Option<&Name> {
        None
    }

    /// Whether it defines something, and so must be a transaction of its own.
    fn is_definition(&self) -> bool {
        self.target().is_none()
    }

    /// Whether it creates a temporary table.
    fn needs_temporary_space(&self) -> bool {
        false
    }

    fn stored_body(&self) -> Option<StoredBody<'_>> {
        None
    }
}

/// A report of one sentence.
pub fn status(text: impl Into<String>) -> Result<RecordBatch> {
    listing([("status", texts(once(Some(text.into()))))])
}

/// A report of one row, with a column for each name and count.
pub fn counts(columns: &[(&str, u64)]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter(columns.iter().map(|(name, count)| (name, numbers(once(*count)))))?)
}
