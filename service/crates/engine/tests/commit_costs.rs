//! A commit, and the first read after it, must cost the same however long the history is. The cost is counted in
//! allocations, so the tests of this file take turns.
#![allow(clippy::unwrap_used)]

use std::alloc::System;
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use serde_json::{Value, json};
use snapflight_core::Instant;
use snapflight_core::instant::SECOND;
use snapflight_engine::request::{Headers, Request};
use snapflight_engine::settings::{Settings, SourceSettings};
use snapflight_engine::{Batch, Delivery, Engine, Gap, Message, Progress};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tempfile::TempDir;
use tokio::sync::{Mutex, MutexGuard};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;
static TURN: Mutex<()> = Mutex::const_new(());

const GTID: &str = "7d1e2c90-55aa-4c3b-8e21-0242ac110002";
const DAY_SECONDS: u64 = 86_400;

/// A server on a state in memory.
struct Server {
    engine: Arc<Engine>,
    objects: Arc<InMemory>,
    changes: TempDir,
    _turn: MutexGuard<'static, ()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    bytes: usize,
    allocations: usize,
}

impl Server {
    async fn start() -> Self {
        let turn = TURN.lock().await;
        let objects = Arc::new(InMemory::new());
        let changes = TempDir::new().unwrap();
        let mut settings = Settings::new(
            "memory://state",
            vec![SourceSettings::new(None, Some(changes.path().display().to_string()))],
        );
        settings.state_store = Some(Arc::clone(&objects) as _);
        Self { engine: Engine::open(settings).await.unwrap(), objects, changes, _turn: turn }
    }

    async fn commit(&self, events: &[String]) {
        let messages = vec![Message { value: events.join("\n").into(), ..Message::default() }];
        self.append(Batch { deliveries: vec![Delivery { origin: "push".into(), messages }], ..Batch::default() }).await;
    }

    async fn append(&self, batch: Batch) {
        self.engine.intake().append(SourceSettings::DEFAULT_NAME, &batch).await.unwrap();
    }

    /// Lets the server read a sink's files, which are then deleted.
    async fn read_files(&self, offsets: Range<u64>) {
        let path = |offset| self.changes.path().join(format!("main.shop.t+0+{offset:010}.json"));
        offsets.clone().for_each(|offset| std::fs::write(path(offset), Place::on_day(0, offset).insert("t")).unwrap());
        self.engine.sync(&Progress::default()).await.unwrap();
        offsets.for_each(|offset| std::fs::remove_file(path(offset)).unwrap());
    }

    async fn count_rows(&self, request: Value) -> usize {
        let request = Request::parse(request.to_string().as_bytes()).unwrap();
        let session = self.engine.session(&request.options, &Headers::default()).await.unwrap();
        let batches: Vec<_> =
            self.engine.answer(&session, &request.operation).await.unwrap().batches.try_collect().await.unwrap();
        batches.iter().map(|batch| batch.num_rows()).sum()
    }

    async fn count_objects(&self) -> usize {
        self.objects.list(None).try_collect::<Vec<_>>().await.unwrap().len()
    }

    /// Gives `shop.t` a new base, so that a read of the latest state needs no earlier event.
    async fn recreate_table(&self, place: Place) {
        let dropped = Place { number: place.number - 1, ..place };
        self.commit(&[
            dropped.statement("DROP", "DROP TABLE `t`"),
            place.statement("CREATE", "CREATE TABLE t (id int primary key)"),
        ])
        .await;
    }
}

/// Where and when an event happened. Each day has a binlog file of its own, and each event is a transaction.
#[derive(Clone, Copy)]
struct Place {
    day: u64,
    number: u64,
}

impl Place {
    fn on_day(day: u64, number: u64) -> Self {
        Self { day, number }
    }

    fn second(self) -> u64 {
        (1 + self.day) * DAY_SECONDS + self.number
    }

    fn source(self, table: &str) -> Value {
        let file = format!("bin.{}", 1 + self.day);
        let gtid = format!("{GTID}:{}", self.second());
        json!({"db": "shop", "table": table, "ts_ms": self.second() * 1000, "file": file, "pos": 4 + self.number, "gtid": gtid})
    }

    fn insert(self, table: &str) -> String {
        json!({"op": "c", "after": {"id": self.second()}, "source": self.source(table)}).to_string()
    }

    fn end_marker(self, table: &str) -> String {
        let counts = [json!({"data_collection": format!("shop.{table}"), "event_count": 1})];
        let id = format!("{GTID}:{}", self.second());
        json!({"status": "END", "id": id, "data_collections": counts, "ts_ms": self.second() * 1000}).to_string()
    }

    fn statement(self, kind: &str, text: &str) -> String {
        let columns = [json!({"name": "id", "typeName": "INT", "position": 1, "optional": false})];
        let table = (kind == "CREATE").then(|| json!({"primaryKeyColumnNames": ["id"], "columns": columns}));
        let changes = [json!({"type": kind, "id": "\"shop\".\"t\"", "table": table})];
        json!({"source": self.source("t"), "databaseName": "shop", "ddl": text, "tableChanges": changes}).to_string()
    }
}

/// The median cost of some rounds. Now and then a round also fills a node of a tree, or doubles a table.
async fn median_cost(round: impl AsyncFn(u64)) -> Cost {
    let mut costs = Vec::new();
    for number in 0..7 {
        let region = Region::new(ALLOCATOR);
        round(number).await;
        let change = region.change();
        costs.push(Cost { bytes: change.bytes_allocated, allocations: change.allocations });
    }
    costs.sort();
    costs[costs.len() / 2]
}

#[track_caller]
fn assert_about_the_same(small: usize, large: usize) {
    println!("{small} with little history, and {large} with much");
    assert!(2 * large <= 3 * small, "{small} with little history, but {large} with much");
}

#[tokio::test]
async fn a_commit_its_upkeep_and_the_next_read_cost_the_same_after_many_days() {
    let mut costs = Vec::new();
    for days in [20, 1000] {
        let server = Server::start().await;
        for day in 0..days {
            let place = Place::on_day(day, 0);
            server.commit(&[place.insert("t"), place.end_marker("t")]).await;
        }
        server.recreate_table(Place::on_day(days, 1)).await;
        let round = async |number| {
            let place = Place::on_day(days, 2 + number);
            server.commit(&[place.insert("t")]).await;
            server.commit(&[place.end_marker("t")]).await;
            server.engine.maintain().await.unwrap();
            assert_eq!(server.count_rows(json!({"table": "t"})).await, 1 + number as usize);
        };
        costs.push(median_cost(round).await);
    }
    assert_about_the_same(costs[0].bytes, costs[1].bytes);
    assert_about_the_same(costs[0].allocations, costs[1].allocations);
}

#[tokio::test]
async fn a_commit_and_the_next_read_cost_the_same_beside_many_tables() {
    let mut costs = Vec::new();
    for tables in [20, 1000] {
        let server = Server::start().await;
        server
            .commit(&Vec::from_iter((0..tables).map(|table| Place::on_day(0, table).insert(&format!("t{table}")))))
            .await;
        let round = async |number| {
            server.commit(&[Place::on_day(1, number).insert("t0")]).await;
            assert_eq!(server.count_rows(json!({"table": "t0"})).await, 2 + number as usize);
        };
        costs.push(median_cost(round).await);
    }
    assert_about_the_same(costs[0].allocations, costs[1].allocations);
}

#[tokio::test]
async fn a_change_file_costs_the_same_after_many_others() {
    let mut costs = Vec::new();
    for files in [20, 4000] {
        let server = Server::start().await;
        server.read_files(0..files).await;
        costs.push(median_cost(async |number| server.read_files(files + number..files + number + 1).await).await);
    }
    assert_about_the_same(costs[0].bytes, costs[1].bytes);
}

#[tokio::test]
async fn a_commit_and_the_next_read_cost_the_same_after_many_gaps() {
    let mut costs = Vec::new();
    for gaps in [20, 2000] {
        let server = Server::start().await;
        server.commit(&Vec::from_iter((0..50).map(|table| Place::on_day(0, table).insert(&format!("t{table}"))))).await;
        let gap = |number: u64| {
            let at = Instant(Place::on_day(0, 100 + number).second() as i64 * SECOND);
            let table = if number.is_multiple_of(2) { "t".to_owned() } else { format!("t{}", number % 50) };
            Gap { origin: format!("main.shop.{table}+0"), from: Some(at), to: at }
        };
        server.append(Batch { gaps: (0..2 * gaps).map(gap).collect(), ..Batch::default() }).await;
        server.recreate_table(Place::on_day(1, 1)).await;
        let round = async |number| {
            server.commit(&[Place::on_day(1, 2 + number).insert("t")]).await;
            assert_eq!(server.count_rows(json!({"table": "t"})).await, 1 + number as usize);
        };
        costs.push(median_cost(round).await);
    }
    assert_about_the_same(costs[0].allocations, costs[1].allocations);
}

#[tokio::test]
async fn a_commit_and_a_compaction_each_write_two_objects_for_a_hundred_tables() {
    let server = Server::start().await;
    for commit in 0..8_u64 {
        let insert = |table: u64| Place::on_day(0, 100 * commit + table).insert(&format!("t{table}"));
        server.commit(&Vec::from_iter((0..100).map(insert))).await;
    }
    assert_eq!(server.count_objects().await, 8 * 2);
    server.engine.maintain().await.unwrap();
    assert_eq!(server.count_objects().await, 9 * 2);
    for table in [0, 57, 99] {
        assert_eq!(server.count_rows(json!({"table": format!("t{table}")})).await, 8);
    }
}
