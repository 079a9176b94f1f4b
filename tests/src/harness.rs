//! Drives the engine and SQL for the tests, and turns their answers into text. Only `sql_files` goes around it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use futures::TryStreamExt;
use object_store::ObjectStore;
use snapflight_core::literal::{Literal, micros};
use snapflight_core::render::Renderer;
use snapflight_core::{Instant, Result};
use snapflight_engine::read::{Answer, Lookup, LookupRows, Receipt, Session};
use snapflight_engine::request::{Headers, LookupRequest, Operation, Request, SessionOptions};
use snapflight_engine::settings::{Settings, SourceSettings};
use snapflight_engine::{Batch, Clock, Delivery, Engine, Message, Progress};
use snapflight_sql::{Scheduler, Sql};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::model::Record;

const SOURCE: &str = SourceSettings::DEFAULT_NAME;
const PARTITION: &str = "main.shop.items+0";
const SQL_MEMORY_BYTES: u64 = 256 << 20;

/// The settings that tests vary, for a server with one source. `None` keeps the product's default.
#[derive(Default)]
pub struct Options {
    /// The state folder. With `state_store` it is only a name for messages.
    pub state: PathBuf,
    pub state_store: Option<Arc<dyn ObjectStore>>,
    pub exports: Option<PathBuf>,
    pub changes: Option<PathBuf>,
    pub cache_bytes: Option<u64>,
    pub index_bytes: Option<u64>,
    pub ticket_lifetime: Option<Duration>,
    pub clock: Option<watch::Receiver<Instant>>,
}

impl Options {
    fn into_settings(self) -> Settings {
        let url = |path: &Path| path.display().to_string();
        let mut source = SourceSettings::new(self.exports.as_deref().map(url), self.changes.as_deref().map(url));
        source.push = true;
        let mut settings = Settings::new(url(&self.state), vec![source]);
        settings.state_store = self.state_store;
        settings.memory.cache = self.cache_bytes.unwrap_or(settings.memory.cache);
        settings.memory.indexes = self.index_bytes.unwrap_or(settings.memory.indexes);
        settings.ticket_lifetime = self.ticket_lifetime.unwrap_or(settings.ticket_lifetime);
        settings.clock = self.clock.map_or(Clock::System, Clock::Set);
        settings
    }
}

/// An answer, read to its end.
pub struct Reply {
    pub columns: Vec<String>,
    pub rows: Vec<Record>,
    pub receipt: Receipt,
    /// Whether the receipt calls the answer complete.
    pub is_complete: bool,
    /// Whether any rows were looked for in a run of the version store.
    pub has_read_run: bool,
}

impl Reply {
    fn new(schema: &Schema, batches: &[RecordBatch], receipt: Receipt) -> Self {
        let columns: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
        let rows = batches.iter().flat_map(|batch| records(&columns, batch)).collect();
        Self { columns, rows, is_complete: receipt.complete, receipt, has_read_run: false }
    }

    fn with_statistics_of(self, session: &Session) -> Self {
        Self { has_read_run: session.statistics().runs_read.load(Ordering::Relaxed) > 0, ..self }
    }

    async fn collect(answer: Answer) -> Result<Self> {
        let batches: Vec<RecordBatch> = answer.batches.try_collect().await?;
        Ok(Self::new(&answer.schema, &batches, answer.receipt))
    }
}

fn records(names: &[String], batch: &RecordBatch) -> Vec<Record> {
    let mut records = vec![Record::new(); batch.num_rows()];
    for (name, column) in names.iter().zip(batch.columns()) {
        for (record, text) in records.iter_mut().zip(texts(column)) {
            record.extend(text.map(|text| (name.clone(), text)));
        }
    }
    records
}

/// A timestamp is printed as an [`Instant`] is, with no trailing zeros.
fn texts(column: &ArrayRef) -> Vec<Option<String>> {
    if let Ok(instants) = micros(column) {
        return instants.into_iter().map(|instant| Some(Instant(instant?).to_string())).collect();
    }
    let renderer = Renderer::new(column).unwrap();
    (0..column.len()).map(|row| renderer.text(row)).collect()
}

/// One row that a lookup asks for.
pub struct Probe {
    pub key: Vec<String>,
    pub at: Instant,
}

/// Whether a read may use the version store.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ThroughStore,
    AroundStore,
}

impl Way {
    /// Background work reads each base itself.
    fn headers(self) -> Headers {
        Headers { is_background: self == Self::AroundStore, ..Headers::default() }
    }
}

/// An engine with its SQL layer. It does no work in the background unless a test starts some.
pub struct Server {
    engine: Arc<Engine>,
    /// The SQL layer is built on first use, because that is slow in a debug build.
    sql: OnceLock<Arc<Sql>>,
}

impl Server {
    pub async fn open(options: Options) -> Result<Self> {
        Ok(Self { engine: Engine::open(options.into_settings()).await?, sql: OnceLock::new() })
    }

    /// Reads the change files and exports that have appeared.
    pub async fn sync(&self) -> Result<()> {
        self.engine.sync(&Progress::default()).await
    }

    /// Compacts segments, writes a checkpoint and cleans up, each if it is due.
    pub async fn maintain(&self) -> Result<()> {
        self.engine.maintain().await
    }

    /// Does one round of comparing the exports with the changes between them, and of building the version store.
    pub async fn verify(&self) -> Result<()> {
        self.engine.verify_new_exports().await
    }

    /// Pushes events. Success is the acknowledgement that they are durable.
    pub async fn push(&self, events: &[String]) -> Result<()> {
        let session = self.engine.pushing_session(&Headers::default()).await?;
        let message = Message { value: events.join("\n").into(), ..Message::default() };
        self.engine.intake().push(&session, None, message)?.await?;
        Ok(())
    }

    /// The offset at which a Kafka consumer would read on.
    pub fn next_offset(&self) -> u64 {
        self.engine.intake().consumer_position(SOURCE).unwrap().offsets.get(PARTITION).copied().unwrap_or(0)
    }

    /// Stores events as a Kafka consumer does, in one commit with the offset that follows them.
    pub async fn append(&self, first_offset: u64, events: &[String]) -> Result<()> {
        let message =
            |(event, offset): (&String, u64)| Message { offset, value: event.clone().into(), ..Message::default() };
        let messages = events.iter().zip(first_offset..).map(message).collect();
        let batch = Batch {
            deliveries: vec![Delivery { origin: PARTITION.into(), messages }],
            offsets: BTreeMap::from([(PARTITION.into(), first_offset + events.len() as u64)]),
            ..Batch::default()
        };
        self.engine.intake().append(SOURCE, &batch).await
    }

    /// Answers a request for snapshots, changes or history.
    pub async fn read(&self, request: &serde_json::Value) -> Result<Reply> {
        self.read_by(Way::ThroughStore, request).await
    }

    pub async fn read_by(&self, way: Way, request: &serde_json::Value) -> Result<Reply> {
        let request = parse(request)?;
        let session = self.engine.session(&request.options, &way.headers()).await?;
        Ok(Reply::collect(self.engine.answer(&session, &request.operation).await?).await?.with_statistics_of(&session))
    }

    pub async fn lookup(&self, way: Way, table: &str, probes: &[Probe]) -> Result<Reply> {
        let session = self.engine.session(&SessionOptions::default(), &way.headers()).await?;
        let lookup = Lookup::new(&session, &LookupRequest { table: table.into(), ..LookupRequest::default() }).await?;
        let literals = |probe: &Probe| probe.key.iter().cloned().map(Literal::Text).collect();
        let keys: Vec<Vec<Literal>> = probes.iter().map(literals).collect();
        let instants: Vec<Instant> = probes.iter().map(|probe| probe.at).collect();
        let LookupRows { batch, receipt } = lookup.answer_at(&lookup.key_columns(&keys)?, &instants).await?;
        Ok(Reply::new(&batch.schema(), &[batch], receipt).with_statistics_of(&session))
    }

    /// Answers a request that has `sql`.
    pub async fn execute(&self, request: &serde_json::Value) -> Result<Reply> {
        let request = parse(request)?;
        let Operation::Sql(sql) = &request.operation else { panic!("the request has no sql") };
        let headers = Headers::default();
        let session = self.engine.session(&request.options, &headers).await?;
        Reply::collect(self.sql().answer(&session, sql, &request.options, &headers).await?).await
    }

    pub fn start_scheduler(&self) -> JoinHandle<()> {
        let scheduler = Scheduler::new(Arc::clone(self.sql()), drop).unwrap();
        tokio::spawn(scheduler.run_tasks())
    }

    fn sql(&self) -> &Arc<Sql> {
        self.sql.get_or_init(|| Arc::new(Sql::new(Arc::clone(&self.engine), SQL_MEMORY_BYTES, Vec::new()).unwrap()))
    }
}

fn parse(request: &serde_json::Value) -> Result<Request> {
    Request::parse(request.to_string().as_bytes())
}
