//! Opens a file slice through the cache, with the changes that its foreign keys made.

use std::sync::Arc;

use futures::future::BoxFuture;
use snapflight_cache::{Admission, Weigh};
use snapflight_core::{ErrorKind, Result};

use super::derivation::{Derived, derive};
use super::doubt::unknown_cascades;
use super::family::{Family, keys_of_slice};
use super::images::{BYTES_PER_RECORD, Room};
use crate::catalog::{DefectiveEvent, Table};
use crate::index::file_slice::FileSlice;
use crate::index::open::open_logged_slice;
use crate::runtime::{CacheKey, Context, Digest};

/// Opens the file slice of one of a table's bases. It reads the base's metadata, and indexes no event. Only where a
/// parent's event may have cascaded does it read rows, and it may then wait for the memory for indexes.
pub async fn open_file_slice(context: &Context, table: &Arc<Table>, base: usize) -> Result<Arc<FileSlice>> {
    let logged = open_logged_slice(context, table, base).await?;
    let has_acting_keys = *logged.has_acting_keys.get_or_init(|| !keys_of_slice(table, base).is_empty());
    if !has_acting_keys {
        return Ok(logged);
    }
    with_cascades(context, table, base, logged).await
}

/// What the family of a file slice comes to at one version of the log. `None` if nothing cascades and nothing is in doubt.
struct FamilyDigest(Option<Digest>);

impl Weigh for FamilyDigest {
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

fn with_cascades<'a>(
    context: &'a Context,
    table: &'a Arc<Table>,
    base: usize,
    logged: Arc<FileSlice>,
) -> BoxFuture<'a, Result<Arc<FileSlice>>> {
    Box::pin(async move {
        let version = (logged.manifest.cache_digest(), table.source_name(), table.state.sequence);
        let describe = |context| family_digest(context, Arc::clone(table), base);
        let family = context.cached(CacheKey::Family(Digest::of(version)), Admission::Keep, describe).await?;
        let Some(digest) = family.0 else { return Ok(logged) };
        let key = CacheKey::FileSlice(Digest::of((digest, logged.digest)));
        context.cached(key, Admission::Keep, |context| open_uncached(context, Arc::clone(table), base, logged)).await
    })
}

fn family_digest(context: Context, table: Arc<Table>, base: usize) -> BoxFuture<'static, Result<FamilyDigest>> {
    Box::pin(async move {
        let family = Family::of(&context, &table, base).await?;
        let is_quiet = family.earliest_candidate().is_none() && family.first_doubt(Vec::new()).0.is_none();
        Ok(FamilyDigest(if is_quiet { None } else { Some(family.digest()) }))
    })
}

fn open_uncached(
    context: Context,
    table: Arc<Table>,
    base: usize,
    logged: Arc<FileSlice>,
) -> BoxFuture<'static, Result<FileSlice>> {
    Box::pin(async move {
        let family = Family::of(&context, &table, base).await?;
        let derived = derive_or_doubt(&context, &family).await?;
        let defect = derived.doubt.0.map(|doubt| DefectiveEvent { time: doubt.time, description: doubt.reason });
        Ok(logged.with_derived(derived.events).with_doubt(defect))
    })
}

/// A derivation that a setting or more memory would mend leaves the logged rows to be served, and flagged.
async fn derive_or_doubt(context: &Context, family: &Family) -> Result<Derived> {
    let mut doubt = family.first_doubt(Vec::new());
    let Some(earliest) = family.earliest_candidate() else { return Ok(Derived { events: None, doubt }) };
    let room = Room(context.resources.memory.indexes);
    let events: u64 = family.members.iter().map(|member| member.manifest().events()).sum();
    let has_stored_rows = family.members.iter().any(|member| member.manifest().stored_base.is_some());
    let needed = if has_stored_rows { room.0 } else { room.0.min(4 * events * BYTES_PER_RECORD) };
    let _memory = context.resources.indexes.reserve(needed).await;
    match derive(context, family, room).await {
        Err(error) if matches!(error.kind, ErrorKind::TooLarge | ErrorKind::Unsettled) => {
            doubt.note(earliest, || unknown_cascades("its parents", &error.message));
            Ok(Derived { events: None, doubt })
        }
        derived => derived,
    }
}
