//! The views of the runs of tasks.

use std::cmp::Reverse;

use arrow::array::RecordBatch;
use snapflight_core::Result;
use snapflight_core::name::same_name;
use snapflight_engine::read::{Session, listing};

use crate::catalog::listing::Rows;
use crate::catalog::task::Task;
use crate::catalog::task_runs::{GraphRun, GraphState, RunCause, RunState, TaskRun};
use crate::syntax::options::Options;

const RANGE_START: &str = "SCHEDULED_TIME_RANGE_START";
const RANGE_END: &str = "SCHEDULED_TIME_RANGE_END";
/// A tick that has not come yet has no graph run, and so no id.
const NO_ID: i64 = 0;

/// The runs that are stored and those that are about to begin, newest first.
pub fn task_history(session: &Session, arguments: &Options) -> Result<RecordBatch> {
    session.scope().require_admin("see the history of tasks")?;
    let runs = chosen_runs(session, arguments)?;
    let rows = Rows(&runs);
    listing([
        ("name", rows.text(|run| &run.task.table)),
        ("database_name", rows.text(|run| &run.task.database)),
        ("state", rows.text(|run| <&str>::from(run.state))),
        ("attempt_number", rows.number(|run| run.graph_run.attempt.into())),
        (
            "graph_run_group_id",
            rows.optional_text(|run| (run.graph_run.id != NO_ID).then(|| run.graph_run.id.to_string())),
        ),
        ("root_task_name", rows.text(|run| run.root.to_string())),
        ("scheduled_from", rows.text(|run| <&str>::from(run.graph_run.cause))),
        ("scheduled_time", rows.timestamp(|run| run.graph_run.scheduled)),
        ("query_start_time", rows.optional_timestamp(|run| run.started)),
        ("completed_time", rows.optional_timestamp(|run| run.completed)),
        ("error_message", rows.optional_text(|run| run.error.as_ref())),
        ("query_text", rows.text(|run| &run.body)),
        ("memory_limit_bytes", rows.number(|run| run.limit_bytes)),
        ("memory_peak_bytes", rows.number(|run| run.peak_bytes)),
    ])
}

fn chosen_runs(session: &Session, arguments: &Options) -> Result<Vec<TaskRun>> {
    arguments.check_known(&["TASK_NAME", RANGE_START, RANGE_END, "RESULT_LIMIT", "ERROR_ONLY"])?;
    let times = arguments.time_range(RANGE_START, RANGE_END, &session.scope().zone)?;
    let mut runs: Vec<TaskRun> = session.documents().list("")?;
    runs.extend(upcoming_runs(session)?);
    runs.retain(|run| times.contains(&run.graph_run.scheduled));
    if let Some(name) = arguments.text("TASK_NAME")? {
        runs.retain(|run| same_name(name, &run.task.table) || same_name(name, &run.task.to_string()));
    }
    if arguments.is_on("ERROR_ONLY")? {
        runs.retain(|run| run.state.is_failure() || run.state == RunState::Cancelled);
    }
    runs.sort_by_key(|run| Reverse((run.graph_run.scheduled, run.graph_run.id, run.graph_run.attempt, run.started)));
    if let Some(limit) = arguments.number("RESULT_LIMIT", u64::from(u32::MAX))? {
        runs.truncate(limit as usize);
    }
    Ok(runs)
}

/// The runs that are still to begin: each root's next tick, and what EXECUTE TASK has asked for.
fn upcoming_runs(session: &Session) -> Result<Vec<TaskRun>> {
    let mut runs = Vec::new();
    for root in session.documents().list::<Task>("")?.into_iter().filter(Task::is_root) {
        let graph = GraphState::read(session, &root.key())?;
        if let Some(tick) = graph.next_tick(&root, &root.settings()?) {
            runs.push(TaskRun::scheduled(&root, &root.name, GraphRun::first_attempt(NO_ID, tick, RunCause::Schedule)));
        }
        if let Some(requested) = graph.requested {
            runs.push(TaskRun::scheduled(&root, &root.name, requested));
        }
    }
    Ok(runs)
}

struct OpenRun<'a> {
    root_key: &'a str,
    run: GraphRun,
}

/// The graph runs that have begun and not ended.
pub fn current_task_graphs(session: &Session) -> Result<RecordBatch> {
    session.scope().require_admin("see the history of tasks")?;
    let mut open_runs = Vec::new();
    for root_key in session.documents().names::<GraphState>("") {
        open_runs.extend(GraphState::read(session, root_key)?.open.into_iter().map(|run| OpenRun { root_key, run }));
    }
    let rows = Rows(&open_runs);
    listing([
        ("root_task_name", rows.text(|open| open.root_key)),
        ("graph_run_group_id", rows.text(|open| open.run.id.to_string())),
        ("attempt_number", rows.number(|open| open.run.attempt.into())),
        ("scheduled_time", rows.timestamp(|open| open.run.scheduled)),
    ])
}
