//! Decides when graphs run. It wakes at a commit or at the next tick, and polls nothing.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use snapflight_core::instant::SECOND;
use snapflight_core::{Instant, Result};
use snapflight_engine::Task as Spawned;
use snapflight_engine::managed::{Stream, Transaction};
use snapflight_engine::read::Session;

use super::background::{background_session, commit_with_retries};
use super::graph_runner::GraphRunner;
use crate::api::Sql;
use crate::catalog::task::{Task, TaskSettings};
use crate::catalog::task_runs::{GraphRun, GraphState, RunCause, TaskRun};
use crate::query::task_condition;

/// A graph whose runs may overlap has at most this many at once.
const MAX_OVERLAPPING_RUNS: usize = 16;
/// A triggered task whose last run left its streams unmoved waits this long, or it would run without end.
const IDLE_TRIGGER_INTERVAL: i64 = 30 * SECOND;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

struct ConfiguredTask {
    task: Task,
    settings: TaskSettings,
}

/// All tasks, with the session that they were read from.
struct TaskCache {
    session: Session,
    tasks: Arc<[ConfiguredTask]>,
}

/// When a root's WHEN last started a run, and how its streams stood then.
struct LastTrigger {
    at: Instant,
    streams: Vec<Stream>,
}

impl LastTrigger {
    /// The earliest instant of the next trigger, given how the streams stand now.
    fn next_allowed(&self, settings: &TaskSettings, streams: &[Stream]) -> Instant {
        let are_unmoved = self.streams.iter().map(|then| &then.moved_by).eq(streams.iter().map(|now| &now.moved_by));
        if are_unmoved {
            return self.at.plus(settings.min_trigger_interval.unwrap_or(IDLE_TRIGGER_INTERVAL).max(SECOND));
        }
        self.at.plus(settings.min_trigger_interval.unwrap_or(0))
    }
}

/// One attempt of a graph's run.
#[derive(Clone, PartialEq, Eq, Hash)]
struct AttemptId {
    root_key: String,
    run_id: i64,
    attempt: u32,
}

/// Whether the root's WHEN has been found true.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trigger {
    Fired,
    NotFired,
}

/// Nothing that it holds needs to survive a restart.
pub struct Dispatcher {
    sql: Arc<Sql>,

    graphs: Arc<GraphRunner>,
    task_cache: Option<TaskCache>,
    /// The last trigger of each root, by its key.
    last_triggers: HashMap<String, LastTrigger>,
    /// The attempts that this server is running. Each has a future in `running` that gives its id when it ends.
    driven: HashSet<AttemptId>,
    running: FuturesUnordered<BoxFuture<'static, AttemptId>>,
}

impl Dispatcher {
    pub fn new(sql: Arc<Sql>, graphs: Arc<GraphRunner>) -> Self {
        Self {
            sql,
            graphs,
            task_cache: None,
            last_triggers: HashMap::new(),
            driven: HashSet::new(),
            running: FuturesUnordered::new(),
        }
    }

    /// Runs graphs until it is dropped.
    pub async fn run(mut self) {
        let engine = Arc::clone(self.sql.engine());
        loop {
            let next_commit = engine.next_commit();
            let wake_at = match self.dispatch().await {
                Ok(wake_at) => wake_at,
                Err(error) => {
                    tracing::warn!(reason = ?error.message, "tasks cannot be scheduled, and will be tried again");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    continue;
                }
            };
            tokio::select! {
                () = next_commit => {}
                () = engine.clock().sleep_until(wake_at) => {}
                Some(ended) = self.running.next() => {
                    self.driven.remove(&ended);
                }
            }
        }
    }

    /// Opens the runs that are due, drives those that are open, and says when to do so again at the latest.
    async fn dispatch(&mut self) -> Result<Instant> {
        let session = background_session(self.sql.engine()).await?;
        let now = self.sql.engine().clock().now();
        let tasks = self.tasks(&session)?;
        let keys_with_state: HashSet<&str> = session.documents().names::<GraphState>("").collect();
        let mut wake_at = Instant::MAX;
        for root in tasks.iter() {
            if (is_resumed_root(&root.task) || keys_with_state.contains(root.task.key().as_str()))
                && let Some(next) = self.dispatch_graph(&session, root, now).await?
            {
                wake_at = wake_at.min(next);
            }
        }
        Ok(wake_at)
    }

    /// Does the same for one graph. It returns `None` if only a commit can make a run of it due.
    async fn dispatch_graph(
        &mut self,
        session: &Session,
        root: &ConfiguredTask,
        now: Instant,
    ) -> Result<Option<Instant>> {
        let ConfiguredTask { task, settings } = root;
        let root_key = task.key();
        let graph = GraphState::read(session, &root_key)?;
        for run in &graph.open {
            self.drive(&root_key, *run);
        }
        let tick = graph.next_tick(task, settings);
        let is_tick_due = tick.is_some_and(|tick| tick <= now);
        if is_tick_due || (graph.requested.is_some() && may_open_run(session, &graph, task, settings)?) {
            commit_with_retries(self.sql.engine(), &|transaction| {
                open_run(transaction, &root_key, now, Trigger::NotFired)
            })
            .await?;
        }
        let is_idle = graph.open.is_empty() && graph.requested.is_none();
        if is_resumed_root(task) && settings.schedule.is_none() && is_idle {
            return self.try_trigger(session, root, now).await;
        }
        Ok(tick.filter(|tick| *tick > now))
    }

    /// Opens a run of a root that has no schedule, if its WHEN holds. If that is too soon, it says when it may.
    async fn try_trigger(&mut self, session: &Session, root: &ConfiguredTask, now: Instant) -> Result<Option<Instant>> {
        let ConfiguredTask { task, settings } = root;
        // A WHEN that fails starts a run, which records why.
        if !task_condition::holds(task, session, self.sql.state().get()).await.unwrap_or(true) {
            return Ok(None);
        }
        let root_key = task.key();
        let streams = task_condition::watched_streams(task, session, self.sql.state().get()).unwrap_or_default();
        // A trigger from before the task was last resumed does not count.
        if let Some(last) = self.last_triggers.get(&root_key)
            && task.resumed.is_none_or(|resumed| last.at >= resumed)
        {
            let allowed = last.next_allowed(settings, &streams);
            if allowed > now {
                return Ok(Some(allowed));
            }
        }
        commit_with_retries(self.sql.engine(), &|transaction| open_run(transaction, &root_key, now, Trigger::Fired))
            .await?;
        self.last_triggers.insert(root_key, LastTrigger { at: now, streams });
        Ok(None)
    }

    /// Starts to run an open attempt, unless this server is running it already.
    fn drive(&mut self, root_key: &str, run: GraphRun) {
        let id = AttemptId { root_key: root_key.to_owned(), run_id: run.id, attempt: run.attempt };
        if !self.driven.insert(id.clone()) {
            return;
        }
        let attempt = Spawned::spawn(Arc::clone(&self.graphs).run(root_key.to_owned(), run));
        self.running.push(Box::pin(async move {
            if let Err(error) = attempt.await {
                let reason = error.message;
                tracing::warn!(task = ?id.root_key, ?reason, "a run cannot be recorded, and will be taken up again");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
            id
        }));
    }

    /// All tasks. They are read anew only if one has changed.
    fn tasks(&mut self, session: &Session) -> Result<Arc<[ConfiguredTask]>> {
        if let Some(cache) = &self.task_cache
            && cache.session.documents().is_same::<Task>(session.documents())
        {
            return Ok(Arc::clone(&cache.tasks));
        }
        let tasks = session.documents().list::<Task>("")?.into_iter();
        let tasks: Arc<[ConfiguredTask]> =
            tasks.map(|task| Ok(ConfiguredTask { settings: task.settings()?, task })).collect::<Result<_>>()?;
        self.task_cache = Some(TaskCache { session: session.clone(), tasks: Arc::clone(&tasks) });
        Ok(tasks)
    }
}

fn is_resumed_root(task: &Task) -> bool {
    task.is_root() && task.is_resumed()
}

/// Whether another run of a graph may begin. Even where runs may overlap, a root never overlaps itself.
fn may_open_run(session: &Session, graph: &GraphState, root: &Task, settings: &TaskSettings) -> Result<bool> {
    if graph.open.is_empty() {
        return Ok(true);
    }
    if !settings.may_overlap || graph.open.len() >= MAX_OVERLAPPING_RUNS {
        return Ok(false);
    }
    for open in &graph.open {
        let has_root_ended =
            TaskRun::last_attempt(session, &root.key(), open.id)?.is_some_and(|run| run.state.is_over());
        if !has_root_ended {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Opens the run that was asked for, else the one that is due, else the one that was triggered. A tick that finds the
/// graph busy is dropped.
fn open_run(transaction: &mut Transaction, root_key: &str, now: Instant, trigger: Trigger) -> Result<()> {
    let Some(root) = transaction.get::<Task>(root_key)? else { return Ok(()) };
    let settings = root.settings()?;
    let mut graph = GraphState::read_for_edit(transaction, root_key)?;
    let due_tick = graph.next_tick(&root, &settings).filter(|tick| *tick <= now);
    if due_tick.is_some() {
        graph.ticked = Some(now);
    }
    if may_open_run(transaction.base(), &graph, &root, &settings)? {
        let run = if let Some(requested) = graph.requested.take() {
            Some(requested)
        } else if let Some(tick) = due_tick {
            Some(GraphRun::first_attempt(transaction.id(), tick, RunCause::Schedule))
        } else if trigger == Trigger::Fired && root.is_resumed() && graph.open.is_empty() {
            Some(GraphRun::first_attempt(transaction.id(), now, RunCause::Trigger))
        } else {
            None
        };
        // A task that has been given a parent since starts no run, and what was asked of it is dropped.
        if root.is_root() {
            graph.open.extend(run);
        }
    }
    transaction.put(root_key, &graph)
}
