//! Takes one attempt of one task to its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::managed::Transaction;
use snapflight_engine::request::SessionOptions;

use super::background::{background_headers, background_session, commit_with_retries};
use super::compute::{Compute, Grant};
use crate::api::Sql;
use crate::catalog::task::{Task, TaskSettings};
use crate::catalog::task_runs::{RunState, TaskRun};
use crate::query::task_condition;
use crate::statements::dispatch::parse_script;
use crate::statements::script::{Progress, Script, SessionSource, release_temporary_space, run_to_end};

/// A task's memory is sized from this many of its runs.
const RUNS_SIZED_FROM: usize = 6;

#[derive(Clone)]
pub struct TaskRunner {
    sql: Arc<Sql>,

    compute: Arc<Compute>,
}

impl TaskRunner {
    pub fn new(sql: Arc<Sql>, compute: Arc<Compute>) -> Self {
        Self { sql, compute }
    }

    /// Stores the run if it is new, and returns its state once it is over. An error is the scheduler's, and not the
    /// task's.
    pub fn run<'a>(&'a self, task: &'a Task, run: TaskRun) -> BoxFuture<'a, Result<RunState>> {
        Box::pin(async move {
            commit_with_retries(self.sql.engine(), &|transaction| run.insert(transaction)).await?;
            let run_key = run.key();
            let mut grant = None;
            let outcome = tokio::select! {
                outcome = self.attempt(task, &run_key, &mut grant) => outcome,
                outcome = self.wait_until_ended_elsewhere(&run_key) => outcome,
            };
            commit_with_retries(self.sql.engine(), &|transaction| {
                release_temporary_space(transaction, &run_key)?;
                record_end(transaction, &run_key, &outcome, grant.as_deref(), self.sql.engine().clock().now())
            })
            .await
        })
    }

    /// The stored run, unless it is over.
    async fn unfinished_run(&self, run_key: &str) -> Result<Option<TaskRun>> {
        let run = background_session(self.sql.engine()).await?.documents().get::<TaskRun>(run_key)?;
        Ok(run.filter(|run| !run.state.is_over()))
    }

    /// Ends when the run has been cancelled, or finished by another server.
    async fn wait_until_ended_elsewhere(&self, run_key: &str) -> Result<RunState> {
        loop {
            let next_commit = self.sql.engine().next_commit();
            if self.unfinished_run(run_key).await?.is_none() {
                return Ok(RunState::Cancelled);
            }
            next_commit.await;
        }
    }

    /// Tests the task's WHEN and runs its body. `last_grant` is left with the grant that the body last ran under.
    async fn attempt(&self, task: &Task, run_key: &str, last_grant: &mut Option<Arc<Grant>>) -> Result<RunState> {
        let session = background_session(self.sql.engine()).await?;
        let settings = task.settings()?;
        let Some(run) = self.unfinished_run(run_key).await? else { return Ok(RunState::Cancelled) };
        // A run that has begun goes on, as its own writes may have made its WHEN false.
        if run.state == RunState::Scheduled && !task_condition::holds(task, &session, self.sql.state().get()).await? {
            return Ok(RunState::Skipped);
        }
        let recent_runs = TaskRun::recent(&session, &task.key(), RUNS_SIZED_FROM)?;
        let mut expected_bytes = recent_runs.iter().map(|run| run.peak_bytes).max().unwrap_or(0);
        drop(session);

        let mut deadline: Option<Instant> = None;
        loop {
            // The slots of a try that needed more are given back first, or the wait for all slots would never end.
            *last_grant = None;
            let grant = last_grant.insert(Arc::new(self.grant(&settings, expected_bytes).await?));
            let now = self.sql.engine().clock().now();
            commit_with_retries(self.sql.engine(), &|transaction| record_start(transaction, run_key, now)).await?;
            let body = self.clone().run_body(task.clone(), run_key.to_owned(), Arc::clone(grant));
            let outcome = tokio::select! {
                biased;
                outcome = self.compute.spawn(body) => outcome,
                () = self.sql.engine().clock().sleep_until(*deadline.get_or_insert(now.plus(settings.timeout))) => {
                    return Err(timed_out(settings.timeout));
                }
            };
            match outcome {
                Ok(()) => return Ok(RunState::Succeeded),
                // A guess that was too low is no fault of the task's.
                Err(error) if error.kind == ErrorKind::TooLarge && grant.may_grow => expected_bytes = u64::MAX,
                Err(error) => return Err(error),
            }
        }
    }

    async fn grant(&self, settings: &TaskSettings, expected_bytes: u64) -> Result<Grant> {
        let Some(name) = &settings.warehouse else {
            return self.compute.grant_shared(expected_bytes, settings.memory_parts.clone()).await;
        };
        if let Some(grant) = self.compute.grant_in_configured_warehouse(name).await? {
            return Ok(grant);
        }
        let Some(warehouse) = background_session(self.sql.engine()).await?.documents().get(name)? else {
            return Err(ErrorKind::NotFound
                .error(format!("warehouse {name:?} is no longer in the server's config, or was dropped")));
        };
        self.compute.grant_in_stored_warehouse(&warehouse, expected_bytes).await
    }

    /// Runs the statements that have not committed yet. If another server commits some first, it goes on after those.
    fn run_body(self, task: Task, run_key: String, grant: Arc<Grant>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            let options = SessionOptions { time_zone: task.settings()?.time_zone, ..SessionOptions::default() };
            let sessions = SessionSource { options: &options, headers: &background_headers() };
            while let Some(run) = self.unfinished_run(&run_key).await? {
                let is_overtaken = AtomicBool::new(false);
                let before_commit = |transaction: &mut Transaction, progress: Progress| {
                    if record_progress(transaction, &run_key, progress)? {
                        return Ok(());
                    }
                    is_overtaken.store(true, Ordering::Relaxed);
                    Err(ErrorKind::Exists.error("the statement has run elsewhere"))
                };
                let mut script = Script::new(self.sql.environment(), &grant.state, sessions, task.database.clone())
                    .in_session(&run_key)
                    .with_commit_hook(&before_commit);
                let answer = script.resume(&parse_script(&run.body)?, run.committed_statements, run.call).await;
                if !is_overtaken.load(Ordering::Relaxed) {
                    return run_to_end(answer?).await;
                }
            }
            Ok(())
        })
    }
}

/// `timeout` is in microseconds.
fn timed_out(timeout: i64) -> Error {
    ErrorKind::TooLarge.error(format!("it ran for longer than USER_TASK_TIMEOUT_MS ({})", timeout / 1000))
}

fn record_start(transaction: &mut Transaction, run_key: &str, now: Instant) -> Result<()> {
    let Some(mut run) = TaskRun::unfinished(transaction, run_key)? else { return Ok(()) };
    run.state = RunState::Executing;
    run.started.get_or_insert(now);
    transaction.put(run_key, &run)
}

/// Records what commits. Returns false instead if the run is over, or any of that has committed before.
fn record_progress(transaction: &mut Transaction, run_key: &str, progress: Progress) -> Result<bool> {
    let Some(mut run) = TaskRun::unfinished(transaction, run_key)? else { return Ok(false) };
    let Progress { statements, call } = progress;
    if run.committed_statements > statements.start {
        return Ok(false);
    }
    let stored_call = run.call.as_ref().filter(|_| run.committed_statements == statements.start);
    let stored_commits = stored_call.map_or(0, |stored| stored.commits);
    if call.as_ref().is_some_and(|call| call.commits != stored_commits + 1) {
        return Ok(false);
    }
    run.committed_statements = if call.is_some() { statements.start } else { statements.end };
    run.call = call;
    transaction.put(run_key, &run)?;
    Ok(true)
}

/// Records how a run has ended, and returns that state. If it has ended already, its stored state stands.
fn record_end(
    transaction: &mut Transaction,
    run_key: &str,
    outcome: &Result<RunState>,
    grant: Option<&Grant>,
    now: Instant,
) -> Result<RunState> {
    let Some(mut run) = transaction.get::<TaskRun>(run_key)? else { return Ok(RunState::Cancelled) };
    if run.state.is_over() {
        return Ok(run.state);
    }
    match outcome {
        Ok(state) => run.end(*state, None, now),
        Err(error) => run.end(RunState::Failed, Some(error.message.clone()), now),
    }
    if let Some(grant) = grant {
        run.limit_bytes = grant.quota.limit_bytes() as u64;
        run.peak_bytes = run.peak_bytes.max(grant.quota.peak_bytes() as u64);
    }
    transaction.put(run_key, &run)?;
    Ok(run.state)
}
