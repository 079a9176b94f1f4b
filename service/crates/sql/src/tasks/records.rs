//! What is stored of runs: one document for each graph, and one for each attempt of a task.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};
use snapflight_engine::managed::{Document, Transaction};
use snapflight_engine::read::Session;

use super::task::{Rules, Task};
use crate::objects::key;

/// Of each task.
const KEPT_RUNS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    #[serde(rename = "SCHEDULE")]
    Schedule,
    #[serde(rename = "TRIGGER")]
    Trigger,
    #[serde(rename = "EXECUTE TASK")]
    Order,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    Scheduled,
    Executing,
    Succeeded,
    Failed,
    FailedAndAutoSuspended,
    Cancelled,
    Skipped,
}

impl State {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Scheduled | Self::Executing)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::FailedAndAutoSuspended)
    }
}

/// One run of a whole graph.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphRun {
    /// Later runs have higher ones.
    pub id: i64,
    pub attempt: u32,
    pub scheduled: Instant,
    pub cause: Cause,
}

/// Stored under the root's name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Runs {
    /// The ticks up to here have run or were dropped.
    pub ticked: Option<Instant>,
    /// What EXECUTE TASK has asked for, which waits for its turn.
    pub ordered: Option<GraphRun>,
    pub open: Vec<GraphRun>,
    /// The last run, if it failed, and how many have in a row.
    pub failed: Option<GraphRun>,
    pub failures: u32,
}

impl Document for Runs {
    const KIND: &'static str = "runs of graph";
}

impl Runs {
    pub fn next_tick(&self, root: &Task, rules: &Rules) -> Option<Instant> {
        rules.schedule.as_ref()?.next(root.resumed?, self.ticked.unwrap_or(Instant::MIN))
    }

    pub fn amend<T>(transaction: &mut Transaction, root: &str, change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let mut runs = transaction.get(root)?.unwrap_or_default();
        let outcome = change(&mut runs);
        transaction.put(root, &runs).map(|()| outcome)
    }
}

/// One attempt of one task.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    pub task: TableName,
    pub root: TableName,
    pub of: GraphRun,
    pub state: State,
    /// As it was when the run began.
    pub body: String,
    /// How many of its statements have committed.
    pub done: usize,
    pub started: Option<Instant>,
    pub completed: Option<Instant>,
    pub error: Option<String>,
    /// What its sorts, joins and aggregates could hold at once, and the most that they did.
    pub limit_bytes: u64,
    pub peak_bytes: u64,
}

impl Document for Run {
    const KIND: &'static str = "run of task";
}

impl Run {
    pub fn new(task: &Task, root: &TableName, of: GraphRun) -> Self {
        let (done, started, completed, error, limit_bytes, peak_bytes) = Default::default();
        let (task, root, body, state) = (task.name.clone(), root.clone(), task.body.clone(), State::Scheduled);
        Self { task, root, of, state, body, done, started, completed, error, limit_bytes, peak_bytes }
    }

    /// What the names of a task's runs start with. They sort by graph run, and then by attempt.
    pub fn prefix(task: &str) -> String {
        format!("{task}\0")
    }

    pub fn key(&self) -> String {
        format!("{}{:020}\0{:010}", Self::prefix(&key(&self.task)), self.of.id, self.of.attempt)
    }

    /// A task's last attempt in a graph run.
    pub fn last(session: &Session, task: &str, id: i64) -> Result<Option<Self>> {
        Ok(session.objects(&format!("{}{id:020}\0", Self::prefix(task)))?.pop())
    }

    /// The last few runs of a task, oldest first.
    pub fn recent(session: &Session, task: &str, count: usize) -> Result<Vec<Self>> {
        let prefix = Self::prefix(task);
        let names: Vec<&str> = session.object_names::<Self>(&prefix).collect();
        names[names.len().saturating_sub(count)..].iter().filter_map(|name| session.object(name).transpose()).collect()
    }

    /// Stores a new run, unless it is there, and forgets the oldest that are over.
    pub fn add(&self, transaction: &mut Transaction) -> Result<()> {
        if transaction.get::<Self>(&self.key())?.is_some() {
            return Ok(());
        }
        let (session, prefix) = (transaction.base().clone(), Self::prefix(&key(&self.task)));
        let names: Vec<&str> = session.object_names::<Self>(&prefix).collect();
        let open = session.object::<Runs>(&key(&self.root))?.unwrap_or_default().open;
        for name in &names[..names.len().saturating_sub(KEPT_RUNS - 1)] {
            if session.object::<Self>(name)?.is_some_and(|old| open.iter().all(|run| run.id != old.of.id)) {
                transaction.remove::<Self>(name);
            }
        }
        transaction.put(&self.key(), self)
    }

    /// Changes a stored run that is not over, and says whether it was so.
    pub fn amend(transaction: &mut Transaction, key: &str, change: impl FnOnce(&mut Self)) -> Result<bool> {
        let Some(mut run) = transaction.get::<Self>(key)?.filter(|run| !run.state.is_over()) else { return Ok(false) };
        change(&mut run);
        transaction.put(key, &run).map(|()| true)
    }

    pub fn end(&mut self, state: State, error: Option<String>, now: Instant) {
        (self.state, self.error, self.completed) = (state, error, Some(now));
    }

    /// Ends those of a task's runs that are not over. Whoever executes them then stops.
    pub fn cancel_all(transaction: &mut Transaction, task: &str, reason: &str, now: Instant) -> Result<usize> {
        let mut runs: Vec<Self> = transaction.base().objects(&Self::prefix(task))?;
        runs.retain(|run| !run.state.is_over());
        for run in &runs {
            Self::amend(transaction, &run.key(), |run| run.end(State::Cancelled, Some(reason.to_owned()), now))?;
        }
        Ok(runs.len())
    }
}
