//! An `ObjectStore` in memory whose requests fail, stall, land late, or crash the server that makes them.
//!
//! What is durable changes only with a request. A crash just before or just after each request therefore stands for a
//! crash at any await. Nothing here sleeps: a delay is counted in requests, or in turns of the runtime.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tokio::sync::watch;

use crate::seeds::Tally;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    /// The request is not applied, and returns an error.
    Failed,
    /// The request is applied, and returns an error.
    Unclear,
    /// The request is applied after so many turns that others overtake it.
    Slow,
    CrashBefore,
    CrashAfter,
    /// A PUT is applied, and the client sends it again because the response was lost.
    Repeated,
    /// A PUT returns an error, and lands later.
    TimedOut,
    /// The server crashes, and its PUT lands later.
    CrashInFlight,
}

const FAULTS_OF_ANY_REQUEST: &[Fault] =
    &[Fault::Failed, Fault::Unclear, Fault::Slow, Fault::CrashBefore, Fault::CrashAfter];
const FAULTS_OF_PUTS: &[Fault] = &[Fault::Repeated, Fault::TimedOut, Fault::CrashInFlight];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Put,
    List,
    Get,
    Delete,
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::List => "list",
            Self::Get => "get",
            Self::Delete => "delete",
        }
    }

    /// How often it meets a fault, relative to a PUT. Commits are read and deleted by the hundred.
    fn relative_fault_rate(self) -> f64 {
        match self {
            Self::Put => 1.0,
            Self::List => 0.05,
            Self::Get | Self::Delete => 0.005,
        }
    }
}

#[derive(Clone)]
struct Put {
    path: Path,
    payload: PutPayload,
    options: PutOptions,
}

impl Put {
    fn apply(&self, objects: &InMemory) -> Result<PutResult> {
        let put = objects.put_opts(&self.path, self.payload.clone(), self.options.clone());
        put.now_or_never().expect("a store in memory never waits")
    }
}

/// A PUT that its sender has given up on, and that is still on its way.
struct LatePut {
    put: Put,
    /// It lands just before the request with this number.
    due: u64,
}

/// The storage service, which outlives the servers that use it.
pub struct Bucket {
    objects: Arc<InMemory>,
    random: StdRng,
    /// The share of PUTs that meet a fault.
    fault_rate: f64,
    requests: u64,
    late_puts: Vec<LatePut>,
    /// What has happened, for the report of a failed seed.
    pub journal: Vec<String>,
    pub tally: Tally,
}

impl Bucket {
    pub fn new(objects: Arc<InMemory>, fault_rate: f64, random: StdRng) -> Self {
        Self {
            objects,
            random,
            fault_rate,
            requests: 0,
            late_puts: Vec::new(),
            journal: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// Lets every later request succeed. The PUTs that are on their way still land.
    pub fn stop_faults(&mut self) {
        self.fault_rate = 0.0;
    }

    pub fn land_all_late_puts(&mut self) {
        self.land_puts_due_by(u64::MAX);
    }

    fn land_puts_due_by(&mut self, request: u64) {
        for late in self.late_puts.extract_if(.., |late| late.due <= request) {
            let outcome = if late.put.apply(&self.objects).is_ok() { "landed" } else { "found its name taken" };
            self.journal.push(format!("  late put {}: {outcome}", late.put.path));
            self.tally.count(format!("late put: {outcome}"));
        }
    }

    /// Delays range from the next request to past a restart and a whole cleanup.
    fn land_later(&mut self, put: Put) {
        let longest_delay = *[4, 40, 400, 4000].choose(&mut self.random).unwrap();
        let due = self.requests + self.random.random_range(1..=longest_delay);
        self.late_puts.push(LatePut { put, due });
    }

    /// Counts a request, and decides which fault it meets.
    fn admit(&mut self, verb: Verb, path: &Path) -> Option<Fault> {
        self.requests += 1;
        self.land_puts_due_by(self.requests);
        if !self.random.random_bool(self.fault_rate * verb.relative_fault_rate()) {
            return None;
        }
        let own_faults = if verb == Verb::Put { FAULTS_OF_PUTS } else { &[] };
        let fault = *[FAULTS_OF_ANY_REQUEST, own_faults].concat().choose(&mut self.random).unwrap();
        self.journal.push(format!("  {} {path}: {fault:?}", verb.name()));
        self.tally.count(format!("{}: {fault:?}", verb.name()));
        Some(fault)
    }

    /// Notes a write by the folder that it went to, such as `commits`.
    fn count_write(&mut self, what: &str, path: &Path) {
        let folder = path.as_ref().rsplit('/').nth(1).unwrap_or_default();
        self.tally.count(format!("{what} {folder}"));
    }
}

/// One server's connection to a bucket. Once the server has crashed, none of its requests is applied or returns.
#[derive(Clone)]
pub struct FaultyStore {
    bucket: Arc<Mutex<Bucket>>,
    objects: Arc<InMemory>,
    has_crashed: watch::Sender<bool>,
}

impl FaultyStore {
    pub fn connect(bucket: &Arc<Mutex<Bucket>>) -> Self {
        let objects = Arc::clone(&bucket.lock().objects);
        Self { bucket: Arc::clone(bucket), objects, has_crashed: watch::Sender::new(false) }
    }

    /// Runs the server's work. If the server crashes first, the work is dropped where it stands, and this gives `None`.
    pub async fn until_crash<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut has_crashed = self.has_crashed.subscribe();
        tokio::select! {
            biased;
            _ = has_crashed.wait_for(|has_crashed| *has_crashed) => None,
            outcome = work => Some(outcome),
        }
    }

    async fn crash<T>(&self) -> T {
        self.has_crashed.send_replace(true);
        std::future::pending().await
    }

    /// Lets other work go on for some turns of the runtime. It never returns to a server that has crashed.
    async fn wait(&self, turns: u32) {
        for _ in 0..turns {
            tokio::task::yield_now().await;
        }
        if *self.has_crashed.borrow() {
            std::future::pending().await
        }
    }

    async fn admit(&self, verb: Verb, path: &Path) -> Option<Fault> {
        self.wait(1).await;
        self.bucket.lock().admit(verb, path)
    }

    /// Carries out a request under one of [`FAULTS_OF_ANY_REQUEST`], or under none.
    async fn perform<T: Send>(&self, fault: Option<Fault>, request: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(fault) = fault else { return request.await };
        match fault {
            Fault::Failed => Err(injected(fault)),
            Fault::Unclear => {
                request.await.ok();
                Err(injected(fault))
            }
            Fault::Slow => {
                let turns = self.bucket.lock().random.random_range(1..300);
                self.wait(turns).await;
                request.await
            }
            Fault::CrashBefore => self.crash().await,
            Fault::CrashAfter => {
                request.await.ok();
                self.crash().await
            }
            Fault::Repeated | Fault::TimedOut | Fault::CrashInFlight => panic!("only a PUT can be {fault:?}"),
        }
    }

    async fn list_all(self, prefix: Path) -> Result<Vec<ObjectMeta>> {
        let fault = self.admit(Verb::List, &prefix).await;
        self.perform(fault, async { self.objects.list(Some(&prefix)).try_collect().await }).await
    }

    async fn delete_one(self, path: Path) -> Result<Path> {
        let fault = self.admit(Verb::Delete, &path).await;
        self.perform(fault, self.objects.delete(&path)).await?;
        self.bucket.lock().count_write("delete from", &path);
        Ok(path)
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let put = Put { path: path.clone(), payload, options };
        let result = match self.admit(Verb::Put, path).await {
            Some(Fault::Repeated) => {
                put.apply(&self.objects).ok();
                put.apply(&self.objects)
            }
            Some(Fault::TimedOut) => {
                self.bucket.lock().land_later(put);
                Err(injected(Fault::TimedOut))
            }
            Some(Fault::CrashInFlight) => {
                self.bucket.lock().land_later(put);
                self.crash().await
            }
            fault => self.perform(fault, async { put.apply(&self.objects) }).await,
        }?;
        self.bucket.lock().count_write("put into", path);
        Ok(result)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let fault = self.admit(Verb::Get, path).await;
        self.perform(fault, self.objects.get_opts(path, options)).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let listing = self.clone().list_all(prefix.cloned().unwrap_or_default());
        stream::once(listing).map_ok(|files| stream::iter(files).map(Ok)).try_flatten().boxed()
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        paths.and_then(move |path| store.clone().delete_one(path)).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let fault = self.admit(Verb::List, &prefix.cloned().unwrap_or_default()).await;
        self.perform(fault, self.objects.list_with_delimiter(prefix)).await
    }

    async fn put_multipart_opts(&self, _: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        panic!("the engine has begun to upload in parts, which needs faults of its own")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("the engine has begun to copy objects, which needs faults of its own")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("FaultyStore")
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

fn injected(fault: Fault) -> Error {
    Error::Generic { store: "FaultyStore", source: format!("injected fault: {fault:?}").into() }
}
