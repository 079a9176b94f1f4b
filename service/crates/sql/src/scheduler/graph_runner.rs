//! Takes one attempt of a graph's run to its end, from wherever the log shows it to stand.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use serde::Serialize;
use snapflight_core::Result;
use snapflight_engine::Engine;
use snapflight_engine::managed::Transaction;

use super::background::{background_session, commit_with_retries};
use super::task_runner::TaskRunner;
use crate::catalog::task::Task;
use crate::catalog::task_graph::TaskGraphs;
use crate::catalog::task_runs::{GraphRun, GraphState, RunState, TaskRun};

/// A graph run that failed, and has no attempt left.
#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub task: String,
    pub root_task: String,
    pub graph_run_group_id: String,
    pub attempt_number: u32,
    pub scheduled_time: String,
    pub error_message: String,
    pub auto_suspended: bool,
}

pub type FailureListener = Box<dyn Fn(Failure) + Send + Sync>;

/// How a task has ended in one attempt of its graph.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Ran(RunState),
    /// It would have run, but is suspended.
    Suspended,
}

struct EndedTask {
    key: String,
    outcome: Outcome,
}

/// The outcomes of the tasks that have ended in one attempt, by their keys.
#[derive(Default)]
struct Outcomes(HashMap<String, Outcome>);

impl Outcomes {
    fn insert(&mut self, ended: EndedTask) {
        self.0.insert(ended.key, ended.outcome);
    }

    /// Whether each parent of a task has succeeded or is suspended, and at least one has succeeded.
    fn allow_to_start(&self, task: &Task) -> bool {
        let mut has_succeeded_parent = false;
        for parent in &task.after {
            match self.0.get(parent) {
                Some(Outcome::Ran(RunState::Succeeded)) => has_succeeded_parent = true,
                Some(Outcome::Suspended) => {}
                _ => return false,
            }
        }
        has_succeeded_parent
    }

    fn state_of(&self, task: &Task) -> Option<RunState> {
        match self.0.get(&task.key())? {
            Outcome::Ran(state) => Some(*state),
            Outcome::Suspended => None,
        }
    }

    /// The first of some tasks that has failed. A finalizer comes after all others.
    fn first_failed<'a>(&self, tasks: &[&'a Task]) -> Option<&'a Task> {
        let failed = tasks.iter().copied().filter(|task| self.state_of(task).is_some_and(RunState::is_failure));
        failed.min_by_key(|task| task.is_finalizer())
    }

    fn has_cancelled(&self) -> bool {
        self.0.values().any(|outcome| *outcome == Outcome::Ran(RunState::Cancelled))
    }
}

/// How a run of a graph has ended.
#[derive(Clone, Copy)]
enum GraphOutcome<'a> {
    Succeeded,
    Failed(&'a Task),
    /// It was skipped or cancelled, which does not bear on the number of failures in a row.
    Inconclusive,
}

pub struct GraphRunner {
    engine: Arc<Engine>,
    tasks: TaskRunner,
    on_failure: FailureListener,
}

impl GraphRunner {
    pub fn new(engine: Arc<Engine>, tasks: TaskRunner, on_failure: FailureListener) -> Self {
        Self { engine, tasks, on_failure }
    }

    /// Makes one attempt, after which the run is closed or its next attempt is open.
    pub fn run(self: Arc<Self>, root_key: String, run: GraphRun) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let graphs = TaskGraphs::read(&background_session(&self.engine).await?)?;
            let Some(root) = graphs.get(&root_key) else { return Ok(()) };
            let graph = graphs.with_descendants(&root_key);
            let mut outcomes = self.run_tasks(&graph, root, run).await?;
            if outcomes.first_failed(&graph).is_some() && run.attempt <= root.settings()?.retries {
                return commit_with_retries(&self.engine, &|transaction| open_next_attempt(transaction, root, run))
                    .await;
            }
            let outcome = if outcomes.state_of(root) == Some(RunState::Skipped) {
                GraphOutcome::Inconclusive
            } else {
                if let Some(finalizer) = graph.iter().find(|task| task.is_finalizer())
                    && self.is_open(root, run).await?
                {
                    outcomes.insert(self.settle(finalizer, root, run).await?);
                }
                match outcomes.first_failed(&graph) {
                    Some(task) => GraphOutcome::Failed(task),
                    None if outcomes.has_cancelled() => GraphOutcome::Inconclusive,
                    None => GraphOutcome::Succeeded,
                }
            };
            let failure =
                commit_with_retries(&self.engine, &|transaction| close(transaction, root, run, outcome)).await?;
            if let Some(failure) = failure {
                tracing::warn!(task = ?failure.task, error = ?failure.error_message, "a task failed");
                (self.on_failure)(failure);
            }
            Ok(())
        })
    }

    /// Runs the root and then each task whose parents allow it, side by side. The finalizer is not among them.
    async fn run_tasks(&self, graph: &[&Task], root: &Task, run: GraphRun) -> Result<Outcomes> {
        let mut outcomes = Outcomes::default();
        let mut running = FuturesUnordered::new();
        running.push(self.settle(root, root, run));
        while let Some(ended) = running.try_next().await? {
            let parent_key = ended.key.clone();
            outcomes.insert(ended);
            for child in graph {
                if child.after.contains(&parent_key)
                    && outcomes.allow_to_start(child)
                    && self.is_open(root, run).await?
                {
                    running.push(self.settle(child, root, run));
                }
            }
        }
        Ok(outcomes)
    }

    /// Runs a task, unless it has ended in this attempt or done well in an earlier one.
    async fn settle(&self, task: &Task, root: &Task, graph_run: GraphRun) -> Result<EndedTask> {
        let key = task.key();
        let last = TaskRun::last_attempt(&background_session(&self.engine).await?, &key, graph_run.id)?;
        let outcome = match last {
            Some(last) if !last.state.is_over() => Outcome::Ran(self.tasks.run(task, last).await?),
            Some(last) if still_counts(&last, task, graph_run) => Outcome::Ran(last.state),
            // A suspended root still runs, as only EXECUTE TASK can have started it.
            _ if !task.is_resumed() && !task.is_root() => Outcome::Suspended,
            _ => Outcome::Ran(self.tasks.run(task, TaskRun::scheduled(task, &root.name, graph_run)).await?),
        };
        Ok(EndedTask { key, outcome })
    }

    async fn is_open(&self, root: &Task, run: GraphRun) -> Result<bool> {
        let session = background_session(&self.engine).await?;
        Ok(GraphState::read(&session, &root.key())?.open.contains(&run))
    }
}

/// Whether a task's run that is over also stands for the present attempt of its graph. A finalizer's never stands
/// for a later one.
fn still_counts(ended: &TaskRun, task: &Task, present: GraphRun) -> bool {
    if ended.graph_run.attempt == present.attempt {
        return true;
    }
    matches!(ended.state, RunState::Succeeded | RunState::Skipped) && !task.is_finalizer()
}

fn open_next_attempt(transaction: &mut Transaction, root: &Task, run: GraphRun) -> Result<()> {
    let mut graph = GraphState::read_for_edit(transaction, &root.key())?;
    for open in graph.open.iter_mut().filter(|open| **open == run) {
        *open = run.next_attempt();
    }
    transaction.put(&root.key(), &graph)
}

/// Closes a run, and returns its failure if it has one to report. A run that is closed already has none.
fn close(
    transaction: &mut Transaction,
    root: &Task,
    run: GraphRun,
    outcome: GraphOutcome<'_>,
) -> Result<Option<Failure>> {
    let root_key = root.key();
    let mut graph = GraphState::read_for_edit(transaction, &root_key)?;
    if !graph.open.contains(&run) {
        return Ok(None);
    }
    graph.open.retain(|open| *open != run);
    match outcome {
        GraphOutcome::Succeeded => {
            graph.failed = None;
            graph.failures = 0;
        }
        GraphOutcome::Failed(_) => {
            graph.failed = Some(run);
            graph.failures += 1;
        }
        GraphOutcome::Inconclusive => {}
    }
    transaction.put(&root_key, &graph)?;

    let GraphOutcome::Failed(task) = outcome else { return Ok(None) };
    let Some(mut failed_run) = TaskRun::last_attempt(transaction.base(), &task.key(), run.id)? else { return Ok(None) };
    if suspend_at_failure_limit(transaction, &root_key, graph.failures)? {
        failed_run.state = RunState::FailedAndAutoSuspended;
        transaction.put(&failed_run.key(), &failed_run)?;
    }
    Ok(Some(Failure {
        task: failed_run.task.to_string(),
        root_task: root.name.to_string(),
        graph_run_group_id: run.id.to_string(),
        attempt_number: run.attempt,
        scheduled_time: run.scheduled.to_string(),
        error_message: failed_run.error.unwrap_or_default(),
        auto_suspended: failed_run.state == RunState::FailedAndAutoSuspended,
    }))
}

/// Suspends a root whose graph has failed too often in a row, and says whether it did.
fn suspend_at_failure_limit(transaction: &mut Transaction, root_key: &str, failures: u32) -> Result<bool> {
    let Some(root) = transaction.get::<Task>(root_key)?.filter(Task::is_resumed) else { return Ok(false) };
    let limit = root.settings()?.failure_limit;
    if limit == 0 || failures < limit {
        return Ok(false);
    }
    transaction.put(root_key, &Task { resumed: None, is_auto_suspended: true, ..root })?;
    Ok(true)
}
