//! Carries out a follower's pending reads beside its reading of the binlog, on connections of their own.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use snapflight_core::{Error, Result, TableName};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::catalog::Catalog;
use crate::runtime::{Context, Task};
use crate::source::Source;
use crate::source::mysql::{
    Anchor, CheckedTable, Listing, PendingReads, Place, ReadBudget, ReadStep, Server, ServerFacts, ShownTable,
    TableRead,
};

const TABLES_AT_ONCE: usize = 3;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// A bag that changed just as its rows were taken is tried again after this long.
const PAUSE_AFTER_BUSY_BAG: Duration = Duration::from_millis(500);
/// A connection that has been idle for longer may have been closed on the way.
const LONGEST_IDLE: Duration = Duration::from_secs(10);

/// Something that was learned from the server.
pub(super) enum Finding {
    Listing(Listing, Place),
    Definitions(Vec<FetchedDefinition>, Place),
    Step(TableName, Anchor, ReadStep),
    Failure(TableName, Anchor, Error),
    /// No definition could be fetched, as the server could not be asked.
    Unreachable(Error),
}

impl Finding {
    /// How far the binlog must have been recorded before the finding can be judged.
    pub fn place(&self) -> Place {
        match self {
            Self::Listing(_, place) | Self::Definitions(_, place) => *place,
            Self::Step(_, _, ReadStep::BagTaken(probe) | ReadStep::Whole(_, probe)) => probe.place,
            Self::Step(_, _, ReadStep::Part(..)) | Self::Failure(..) | Self::Unreachable(_) => Place::default(),
        }
    }
}

pub(super) struct FetchedDefinition {
    table: TableName,
    anchor: Anchor,
    shown: Result<Option<ShownTable>>,
}

/// What the tasks share.
struct Shared {
    context: Context,
    source: Arc<Source>,
    facts: Arc<ServerFacts>,
    budget: ReadBudget,
    idle_connections: Mutex<Vec<(Server, Instant)>>,
    findings: mpsc::UnboundedSender<Finding>,
}

struct RunningRead {
    read: TableRead,
    _task: Task<()>,
}

pub(super) struct TableReads {
    shared: Arc<Shared>,
    /// The task that fetches definitions, until they have been judged.
    checking: Option<Task<()>>,
    waiting: VecDeque<TableRead>,
    running: BTreeMap<TableName, RunningRead>,
    /// The tables whose reads are to be begun again, and when.
    paused: BTreeMap<TableName, Instant>,
}

impl TableReads {
    pub fn new(
        context: Context,
        source: Arc<Source>,
        facts: Arc<ServerFacts>,
        budget: ReadBudget,
        findings: mpsc::UnboundedSender<Finding>,
    ) -> Self {
        source.usage.unread_tables.lock().clear();
        let shared = Shared { context, source, facts, budget, idle_connections: Mutex::default(), findings };
        Self {
            shared: Arc::new(shared),
            checking: None,
            waiting: VecDeque::new(),
            running: BTreeMap::new(),
            paused: BTreeMap::new(),
        }
    }

    /// Whether every read has ended, or has failed for now.
    pub fn is_idle(&self) -> bool {
        self.checking.is_none() && self.waiting.is_empty() && self.running.is_empty()
    }

    /// Takes a finding whose place has been reached.
    pub fn judge(&mut self, finding: Finding, pending: &mut PendingReads<'_>, catalog: &Catalog) -> Result<()> {
        match finding {
            Finding::Unreachable(error) => return Err(error),
            Finding::Listing(listing, _) => pending.add_listed(&listing, false),
            Finding::Definitions(fetched, _) => self.judge_definitions(fetched, pending, catalog),
            Finding::Step(table, anchor, _) | Finding::Failure(table, anchor, _)
                if !pending.is_pending(&table, anchor) => {}
            Finding::Step(table, anchor, step) => self.judge_step(&table, anchor, step, pending),
            Finding::Failure(table, _, error) => self.fail(&table, &error.message, PAUSE_AFTER_FAILURE),
        }
        Ok(())
    }

    fn judge_definitions(
        &mut self,
        fetched: Vec<FetchedDefinition>,
        pending: &mut PendingReads<'_>,
        catalog: &Catalog,
    ) {
        self.checking = None;
        let mut checked = Vec::new();
        for FetchedDefinition { table: name, anchor, shown } in fetched {
            self.shared.source.usage.unread_tables.lock().remove(&name);
            match shown {
                Ok(shown) => checked.push(CheckedTable {
                    is_in_log: catalog.state.tables.contains_key(&name),
                    needs_new_base: catalog.table(&name).is_none_or(|table| table.needs_new_base()),
                    name,
                    anchor,
                    shown,
                }),
                Err(error) if pending.is_pending(&name, anchor) => {
                    self.fail(&name, &error.message, PAUSE_AFTER_FAILURE)
                }
                Err(_) => {}
            }
        }
        // A table that a statement has put in doubt does not wait for those of a long first read.
        for read in pending.check_definitions(checked).into_iter().rev() {
            self.waiting.push_front(read);
        }
    }

    fn judge_step(&mut self, table: &TableName, anchor: Anchor, step: ReadStep, pending: &mut PendingReads<'_>) {
        let Some(running) = self.running.get(table).filter(|running| running.read.anchor == anchor) else { return };
        match step {
            ReadStep::BagTaken(probe) if pending.is_bag_exact(table, anchor, probe.place) => {}
            ReadStep::BagTaken(_) => {
                let problem = "it has no key, and changed as its rows were taken; give it a primary key";
                self.fail(table, problem, PAUSE_AFTER_BUSY_BAG);
            }
            ReadStep::Part(segment, progress) => pending.keep_part(table, segment, progress),
            ReadStep::Whole(segments, _) => {
                pending.finish(table, &running.read.shown, segments);
                self.running.remove(table);
            }
        }
    }

    fn fail(&mut self, table: &TableName, problem: &str, pause: Duration) {
        self.running.remove(table);
        self.paused.insert(table.clone(), Instant::now() + pause);
        let problem = format!("{table} could not be read from MySQL, and will be tried again: {problem}");
        self.shared.source.usage.unread_tables.lock().insert(table.clone(), problem);
    }

    /// Stops the reads that are void, and starts those whose turn it is. The catalog has all that has been recorded.
    pub fn schedule(&mut self, pending: &mut PendingReads<'_>, catalog: &Catalog) {
        self.running.retain(|table, running| pending.is_pending(table, running.read.anchor));
        for (table, _) in self.paused.extract_if(.., |_, until| *until <= Instant::now()) {
            pending.retry(&table);
        }
        if self.checking.is_none() && pending.has_unchecked() {
            self.checking = Some(Task::spawn(Arc::clone(&self.shared).fetch_definitions(pending.take_unchecked())));
        }
        while self.running.len() < TABLES_AT_ONCE
            && let Some(mut read) = self.waiting.pop_front()
        {
            if pending.is_pending(&read.table, read.anchor) && !self.running.contains_key(&read.table) {
                let stored = catalog.state.tables.get(&read.table).map_or(&[][..], |log| &log.partial_base);
                pending.start(&mut read, stored);
                let task = Task::spawn(Arc::clone(&self.shared).read_rows(read.clone()));
                self.running.insert(read.table.clone(), RunningRead { read, _task: task });
            }
        }
    }
}

impl Shared {
    async fn connection(&self) -> Result<Server> {
        let idle = self.idle_connections.lock().pop();
        match idle.filter(|(_, since)| since.elapsed() < LONGEST_IDLE) {
            Some((server, _)) => Ok(server),
            None => Server::connect_again(Arc::clone(&self.facts)).await,
        }
    }

    /// A follower that has ended takes no findings, and needs none.
    fn report(&self, finding: Finding) {
        self.findings.send(finding).ok();
    }

    async fn fetch_definitions(self: Arc<Self>, tables: Vec<(TableName, Anchor)>) -> Result<()> {
        let fetch = async {
            let mut server = self.connection().await?;
            let mut fetched = Vec::new();
            for (table, anchor) in tables {
                let shown = ShownTable::fetch(&mut server, &table).await;
                fetched.push(FetchedDefinition { table, anchor, shown });
            }
            let place = server.probe().await?.place;
            self.idle_connections.lock().push((server, Instant::now()));
            Ok(Finding::Definitions(fetched, place))
        };
        self.report(fetch.await.unwrap_or_else(Finding::Unreachable));
        Ok(())
    }

    async fn read_rows(self: Arc<Self>, read: TableRead) -> Result<()> {
        let table = read.table.clone();
        let anchor = read.anchor;
        let run = async {
            let mut server = self.connection().await?;
            let report = |step| self.report(Finding::Step(table.clone(), anchor, step));
            read.run(&mut server, &self.context, &self.source.log, &self.budget, report).await?;
            self.idle_connections.lock().push((server, Instant::now()));
            Ok(())
        };
        if let Err(error) = run.await {
            self.report(Finding::Failure(table.clone(), anchor, error));
        }
        Ok(())
    }
}
