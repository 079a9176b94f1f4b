//! Lets a long read come back to its index without keeping it in memory all the while.

use std::sync::Arc;

use snapflight_core::Result;

use super::change_index::ChangeIndex;
use super::file_slice::FileSlice;
use crate::runtime::Context;

/// A read's way back to the index of its file slice.
///
/// Between parts it leaves the index to the cache where it can. Each commit makes a new index for a live file slice,
/// and slow readers would otherwise each keep theirs outside the memory budget.
#[derive(Clone)]
pub struct IndexHandle {
    file_slice: Arc<FileSlice>,
    /// The index itself, only if the cache does not have it or it lies on disk.
    held: Option<Arc<ChangeIndex>>,
}

impl IndexHandle {
    pub fn new(context: &Context, file_slice: &Arc<FileSlice>, change_index: Arc<ChangeIndex>) -> Self {
        let is_left_to_cache =
            !change_index.is_spilled() && context.resources.cache.contains(&ChangeIndex::cache_key(file_slice));
        let held = if is_left_to_cache { None } else { Some(change_index) };
        Self { file_slice: Arc::clone(file_slice), held }
    }

    /// `None` if the index has left the cache.
    pub fn get(&self, context: &Context) -> Option<Arc<ChangeIndex>> {
        self.held.clone().or_else(|| context.resources.cache.get(&ChangeIndex::cache_key(&self.file_slice)))
    }

    /// Takes the index from the cache, or else builds it. Building waits for memory, so the caller must hold none.
    pub async fn get_or_build(&mut self, context: &Context) -> Result<Arc<ChangeIndex>> {
        if let Some(change_index) = self.get(context) {
            return Ok(change_index);
        }
        let change_index = ChangeIndex::of(context, &self.file_slice).await?;
        *self = Self::new(context, &self.file_slice, Arc::clone(&change_index));
        Ok(change_index)
    }
}
