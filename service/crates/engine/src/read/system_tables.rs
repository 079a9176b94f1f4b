//! System tables: answers about tables and inputs, as opposed to their rows. Each is one batch.

mod declared;
mod definitions;
mod transactions;

use std::cmp::Reverse;

use arrow::array::RecordBatch;
use snapflight_core::access::Right;
use snapflight_core::{Instant, Result};

pub use self::declared::{DeclaredColumn, DeclaredTable, widest_type};
pub(crate) use self::definitions::definitions;
pub use self::definitions::{DefinedColumn, TableDefinition};
use super::batches::{flags, listing, numbers, texts, timestamps};
use super::coverage::{self, TableSummary};
use super::session::Session;
use super::verify::{self, RowChange, Verified};
use crate::request::{CheckRequest, CoverageRequest, DescribeRequest, VerifyRequest};
pub(crate) use transactions::transactions;

/// An empty list is null.
fn joined(parts: &[String], separator: &str) -> Option<String> {
    (!parts.is_empty()).then(|| parts.join(separator))
}

pub fn tables(session: &Session) -> Result<RecordBatch> {
    let rows: Vec<TableSummary> = session.tables().iter().map(|table| TableSummary::of(session, table)).collect();
    listing([
        ("table", texts(rows.iter().map(|row| Some(row.table.clone())))),
        ("key", texts(rows.iter().map(|row| joined(&row.key, ",")))),
        ("exports", numbers(rows.iter().map(|row| row.exports as u64))),
        ("first", timestamps(rows.iter().map(|row| row.first))),
        ("latest", timestamps(rows.iter().map(|row| row.latest))),
        ("watermark", timestamps(rows.iter().map(|row| row.watermark))),
        ("whole_seconds", flags(rows.iter().map(|row| row.whole_seconds))),
        ("problem", texts(rows.iter().map(|row| joined(&row.problems, "; ")))),
    ])
}

pub async fn describe(session: &Session, request: &DescribeRequest) -> Result<RecordBatch> {
    let at = session.scope().instant(request.at.as_deref())?;
    let DeclaredTable { columns, key, .. } = DeclaredTable::of(session, &session.table(&request.table)?, at).await?;
    listing([
        ("column", texts(columns.iter().map(|column| Some(column.name.clone())))),
        ("type", texts(columns.iter().map(|column| Some(column.data_type.to_string())))),
        ("key", flags(columns.iter().map(|column| key.contains(&column.name)))),
        ("mysql_type", texts(columns.iter().map(|column| Some(column.mysql_type.clone())))),
    ])
}

pub(crate) fn coverage(session: &Session, request: &CoverageRequest) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    let mut watermarks = Vec::new();
    for table in session.tables_named(std::slice::from_ref(&request.table))? {
        rows.extend(coverage::coverage(session, &table));
        watermarks.resize(rows.len(), session.watermark(&table));
    }
    listing([
        ("table", texts(rows.iter().map(|row| Some(row.table.clone())))),
        ("from", timestamps(rows.iter().map(|row| Some(row.from)))),
        ("to", timestamps(rows.iter().map(|row| Some(row.to)))),
        ("complete", flags(rows.iter().map(|row| row.reasons.is_empty()))),
        ("servable", flags(rows.iter().map(|row| row.servable))),
        ("watermark", timestamps(watermarks)),
        ("reason", texts(rows.iter().map(|row| joined(&row.reasons, "; ")))),
    ])
}

pub(crate) async fn check(session: &Session, request: &CheckRequest) -> Result<RecordBatch> {
    let rows = coverage::check(session, &request.tables, &request.instants).await?;
    listing([
        ("table", texts(rows.iter().map(|row| Some(row.table.clone())))),
        ("instant", timestamps(rows.iter().map(|row| Some(row.instant)))),
        ("servable", flags(rows.iter().map(|row| row.servable))),
        ("complete", flags(rows.iter().map(|row| row.reasons.is_empty()))),
        ("reason", texts(rows.iter().map(|row| joined(&row.reasons, "; ")))),
    ])
}

/// One difference, or a base that has none.
struct VerifyRow<'a> {
    verified: &'a Verified,
    difference: Option<&'a RowChange>,
}

impl VerifyRow<'_> {
    fn outcome(&self) -> &'static str {
        match self.difference {
            None if self.verified.is_compared => "equal",
            None => "not compared",
            Some(RowChange { after: None, .. }) => "missing delete",
            Some(RowChange { before: None, .. }) => "missing insert",
            Some(_) => "missing update",
        }
    }
}

pub(crate) async fn verify(session: &Session, request: &VerifyRequest) -> Result<RecordBatch> {
    session.scope().access.require(Right::Admin, "verify")?;
    let from = session.scope().instant(request.from.as_deref())?;
    let to = session.scope().instant(request.to.as_deref())?;
    let mut bases = Vec::new();
    for table in session.tables_named(std::slice::from_ref(&request.table))? {
        bases.extend(verify::verify(session, &table, from, to).await?);
    }
    let mut rows = Vec::new();
    for verified in &bases {
        if verified.listed_differences.is_empty() {
            rows.push(VerifyRow { verified, difference: None });
        }
        rows.extend(verified.listed_differences.iter().map(|change| VerifyRow { verified, difference: Some(change) }));
    }
    listing([
        ("table", texts(rows.iter().map(|row| Some(row.verified.table.clone())))),
        ("export", texts(rows.iter().map(|row| Some(row.verified.base.clone())))),
        ("differences", numbers(rows.iter().map(|row| row.verified.difference_count))),
        ("outcome", texts(rows.iter().map(|row| Some(row.outcome().to_owned())))),
        ("key", texts(rows.iter().map(|row| Some(row.difference?.key.clone())))),
        ("columns", texts(rows.iter().map(|row| joined(&row.verified.differing_columns(row.difference?), ",")))),
        ("cause", texts(rows.iter().map(|row| row.verified.remark.clone()))),
    ])
}

/// The order of the fields is that of the listing: the file that was read last comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct IngestedFile {
    read_at: Reverse<Instant>,
    url: String,
    events: u64,
    rejects: u64,
}

pub(crate) async fn ingested(session: &Session) -> Result<RecordBatch> {
    session.scope().require_admin("see what was ingested")?;
    let mut rows = Vec::new();
    for source_log in &session.live_logs().sources {
        let folder = source_log.source().changes.as_ref().map(|folder| folder.url()).unwrap_or_default();
        let log = source_log.lock().await;
        rows.extend(log.files.values().map(|file| IngestedFile {
            read_at: Reverse(file.committed),
            url: format!("{folder}/{}", file.path),
            events: file.events,
            rejects: log.state.rejects.iter().filter(|reject| reject.file == file.path).count() as u64,
        }));
    }
    rows.sort();
    listing([
        ("file", texts(rows.iter().map(|row| Some(row.url.clone())))),
        ("read_at", timestamps(rows.iter().map(|row| Some(row.read_at.0)))),
        ("events", numbers(rows.iter().map(|row| row.events))),
        ("rejects", numbers(rows.iter().map(|row| row.rejects))),
    ])
}

pub(crate) fn rejects(session: &Session) -> Result<RecordBatch> {
    session.scope().require_admin("see rejected events")?;
    let catalogs: Vec<_> = session.live_logs().sources.iter().map(|log| log.catalog()).collect();
    let mut rows = Vec::new();
    for catalog in &catalogs {
        rows.extend(catalog.state.rejects.iter().map(|reject| (&catalog.source, reject)));
    }
    listing([
        ("file", texts(rows.iter().map(|(source, reject)| Some(source.locate(reject))))),
        ("line", numbers(rows.iter().map(|(_, reject)| reject.line.into()))),
        ("table", texts(rows.iter().map(|(source, reject)| Some(source.label(reject.table.as_ref()?))))),
        ("reason", texts(rows.iter().map(|(_, reject)| Some(reject.reason.clone())))),
        ("text", texts(rows.iter().map(|(_, reject)| Some(reject.text.clone())))),
    ])
}
