//! Runs the `sqllogictest` files of `tests/sql`, each on a new engine. The README there says what a file can do.

mod shop;
mod staff;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use futures::TryStreamExt;
use serde_json::{Map, Value, json};
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::read::Answer;
use snapflight_engine::request::{Headers, Operation, Request};
use snapflight_engine::settings::{Settings, SourceSettings};
use snapflight_engine::{Clock, Engine, Progress};
use snapflight_sql::{Scheduler, Sql};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Record, Runner, strict_column_validator};
use tempfile::TempDir;
use tokio::sync::watch;

const START: &str = "2025-10-04 00:00";
const SQL_MEMORY_BYTES: u64 = 256 << 20;
/// This text in a statement stands for the one folder in which stages may lie.
const STAGE_FOLDER: &str = "<files>";

/// What `snapflight serve` runs, without the network and on a clock that is set.
struct Server {
    folder: TempDir,
    time: watch::Sender<Instant>,
    engine: Arc<Engine>,
    sql: Arc<Sql>,
    scheduler: Arc<Scheduler>,
}

impl Server {
    async fn start(file: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let new_folder = |name: &str| {
            fs::create_dir(folder.path().join(name)).unwrap();
            folder.path().join(name).display().to_string()
        };
        let source = SourceSettings::new(Some(new_folder("exports")), Some(new_folder("changes")));
        let (time, clock) = watch::channel(shop::instant(START));
        let settings = Settings {
            clock: Clock::Set(clock),
            stage_locations: vec![new_folder("files")],
            ..Settings::new(new_folder("state"), vec![source])
        };
        let has_staff = file.file_name().unwrap().to_string_lossy().starts_with("mysql_");
        shop::write_start(folder.path(), has_staff);
        let engine = Engine::open(settings).await.unwrap();
        let sql = Arc::new(Sql::new(Arc::clone(&engine), SQL_MEMORY_BYTES, Vec::new()).unwrap());
        let scheduler = Scheduler::new(Arc::clone(&sql), drop).unwrap();
        let server = Self { folder, time, engine, sql, scheduler };
        server.poll().await;
        server
    }

    /// Takes in the shop's changes up to the present, and lets the pipes load what they find.
    async fn poll(&self) {
        shop::write_changes(self.folder.path(), *self.time.borrow());
        self.engine.sync(&Progress::default()).await.unwrap();
        while self.scheduler.run_pipes().await.unwrap() {}
    }

    async fn let_pass(&self, duration: Duration) {
        self.time.send_modify(|now| *now = now.plus(duration.as_micros().try_into().unwrap()));
        self.poll().await;
    }

    async fn answer(&self, request: &Value) -> Result<Answer> {
        let request = Request::parse(request.to_string().as_bytes())?;
        let Operation::Sql(statements) = &request.operation else { panic!("{request:?} is not SQL") };
        let headers = Headers::default();
        let session = self.engine.session(&request.options, &headers).await?;
        self.sql.answer(&session, statements, &request.options, &headers).await
    }

    fn stage_folder(&self) -> PathBuf {
        self.folder.path().join("files")
    }

    fn write_file(&self, name: &str, content: &str) {
        let path = self.stage_folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
}

/// One client. It keeps a transaction open from one statement to the next, as `snapflight sql` does.
struct Connection {
    server: Arc<Server>,
    transaction: Option<String>,
}

impl Connection {
    fn request_for(&self, text: &str) -> Value {
        let sql = text.replace(STAGE_FOLDER, &self.server.stage_folder().display().to_string());
        let mut request = json!({"sql": sql, "transaction": self.transaction.as_deref().unwrap_or_default()});
        if let Some(directive) = Directive::parse(text, "request") {
            for (field, value) in serde_json::from_str::<Map<_, _>>(directive.argument).unwrap() {
                request[field] = value;
            }
        }
        request
    }

    async fn query(&mut self, text: &str) -> Result<DBOutput<DefaultColumnType>> {
        let answer = self.server.answer(&self.request_for(text)).await.inspect_err(|error| {
            // Any other error leaves the transaction open.
            if error.kind == ErrorKind::Conflict {
                self.transaction = None;
            }
        })?;
        self.transaction = answer.receipt.transaction;
        let types = answer.schema.fields().iter().map(|field| column_type(field.data_type())).collect();
        let batches: Vec<RecordBatch> = answer.batches.try_collect().await?;
        Ok(DBOutput::Rows { types, rows: batches.iter().flat_map(printed_rows).collect() })
    }
}

#[async_trait::async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, text: &str) -> Result<DBOutput<DefaultColumnType>> {
        if let Some(directive) = Directive::parse(text, "file") {
            self.server.write_file(directive.argument, directive.body);
            return Ok(DBOutput::StatementComplete(0));
        }
        // A client sees the kind of an error ahead of its message.
        self.query(text).await.map_err(|error| {
            let kind = error.kind.name();
            error.within(kind)
        })
    }

    async fn shutdown(&mut self) {}

    /// Waits in real time between the tries of a `retry`, so that tasks can run.
    async fn sleep(duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

/// A record whose first line is `-- name: argument`.
struct Directive<'a> {
    argument: &'a str,
    body: &'a str,
}

impl<'a> Directive<'a> {
    fn parse(text: &'a str, name: &str) -> Option<Self> {
        let (argument, body) = text.strip_prefix(&format!("-- {name}: "))?.split_once('\n')?;
        Some(Self { argument, body })
    }
}

fn column_type(data_type: &DataType) -> DefaultColumnType {
    if data_type.is_integer() {
        DefaultColumnType::Integer
    } else if data_type.is_numeric() {
        DefaultColumnType::FloatingPoint
    } else {
        DefaultColumnType::Text
    }
}

fn printed_value(column: &Renderer<'_>, row: usize) -> String {
    match column.text(row) {
        None => "NULL".to_owned(),
        Some(text) if text.is_empty() => "(empty)".to_owned(),
        Some(text) => text,
    }
}

fn printed_rows(batch: &RecordBatch) -> Vec<Vec<String>> {
    let columns = Renderer::all(batch.columns()).unwrap();
    (0..batch.num_rows()).map(|row| columns.iter().map(|column| printed_value(column, row)).collect()).collect()
}

/// Runs every record of a file, also after one has failed, and describes each failure.
async fn failures_of(file: &Path) -> Vec<String> {
    let server = Arc::new(Server::start(file).await);
    let tasks = tokio::spawn(Arc::clone(&server.scheduler).run_tasks());
    let mut runner =
        Runner::new(|| std::future::ready(Ok(Connection { server: Arc::clone(&server), transaction: None })));
    runner.with_column_validator(strict_column_validator);
    let mut failures = Vec::new();
    for record in sqllogictest::parse_file(file).unwrap() {
        if let Record::Sleep { duration, .. } = record {
            server.let_pass(duration).await;
        } else if let Err(failure) = runner.run_async(record).await {
            failures.push(failure.to_string());
        }
    }
    tasks.abort();
    failures
}

/// The files whose names contain `SNAPFLIGHT_SQL_FILES`, or all of them if that is not set.
fn chosen_files() -> Vec<PathBuf> {
    let wanted = std::env::var("SNAPFLIGHT_SQL_FILES").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql");
    let mut files = Vec::new();
    for entry in fs::read_dir(&folder).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.ends_with(".slt") && name.contains(&wanted) {
            files.push(folder.join(name));
        }
    }
    files.sort();
    files
}

#[tokio::test]
async fn every_statement_gives_the_answer_in_its_file() {
    let files = chosen_files();
    assert!(!files.is_empty(), "no file in tests/sql matches SNAPFLIGHT_SQL_FILES");
    let mut failures = Vec::new();
    for file in &files {
        failures.extend(failures_of(file).await);
    }
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}
