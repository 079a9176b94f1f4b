//! Answers the requests for a table's rows: it parses their instants, finds their table, and starts the read.

use snapflight_core::{Error, Result};

use super::answer::Answer;
use super::batches::{listing, texts};
use super::changes::{ChangeFilters, ChangesQuery, changes};
use super::comparisons::row_test;
use super::filter::Filter;
use super::history::{HistoryQuery, history};
use super::plan::Plan;
use super::projection::Selection;
use super::scan::Scan;
use super::session::Session;
use super::transaction::bound_at;
use super::when::When;
use crate::request::{ChangesRequest, Conditions, GivenKey, HistoryRequest, Partition, SnapshotRequest};

async fn plan(session: &Session, request: &SnapshotRequest) -> Result<Plan> {
    let table = session.table(&request.table)?;
    Plan::new(session, &table, When::resolve(session, &request.instants).await?).await
}

pub(crate) async fn answer_snapshots(session: &Session, request: &SnapshotRequest) -> Result<Answer> {
    let mut plan = plan(session, request).await?;
    if let Some(partition) = request.partition {
        plan.keep_partition(partition)?;
    }
    let columns = request.columns.clone().unwrap_or_else(|| plan.output_schema.default_names());
    let filtered_columns = request.filter.iter().flat_map(Conditions::keys);
    let filtered_columns = filtered_columns.chain(request.comparisons.iter().map(|comparison| &comparison.column));
    plan.include_columns(columns.iter().chain(filtered_columns)).await?;
    let selection = Selection {
        columns: Some(columns),
        provenance: request.provenance,
        with_timestamp: true,
        filter: Filter { row_test: row_test(&plan, &request.comparisons)?, ..Filter::of(request.filter.as_ref()) },
    };
    let scan = Scan::new(&plan, &selection)?;
    let answer = if request.explain {
        // An explanation tells which row groups may hold a value, even in rows that the caller may not see.
        session.scope().access.require_unfiltered("explain a read")?;
        Answer::of_batch(listing([("step", texts(scan.explain().into_iter().map(Some)))])?, plan.receipt)
    } else {
        Answer::new(&scan.schema, plan.receipt, scan.batches())
    };
    Ok(answer.limited(request.limit))
}

/// Divides a request into at most `wanted` requests whose answers together are its own.
pub async fn split(session: &Session, request: &SnapshotRequest, wanted: usize) -> Result<Vec<SnapshotRequest>> {
    if request.limit.is_some() || request.explain || request.partition.is_some() {
        return Err(Error::invalid("split does not go with limit, explain or share"));
    }
    let count = plan(session, request).await?.partition_count(wanted)?;
    let partitions = (0..count).map(|index| Some(Partition { index, count }));
    Ok(partitions.map(|partition| SnapshotRequest { split: None, partition, ..request.clone() }).collect())
}

pub(crate) async fn answer_changes(session: &Session, request: &ChangesRequest) -> Result<Answer> {
    let session = if request.to.is_none() { &session.reading_latest() } else { session };
    let table = session.table(&request.table)?;
    let from = bound_at(session, &request.from).await?;
    let to = match &request.to {
        Some(to) => bound_at(session, to).await?,
        None => Some(session.present(&table)).filter(|present| from.at <= present.at).unwrap_or(from),
    };
    let query = ChangesQuery {
        from,
        to,
        mode: request.mode,
        columns: request.columns.clone(),
        filters: ChangeFilters {
            either: Filter::of(request.filter.as_ref()),
            before: Filter::of(request.filter_before.as_ref()),
            after: Filter::of(request.filter_after.as_ref()),
        },
        changed: request.changed.clone().unwrap_or_default(),
    };
    Ok(changes(session, &table, query).await?.limited(request.limit))
}

pub(crate) async fn answer_history(session: &Session, request: &HistoryRequest) -> Result<Answer> {
    let session = if request.to.is_none() { &session.reading_latest() } else { session };
    let query = HistoryQuery {
        key: GivenKey::of(&request.key),
        from: session.scope().instant(request.from.as_deref())?,
        to: session.scope().instant(request.to.as_deref())?,
        columns: request.columns.clone(),
    };
    Ok(history(session, &session.table(&request.table)?, query).await?.limited(request.limit))
}
