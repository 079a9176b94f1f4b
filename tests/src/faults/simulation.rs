//! Runs one seed: random operations on a server that crashes and restarts, and then a count of what it stored.

use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::json;
use snapflight_core::{ErrorKind, Result};
use tempfile::TempDir;

use super::ledger::{self, ECHO_TABLE, EventId, Ledger, TABLE};
use super::store::{Bucket, FaultyStore};
use super::stored_log::{StoredLog, StoredSegment, add_empty_commits};
use crate::harness::{Options, Server};
use crate::model::START;
use crate::seeds::Tally;

/// The shares of PUTs that meet a fault. Each seed takes one.
const FAULT_RATES: [f64; 3] = [0.1, 0.25, 0.5];
/// Eight small segments are compacted, so a few more commits make that due.
const SEGMENTS_AT_START: usize = 5;
/// A checkpoint is due after this many commits.
const CHECKPOINT_COMMITS: u64 = 128;

/// The state from which every seed starts.
pub struct Start {
    objects: Arc<InMemory>,
    ledger: Ledger,
    first_segment: StoredSegment,
}

impl Start {
    pub async fn prepare() -> Self {
        let objects = Arc::new(InMemory::new());
        let server = Server::open(options(Arc::clone(&objects) as _)).await.unwrap();
        let mut ledger = Ledger::default();
        server.push(&ledger::create_table()).await.unwrap();
        for event in ledger.new_events(SEGMENTS_AT_START) {
            server.push(&ledger.send(&[event])).await.unwrap();
            ledger.acknowledge(&[event]);
        }
        let first_segment = StoredLog::read(&objects).await.segments.remove(0);
        Self { objects, ledger, first_segment }
    }
}

/// With no ticket lifetime, cleanup follows each checkpoint at once, and deletes all that it may.
fn options(store: Arc<dyn ObjectStore>) -> Options {
    Options {
        state: "memory://state".into(),
        state_store: Some(store),
        ticket_lifetime: Some(Duration::ZERO),
        ..Options::default()
    }
}

#[derive(Debug)]
enum Operation {
    Push(Vec<EventId>),
    /// Appends the topic's events from the server's own offset on, as the Kafka consumer does.
    Consume,
    /// Reads the change files.
    Sync,
    Maintain,
    Read,
}

/// A server between its start and its crash.
struct Process {
    server: Server,
    store: FaultyStore,
}

pub struct Simulation<'a> {
    start: &'a Start,
    random: StdRng,
    objects: Arc<InMemory>,
    bucket: Arc<Mutex<Bucket>>,
    ledger: RefCell<Ledger>,
    /// The events of each push. A push is stored whole or not at all.
    pushes: Vec<Vec<EventId>>,
    /// The events of a Kafka partition, by offset.
    topic: Vec<EventId>,
    changes_folder: TempDir,
    events_in_files: Vec<EventId>,
}

impl<'a> Simulation<'a> {
    pub fn new(start: &'a Start, mut random: StdRng) -> Self {
        let objects = Arc::new(start.objects.fork());
        let fault_rate = *FAULT_RATES.choose(&mut random).unwrap();
        let bucket = Bucket::new(Arc::clone(&objects), fault_rate, StdRng::from_rng(&mut random));
        Self {
            start,
            random,
            objects,
            bucket: Arc::new(Mutex::new(bucket)),
            ledger: RefCell::new(start.ledger.clone()),
            pushes: Vec::new(),
            topic: Vec::new(),
            changes_folder: tempfile::tempdir().unwrap(),
            events_in_files: Vec::new(),
        }
    }

    pub async fn run(mut self) -> Tally {
        let mut process = self.start_process().await;
        for step in 0..self.random.random_range(2..12) {
            // A checkpoint is most often made due at the start, so that the most steps can meet it.
            let chance_of_checkpoint = if step == 0 { 0.3 } else { 0.05 };
            if self.random.random_bool(chance_of_checkpoint) {
                self.note("another writer makes a checkpoint due");
                add_empty_commits(&self.objects, CHECKPOINT_COMMITS).await;
            }
            let operations = self.plan_step();
            self.note(format!("{operations:?}"));
            let work = join_all(operations.iter().map(|operation| self.attempt(&process.server, operation)));
            if process.store.until_crash(work).await.is_none() {
                drop(process);
                process = self.start_process().await;
            }
        }
        drop(process);
        self.recover_and_check().await
    }

    fn note(&self, what: impl Into<String>) {
        self.bucket.lock().journal.push(what.into());
    }

    /// Starts a server, as often as it takes for one to come up.
    async fn start_process(&self) -> Process {
        loop {
            self.note("start");
            let store = FaultyStore::connect(&self.bucket);
            let changes = Some(self.changes_folder.path().to_owned());
            let options = Options { changes, ..options(Arc::new(store.clone())) };
            if let Some(outcome) = store.until_crash(Server::open(options)).await
                && let Some(server) = unless_unavailable(outcome)
            {
                return Process { server, store };
            }
        }
    }

    /// The operations that run side by side next. As in a server, only pushes overlap others of their own kind.
    fn plan_step(&mut self) -> Vec<Operation> {
        // A read runs alone, because cleanup does not wait for it when tickets have no lifetime.
        if self.random.random_bool(0.03) {
            return vec![Operation::Read];
        }
        let mut operations = Vec::new();
        while self.random.random_bool(0.35) {
            operations.push(Operation::Push(self.plan_push()));
        }
        if self.random.random_bool(0.2) {
            let events = self.new_events();
            self.topic.extend(events);
            operations.push(Operation::Consume);
        }
        if self.random.random_bool(0.25) {
            self.write_change_file();
            operations.push(Operation::Sync);
        }
        if operations.is_empty() || self.random.random_bool(0.5) {
            operations.push(Operation::Maintain);
        }
        operations.shuffle(&mut self.random);
        operations
    }

    fn new_events(&mut self) -> Vec<EventId> {
        self.ledger.get_mut().new_events(self.random.random_range(1..=2))
    }

    /// New events, or at times those of a push that has not been acknowledged.
    fn plan_push(&mut self) -> Vec<EventId> {
        let ledger = self.ledger.get_mut();
        if let Some(events) = self.pushes.iter().find(|events| !ledger.is_acknowledged(events[0]))
            && self.random.random_bool(0.3)
        {
            return events.clone();
        }
        let events = self.new_events();
        self.pushes.push(events.clone());
        events
    }

    /// Adds events to one of a few files, so that some files grow after they have been read.
    fn write_change_file(&mut self) {
        let events = self.new_events();
        let text = self.ledger.get_mut().send(&events).join("\n") + "\n";
        let path = self.changes_folder.path().join(format!("{}.json", self.random.random_range(0..3)));
        File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
        self.events_in_files.extend(events);
    }

    async fn attempt(&self, server: &Server, operation: &Operation) {
        unless_unavailable(match operation {
            Operation::Push(events) => self.push(server, events).await,
            Operation::Consume => self.consume(server).await,
            Operation::Sync => server.sync().await,
            Operation::Maintain => server.maintain().await,
            Operation::Read => self.read(server).await.map(drop),
        });
    }

    async fn push(&self, server: &Server, events: &[EventId]) -> Result<()> {
        let texts = self.ledger.borrow_mut().send(events);
        server.push(&texts).await?;
        self.ledger.borrow_mut().acknowledge(events);
        Ok(())
    }

    async fn consume(&self, server: &Server) -> Result<()> {
        let offset = server.next_offset();
        let events = &self.topic[offset as usize..];
        let texts = self.ledger.borrow_mut().send(events);
        server.append(offset, &texts).await?;
        self.ledger.borrow_mut().acknowledge(events);
        Ok(())
    }

    /// Reads every event, and checks them against the ledger.
    async fn read(&self, server: &Server) -> Result<Vec<EventId>> {
        let reply = server.read(&json!({"changes": TABLE, "from": START.to_string(), "mode": "all"})).await?;
        let shown: Vec<EventId> = reply.rows.iter().map(|row| row["id"].parse().unwrap()).collect();
        self.ledger.borrow().check_read(&shown);
        Ok(shown)
    }

    /// Starts one more server on a store that works, and checks what that server shows and what the files hold.
    async fn recover_and_check(mut self) -> Tally {
        self.bucket.lock().stop_faults();
        let Process { server, .. } = self.start_process().await;
        // A PUT that lands after a restart and a cleanup must do no harm.
        server.maintain().await.unwrap();
        self.bucket.lock().land_all_late_puts();
        // The sync takes up any late commit, and reads every change file.
        server.sync().await.unwrap();
        self.ledger.get_mut().acknowledge(&self.events_in_files);

        let mut tally = std::mem::take(&mut self.bucket.lock().tally);
        let log = StoredLog::read(&self.objects).await;
        let counts = log.count_events(&self.objects, TABLE).await;
        self.ledger.borrow().check_stored(&counts, &mut tally);
        for events in &self.pushes {
            let is_whole = events.iter().all(|event| counts.get(event) == counts.get(&events[0]));
            assert!(is_whole, "only part of the push of {events:?} is stored");
        }
        for event in &self.topic[..server.next_offset() as usize] {
            assert!(counts.contains_key(event), "the stored offset is past event {event}, which is not stored");
            // After an unclear commit, the server's offset is stale, so the consumer stores the same messages again.
            if counts[event] > 1 {
                tally.count("events of the topic stored again");
            }
        }
        let shown = self.read(&server).await.unwrap();
        assert!(shown.iter().eq(counts.keys()), "a read shows {shown:?}, and the files hold {counts:?}");
        let mut echoed = counts;
        echoed.retain(|event, _| ledger::has_echo(*event));
        assert_eq!(log.count_events(&self.objects, ECHO_TABLE).await, echoed);
        assert_eq!(server.read(&json!({"table": ECHO_TABLE})).await.unwrap().rows.len(), echoed.len());
        for segment in &log.segments {
            if segment.has_outlived_its_pack(&self.objects).await {
                tally.count("segments taken out of a pack");
            }
        }
        if !log.segments.contains(&self.start.first_segment) {
            tally.count("seeds with a compaction");
        }
        tally
    }
}

impl Drop for Simulation<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.bucket.lock().journal.join("\n"));
        }
    }
}

/// A fault of the store must come out as `unavailable`, which tells a caller to try again. Any other error is a bug.
fn unless_unavailable<T>(outcome: Result<T>) -> Option<T> {
    match outcome {
        Ok(value) => Some(value),
        Err(error) if error.kind == ErrorKind::Unavailable => None,
        Err(error) => panic!("a fault of the store came out as {:?}: {error}", error.kind),
    }
}
