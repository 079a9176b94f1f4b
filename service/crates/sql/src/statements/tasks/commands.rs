//! EXECUTE TASK, and the SYSTEM$ functions that act on tasks.

use arrow::array::RecordBatch;
use snapflight_core::{Error, Result};

use super::validation::{resume_task, starts_only_on_command};
use crate::catalog::lookup::require;
use crate::catalog::task::Task;
use crate::catalog::task_graph::TaskGraphs;
use crate::catalog::task_runs::{GraphRun, GraphState, RunCause, TaskRun};
use crate::statements::change::{Change, Report, status};
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::parser::TokenParser;

/// Which run EXECUTE TASK asks for.
#[derive(Clone, Copy)]
enum RunRequest {
    New,
    RetryLast,
}

#[derive(Clone, Copy)]
enum Action {
    Execute(RunRequest),
    ResumeGraph,
    CancelRuns,
}

pub struct TaskCommand {
    action: Action,
    task: Name,
}

impl TaskCommand {
    /// Reads a command, if one comes next.
    pub fn parse(parser: &mut TokenParser<'_>) -> Result<Option<Self>> {
        if parser.consume("execute task") {
            let task = parser.name()?;
            let request = if parser.consume("retry last") { RunRequest::RetryLast } else { RunRequest::New };
            return Ok(Some(Self { action: Action::Execute(request), task }));
        }
        let action = if parser.consume("select system$task_dependents_enable") {
            Action::ResumeGraph
        } else if parser.consume("select system$user_task_cancel_ongoing_executions") {
            Action::CancelRuns
        } else {
            return Ok(None);
        };
        match &parser.list(TokenParser::string)?[..] {
            [name] => Ok(Some(Self { action, task: Name::from_text(name) })),
            _ => Err(Error::invalid("give the name of one task")),
        }
    }
}

impl Change for TaskCommand {
    fn apply<'a>(&'a self, context: &'a mut StatementContext<'_>) -> Report<'a> {
        Box::pin(async move {
            let task: Task = require(&context.session()?, &self.task)?;
            // Reading the task through the transaction makes it conflict with a change to the task.
            context.transaction.get::<Task>(&task.key())?;
            match self.action {
                Action::Execute(request) => request_run(context, &task, request),
                Action::ResumeGraph => resume_graph(context, &task).await,
                Action::CancelRuns => {
                    let count =
                        TaskRun::cancel_all(&mut context.transaction, &task.key(), "it was cancelled", context.now)?;
                    status(format!("cancelled {count} runs of task {}", task.name))
                }
            }
        })
    }
}

/// Asks the scheduler for a run of a graph. If one has been asked for and has not begun, that one stands.
fn request_run(context: &mut StatementContext<'_>, root: &Task, request: RunRequest) -> Result<RecordBatch> {
    let name = &root.name;
    if !root.is_root() {
        return Err(Error::invalid(format!("task {name} is not a root; execute the root of its graph")));
    }
    let mut graph = GraphState::read_for_edit(&mut context.transaction, &root.key())?;
    let run = match (request, graph.failed) {
        (RunRequest::New, _) => GraphRun::first_attempt(context.transaction.id(), context.now, RunCause::ExecuteTask),
        (RunRequest::RetryLast, Some(failed)) if !graph.has_open_run(failed.id) => failed.next_attempt(),
        (RunRequest::RetryLast, _) => {
            return Err(Error::invalid(format!("the last run of task {name} has not failed")));
        }
    };
    let id = graph.requested.get_or_insert(run).id;
    context.transaction.put(&root.key(), &graph)?;
    status(format!("task {name} is scheduled to run at once, as graph run {id}"))
}

/// Resumes a task and all below it. A root that only EXECUTE TASK starts stays as it is.
async fn resume_graph(context: &mut StatementContext<'_>, top: &Task) -> Result<RecordBatch> {
    let graphs = TaskGraphs::read_for_edit(&mut context.transaction)?;
    for task in graphs.with_descendants(&top.key()) {
        if starts_only_on_command(task)? {
            continue;
        }
        let mut task = task.clone();
        resume_task(context, &mut task).await?;
        context.transaction.put(&task.key(), &task)?;
    }
    status(format!("resumed the graph of task {}", top.name))
}
