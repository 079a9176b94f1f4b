//! Starts the engine and the listener, follows the inputs, and stops on a signal.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arrow_flight::flight_service_server::FlightServiceServer;
use snapflight_engine::{Engine, Progress};
use snapflight_proto::v1::snapflight_service_server::SnapflightServiceServer;
use snapflight_sql::Sql;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;

use crate::api::Api;
use crate::cli::progress;
use crate::config::Config;
use crate::flight::{Flight, SelfFramed};
use crate::grpc::Grpc;

const LARGEST_REQUEST: usize = 256 << 20;
const DRAIN: Duration = Duration::from_secs(10);
const KEEPALIVE: Option<Duration> = Some(Duration::from_secs(60));

pub struct Server {
    api: Api,
    listener: TcpListener,
    poll_interval: Duration,
}

impl Server {
    /// Returns when the files present now can be queried.
    pub async fn start(config: Config) -> Result<Self> {
        let address = config.listen.trim_start_matches("grpc://");
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address:?}; set --listen to a free HOST:PORT"))?;
        let sql = Arc::new(Sql::new(config.engine.memory.queries)?);
        let (engine, read) = (Engine::open(config.engine).await?, Progress::default());
        progress::while_reading(&read, engine.sync(&read)).await?;
        Ok(Self { api: Api { engine, sql }, listener, poll_interval: config.poll_interval })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Serves until SIGINT or SIGTERM, then gives running requests a little time to end. `ready` is called once
    /// those signals are heeded.
    pub async fn run(self, ready: impl FnOnce() -> Result<()>) -> Result<()> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_serving::<SnapflightServiceServer<Grpc>>().await;
        reporter.set_serving::<FlightServiceServer<Flight>>().await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(snapflight_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let serving = tonic::transport::Server::builder()
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(16 << 20)
            .max_frame_size(1 << 20)
            .add_service(SelfFramed(
                FlightServiceServer::new(Flight(self.api.clone())).max_decoding_message_size(LARGEST_REQUEST),
            ))
            .add_service(
                SnapflightServiceServer::new(Grpc(self.api.clone())).max_decoding_message_size(LARGEST_REQUEST),
            )
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .serve_with_incoming_shutdown(
                TcpIncoming::from(self.listener).with_nodelay(Some(true)).with_keepalive(KEEPALIVE),
                async {
                    stopped.await.ok();
                },
            );
        let (mut serving, signal) = (tokio::spawn(serving), stop_signal()?);
        let following = tokio::spawn(follow(self.api.engine, self.poll_interval));
        ready()?;
        tokio::select! {
            ended = &mut serving => return Ok(ended??),
            () = signal => {}
        }
        following.abort();
        reporter.set_service_status("", tonic_health::ServingStatus::NotServing).await;
        drop(stop);
        if tokio::time::timeout(DRAIN, serving).await.is_err() {
            tracing::warn!("stopping with requests still running");
        }
        Ok(())
    }
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { tokio::signal::ctrl_c().await.unwrap_or_default() })
}

/// Polls the inputs. A large lake is listed less often, so that looking for nothing takes a tenth of the time at most.
async fn follow(engine: Arc<Engine>, interval: Duration) {
    let (mut pause, mut last_failure) = (interval, None);
    loop {
        let refreshed = engine.refresh_hot().await;
        tokio::time::sleep(pause).await;
        let (began, read) = (tokio::time::Instant::now(), Progress::default());
        let failure = engine.sync(&read).await.and(refreshed).err();
        pause = if read.done_and_total().1 == 0 && failure.is_none() {
            interval.max(began.elapsed() * 10)
        } else {
            interval
        };
        if let Some(failure) = failure.as_ref().filter(|_| failure != last_failure) {
            tracing::warn!("the inputs cannot be read, and will be tried again: {failure}");
        }
        last_failure = failure;
    }
}
