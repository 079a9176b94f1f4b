//! Opens a file slice through the cache, with its encodings settled.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_cache::Admission;
use snapflight_core::Result;

use super::encodings::settle_encodings;
use super::file_slice::FileSlice;
use super::negative_keys::negative_key_doubt;
use crate::catalog::Table;
use crate::runtime::{CacheKey, Context};

/// Opens the file slice of one of a table's bases, with only the events that the log has. It reads the base's metadata,
/// and indexes no event.
pub async fn open_logged_slice(context: &Context, table: &Arc<Table>, base: usize) -> Result<Arc<FileSlice>> {
    let key = CacheKey::FileSlice(table.manifest(base).cache_digest());
    context.cached(key, Admission::Keep, |context| open_uncached(context, Arc::clone(table), base)).await
}

fn open_uncached(context: Context, table: Arc<Table>, base: usize) -> BoxFuture<'static, Result<FileSlice>> {
    Box::pin(async move {
        let (table, base) = table.resolve(base);
        let draft = FileSlice::draft(&context, table, base).await?;
        let choices = settle_encodings(&context, table, base, &draft).await?;
        let file_slice = draft.with_encodings(choices);
        let doubt = negative_key_doubt(&context, &file_slice).await?;
        Ok(file_slice.with_doubt(doubt))
    })
}
