//! What is stored of runs: one document for each graph, and one for each attempt of a task.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};
use snapflight_engine::managed::{Document, Transaction};
use snapflight_engine::read::Session;
use strum::IntoStaticStr;

use super::lookup::object_key;
use super::task::{Task, TaskSettings};

const RUNS_KEPT_PER_TASK: usize = 100;

/// What started a run of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum RunCause {
    Schedule,
    /// The root has no schedule, and its WHEN became true.
    Trigger,
    #[serde(rename = "EXECUTE TASK")]
    #[strum(serialize = "EXECUTE TASK")]
    ExecuteTask,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum RunState {
    Scheduled,
    Executing,
    Succeeded,
    Failed,
    FailedAndAutoSuspended,
    Cancelled,
    /// The task's WHEN was false.
    Skipped,
}

impl RunState {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Scheduled | Self::Executing)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::FailedAndAutoSuspended)
    }
}

/// One attempt of one run of a whole graph.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GraphRun {
    /// All attempts of a run have the same id, and later runs have higher ones.
    pub id: i64,
    /// Attempts are counted from one.
    pub attempt: u32,
    pub scheduled: Instant,
    pub cause: RunCause,
}

impl GraphRun {
    pub fn first_attempt(id: i64, scheduled: Instant, cause: RunCause) -> Self {
        Self { id, attempt: 1, scheduled, cause }
    }

    pub fn next_attempt(self) -> Self {
        Self { attempt: self.attempt + 1, ..self }
    }
}

/// Where the runs of one graph stand. It is stored under the key of the root.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct GraphState {
    /// The schedule's ticks up to this instant have run or were dropped.
    pub ticked: Option<Instant>,
    /// The run that EXECUTE TASK has asked for, which waits for its turn.
    #[serde(rename = "ordered")]
    pub requested: Option<GraphRun>,
    /// The runs that have begun and not ended.
    pub open: Vec<GraphRun>,
    /// The last run, if it failed.
    pub failed: Option<GraphRun>,
    /// How many runs have failed in a row.
    pub failures: u32,
}

impl Document for GraphState {
    const KIND: &'static str = "runs of graph";
}

impl GraphState {
    pub fn read(session: &Session, root_key: &str) -> Result<Self> {
        Ok(session.documents().get(root_key)?.unwrap_or_default())
    }

    /// Reads the state so that the transaction commits only if it is unchanged.
    pub fn read_for_edit(transaction: &mut Transaction, root_key: &str) -> Result<Self> {
        Ok(transaction.get(root_key)?.unwrap_or_default())
    }

    /// The first tick of the root's schedule that has neither run nor been dropped. A suspended root has none.
    pub fn next_tick(&self, root: &Task, settings: &TaskSettings) -> Option<Instant> {
        settings.schedule.as_ref()?.next(root.resumed?, self.ticked.unwrap_or(Instant::MIN))
    }

    /// Whether any attempt of a run is open.
    pub fn has_open_run(&self, id: i64) -> bool {
        self.open.iter().any(|run| run.id == id)
    }
}

/// One attempt of one task.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskRun {
    pub task: TableName,
    pub root: TableName,
    #[serde(rename = "of")]
    pub graph_run: GraphRun,
    pub state: RunState,
    /// The task's body as it was when the run began.
    pub body: String,
    /// How many of the body's statements have committed.
    #[serde(rename = "done")]
    pub committed_statements: usize,
    /// Where the statement after those stands, if it is a call that has made a commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallProgress>,
    pub started: Option<Instant>,
    pub completed: Option<Instant>,
    pub error: Option<String>,
    /// The memory that its sorts, joins and aggregates could hold at once.
    pub limit_bytes: u64,
    /// The most memory that they did hold.
    pub peak_bytes: u64,
}

/// How far a procedure or a block with variables has come.
#[derive(Clone, Serialize, Deserialize)]
pub struct CallProgress {
    pub commits: u64,
    /// The interpreter's stack after the last of those commits.
    pub stack: serde_json::Value,
}

impl Document for TaskRun {
    const KIND: &'static str = "run of task";
}

impl TaskRun {
    pub fn scheduled(task: &Task, root: &TableName, graph_run: GraphRun) -> Self {
        Self {
            task: task.name.clone(),
            root: root.clone(),
            graph_run,
            state: RunState::Scheduled,
            body: task.body.clone(),
            committed_statements: 0,
            call: None,
            started: None,
            completed: None,
            error: None,
            limit_bytes: 0,
            peak_bytes: 0,
        }
    }

    /// The key that it is stored under. A task's keys sort by graph run, and then by attempt.
    pub fn key(&self) -> String {
        format!("{}{:010}", graph_run_prefix(&object_key(&self.task), self.graph_run.id), self.graph_run.attempt)
    }

    /// A task's last attempt in a run of its graph.
    pub fn last_attempt(session: &Session, task_key: &str, graph_run_id: i64) -> Result<Option<Self>> {
        Ok(session.documents().list(&graph_run_prefix(task_key, graph_run_id))?.pop())
    }

    /// The last `count` runs of a task, oldest first.
    pub fn recent(session: &Session, task_key: &str, count: usize) -> Result<Vec<Self>> {
        let prefix = task_prefix(task_key);
        let keys: Vec<&str> = session.documents().names::<Self>(&prefix).collect();
        keys[keys.len().saturating_sub(count)..]
            .iter()
            .filter_map(|key| session.documents().get(key).transpose())
            .collect()
    }

    /// Stores a new run, unless it is there. It forgets the task's oldest runs, but none whose graph run is open.
    pub fn insert(&self, transaction: &mut Transaction) -> Result<()> {
        if transaction.get::<Self>(&self.key())?.is_some() {
            return Ok(());
        }
        let session = transaction.base().clone();
        let graph = GraphState::read(&session, &object_key(&self.root))?;
        let prefix = task_prefix(&object_key(&self.task));
        let keys: Vec<&str> = session.documents().names::<Self>(&prefix).collect();
        let surplus = (keys.len() + 1).saturating_sub(RUNS_KEPT_PER_TASK);
        for key in &keys[..surplus] {
            if session.documents().get::<Self>(key)?.is_some_and(|old| !graph.has_open_run(old.graph_run.id)) {
                transaction.remove::<Self>(key);
            }
        }
        transaction.put(&self.key(), self)
    }

    /// Reads a stored run, unless it is over, so that the transaction commits only if it is unchanged.
    pub fn unfinished(transaction: &mut Transaction, key: &str) -> Result<Option<Self>> {
        Ok(transaction.get::<Self>(key)?.filter(|run| !run.state.is_over()))
    }

    pub fn end(&mut self, state: RunState, error: Option<String>, now: Instant) {
        self.state = state;
        self.error = error;
        self.call = None;
        self.completed = Some(now);
    }

    /// Ends those of a task's runs that are not over, and counts them. Whoever executes them then stops.
    pub fn cancel_all(transaction: &mut Transaction, task_key: &str, reason: &str, now: Instant) -> Result<usize> {
        let runs: Vec<Self> = transaction.base().documents().list(&task_prefix(task_key))?;
        let keys: Vec<String> = runs.iter().filter(|run| !run.state.is_over()).map(Self::key).collect();
        for key in &keys {
            if let Some(mut run) = Self::unfinished(transaction, key)? {
                run.end(RunState::Cancelled, Some(reason.to_owned()), now);
                transaction.put(key, &run)?;
            }
        }
        Ok(keys.len())
    }
}

/// What the keys of all runs of a task start with.
fn task_prefix(task_key: &str) -> String {
    format!("{task_key}\0")
}

/// What the keys of a task's attempts in one run of its graph start with.
fn graph_run_prefix(task_key: &str, graph_run_id: i64) -> String {
    format!("{}{graph_run_id:020}\0", task_prefix(task_key))
}
