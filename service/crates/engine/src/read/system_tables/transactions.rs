//! Lists the sources' transactions, with how many rows each changed in each table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use futures::TryStreamExt;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use crate::catalog::Table;
use crate::index::has_acting_foreign_keys;
use crate::log::{Document, Documents, Events, Segment, read_segment};
use crate::read::answer::Answer;
use crate::read::batches::{numbers, texts, timestamps};
use crate::read::changes::{ACTION, ChangesQuery, IS_UPDATE, changes};
use crate::read::erased::Erasures;
use crate::read::receipt::Receipt;
use crate::read::session::Session;
use crate::read::transaction::find_transaction;
use crate::request::{ChangeMode, TransactionsRequest};

/// The listing is sorted in memory, so it is refused beyond this many rows.
const MOST_ROWS: usize = 1_000_000;

/// What one transaction did to one table.
struct TableWrites {
    transaction: Option<String>,
    table: String,
    time: Instant,
    inserted: u64,
    updated: u64,
    deleted: u64,
    statements: Option<String>,
}

pub(crate) async fn transactions(session: &Session, request: &TransactionsRequest) -> Result<Answer> {
    let mut listed = Listed { rows: Vec::new(), receipt: Receipt::new(session) };
    let scope = session.scope();
    match (request.id.as_str(), scope.instant(request.from.as_deref())?, scope.instant(request.to.as_deref())?) {
        ("*", Some(from), to) => {
            let session = if to.is_none() { &session.reading_latest() } else { session };
            let overlaps = |segment: &Segment| from < segment.latest() && to.is_none_or(|to| segment.earliest() <= to);
            for table in tables_with(session, overlaps) {
                let to = to.unwrap_or_else(|| session.now(&table).max(from));
                listed.add(session, &table, from.into(), to.into()).await?;
            }
        }
        ("*", None, _) => return Err(Error::invalid("a list of transactions needs the field from")),
        (id, None, None) => {
            let bounds = find_transaction(session, id).await?;
            for table in tables_with(session, |segment| segment.may_hold_transaction(id)) {
                listed.add(session, &table, bounds.before, bounds.after).await?;
                if let Some(writes) = listed.rows.last_mut().filter(|writes| writes.table == table.label) {
                    writes.statements = statements(session, &table, id).await?;
                }
            }
        }
        _ => return Err(Error::invalid("from and to go with \"*\", and not with one transaction's id")),
    }
    listed.receipt.enforce(session)?;
    listed.into_answer(request.id != "*")
}

/// A table on which foreign keys act can change with no event of its own.
fn tables_with(session: &Session, is_wanted: impl Fn(&Segment) -> bool) -> Vec<Arc<Table>> {
    let mut tables = session.tables();
    tables.retain(|table| !table.source.is_managed);
    tables
        .retain(|table| table.log.segments.iter().any(|segment| is_wanted(segment)) || has_acting_foreign_keys(table));
    tables
}

/// The statements by which a transaction wrote to a table. They can hold any value, so they are kept from a caller
/// with masks or scopes, and from all once a key of the table has been erased.
async fn statements(session: &Session, table: &Table, id: &str) -> Result<Option<String>> {
    let managed = session.live_logs().managed.catalog();
    let has_erasure = |name| {
        Documents::of(&managed.state).raw(Erasures::KIND, &Erasures::document_name(table.source_name(), name)).is_some()
    };
    let lineage = session.live_logs().rename_lineage(table);
    if session.scope().access.is_restricted() || lineage.tables.iter().any(has_erasure) {
        return Ok(None);
    }
    let mut statements: Vec<String> = Vec::new();
    for segment in table.log.segments.iter().filter(|segment| segment.may_hold_transaction(id)) {
        let id = id.to_owned();
        let search = move |events: Events| {
            let own = (0..events.headers.op.len())
                .map(|row| events.event(row))
                .filter(|event| event.transaction == Some(&id));
            let mut found: Vec<&str> = own.filter_map(|event| event.statement).collect();
            found.dedup();
            Ok(found.into_iter().map(str::to_owned).collect::<Vec<_>>())
        };
        statements.extend(read_segment(session.context(), &table.source.log, segment, search).await?);
    }
    statements.dedup();
    Ok((!statements.is_empty()).then(|| statements.join(";\n")))
}

struct Listed {
    rows: Vec<TableWrites>,
    receipt: Receipt,
}

impl Listed {
    /// A table whose changes cannot be read flags the listing, and the others are still listed.
    async fn add(&mut self, session: &Session, table: &Arc<Table>, mut from: ReadBound, to: ReadBound) -> Result<()> {
        if table.is_known_absent(from) && table.is_known_absent(to) {
            return Ok(());
        }
        if let Some(served) = table.timeline.ranges(to.at).pop().filter(|served| from.at < served.first) {
            if !table.is_known_absent(from) {
                self.receipt.flag_incomplete(table, format!("its changes up to {} are left out", served.first));
            }
            from = served.first.into();
        }
        let query = ChangesQuery { columns: Some(Vec::new()), ..ChangesQuery::new(from, to, ChangeMode::All) };
        let mut answer = match Box::pin(changes(session, table, query)).await {
            Err(error) if matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Unsettled) => {
                self.receipt.flag_incomplete(table, format!("its changes are left out: {error}"));
                return Ok(());
            }
            answer => answer?,
        };
        self.receipt.merge(&answer.receipt);
        while let Some(batch) = answer.batches.try_next().await? {
            self.count(table, &batch);
            if self.rows.len() > MOST_ROWS {
                return Err(
                    ErrorKind::TooLarge.error(format!("over {MOST_ROWS} rows would be listed; narrow the range"))
                );
            }
        }
        Ok(())
    }

    /// The changes are in log order, so those of one transaction are neighbours.
    fn count(&mut self, table: &Table, changes: &RecordBatch) {
        let actions = changes[ACTION].as_string::<i32>();
        let are_updates = changes[IS_UPDATE].as_boolean();
        let times = changes["_changed_at"].as_primitive::<TimestampMicrosecondType>();
        for (row, id) in changes["_transaction"].as_string::<i32>().iter().enumerate() {
            let time = Instant(times.value(row));
            let is_new = |last: &TableWrites| last.table != table.label || last.transaction.as_deref() != id;
            if self.rows.last().is_none_or(is_new) {
                let (transaction, table) = (id.map(str::to_owned), table.label.clone());
                self.rows.push(TableWrites {
                    transaction,
                    table,
                    time,
                    inserted: 0,
                    updated: 0,
                    deleted: 0,
                    statements: None,
                });
            }
            let Some(writes) = self.rows.last_mut() else { continue };
            writes.time = time;
            match (actions.value(row), are_updates.value(row)) {
                ("INSERT", true) => writes.updated += 1,
                ("INSERT", false) => writes.inserted += 1,
                (_, false) => writes.deleted += 1,
                (_, true) => {}
            }
        }
    }

    /// A transaction has the time of its last change in any table. Within one time, ids go by their numbers.
    fn into_answer(mut self, with_statements: bool) -> Result<Answer> {
        let mut times: HashMap<String, Instant> = HashMap::new();
        for row in &self.rows {
            let Some(id) = &row.transaction else { continue };
            let time = times.entry(id.clone()).or_insert(row.time);
            *time = row.time.max(*time);
        }
        for row in &mut self.rows {
            row.time = row.transaction.as_ref().map_or(row.time, |id| times[id]);
        }
        self.rows.sort_by_cached_key(|row| (row.time, row.transaction.as_ref().map(|id| (id.len(), id.clone()))));
        let rows = &self.rows;
        let mut columns = vec![
            ("transaction", texts(rows.iter().map(|row| row.transaction.clone()))),
            ("committed_at", timestamps(rows.iter().map(|row| Some(row.time)))),
            ("table", texts(rows.iter().map(|row| Some(row.table.clone())))),
            ("inserted", numbers(rows.iter().map(|row| row.inserted))),
            ("updated", numbers(rows.iter().map(|row| row.updated))),
            ("deleted", numbers(rows.iter().map(|row| row.deleted))),
        ];
        if with_statements {
            columns.push(("statements", texts(rows.iter().map(|row| row.statements.clone()))));
        }
        Ok(Answer::of_batch(RecordBatch::try_from_iter(columns)?, self.receipt))
    }
}
