//! Checks that a base, with the changes after it, equals the next stored base.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use foldhash::quality::RandomState;
use futures::TryStreamExt;
use snapflight_core::key::{Key, Keys};
use snapflight_core::literal::Literal;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::answer::Answer;
use super::changes::{ACTION, ChangesQuery, changes};
use super::plan::Plan;
use super::projection::{LOADER, Selection};
use super::resolve::{completeness_at, output_schema_between};
use super::scan::Scan;
use super::session::Session;
use super::when::When;
use crate::catalog::{IncompletenessReason, Premise, Table};
use crate::index::{CASCADE_LOADER, CDC_LOADER};
use crate::request::ChangeMode;

/// At most this many differences are listed for each base. The rest are only counted.
const LISTED_DIFFERENCES: usize = 1000;

/// The values of a row as text.
type RowText = Vec<Option<String>>;

/// A change of one row. Across a change of base, `before` is the row that the events left, and `after` the new base's.
pub(crate) struct RowChange {
    /// The key, as `METADATA$ROW_ID` spells it.
    pub key: String,
    pub before: Option<RowText>,
    pub after: Option<RowText>,
}

/// What one stored base shows of the changes before it.
#[derive(Default)]
pub(crate) struct Verified {
    pub table: String,
    /// The name of the stored base.
    pub base: String,
    pub columns: Vec<String>,
    pub difference_count: u64,
    pub listed_differences: Vec<RowChange>,
    /// The likely cause of the differences, or why nothing was compared.
    pub remark: Option<String>,
    pub is_compared: bool,
    /// Whether either side is incomplete for a reason that verifying did not give.
    pub was_incomplete: bool,
    /// Whether the base lacks rows, and has fewer files than the one before it.
    pub lacks_parts: bool,
}

impl Verified {
    pub fn differing_columns(&self, difference: &RowChange) -> Vec<String> {
        let (Some(before), Some(after)) = (&difference.before, &difference.after) else { return Vec::new() };
        let differing = (0..self.columns.len()).filter(|position| before[*position] != after[*position]);
        differing.map(|position| self.columns[position].clone()).collect()
    }
}

/// Lists the stored bases that take over from an earlier base within a range, up to the ceiling.
fn verifiable_bases(session: &Session, table: &Table, from: Instant, to: Instant) -> Vec<usize> {
    let range = from..=to.min(session.scope().ceiling);
    let bases = table.timeline.bases();
    let is_in_range = |base: &usize| range.contains(&bases[*base].usable_from);
    (1..bases.len()).filter(|base| table.stored_base(*base).is_some()).filter(is_in_range).collect()
}

fn newest_verifiable_base(session: &Session, table: &Table, until: Instant) -> Option<usize> {
    verifiable_bases(session, table, Instant::MIN, until).pop()
}

/// Verifies each stored base in a range. With no `from`, it verifies only the newest.
pub(super) async fn verify(
    session: &Session,
    table: &Arc<Table>,
    from: Option<Instant>,
    to: Option<Instant>,
) -> Result<Vec<Verified>> {
    let to = to.unwrap_or(Instant::MAX);
    let bases = match from {
        Some(from) => verifiable_bases(session, table, from, to),
        None => Vec::from_iter(newest_verifiable_base(session, table, to)),
    };
    let mut verified = Vec::new();
    for base in bases {
        verified.push(verify_base(session, table, base).await?);
    }
    Ok(verified)
}

/// A base that cannot be compared is no error: the result says why. Only a failure that a retry may mend is one.
pub(crate) async fn verify_base(session: &Session, table: &Arc<Table>, base: usize) -> Result<Verified> {
    let compared = match compare(&session.reading_latest(), table, base).await {
        Ok(compared) => compared,
        Err(error) if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal) => return Err(error),
        Err(refusal) => Verified { remark: Some(refusal.message), ..Verified::default() },
    };
    let name = table.stored_base(base).map(|stored| stored.name().to_owned()).unwrap_or_default();
    Ok(Verified { table: table.label.clone(), base: name, ..compared })
}

/// The two bases serve neighbouring microseconds. Whatever differs between those, and has no event, was lost.
async fn compare(session: &Session, table: &Arc<Table>, base: usize) -> Result<Verified> {
    let takeover = table.timeline.bases()[base].usable_from;
    let just_before = takeover.plus(-1);
    if table.state.watermark.is_none_or(|watermark| watermark < takeover) {
        return Err(ErrorKind::Incomplete.error("the changes have not reached the export yet"));
    }
    let was_incomplete = check_comparable(session, table, takeover).await?;
    let mut keys_with_events = HashSet::new();
    let events = TextChanges::read(session, table, just_before, takeover, ChangeMode::All).await?;
    events.for_each(|event| keys_with_events.extend([event.key])).await?;

    let net_changes = TextChanges::read(session, table, just_before, takeover, ChangeMode::Net).await?;
    let columns = net_changes.column_names();
    let retyped = RetypedColumns::find(session, table, base, &columns).await?;
    if Box::pin(has_same_rows(session, table, [just_before, takeover])).await? {
        return Ok(Verified { columns, is_compared: true, was_incomplete, ..Verified::default() });
    }
    let mut verified = Verified { columns, is_compared: true, was_incomplete, ..Verified::default() };
    let mut missing_deletes = 0;
    let mut has_excused_difference = false;
    let note_difference = |change: RowChange| {
        if keys_with_events.contains(&change.key) {
            return;
        }
        if retyped.may_explain(&change) {
            has_excused_difference = true;
            return;
        }
        verified.difference_count += 1;
        missing_deletes += usize::from(change.after.is_none());
        if verified.listed_differences.len() < LISTED_DIFFERENCES {
            verified.listed_differences.push(change);
        }
    };
    net_changes.for_each(note_difference).await?;
    if verified.difference_count > 0 {
        verified.lacks_parts = missing_deletes > 0 && has_fewer_files(session, table, base).await?;
        verified.remark = Some(likely_cause(session, table, base, &verified, missing_deletes).await?);
    } else if has_excused_difference {
        return Err(ErrorKind::Incomplete.error("it differs only in columns that were added, dropped or retyped"));
    }
    Ok(verified)
}

/// Whether a table has the same columns and rows at two instants, going by a checksum of each snapshot. That takes much
/// less than pairing the rows by key, which is then needed only to say how they differ.
async fn has_same_rows(session: &Session, table: &Arc<Table>, [earlier, later]: [Instant; 2]) -> Result<bool> {
    let earlier = Plan::new(session, table, When::One(earlier.into())).await?;
    let later = Plan::new(session, table, When::One(later.into())).await?;
    if earlier.output_schema.columns != later.output_schema.columns
        || earlier.output_schema.key != later.output_schema.key
    {
        return Ok(false);
    }
    let seed = RandomState::default();
    Ok(checksum(&earlier, &seed).await? == checksum(&later, &seed).await?)
}

/// The sum of the hashes of a snapshot's rows, which does not depend on their order.
async fn checksum(plan: &Plan, seed: &RandomState) -> Result<u128> {
    let mut batches = Scan::new(plan, &Selection::default())?.batches();
    let mut sum = 0;
    while let Some(batch) = batches.try_next().await? {
        let seed = seed.clone();
        sum += plan.session.context().compute(move || sum_of_row_hashes(&batch, &seed)).await?;
    }
    Ok(sum)
}

fn sum_of_row_hashes(batch: &RecordBatch, seed: &RandomState) -> Result<u128> {
    let mut hashes = vec![0_u64; batch.num_rows()];
    for column in batch.columns() {
        let values = Keys::new(std::slice::from_ref(column))?;
        for (row, hash) in hashes.iter_mut().enumerate() {
            *hash = match values.get(row) {
                None => seed.hash_one(*hash),
                Some(Key::Int(value)) => seed.hash_one((*hash, value, true)),
                Some(Key::Bytes(value)) => seed.hash_one((*hash, value)),
            };
        }
    }
    Ok(hashes.into_iter().map(u128::from).sum())
}

/// Fails where the rows on either side of a takeover are known to be in doubt, as a comparison then proves nothing
/// either way. Says whether a side is incomplete for a lesser reason.
async fn check_comparable(session: &Session, table: &Arc<Table>, takeover: Instant) -> Result<bool> {
    let mut is_incomplete = false;
    for instant in [takeover.plus(-1), takeover] {
        let completeness = Box::pin(completeness_at(session, table, instant)).await?;
        for reason in completeness.reasons().filter(|reason| reason.premise() != Premise::Verification) {
            let is_doubt = match reason {
                IncompletenessReason::Caveat { .. } | IncompletenessReason::UnknownFill { .. } => true,
                // Such an event lies in the new base's window, and the replay may have undone what that had right.
                IncompletenessReason::DefectiveEvent { .. } => instant == takeover,
                _ => reason.premise() == Premise::Arrival,
            };
            if is_doubt {
                return Err(ErrorKind::Incomplete.error(reason.to_string()));
            }
            is_incomplete = true;
        }
    }
    Ok(is_incomplete)
}

async fn has_fewer_files(session: &Session, table: &Table, base: usize) -> Result<bool> {
    let (Some(earlier), Some(later)) = (&table.manifest(base - 1).stored_base, table.stored_base(base)) else {
        return Ok(false);
    };
    Ok(later.open(session.context()).await?.files() < earlier.open(session.context()).await?.files())
}

/// The columns that do not keep one type up to and across a takeover. Their values may differ with no event lost.
struct RetypedColumns {
    /// Whether each of the compared columns is one.
    by_position: Vec<bool>,
    includes_key: bool,
}

impl RetypedColumns {
    async fn find(session: &Session, table: &Arc<Table>, base: usize, columns: &[String]) -> Result<Self> {
        let bases = table.timeline.bases();
        let takeover = bases[base].usable_from;
        let schema_at = |instant| Box::pin(output_schema_between(session, table, instant, instant));
        let at_start = schema_at(bases[base - 1].usable_from.min(takeover.plus(-1))).await?;
        let before = schema_at(takeover.plus(-1)).await?;
        let after = schema_at(takeover).await?;
        let is_retyped = |name: &String| {
            let [first, old, new] = [&at_start, &before, &after]
                .map(|schema| schema.position(name).map(|position| schema.columns[position].column_type));
            // A column that a schema change added has known values, and no first type.
            old != new || (first.is_some() && first != old)
        };
        Ok(Self {
            by_position: columns.iter().map(is_retyped).collect(),
            includes_key: after.key.iter().any(is_retyped),
        })
    }

    fn may_explain(&self, change: &RowChange) -> bool {
        let (Some(before), Some(after)) = (&change.before, &change.after) else { return self.includes_key };
        let mut values = before.iter().zip(after).zip(&self.by_position);
        self.by_position.contains(&true) && values.all(|((old, new), is_retyped)| *is_retyped || old == new)
    }
}

async fn likely_cause(
    session: &Session,
    table: &Arc<Table>,
    base: usize,
    verified: &Verified,
    missing_deletes: usize,
) -> Result<String> {
    let since = table.timeline.bases()[base - 1].usable_from;
    let until = table.timeline.bases()[base].usable_from;
    for (position, column) in verified.columns.iter().enumerate() {
        for parent in tables_named_by(session, table, column) {
            let Some(deleted) = deleted_keys(session, &parent, since, until).await? else { continue };
            let refers_to_deleted = |difference: &RowChange| {
                let value = difference.before.as_ref().and_then(|row| row[position].as_ref());
                value.is_some_and(|value| deleted.contains(value))
            };
            if verified.listed_differences.iter().all(refers_to_deleted) {
                return Ok(format!("cascade: {column} refers to rows that were deleted from {}", parent.label));
            }
        }
    }
    if verified.lacks_parts {
        return Ok("missing parts: the export has fewer files than the one before it".to_owned());
    }
    let untouched = untouched_row_count(session, table, until.plus(-1)).await?;
    if untouched > 0 && untouched <= missing_deletes {
        return Ok("truncate: every row that no event touched is gone".to_owned());
    }
    Ok("lost events, or writes that were kept out of the binlog".to_owned())
}

/// Finds the tables of the same database that a column such as `company_id` may refer to, going by its name.
fn tables_named_by(session: &Session, table: &Table, column: &str) -> Vec<Arc<Table>> {
    let column = column.to_lowercase();
    // A final `y` is dropped, so that the stem is also found in a plural such as `companies`.
    let stem = column.strip_suffix("id").unwrap_or_default().trim_end_matches(['_', 'y']);
    if stem.is_empty() {
        return Vec::new();
    }
    let mut tables = session.tables();
    tables.retain(|other| other.name.database == table.name.database && other.name.table.to_lowercase().contains(stem));
    tables
}

/// Gives the one-column keys that were deleted within a range, or `None` if the table's events cannot be read there.
async fn deleted_keys(
    session: &Session,
    table: &Arc<Table>,
    since: Instant,
    until: Instant,
) -> Result<Option<HashSet<String>>> {
    let since = table.timeline.ranges(until).last().map_or(since, |range| since.max(range.first));
    let Ok(events) = TextChanges::read(session, table, since, until, ChangeMode::All).await else { return Ok(None) };
    let mut deleted = HashSet::new();
    let note_delete = |event: RowChange| {
        let within_brackets = &event.key[1..event.key.len() - 1];
        if event.after.is_none()
            && let Literal::Text(value) = Literal::from_json(within_brackets)
        {
            deleted.insert(value);
        }
    };
    events.for_each(note_delete).await?;
    Ok(Some(deleted))
}

/// Counts the rows at an instant that still come from the base.
async fn untouched_row_count(session: &Session, table: &Arc<Table>, at: Instant) -> Result<usize> {
    let plan = Plan::new(session, table, When::One(at.into())).await?;
    let selection = Selection { columns: Some(vec![LOADER.to_owned()]), ..Selection::default() };
    let mut batches = Scan::new(&plan, &selection)?.batches();
    let mut count = 0;
    while let Some(batch) = batches.try_next().await? {
        let loaders = batch.column(0).as_string::<i32>().iter();
        count += loaders.filter(|loader| !matches!(loader, Some(CDC_LOADER | CASCADE_LOADER))).count();
    }
    Ok(count)
}

/// A read of changes, whose rows are taken as text.
struct TextChanges {
    answer: Answer,
    /// How many columns the table has. The metadata columns follow them.
    width: usize,
}

impl TextChanges {
    async fn read(session: &Session, table: &Arc<Table>, from: Instant, to: Instant, mode: ChangeMode) -> Result<Self> {
        let answer = Box::pin(changes(session, table, ChangesQuery::new(from.into(), to.into(), mode))).await?;
        let width = answer.schema.fields().iter().rposition(|field| field.name() == ACTION).unwrap_or(0);
        Ok(Self { answer, width })
    }

    fn column_names(&self) -> Vec<String> {
        self.answer.schema.fields()[..self.width].iter().map(|field| field.name().clone()).collect()
    }

    /// Calls `visit` once for each change. The two rows of an update are one change.
    async fn for_each(mut self, mut visit: impl FnMut(RowChange)) -> Result<()> {
        let mut row_before_update = None;
        while let Some(batch) = self.answer.batches.try_next().await? {
            let columns = Renderer::all(batch.columns())?;
            let (table_columns, [action, _, row_id, ..]) = columns.split_at(self.width) else {
                return Err(Error::internal("changes lack their metadata columns"));
            };
            let is_update = batch.column(self.width + 1).as_boolean();
            for row in 0..batch.num_rows() {
                let values = Some(table_columns.iter().map(|column| column.text(row)).collect());
                let key = row_id.text(row).unwrap_or_default();
                match action.text(row).as_deref() {
                    Some("DELETE") if is_update.value(row) => row_before_update = values,
                    Some("DELETE") => visit(RowChange { key, before: values, after: None }),
                    _ => visit(RowChange { key, before: row_before_update.take(), after: values }),
                }
            }
        }
        Ok(())
    }
}
