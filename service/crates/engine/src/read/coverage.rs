//! What can be asked: a table's summary and columns, and the instants at which it is served and complete.

use std::sync::Arc;

use arrow::datatypes::Schema;
use snapflight_core::timeline::ServedRange;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::projection::Projection;
use super::receipt::Receipt;
use super::resolve::{epochs_with_receipt, output_schema_between};
use super::session::Session;
use super::when::When;
use crate::catalog::{Completeness, Table, completeness};
use crate::index::ReadField;
use crate::request::Instants;

#[derive(Clone, Debug)]
pub struct TableSummary {
    pub table: String,
    /// A table with no key is served at its exports only.
    pub key: Vec<String>,
    pub exports: usize,
    /// A table that cannot be served at all has no first and no latest instant.
    pub first: Option<Instant>,
    pub latest: Option<Instant>,
    pub watermark: Option<Instant>,
    /// Without GTIDs, MySQL logs whole seconds, and a change shows from the start of its second.
    pub whole_seconds: bool,
    /// Why the latest state is incomplete or cannot be served.
    pub problems: Vec<String>,
    /// The end of the newest range that the next base has confirmed.
    pub verified_until: Option<Instant>,
    /// How many rows have differed in verifications.
    pub differences: u64,
    /// What a read of the latest state assumes.
    pub assumes: Vec<String>,
}

impl TableSummary {
    /// Reads only the log's summaries.
    pub fn of(session: &Session, table: &Table) -> Self {
        let latest = session.latest(table);
        let served = table.timeline.ranges(latest);
        let ceiling = session.scope().ceiling;
        let bases = table.timeline.bases();
        let visible_bases = 0..bases.partition_point(|base| base.usable_from <= ceiling);
        let of_latest = completeness_by_summaries(session, table, latest);
        let assumed = of_latest.iter().flat_map(Completeness::assumptions);
        Self {
            table: table.label.clone(),
            key: table.key_from_summaries(latest),
            exports: table.stored_bases().iter().filter(|base| base.usable_from() <= ceiling).count(),
            first: served
                .first()
                .map(|range| if range.first == Instant::MIN { table.first_sign() } else { range.first }),
            latest: served.last().map(|range| range.last),
            watermark: session.watermark(table),
            whole_seconds: table.state.watermark.is_some() && !table.state.has_fractions && !table.source.is_managed,
            verified_until: visible_bases
                .clone()
                .rfind(|base| table.is_confirmed(*base))
                .map(|base| bases[base].usable_from),
            differences: visible_bases.filter_map(|base| table.verification(base)).map(|found| found.differences).sum(),
            assumes: assumed.map(|assumption| assumption.text.to_string()).collect(),
            problems: problems(of_latest),
        }
    }
}

fn completeness_by_summaries(session: &Session, table: &Table, instant: Instant) -> Result<Completeness> {
    let base = session.choose_base(table, instant.into())?;
    Ok(completeness(table, base, instant..=instant, session.scope().caller_limits(), None))
}

fn problems(outcome: Result<Completeness>) -> Vec<String> {
    outcome.map_or_else(|refusal| vec![refusal.message], |completeness| completeness.reason_texts())
}

/// Says why a read at `instant` would be refused or incomplete, as far as the log's summaries tell. The watermark
/// counts as the latest state.
fn problems_at(session: &Session, table: &Table, instant: Instant) -> Vec<String> {
    problems(completeness_by_summaries(session, table, instant))
}

pub struct Description {
    pub summary: TableSummary,
    pub schema: Schema,
}

impl Description {
    /// With no instant here or in the session, it describes the table as it was last.
    pub async fn of(session: &Session, table: &Arc<Table>, at: Option<Instant>) -> Result<Self> {
        let summary = TableSummary::of(session, table);
        let at = at.or(session.scope().as_of).or(summary.latest).unwrap_or_else(|| session.latest(table));
        session.choose_base(table, at.into())?;
        let output_schema = output_schema_between(session, table, at, at).await?;
        let schema = Projection::default_of(&output_schema).arrow_schema();
        Ok(Self { summary: TableSummary { key: output_schema.key, ..summary }, schema })
    }
}

/// Instants that are alike in whether they can be trusted. Both ends are included.
#[derive(Clone, Debug)]
pub struct CoverageRange {
    pub table: String,
    pub from: Instant,
    pub to: Instant,
    pub servable: bool,
    /// A complete range has no reasons.
    pub reasons: Vec<String>,
}

/// Lists the ranges from the first instant that can be served up to the latest state, with the gaps among them.
pub fn coverage(session: &Session, table: &Table) -> Vec<CoverageRange> {
    let turning_points = turning_points(table);
    let latest = session.latest(table);
    let mut coverage = Coverage { session, table, ranges: Vec::new() };
    for ServedRange { first, last } in table.timeline.ranges(latest) {
        let mut from = if first == Instant::MIN { table.first_sign().min(last) } else { first };
        coverage.add_gap_until(from.plus(-1));
        for turning_point in &turning_points {
            if from < *turning_point && *turning_point <= last {
                coverage.add_served(from, turning_point.plus(-1));
                from = *turning_point;
            }
        }
        coverage.add_served(from, last);
    }
    coverage.add_gap_until(latest);
    coverage.ranges
}

/// Lists, in order, the instants at which the reasons for an incomplete answer may change.
fn turning_points(table: &Table) -> Vec<Instant> {
    let base_starts = table.timeline.bases().iter().map(|base| base.usable_from);
    let watermarks = [table.watermark(), table.state.watermark].into_iter().flatten();
    let mut instants: Vec<Instant> =
        base_starts.chain(watermarks.map(|watermark| watermark.plus(1))).chain(table.changes_since).collect();
    instants.extend(table.state.watermark);
    instants.extend(table.caveats.iter().map(|caveat| caveat.at));
    instants.sort_unstable();
    instants
}

struct Coverage<'a> {
    session: &'a Session,
    table: &'a Table,
    ranges: Vec<CoverageRange>,
}

impl Coverage<'_> {
    /// A range that follows one with the same reasons extends it.
    fn add_served(&mut self, from: Instant, to: Instant) {
        let reasons = problems_at(self.session, self.table, from);
        match self.ranges.last_mut() {
            Some(previous) if previous.to.plus(1) == from && previous.reasons == reasons => previous.to = to,
            _ => self.ranges.push(CoverageRange { table: self.table.label.clone(), from, to, servable: true, reasons }),
        }
    }

    /// Adds the instants between the last range and `to`, if there are any, with the reason why they are refused.
    fn add_gap_until(&mut self, to: Instant) {
        let Some(previous) = self.ranges.last() else { return };
        let from = previous.to.plus(1);
        if from <= to
            && let Err(refusal) = self.session.choose_base(self.table, from.into())
        {
            let table = self.table.label.clone();
            self.ranges.push(CoverageRange { table, from, to, servable: false, reasons: vec![refusal.message] });
        }
    }
}

/// What a read of one table at one instant would say.
#[derive(Clone, Debug)]
pub struct Checked {
    pub table: String,
    pub instant: Instant,
    pub servable: bool,
    /// An answer that would be complete has no reasons.
    pub reasons: Vec<String>,
}

/// Checks the instants in each of some tables, or in all for `*`. Unlike [`coverage`], it decodes the events.
pub async fn check(session: &Session, table_names: &[String], instants: &Instants) -> Result<Vec<Checked>> {
    let tables = session.tables_named(table_names)?;
    let when = When::resolve(session, instants).await?;
    let session = if matches!(when, When::Now) { &session.reading_latest() } else { session };
    let mut checked = Vec::new();
    for table in &tables {
        let instants = match &when {
            When::Now => &[session.now(table)][..],
            When::One(bound) => &[bound.at],
            When::Several(instants) => instants,
        };
        checked.extend(check_table(session, table, instants).await?);
    }
    Ok(checked)
}

async fn check_table(session: &Session, table: &Arc<Table>, instants: &[Instant]) -> Result<Vec<Checked>> {
    // Going in the order of time indexes each file slice once, however small the cache is.
    let mut in_order_of_time: Vec<usize> = (0..instants.len()).collect();
    in_order_of_time.sort_by_key(|index| instants[*index]);
    let mut checked = vec![None; instants.len()];
    for index in in_order_of_time {
        let instant = instants[index];
        let label = table.label.clone();
        checked[index] = Some(match receipt_of_read(session, table, instant).await {
            Ok(receipt) => Checked { table: label, instant, servable: true, reasons: receipt.reasons },
            Err(error) if fails_whole_check(session, &error) => return Err(error),
            Err(refusal) => Checked { table: label, instant, servable: false, reasons: vec![refusal.message] },
        });
        tokio::task::coop::consume_budget().await;
    }
    Ok(checked.into_iter().flatten().collect())
}

/// Gives the receipt or the error that a read of every column would get.
async fn receipt_of_read(session: &Session, table: &Arc<Table>, instant: Instant) -> Result<Receipt> {
    let mut receipt = Receipt::new(session);
    for epoch in epochs_with_receipt(session, table, &[instant.into()], &mut receipt).await? {
        let fields: Vec<ReadField> = epoch.columns.iter().map(|column| ReadField::Stored(column.field_id)).collect();
        epoch.file_slice.check_settled(&fields)?;
    }
    Ok(receipt)
}

fn fails_whole_check(session: &Session, error: &Error) -> bool {
    match error.kind {
        // Such an error says nothing of the instant.
        ErrorKind::Unavailable | ErrorKind::Internal => true,
        // The message may quote a value, which a restricted caller must not get in a row of the answer.
        ErrorKind::Damaged => session.scope().access.is_restricted(),
        _ => false,
    }
}
