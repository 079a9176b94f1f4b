//! Opens a run of verified file slices as one, for reads of a few rows at instants that are spread over many days.
//!
//! Such a read then needs one base and one index in place of those of each day. A run is derived and lives in the cache
//! alone. A read that finds none takes its own file slice, and gets the same rows.

use std::ops::Range;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::{ErrorKind, Result};

use super::change_index::ChangeIndex;
use super::file_slice::FileSlice;
use super::index_builder::events_that_fit_in_memory;
use super::open::open_logged_slice;
use super::values::ReadField;
use crate::catalog::{RunManifest, RunSize, SHORTEST_RUN, Table};
use crate::runtime::{CacheKey, Context, count};

const FILE_SLICES_AT_ONCE: usize = 8;

/// A run as one file slice, with the fields of each of those that it stands for.
pub struct Run {
    pub bases: Range<usize>,
    pub file_slice: Arc<FileSlice>,
}

/// `None` if the run's file slices cannot be read as one.
struct OpenedRun(Option<Arc<FileSlice>>);

impl Weigh for OpenedRun {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.as_ref().map_or(0, |file_slice| file_slice.bytes())
    }
}

impl Run {
    /// Whether a run has the same values in `fields` as a row's own file slice. It does not know what loaded a row.
    pub fn can_give(fields: &[ReadField]) -> bool {
        fields.iter().all(|field| matches!(field, ReadField::Stored(_) | ReadField::Absent(_)))
    }

    /// The run that has `base`, once several of its file slices have been read. Opening it waits for memory.
    pub async fn open(context: &Context, table: &Arc<Table>, base: usize) -> Result<Option<Self>> {
        let Some(run) = manifest_of_run(context, table, base) else { return Ok(None) };
        if table.bases_read_among(&run.bases) < SHORTEST_RUN {
            return Ok(None);
        }
        let open = |context| open_uncached(context, Arc::clone(table), run.clone());
        let opened = context.cached(cache_key(run), Admission::Keep, open).await?;
        count(&context.statistics.runs_read, usize::from(opened.0.is_some()));
        Ok(opened.0.clone().map(|file_slice| Self { bases: run.bases.clone(), file_slice }))
    }

    /// The file slice of the run that has `base`, if it is open and indexed already.
    pub fn already_indexed(context: &Context, table: &Table, base: usize) -> Option<Arc<FileSlice>> {
        let cache = &context.resources.cache;
        let opened: Arc<OpenedRun> = cache.get(&cache_key(manifest_of_run(context, table, base)?))?;
        opened.0.clone().filter(|file_slice| cache.contains(&ChangeIndex::cache_key(file_slice)))
    }
}

fn cache_key(run: &RunManifest) -> CacheKey {
    CacheKey::Run(run.manifest.cache_digest())
}

fn manifest_of_run<'a>(context: &Context, table: &'a Table, base: usize) -> Option<&'a RunManifest> {
    // A verification is of the files as they were. Background work is what verifies, so it reads each base itself.
    if context.is_background || table.source.usage.export_parts.changes() > 0 {
        return None;
    }
    // Decoded images take less than their JSON, so those of one run fill well under half of the cache.
    let limit = RunSize { events: events_that_fit_in_memory(context), image_bytes: context.resources.memory.cache / 2 };
    table.run_with(base, limit)
}

fn open_uncached(context: Context, table: Arc<Table>, run: RunManifest) -> BoxFuture<'static, Result<OpenedRun>> {
    Box::pin(async move {
        match join_file_slices(&context, &table, &run).await {
            // A fault of one file slice is for the reads of that one to report.
            Err(error) if !matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal) => Ok(OpenedRun(None)),
            joined => joined.map(OpenedRun),
        }
    })
}

async fn join_file_slices(context: &Context, table: &Arc<Table>, run: &RunManifest) -> Result<Option<Arc<FileSlice>>> {
    let opening = stream::iter(run.bases.clone()).map(|base| open_logged_slice(context, table, base));
    let members: Vec<Arc<FileSlice>> = opening.buffered(FILE_SLICES_AT_ONCE).boxed().try_collect().await?;
    let Some(first) = members.first() else { return Ok(None) };
    let are_read_alike = members.iter().all(|member| member.decoder.digest == first.decoder.digest);
    let is_in_doubt = members.iter().any(|member| member.doubt.is_some());
    if !are_read_alike || is_in_doubt || first.key().is_empty() {
        return Ok(None);
    }
    let joined = Arc::new(first.with_manifest(Arc::clone(&run.manifest)));
    let has_defective_event = ChangeIndex::of(context, &joined).await?.notes.first_defect.is_some();
    if has_defective_event {
        return Ok(None);
    }
    Ok(Some(joined))
}
