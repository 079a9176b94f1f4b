//! Asks a server for snapshots, lookups, changes and history, and compares the complete answers with the model.

use std::fmt::Display;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value as Json, json};
use snapflight_core::{Instant, Result};

use super::compare::{
    ACTION, apply_changes, assert_same_rows, complete_reply, count_differences, project, with_field, without_metadata,
};
use super::sampling::{TimeRange, any_instant, any_key, any_range, continuous_range, instants_of, name_at};
use crate::harness::{Probe, Reply, Server, Way};
use crate::inputs::debezium::transaction_id;
use crate::model::{Change, Database, NAMES, Record, Row, Table, Value, random_row};
use crate::seeds::Tally;

const SNAPSHOT: &str = "snapshot";
const SERIES: &str = "series";
const LOOKUP: &str = "lookup";
const NET_CHANGES: &str = "net changes";
const ALL_CHANGES: &str = "all changes";
const HISTORY: &str = "history";
const BEFORE_TRANSACTION: &str = "before a transaction";
/// The kinds of read, as the tally names them.
pub const KINDS: &[&str] = &[SNAPSHOT, SERIES, LOOKUP, NET_CHANGES, ALL_CHANGES, HISTORY, BEFORE_TRANSACTION];
pub const SMALL_KINDS: &[&str] = &[SERIES, LOOKUP, HISTORY, BEFORE_TRANSACTION];

pub const WHILE_ARRIVING: &str = "while events arrive: read from a run";

const SERIES_LENGTH: usize = 12;
const TIMESTAMP: &str = "snapshot_timestamp";
const CHANGED_AT: &str = "_changed_at";

/// The columns that a series is filtered by.
#[derive(Clone, Copy)]
enum Filter {
    None,
    Key,
    AnyColumn,
}

/// The values that rows must have in some columns, and the same as the `where` of a request.
struct Wanted {
    columns: Vec<String>,
    values: Record,
    conditions: Json,
}

pub struct Reads<'a> {
    database: &'a Database,
    server: &'a Server,
    random: &'a mut StdRng,
    tally: &'a mut Tally,
}

impl<'a> Reads<'a> {
    pub fn new(database: &'a Database, server: &'a Server, random: &'a mut StdRng, tally: &'a mut Tally) -> Self {
        Self { database, server, random, tally }
    }

    /// Checks every kind of read, on a server that has all of the database.
    pub async fn check_all(&mut self) {
        // Reads by key go first. In a small cache a scan indexes a whole file slice, and they then use no levels.
        self.check_lookup().await;
        self.check_history().await;
        for filter in [Filter::None, Filter::Key, Filter::AnyColumn] {
            self.check_snapshot().await;
            self.check_series(filter, SERIES_LENGTH).await;
            self.check_series(filter, 1).await;
        }
        self.check_lookup().await;
        self.check_net_changes().await;
        self.check_all_changes().await;
        self.check_before_transaction(Filter::None).await;
        self.check_absent_tables().await;
    }

    /// Checks the reads of a few rows, which are those that the version store may answer.
    pub async fn check_small_reads(&mut self) {
        self.check_lookup().await;
        self.check_history().await;
        self.check_series(Filter::Key, SERIES_LENGTH).await;
        for _ in 0..SERIES_LENGTH {
            self.check_series(Filter::AnyColumn, 1).await;
        }
        for filter in [Filter::Key, Filter::AnyColumn] {
            self.check_before_transaction(filter).await;
        }
    }

    /// Reads a few rows of a log that has holes. Any answer will do, if the version store makes no difference to it.
    pub async fn check_store_while_arriving(&mut self) {
        for filter in [Filter::Key, Filter::AnyColumn, Filter::Key, Filter::AnyColumn] {
            let TimeRange { name, from, to } = any_range(self.database, self.random);
            let table = self.table(name, from);
            let Wanted { conditions, .. } = self.any_wanted(table, filter);
            let key = printed(&any_key(table, self.random));
            let (from, to) = (from.to_string(), to.to_string());
            let snapshot = json!({"table": name, "at": from, "where": conditions});
            for request in [snapshot, json!({"history": name, "key": key, "from": from, "to": to})] {
                if self.read_both_ways(&request).await.is_ok_and(|reply| reply.has_read_run) {
                    self.tally.count(WHILE_ARRIVING);
                }
            }
        }
    }

    /// Checks a snapshot on a server that has only the first entries, and any of the exports.
    pub async fn check_while_arriving(&mut self) {
        let at = any_instant(self.database, self.random);
        let request = self.snapshot_request(at);
        // Any error will do, as what would settle it may not have arrived.
        if let Ok(reply) = self.server.read(&request).await
            && reply.is_complete
        {
            self.compare_snapshot(&reply, at, &request);
            self.tally.count("snapshot while events arrive: compared");
        }
    }

    /// Reads a log that has holes, so that later reads show if the cache keeps anything stale. Any answer will do.
    pub async fn warm_cache(&mut self) {
        let at = any_instant(self.database, self.random);
        self.server.read(&self.snapshot_request(at)).await.ok();
    }

    async fn check_snapshot(&mut self) {
        let at = any_instant(self.database, self.random);
        let request = self.snapshot_request(at);
        let Some(reply) = self.ask(SNAPSHOT, &request).await else { return };
        self.compare_snapshot(&reply, at, &request);
    }

    fn snapshot_request(&self, at: Instant) -> Json {
        json!({"table": name_at(self.database, at), "at": at.to_string()})
    }

    fn compare_snapshot(&self, reply: &Reply, at: Instant, request: &Json) {
        let table = self.table(name_at(self.database, at), at);
        assert_eq!(reply.columns[1..], table.column_names(), "{request}");
        assert_same_rows(&reply.rows, &timestamped(table, at), request);
    }

    /// Asks for `length` instants at once, and for the rows that equal a random one in some columns.
    async fn check_series(&mut self, filter: Filter, length: usize) {
        let first = any_instant(self.database, self.random);
        let name = name_at(self.database, first);
        let mut instants = instants_of(self.database, name, length - 1, self.random);
        instants.push(first);
        let Wanted { columns, values: wanted, conditions } = self.any_wanted(self.table(name, first), filter);
        let texts: Vec<String> = instants.iter().map(Instant::to_string).collect();
        let request = json!({"table": name, "at": texts, "where": conditions});
        let Some(reply) = self.ask(SERIES, &request).await else { return };

        let mut expected: Vec<Record> =
            instants.iter().flat_map(|at| timestamped(self.table(name, *at), *at)).collect();
        expected.retain(|row| project(row, &columns) == wanted);
        assert_same_rows(&reply.rows, &expected, &request);
    }

    fn any_wanted(&mut self, table: &Table, filter: Filter) -> Wanted {
        let columns = match filter {
            Filter::None => Vec::new(),
            Filter::Key => table.key_names(),
            Filter::AnyColumn => vec![table.columns.choose(self.random).unwrap().name.clone()],
        };
        let values = project(&table.record(&random_row(table, self.random)), &columns);
        let conditions = columns.iter().map(|column| (column, json!(values.get(column)))).collect();
        Wanted { columns, values, conditions }
    }

    async fn check_lookup(&mut self) {
        let first = any_instant(self.database, self.random);
        let name = name_at(self.database, first);
        // One instant that cannot be served fails a whole lookup, so at times there are only a few.
        let count = *[3, 200].choose(self.random).unwrap();
        let mut probes = Vec::new();
        let mut expected = Vec::new();
        for at in instants_of(self.database, name, count, self.random) {
            let table = self.table(name, at);
            let key = any_key(table, self.random);
            let found = table.rows.get(&key).map(|row| table.record(row));
            let row = with_field(found.clone().unwrap_or_default(), "_found", found.is_some());
            expected.push(with_field(row, TIMESTAMP, at));
            probes.push(Probe { key: printed(&key), at });
        }
        let outcome = self.server.lookup(Way::ThroughStore, name, &probes).await;
        if let Ok(reply) = &outcome
            && reply.has_read_run
        {
            assert_same_reply(reply, self.server.lookup(Way::AroundStore, name, &probes).await, &name);
        }
        let Some(reply) = self.judge(LOOKUP, outcome, &format!("a lookup in {name}")) else { return };

        assert_eq!(reply.rows.len(), expected.len());
        for ((given, expected), probe) in reply.rows.iter().zip(&expected).zip(&probes) {
            assert_eq!(given, expected, "a lookup of {:?} in {name}", probe.key);
        }
    }

    /// The net changes lead from one snapshot to the other, and there are no more of them than that takes.
    async fn check_net_changes(&mut self) {
        let TimeRange { name, from, to } = any_range(self.database, self.random);
        let request = json!({"changes": name, "from": from.to_string(), "to": to.to_string()});
        let Some(reply) = self.ask(NET_CHANGES, &request).await else { return };

        let mut rows = self.table(name, from).records();
        let expected = self.table(name, to).records();
        assert_eq!(reply.rows.len(), count_differences(&rows, &expected), "{request}");
        apply_changes(&mut rows, &reply.rows, &request);
        assert_same_rows(&rows, &expected, &request);
    }

    /// Mode `all` gives the rows of each entry once, and the entries in the binlog's order.
    async fn check_all_changes(&mut self) {
        let TimeRange { name, from, to } = continuous_range(self.database, self.random);
        let request = json!({"changes": name, "from": from.to_string(), "to": to.to_string(), "mode": "all"});
        let Some(reply) = self.ask(ALL_CHANGES, &request).await else { return };

        let mut given = reply.rows.iter().map(|row| {
            with_field(with_field(without_metadata(row), ACTION, &row[ACTION]), CHANGED_AT, &row[CHANGED_AT])
        });
        for index in self.database.index_at(from) + 1..=self.database.index_at(to) {
            let expected = change_rows(self.database, name, index);
            let of_entry: Vec<Record> = given.by_ref().take(expected.len()).collect();
            assert_same_rows(&of_entry, &expected, &request);
        }
        assert_eq!(given.next(), None, "{request}");
    }

    /// The versions of a row are its distinct states in order, in the columns that last through the range.
    async fn check_history(&mut self) {
        let TimeRange { name, from, to } = continuous_range(self.database, self.random);
        let key = any_key(self.table(name, from), self.random);
        let request = json!({"history": name, "key": printed(&key), "from": from.to_string(), "to": to.to_string()});
        let Some(reply) = self.ask(HISTORY, &request).await else { return };

        let entries = &self.database.entries[self.database.index_at(from)..=self.database.index_at(to)];
        let mut columns = self.table(name, from).column_names();
        columns.retain(|column| entries.iter().all(|entry| entry.tables[name].has_column(column)));
        let mut given = vec![None];
        for version in &reply.rows {
            let exists = !matches!(version["_operation"].as_str(), "delete" | "truncate");
            given.push(exists.then(|| project(version, &columns)));
        }
        let mut expected = vec![None];
        for entry in entries {
            let table = &entry.tables[name];
            expected.push(table.rows.get(&key).map(|row| project(&table.record(row), &columns)));
        }
        given.dedup();
        expected.dedup();
        assert_eq!(given, expected, "{request}");
    }

    async fn check_before_transaction(&mut self, filter: Filter) {
        let entries = &self.database.entries;
        let is_candidate = |index: &usize| {
            let entry = &entries[*index];
            entry.change.is_row_change() && NAMES.contains(&entry.table) && entry.source_time > self.database.known_from
        };
        let candidates: Vec<usize> = (0..entries.len()).filter(is_candidate).collect();
        let index = *candidates.choose(self.random).unwrap();
        let name = entries[index].table;
        let table = &entries[index - 1].tables[name];
        let Wanted { columns, values, conditions } = self.any_wanted(table, filter);
        let request = json!({"table": name, "before_transaction": transaction_id(index), "where": conditions});
        let Some(reply) = self.ask(BEFORE_TRANSACTION, &request).await else { return };

        let given: Vec<Record> = reply.rows.iter().map(|row| project(row, &table.column_names())).collect();
        let mut expected = table.records();
        expected.retain(|row| project(row, &columns) == values);
        assert_same_rows(&given, &expected, &request);
    }

    /// A table has no complete answer once it has been dropped or renamed away.
    async fn check_absent_tables(&mut self) {
        for entry in &self.database.entries {
            if matches!(entry.change, Change::Drop | Change::Rename { .. }) {
                let request = json!({"table": entry.table, "at": entry.effective_time.to_string()});
                assert!(complete_reply(self.server.read(&request).await, &request).is_err(), "{request} is answered");
                self.tally.count("absent table: refused");
            }
        }
    }

    async fn ask(&mut self, kind: &str, request: &Json) -> Option<Reply> {
        let outcome = self.read_both_ways(request).await;
        self.judge(kind, outcome, request)
    }

    async fn read_both_ways(&self, request: &Json) -> Result<Reply> {
        let reply = self.server.read(request).await?;
        if reply.has_read_run {
            assert_same_reply(&reply, self.server.read_by(Way::AroundStore, request).await, request);
        }
        Ok(reply)
    }

    /// Returns a reply that is complete. Only a discontinuity excuses one that is not.
    fn judge(&mut self, kind: &str, outcome: Result<Reply>, request: &impl Display) -> Option<Reply> {
        self.tally.count(format!("{kind}: asked"));
        match complete_reply(outcome, request) {
            Ok(reply) => {
                self.tally.count(format!("{kind}: compared"));
                if reply.has_read_run {
                    self.tally.count(format!("{kind}: read from a run"));
                }
                Some(reply)
            }
            Err(reason) => {
                assert!(self.database.has_discontinuity(), "{request} has no complete answer: {reason}");
                None
            }
        }
    }

    fn table(&self, name: &str, at: Instant) -> &'a Table {
        &self.database.tables_at(at)[name]
    }
}

/// The version store may change neither the rows, nor their order, nor the receipt.
fn assert_same_reply(through_store: &Reply, around_store: Result<Reply>, request: &impl Display) {
    let around_store = around_store.unwrap_or_else(|error| panic!("{request} fails around the store: {error}"));
    assert!(!around_store.has_read_run);
    assert_eq!(through_store.rows, around_store.rows, "{request}");
    assert_eq!(through_store.receipt, around_store.receipt, "{request}");
}

fn printed(key: &[Value]) -> Vec<String> {
    key.iter().filter_map(Value::printed).collect()
}

fn timestamped(table: &Table, at: Instant) -> Vec<Record> {
    table.records().into_iter().map(|row| with_field(row, TIMESTAMP, at)).collect()
}

/// The rows that mode `all` gives for the entry at `index`, of the table that has `name`.
fn change_rows(database: &Database, name: &str, index: usize) -> Vec<Record> {
    let entry = &database.entries[index];
    if entry.table != name {
        return Vec::new();
    }
    let table = &entry.tables[name];
    let change = |action: &str, row: &Row| {
        with_field(with_field(table.record(row), ACTION, action), CHANGED_AT, entry.effective_time)
    };
    match &entry.change {
        Change::Insert(row) => vec![change("INSERT", row)],
        Change::Update { before, after } | Change::Rekey { before, after } => {
            vec![change("DELETE", before), change("INSERT", after)]
        }
        Change::Delete(row) => vec![change("DELETE", row)],
        Change::Truncate(_) => {
            database.entries[index - 1].tables[name].rows.values().map(|row| change("DELETE", row)).collect()
        }
        Change::Snapshot { .. } => table.rows.values().map(|row| change("INSERT", row)).collect(),
        _ => Vec::new(),
    }
}
