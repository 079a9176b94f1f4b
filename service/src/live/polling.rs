//! The loops that poll the inputs, maintain the log, run the pipes, and watch the edge. None of them ends.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use snapflight_core::Result;
use snapflight_core::position::Sequence;
use snapflight_engine::request::{Headers, SessionOptions};
use snapflight_engine::{Engine, Progress};
use snapflight_sql::Scheduler;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::api::Api;
use crate::edge::{Edge, SweepConditions, Tls};
use crate::support::failure_log::FailureLog;

const LONGEST_MAINTENANCE_PAUSE: Duration = Duration::from_secs(2);
/// Maintenance runs at least this often, as old versions expire even if nothing is committed.
const LONGEST_IDLE: Duration = Duration::from_secs(600);
const EDGE_PAUSE: Duration = Duration::from_millis(500);

/// Polls the inputs. A large lake is listed less often, so that looking for nothing takes a tenth of the time at most.
pub async fn poll_inputs(engine: Arc<Engine>, interval: Duration) {
    let mut failures = FailureLog::new("reading the inputs");
    let mut pause = interval;
    loop {
        sleep(pause).await;
        let began = Instant::now();
        let progress = Progress::default();
        let outcome = engine.sync(&progress).await;
        failures.note(&outcome);
        let (_, bytes_found) = progress.done_and_total();
        let found_nothing = outcome.is_ok() && bytes_found == 0;
        pause = if found_nothing { interval.max(began.elapsed() * 10) } else { interval };
    }
}

/// Work that is due whenever a log has changed.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Maintenance {
    /// Compaction and cleanup.
    #[strum(serialize = "the log's maintenance")]
    Log,
    #[strum(serialize = "verifying")]
    Verification,
    #[strum(serialize = "loading the hot tier")]
    HotTier,
}

impl Maintenance {
    /// Whether a read can make the work due too. A table is verified once it has been read.
    fn follows_reads(self) -> bool {
        matches!(self, Self::Verification)
    }

    /// Verification gives way to readers by itself, and goes straight on with a backlog in the time that they leave.
    fn pause_after(self, work: Duration, interval: Duration) -> Duration {
        let pause = interval.min(LONGEST_MAINTENANCE_PAUSE);
        match self {
            Self::Verification if work > LONGEST_MAINTENANCE_PAUSE => Duration::ZERO,
            Self::Verification => pause,
            Self::Log | Self::HotTier => pause.max(work * 3),
        }
    }

    fn run(self, engine: &Engine) -> BoxFuture<'_, Result<()>> {
        match self {
            Self::Log => engine.maintain(),
            Self::Verification => engine.verify_new_exports(),
            Self::HotTier => Box::pin(engine.hot_tier().refresh()),
        }
    }
}

/// The last run of some maintenance, if it succeeded.
struct LastRun {
    log_versions: Result<BTreeMap<String, Sequence>>,
    began: Instant,
}

/// Does some maintenance after a log has changed. All but verification takes a quarter of the time at most.
pub async fn maintain(engine: Arc<Engine>, interval: Duration, maintenance: Maintenance) {
    let mut failures = FailureLog::new(maintenance.into());
    let mut last_run: Option<LastRun> = None;
    loop {
        let began = Instant::now();
        let log_versions =
            engine.session(&SessionOptions::default(), &Headers::default()).await.map(|session| session.log_versions());
        let is_due = maintenance.follows_reads()
            || last_run
                .as_ref()
                .is_none_or(|last| last.log_versions != log_versions || began - last.began > LONGEST_IDLE);
        if is_due {
            let outcome = maintenance.run(&engine).await;
            failures.note(&outcome);
            last_run = outcome.is_ok().then_some(LastRun { log_versions, began });
        }
        sleep(maintenance.pause_after(began.elapsed(), interval)).await;
    }
}

/// Lists the pipes' folders after each `interval`, for a quarter of the time at most, or when `new_files` says to.
pub async fn run_pipes(scheduler: Arc<Scheduler>, interval: Duration, new_files: Arc<Notify>) {
    let mut failures = FailureLog::new("running the pipes");
    loop {
        let began = Instant::now();
        let has_more = scheduler.run_pipes().await;
        if has_more == Ok(true) {
            continue;
        }
        failures.note(&has_more);
        timeout(interval.max(began.elapsed() * 3), new_files.notified()).await.ok();
    }
}

/// Reads the TLS and access files again when they change, and aborts the answers that may not go on. `api` is empty
/// while the server starts.
pub async fn watch_edge(edge: Arc<Edge>, tls: Option<Arc<Tls>>, api: Arc<OnceLock<Api>>) {
    let mut tls_failures = FailureLog::new("reading the TLS files");
    let mut access_failures = FailureLog::new("reading the access file");
    loop {
        sleep(EDGE_PAUSE).await;
        if let Some(tls) = &tls {
            tls_failures.note(&tls.reload());
        }
        let reloaded = edge.gate.reload();
        access_failures.note(&reloaded);
        let has_access_file_changed = reloaded.unwrap_or(false);
        if has_access_file_changed {
            tracing::info!("the access file was read again");
        }
        let is_short_of_memory = api.get().is_some_and(|api| api.engine.is_short_of_memory());
        edge.sweep(SweepConditions { is_short_of_memory, has_access_file_changed }).await;
    }
}
