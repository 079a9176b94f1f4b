//! Resolves the instants of a read to schema epochs, and notes in its receipt how far they can be trusted.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result};

use super::epoch::SchemaEpoch;
use super::late_commit::reaches_past_file_slice;
use super::output_schema::OutputSchema;
use super::receipt::Receipt;
use super::replica::lags_behind;
use super::session::Session;
use crate::catalog::{Completeness, IncompletenessReason, Table, completeness};
use crate::index::versions::{SliceVersions, TableVersions};
use crate::index::{FileSlice, IndexLevels, open_file_slice};

const FILE_SLICES_AT_ONCE: usize = 4;

/// Groups `bounds` by file slice and columns, in the order of time, for a read whose rows the caller will get.
/// Each file slice's events are indexed now, so that `receipt` has every reason before the first row is sent.
pub(super) async fn epochs_with_receipt(
    session: &Session,
    table: &Arc<Table>,
    bounds: &[ReadBound],
    receipt: &mut Receipt,
) -> Result<Vec<SchemaEpoch>> {
    let resolver = Resolver::new(session, table, bounds);
    let members_by_base = resolver.members_by_base()?;
    if let Some(audit) = &session.scope().audit {
        audit.note_read(&table.label, bounds.iter().map(|bound| bound.at));
    }
    let assessing = stream::iter(members_by_base).map(|(base, members)| resolver.assess(base, members));
    let assessed: Vec<AssessedSlice> = assessing.buffered(FILE_SLICES_AT_ONCE).boxed().try_collect().await?;
    let mut epochs = Vec::new();
    for slice in assessed {
        if let Some(base) = &slice.file_slice.manifest.stored_base {
            receipt.exports.insert(base.name().to_owned());
        }
        receipt.add_completeness(table, &slice.completeness);
        epochs.extend(slice.epochs);
    }
    Ok(epochs)
}

/// Says how each premise of a read at `instant` stands, with all that the events show.
pub(crate) async fn completeness_at(session: &Session, table: &Arc<Table>, instant: Instant) -> Result<Completeness> {
    let base = session.choose_base(table, instant.into())?;
    let bounds = [instant.into()];
    let resolver = Resolver::new(session, table, &bounds);
    Ok(resolver.assess(base, vec![0]).await?.completeness)
}

/// Groups `bounds` as [`epochs_with_receipt`] does, where only the columns matter or the receipt is made elsewhere.
pub(super) async fn epochs(session: &Session, table: &Arc<Table>, bounds: &[ReadBound]) -> Result<Vec<SchemaEpoch>> {
    let resolver = Resolver::new(session, table, bounds);
    let resolving = stream::iter(resolver.members_by_base()?).map(|(base, members)| resolver.resolve(base, members));
    resolving.buffered(FILE_SLICES_AT_ONCE).boxed().try_concat().await
}

/// Gives the columns that the table has at any time in a range. It opens only the file slices where they may change.
pub(crate) async fn output_schema_between(
    session: &Session,
    table: &Arc<Table>,
    from: Instant,
    to: Instant,
) -> Result<OutputSchema> {
    let instants = table.instants_showing_every_column(from, to);
    if instants.is_empty() {
        // Nothing in the range can be served, and choosing a base says why.
        session.choose_base(table, to.into())?;
    }
    let bounds: Vec<ReadBound> = instants.into_iter().map(ReadBound::from).collect();
    OutputSchema::of(table, &epochs(session, table, &bounds).await?)
}

/// Gives the columns that the table has at the session's instant.
pub(super) async fn output_schema_now(session: &Session, table: &Arc<Table>) -> Result<OutputSchema> {
    let now = session.now(table);
    output_schema_between(session, table, now, now).await
}

/// Gives every column that the table has had, up to the ceiling.
pub(super) async fn output_schema_ever(session: &Session, table: &Arc<Table>) -> Result<OutputSchema> {
    output_schema_between(session, table, Instant::MIN, session.latest(table)).await
}

/// Lists the ends of a range, and the instants on both sides of each change of base within it. A read of every change
/// in the range is served and complete if reads at all of these are.
pub(super) fn file_slice_edges(table: &Table, from: Instant, to: Instant) -> Vec<ReadBound> {
    let edges = table.timeline.bases().iter().flat_map(|base| [base.usable_from.plus(-1), base.usable_from]);
    let mut instants: Vec<Instant> = edges.filter(|edge| from < *edge && *edge < to).chain([from, to]).collect();
    instants.sort_unstable();
    instants.into_iter().map(ReadBound::from).collect()
}

/// Gives the table's part of the version store, if it can have one and the session may use it. Background work is what
/// verifies and builds it, and so reads each base itself.
pub(super) fn table_versions(session: &Session, table: &Table) -> Option<Arc<TableVersions>> {
    if session.context().is_background || table.stored_bases().is_empty() {
        return None;
    }
    session.version_store().table(&table.source, &table.name).ok()
}

/// The epochs of one file slice, with what is known of the table at their instants.
struct AssessedSlice {
    file_slice: Arc<FileSlice>,
    epochs: Vec<SchemaEpoch>,
    completeness: Completeness,
}

/// What settles the columns at a read bound.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ColumnsInForce {
    schema_version: usize,
    /// The latest time by then at which events brought a column that no schema change announced.
    last_appearance: Option<Instant>,
}

struct Resolver<'a> {
    session: &'a Session,
    table: &'a Arc<Table>,
    bounds: &'a [ReadBound],
    versions: Option<Arc<TableVersions>>,
}

impl<'a> Resolver<'a> {
    fn new(session: &'a Session, table: &'a Arc<Table>, bounds: &'a [ReadBound]) -> Self {
        Self { session, table, bounds, versions: table_versions(session, table) }
    }

    fn versions_of(&self, base: usize, file_slice: &Arc<FileSlice>) -> Option<SliceVersions> {
        let versions = Arc::clone(self.versions.as_ref()?);
        file_slice.manifest.stored_base.is_some().then(|| SliceVersions::new(versions, self.table, base, file_slice))
    }

    fn members_by_base(&self) -> Result<BTreeMap<usize, Vec<u32>>> {
        let mut members_by_base: BTreeMap<usize, Vec<u32>> = BTreeMap::new();
        for (bound, member) in self.bounds.iter().zip(0..) {
            members_by_base.entry(self.session.choose_base(self.table, *bound)?).or_default().push(member);
        }
        Ok(members_by_base)
    }

    /// The events are indexed only if the schema changes within the file slice, to tell when each change took effect.
    async fn resolve(&self, base: usize, members: Vec<u32>) -> Result<Vec<SchemaEpoch>> {
        let file_slice = self.open(base).await?;
        let has_schema_changes = file_slice.schema().versions.len() > 1;
        let levels = if has_schema_changes { Some(self.index(&file_slice).await?) } else { None };
        self.group_by_columns(&file_slice, levels.as_ref(), self.versions_of(base, &file_slice), members).await
    }

    async fn assess(&self, base: usize, members: Vec<u32>) -> Result<AssessedSlice> {
        let file_slice = self.open(base).await?;
        let bounds = members.iter().map(|member| self.bounds[*member as usize]);
        let at_transactions: Vec<ReadBound> = bounds.filter(|bound| bound.before.is_some()).collect();
        let versions = self.versions_of(base, &file_slice);
        let is_in_run = versions.as_ref().is_some_and(|versions| versions.run().is_some());
        let levels = if is_in_run && at_transactions.is_empty() {
            IndexLevels::without_findings()
        } else {
            self.index(&file_slice).await?
        };
        let instants = members.iter().map(|member| self.bounds[*member as usize].at);
        let earliest = instants.clone().min().unwrap_or(Instant::MAX);
        let latest = instants.max().unwrap_or(Instant::MIN);

        let epochs = self.group_by_columns(&file_slice, Some(&levels), versions, members).await?;
        for epoch in &epochs {
            epoch.policy.check_row_scope(self.table)?;
        }
        self.session.note_instant_read(self.table, latest);
        let findings = levels.findings(&file_slice, epochs.iter().flat_map(|epoch| epoch.columns.iter()));
        self.table.note_findings(base, &findings);
        let limits = self.session.scope().caller_limits();
        let mut completeness = completeness(self.table, base, earliest..=latest, limits, Some(&findings));
        if !self.session.reads_latest() {
            completeness.require_whole_transactions();
        }
        if self.table.source.is_managed && Box::pin(lags_behind(self.session, self.table, latest)).await? {
            completeness.violate(IncompletenessReason::ReplicaLags);
        }
        if at_transactions.into_iter().any(|bound| reaches_past_file_slice(self.table, base, &levels, bound)) {
            completeness.violate(IncompletenessReason::OpenAtTakeover);
        }
        if file_slice.row_groups() == 0
            && let Some(stored) = self.table.stored_base(base)
            && Box::pin(self.has_lost_every_file(base)).await?
        {
            completeness.violate(IncompletenessReason::MissingParts { base: stored.name().to_owned() });
        }
        if !self.session.context().is_background {
            self.table.note_read(base);
        }
        Ok(AssessedSlice { file_slice, epochs, completeness })
    }

    /// Whether a stored base has no file, though the one before it had more rows than the events can have removed.
    /// An empty table may have no file either, so this holds only until a verification says which it is.
    async fn has_lost_every_file(&self, base: usize) -> Result<bool> {
        let table = self.table;
        if base == 0 || table.verification(base).is_some() || table.is_confirmed(base + 1) {
            return Ok(false);
        }
        let earlier = table.manifest(base - 1);
        let (Some(stored), Some(earlier_stored)) = (table.stored_base(base), &earlier.stored_base) else {
            return Ok(false);
        };
        let context = self.session.context();
        if !earlier.streamed_ddl.is_empty() || stored.open(context).await?.files() > 0 {
            return Ok(false);
        }
        let Ok(earlier_rows) = earlier_stored.open(context).await else { return Ok(false) };
        Ok(earlier_rows.row_group_sizes().iter().sum::<usize>() as u64 > earlier.events())
    }

    /// A table's first read fetches its list of runs meanwhile.
    async fn open(&self, base: usize) -> Result<Arc<FileSlice>> {
        let listing = OptionFuture::from(self.versions.as_deref().map(TableVersions::open));
        let (opened, _) = futures::join!(open_file_slice(self.session.context(), self.table, base), listing);
        opened.map_err(|error| self.naming_table(error))
    }

    async fn index(&self, file_slice: &Arc<FileSlice>) -> Result<IndexLevels> {
        IndexLevels::of(self.session.context(), file_slice).await.map_err(|error| self.naming_table(error))
    }

    fn naming_table(&self, error: Error) -> Error {
        if error.message.starts_with(&self.table.label) { error } else { error.within(&self.table.label) }
    }

    async fn group_by_columns(
        &self,
        file_slice: &Arc<FileSlice>,
        levels: Option<&IndexLevels>,
        versions: Option<SliceVersions>,
        members: Vec<u32>,
    ) -> Result<Vec<SchemaEpoch>> {
        let appearances: Vec<Instant> = file_slice.schema().fields.iter().filter_map(|field| field.appears).collect();
        let mut groups: BTreeMap<ColumnsInForce, Vec<u32>> = BTreeMap::new();
        if appearances.is_empty() && file_slice.schema().versions.len() == 1 {
            groups.insert(ColumnsInForce { schema_version: 0, last_appearance: None }, members);
        } else {
            for member in members {
                let bound = self.bounds[member as usize];
                let in_force = ColumnsInForce {
                    schema_version: levels.map_or(0, |levels| levels.version_at(file_slice, bound)),
                    last_appearance: appearances.iter().copied().filter(|time| *time <= bound.base_instant()).max(),
                };
                groups.entry(in_force).or_default().push(member);
            }
        }
        let mut epochs = Vec::new();
        for (in_force, members) in groups {
            let instant = in_force.last_appearance.unwrap_or(Instant::MIN);
            let epoch =
                SchemaEpoch::new(self.session, self.table, file_slice, in_force.schema_version, instant).await?;
            epochs.push(SchemaEpoch { members, versions: versions.clone(), ..epoch });
        }
        Ok(epochs)
    }
}
