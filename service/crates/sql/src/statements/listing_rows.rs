//! The rows that SHOW, DESCRIBE and LIST give for each kind of object.

use arrow::array::RecordBatch;
use snapflight_core::Result;
use snapflight_engine::managed::{StagedFile, Stream, StreamMode};
use snapflight_engine::read::{Session, flags, listing, timestamps};

use crate::catalog::listing::Rows;
use crate::catalog::pipe::Pipe;
use crate::catalog::stage::Stage;
use crate::catalog::stream::after_consuming;
use crate::catalog::task::Task;
use crate::catalog::view::View;

/// Every listing of objects has their names in this column.
pub const NAME_COLUMN: usize = 0;
/// Every listing of objects has their databases in this column.
pub const DATABASE_COLUMN: usize = 1;

pub fn views(views: &[View]) -> Result<RecordBatch> {
    let rows = Rows(views);
    listing([
        ("name", rows.text(|view| &view.name.table)),
        ("database_name", rows.text(|view| &view.name.database)),
        ("text", rows.text(|view| &view.query)),
        ("created_on", rows.timestamp(|view| view.created)),
        ("comment", rows.optional_text(|view| view.comment.as_ref())),
    ])
}

pub fn streams(session: &Session, streams: &[Stream]) -> Result<RecordBatch> {
    let problems: Vec<_> = streams.iter().map(|stream| after_consuming(session, stream).err()).collect();
    let stale_after =
        streams.iter().map(|stream| stream.stale_after(session.documents())).collect::<Result<Vec<_>>>()?;
    let rows = Rows(streams);
    listing([
        ("name", rows.text(|stream| &stream.name.table)),
        ("database_name", rows.text(|stream| &stream.name.database)),
        ("table_name", rows.text(|stream| &stream.on)),
        ("source_type", rows.text(|stream| if stream.view.is_some() { "View" } else { "Table" })),
        ("mode", rows.text(stream_mode)),
        ("offset", rows.timestamp(Stream::instant)),
        ("stale", flags(problems.iter().map(Option::is_some))),
        ("stale_after", timestamps(stale_after)),
        ("invalid_reason", Rows(&problems).optional_text(|problem| problem.as_ref().map(|error| &error.message))),
        ("created_on", rows.timestamp(|stream| stream.created)),
        ("comment", rows.optional_text(|stream| stream.comment.as_ref())),
    ])
}

fn stream_mode(stream: &Stream) -> &'static str {
    match stream.mode {
        StreamMode::Standard => "DEFAULT",
        StreamMode::AppendOnly => "APPEND_ONLY",
        StreamMode::InsertOnly => "INSERT_ONLY",
    }
}

pub fn tasks(tasks: &[Task]) -> Result<RecordBatch> {
    let rows = Rows(tasks);
    listing([
        ("name", rows.text(|task| &task.name.table)),
        ("database_name", rows.text(|task| &task.name.database)),
        ("state", rows.text(|task| if task.is_resumed() { "started" } else { "suspended" })),
        ("schedule", rows.optional_text(|task| task_option(task, "SCHEDULE"))),
        ("predecessors", rows.optional_text(|task| serde_json::to_string(&task.after).ok())),
        ("finalizes", rows.optional_text(|task| task.finalizes.as_ref())),
        ("condition", rows.optional_text(|task| task.condition.as_ref())),
        ("warehouse", rows.optional_text(|task| task_option(task, "WAREHOUSE"))),
        ("definition", rows.text(|task| &task.body)),
        (
            "last_suspended_reason",
            rows.optional_text(|task| task.is_auto_suspended.then_some("SUSPENDED_DUE_TO_ERRORS")),
        ),
        ("created_on", rows.timestamp(|task| task.created)),
        ("comment", rows.optional_text(|task| task_option(task, "COMMENT"))),
    ])
}

/// The value of an option, if it is one text.
fn task_option<'a>(task: &'a Task, name: &str) -> Option<&'a str> {
    task.options.text(name).unwrap_or(None)
}

pub fn stages(stages: &[Stage]) -> Result<RecordBatch> {
    let rows = Rows(stages);
    listing([
        ("name", rows.text(|stage| &stage.name.table)),
        ("database_name", rows.text(|stage| &stage.name.database)),
        ("url", rows.text(|stage| &stage.url)),
        ("created_on", rows.timestamp(|stage| stage.created)),
        ("comment", rows.optional_text(|stage| stage.comment.as_ref())),
    ])
}

pub fn pipes(pipes: &[Pipe]) -> Result<RecordBatch> {
    let rows = Rows(pipes);
    listing([
        ("name", rows.text(|pipe| &pipe.name.table)),
        ("database_name", rows.text(|pipe| &pipe.name.database)),
        ("definition", rows.text(|pipe| format!("COPY INTO {}", pipe.copy))),
        ("state", rows.text(pipe_state)),
        ("problem", rows.optional_text(|pipe| pipe.problem.as_ref())),
        ("created_on", rows.timestamp(|pipe| pipe.created)),
        ("comment", rows.optional_text(|pipe| pipe.comment.as_ref())),
    ])
}

fn pipe_state(pipe: &Pipe) -> &'static str {
    if pipe.is_paused {
        "PAUSED"
    } else if pipe.is_automatic {
        "RUNNING"
    } else {
        "MANUAL"
    }
}

pub fn files(files: &[StagedFile]) -> Result<RecordBatch> {
    let rows = Rows(files);
    listing([("name", rows.text(|file| &file.path)), ("size", rows.number(|file| file.bytes))])
}
