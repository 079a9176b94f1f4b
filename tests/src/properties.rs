//! Every kind of read equals the model. `SNAPFLIGHT_SEEDS=FIRST..END` tries other databases.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use snapflight::demo::lake::{Row, Value};
use snapflight_core::literal::{Literal, micros};
use snapflight_core::render::Renderer;
use snapflight_core::{Instant, Result};
use snapflight_engine::Engine;
use snapflight_engine::request::{Headers, Request};

use crate::delivery::deliver;
use crate::model::Database;

type Printed = Vec<Option<String>>;

fn printed(row: &[Value]) -> Printed {
    row.iter().map(Value::printed).collect()
}

fn rows_of(batch: &RecordBatch) -> Vec<Printed> {
    let columns = Renderer::all(batch.columns()).unwrap();
    // A timestamp is printed as the model prints it, with no trailing zeros.
    let instants: Vec<_> = batch.columns().iter().map(|column| micros(column).ok()).collect();
    let text = |row: usize, column: usize| match &instants[column] {
        Some(instants) => instants[row].map(|micros| Instant(micros).to_string()),
        None => columns[column].text(row),
    };
    (0..batch.num_rows()).map(|row| (0..columns.len()).map(|column| text(row, column)).collect()).collect()
}

fn stamped(instant: Instant, row: &[Value]) -> Printed {
    printed(&[&[Value::Time(instant)], row].concat())
}

fn sorted(rows: impl IntoIterator<Item = Printed>) -> Vec<Printed> {
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    rows
}

pub async fn try_ask(engine: &Arc<Engine>, request: serde_json::Value) -> Result<Vec<Printed>> {
    let request = Request::parse(request.to_string().as_bytes())?;
    let answer = engine.session(&request, &Headers::default()).await?.answer(&request).await?;
    Ok(answer.batches.try_collect::<Vec<_>>().await?.iter().flat_map(rows_of).collect())
}

struct Case {
    seed: u64,
    random: StdRng,
    database: Database,
    engine: Arc<Engine>,
}

impl Case {
    async fn ask(&self, mut request: serde_json::Value) -> Vec<Printed> {
        request["require_complete"] = true.into();
        try_ask(&self.engine, request.clone())
            .await
            .unwrap_or_else(|error| panic!("seed {}, {request}: {error}", self.seed))
    }

    fn assert_same(&self, given: &[Printed], expected: &[Printed], request: &serde_json::Value) {
        let only = |these: &[Printed], those: &[Printed]| {
            Vec::from_iter(these.iter().filter(|row| !those.contains(row)).cloned())
        };
        let seed = self.seed;
        assert!(
            given == expected,
            "seed {seed}, {request}: {:?} instead of {:?}",
            only(given, expected),
            only(expected, given)
        );
    }

    fn instants(&mut self, count: usize) -> Vec<Instant> {
        (0..count).map(|_| self.database.any_instant(&mut self.random)).collect()
    }

    fn range(&mut self) -> (Instant, Instant) {
        let instants = self.instants(2);
        (instants[0].min(instants[1]), instants[0].max(instants[1]))
    }

    fn any_key(&mut self) -> Row {
        self.database.any_row(&mut self.random)[..self.database.table.key].to_vec()
    }

    /// Asks for some instants, with the columns at `filtered` equal to those of a random row.
    async fn snapshots(&mut self, count: usize, filtered: std::ops::Range<usize>) {
        let (instants, sample) = (self.instants(count), self.database.any_row(&mut self.random));
        let condition =
            |column: usize| (self.database.table.columns[column].0.to_owned(), json!(sample[column].printed()));
        let request = json!({
            "table": "shop.items",
            "at": instants.iter().map(Instant::to_string).collect::<Vec<_>>(),
            "where": filtered.clone().map(condition).collect::<serde_json::Map<_, _>>(),
        });
        let matches = |row: &&Row| row[filtered.clone()] == sample[filtered.clone()];
        let snapshot =
            |at: &Instant| Vec::from_iter(self.database.at(*at).values().filter(matches).map(|row| stamped(*at, row)));
        let expected = sorted(instants.iter().flat_map(snapshot));
        self.assert_same(&sorted(self.ask(request.clone()).await), &expected, &request);
    }

    async fn lookups(&mut self) {
        let (instants, keys) = (self.instants(200), Vec::from_iter((0..200).map(|_| self.any_key())));
        let session = self.engine.session(&Request::default(), &Headers::default()).await.unwrap();
        let lookup = session.lookup(&session.table("items").unwrap(), None, false).await.unwrap();
        let literals = |key: &Row| key.iter().filter_map(Value::printed).map(Literal::Text).collect();
        let columns = lookup.key_columns(&keys.iter().map(literals).collect::<Vec<_>>()).unwrap();
        let (batch, receipt) = lookup.answer_at(&columns, &instants).await.unwrap();
        let expected = keys.iter().zip(&instants).map(|(key, at)| {
            let found = self.database.at(*at).get(key);
            let row = found.cloned().unwrap_or_else(|| vec![Value::Null; self.database.table.columns.len()]);
            [stamped(*at, &row), vec![Some(found.is_some().to_string())]].concat()
        });
        self.assert_same(&rows_of(&batch), &Vec::from_iter(expected), &json!("lookup"));
        assert!(receipt.complete, "seed {}", self.seed);
    }

    /// Applying the changes to the first snapshot, in their order, gives the second.
    async fn changes(&mut self, mode: &str) {
        let ((from, to), width) = (self.range(), self.database.table.columns.len());
        let request = json!({"changes": "items", "from": from.to_string(), "to": to.to_string(), "mode": mode});
        let (old, new) = (self.database.at(from), self.database.at(to));
        let (mut rows, changes) =
            (Vec::from_iter(old.values().map(|row| printed(row))), self.ask(request.clone()).await);
        for change in &changes {
            match (change[width].as_deref(), rows.iter().position(|row| *row == change[..width])) {
                (Some("INSERT"), None) => rows.push(change[..width].to_vec()),
                (Some("DELETE"), Some(index)) => drop(rows.swap_remove(index)),
                _ => panic!("seed {}, {request}: {change:?} does not apply", self.seed),
            }
        }
        self.assert_same(&sorted(rows), &sorted(new.values().map(|row| printed(row))), &request);
        if mode == "net" {
            let unchanged = old.iter().filter(|(key, row)| new.get(*key) == Some(row)).count();
            assert_eq!(changes.len(), old.len() + new.len() - 2 * unchanged, "seed {}, {request}", self.seed);
        }
    }

    /// The versions are the distinct states of the row, in order.
    async fn history(&mut self) {
        let ((from, to), key, width) = (self.range(), self.any_key(), self.database.table.columns.len());
        let request = json!({"history": "items", "key": printed(&key), "from": from.to_string(), "to": to.to_string()});
        let state = |version: Printed| {
            (!matches!(version[width + 2].as_deref(), Some("delete" | "truncate"))).then(|| version[..width].to_vec())
        };
        let mut given = [vec![None], self.ask(request.clone()).await.into_iter().map(state).collect()].concat();
        let states = &self.database.states[self.database.cut(from)..=self.database.cut(to)];
        let mut expected =
            [vec![None], states.iter().map(|rows| rows.get(&key).map(|row| printed(row))).collect()].concat();
        given.dedup();
        expected.dedup();
        assert_eq!(given, expected, "seed {}, {request}", self.seed);
    }

    async fn before_transaction(&mut self) {
        let (earliest, events) = (self.database.cut(self.database.exports[1].started), self.database.events.len());
        let index = self.random.random_range(earliest..events);
        let event: serde_json::Value = serde_json::from_str(&self.database.events[index].json()).unwrap();
        let request = json!({"table": "items", "before_transaction": event["source"]["gtid"]});
        let given = self.ask(request.clone()).await.into_iter().map(|row| row[1..].to_vec());
        self.assert_same(
            &sorted(given),
            &sorted(self.database.states[index].values().map(|row| printed(row))),
            &request,
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_equal_the_model_for_any_arrival_order_redelivery_export_cut_and_cache_size() {
    let seeds = std::env::var("SNAPFLIGHT_SEEDS").unwrap_or_else(|_| "0..20".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let (mut random, folder) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap());
        let database = Database::random(&mut random);
        let engine = deliver(&database, folder.path(), &mut random).await;
        let (key, mut case) = (database.table.key, Case { seed, random, database, engine });
        // Reads by key go first. Once a scan has indexed a whole window, they no longer use its layers.
        case.lookups().await;
        case.history().await;
        for (count, filtered) in [(1, 0..0), (12, 0..0), (12, 0..key), (12, 2..3), (1, 3..4)] {
            case.snapshots(count, filtered).await;
        }
        case.lookups().await;
        case.changes("net").await;
        case.changes("all").await;
        case.before_transaction().await;
    }
}
