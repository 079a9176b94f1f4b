//! The order in which a server starts, serves and stops.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::BoxFuture;
use snapflight_core::ErrorKind;
use snapflight_engine::request::{Headers, SessionOptions};
use snapflight_engine::{Engine, Progress};
use snapflight_sql::Sql;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::ports::{self, Listeners};
use super::signal::stop_signal;
use super::writer::Writer;
use crate::api::Api;
use crate::config::{Config, Drain};
use crate::edge::{Edge, Gate, Listener, Tls};
use crate::live::Mysql;
use crate::live::polling::{self, Maintenance};
use crate::observe::{Recorder, Traces};
use crate::support::progress;
use crate::web::StatusPort;

/// A server that has started, and does not yet take gRPC calls.
pub struct Server {
    api: Api,
    edge: Arc<Edge>,
    status_port: Arc<StatusPort>,
    listener: Listener,
    ready_line: String,
    drain: Drain,
    stop_signal: BoxFuture<'static, ()>,
    /// The tasks that stop when the drain begins. Dropping a set stops its tasks.
    until_drain: JoinSet<()>,
    /// The tasks that go on until the last call has ended.
    until_exit: JoinSet<()>,
}

impl Server {
    /// Returns when the files present now, and what MySQL has now, can be queried. The status port answers from before then.
    pub async fn start(mut config: Config) -> Result<Self> {
        config.read_connectors().boxed_local().await?;
        let mut stop_signal = stop_signal()?;
        let tls = config.tls.clone().map(Tls::open).transpose()?;
        let writer = Writer::new(&config)?;
        let gate = Gate::open(config.gate())?;
        let listeners = Listeners::bind(&config, tls.as_ref()).await?;
        let ready_line = listeners.ready_line();

        let traces = config.otlp_endpoint.as_deref().map(Traces::new).transpose()?;
        let recorder = Recorder::new(config.access_log(), traces)?;
        let edge = Edge::new(gate, config.limits, Arc::clone(&recorder));
        let api_once_synced = Arc::new(OnceLock::new());
        let status_port = StatusPort::new(Arc::clone(&recorder), Arc::clone(&api_once_synced));
        let mut until_exit = JoinSet::new();
        until_exit.spawn(polling::watch_edge(Arc::clone(&edge), tls, Arc::clone(&api_once_synced)).boxed());
        if let Some(listener) = listeners.status {
            until_exit.spawn(ports::serve_status(listener, Arc::clone(&edge), Arc::clone(&status_port)));
        }

        let (engine, sql) = tokio::select! {
            opened = open_and_sync(&config).boxed_local() => opened?,
            () = &mut stop_signal => bail!("stopped before it was ready"),
        };
        let mut until_drain = JoinSet::new();
        tokio::select! {
            started = follow_mysql(&config, &engine, &mut until_drain).boxed_local() => started?,
            () = &mut stop_signal => bail!("stopped before it was ready"),
        }
        let api = Api::new(engine, Arc::clone(&sql), config.sql_timeout);
        api_once_synced.get_or_init(|| api.clone());

        let interval = config.poll_interval;
        until_drain.spawn(polling::poll_inputs(Arc::clone(&api.engine), interval).boxed());
        until_drain.spawn(polling::maintain(Arc::clone(&api.engine), interval, Maintenance::HotTier).boxed());
        if !config.engine.is_reader {
            writer.start(&mut until_drain, &api.engine, sql, &config, &recorder)?;
        }
        if let Some(listener) = listeners.push {
            until_drain.spawn(ports::serve_pushes(listener, Arc::clone(&edge), api.clone()));
        }
        let listener = listeners.grpc;
        let drain = config.drain;
        Ok(Self { api, edge, status_port, listener, ready_line, drain, stop_signal, until_drain, until_exit })
    }

    /// The address of the gRPC port.
    pub fn address(&self) -> SocketAddr {
        self.listener.address
    }

    /// A line that gives the URL of each port.
    pub fn ready_line(&self) -> &str {
        &self.ready_line
    }

    /// Prints `announcement` once calls are taken, and serves until SIGINT or SIGTERM. The server then says that it is
    /// not ready, stops taking calls, and gives those that are running a little time to end.
    pub async fn run(self, announcement: &str) -> Result<()> {
        let health = HealthReporter::new();
        ports::report_health(&health, ServingStatus::Serving).await;
        let mut serving = tokio::spawn(ports::serve_grpc(self.listener, &self.edge, self.api.clone(), health.clone())?);
        self.status_port.set_ready(true);
        writeln!(std::io::stdout(), "{announcement}")?;
        tokio::select! {
            ended = &mut serving => return Ok(ended??),
            () = self.stop_signal => {}
        }

        self.status_port.set_ready(false);
        ports::report_health(&health, ServingStatus::NotServing).await;
        tokio::time::sleep(self.drain.delay).await;
        drop(self.until_drain);
        self.api.draining.cancel();
        let closing = self.api.engine.intake().close_spools();
        let (served, closed) = tokio::join!(timeout(self.drain.timeout, serving), timeout(self.drain.timeout, closing));
        if served.is_err() {
            tracing::warn!("stopping with requests still running");
        }
        if !matches!(closed, Ok(Ok(()))) {
            tracing::warn!("stopping with events in push_spool; start again with the same folder");
        }
        if let Some(traces) = &self.edge.recorder.traces {
            traces.shut_down().await;
        }
        drop(self.until_exit);
        Ok(())
    }
}

async fn open_and_sync(config: &Config) -> Result<(Arc<Engine>, Arc<Sql>)> {
    let engine = Engine::open(config.engine.clone()).await?;
    let sql = Arc::new(Sql::new(Arc::clone(&engine), config.engine.memory.queries, config.warehouses.clone())?);
    let progress = Progress::default();
    let synced = progress::while_reading(&progress, engine.sync(&progress)).await;
    serve_in_spite_of_outage(&engine, synced).await?;
    Ok((engine, sql))
}

/// Catches up with each source's MySQL, and leaves a task that follows it.
async fn follow_mysql(config: &Config, engine: &Arc<Engine>, tasks: &mut JoinSet<()>) -> Result<()> {
    for source in config.engine.sources.iter().filter(|_| !config.engine.is_reader) {
        let Some(settings) = &source.mysql else { continue };
        tracing::info!("following {}, and keeping its past in {}", settings.address, config.engine.state);
        let mut mysql = Mysql::new(Arc::clone(engine), source.name.clone(), config.poll_interval);
        serve_in_spite_of_outage(engine, mysql.catch_up().await).await?;
        tasks.spawn(mysql.follow().boxed());
    }
    Ok(())
}

/// Reads need no input, so a log that has anything is served while its inputs are tried again.
async fn serve_in_spite_of_outage(engine: &Engine, caught_up: snapflight_core::Result<()>) -> Result<()> {
    let Err(error) = caught_up else { return Ok(()) };
    let can_serve = error.kind == ErrorKind::Unavailable && has_commits(engine).await?;
    if !can_serve {
        return Err(error.into());
    }
    tracing::warn!("serving the log as it is, as the inputs could not be added to it: {error}");
    Ok(())
}

async fn has_commits(engine: &Engine) -> Result<bool> {
    let session = engine.session(&SessionOptions::default(), &Headers::default()).await?;
    Ok(session.log_versions().values().any(|version| version.0 > 0))
}
