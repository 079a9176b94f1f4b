//! Binds the ports, and puts the routes on each.

use std::sync::Arc;

use anyhow::Result;
use arrow_flight::flight_service_server::FlightServiceServer;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use snapflight_proto::v1::snapflight_service_server::SnapflightServiceServer;
use tonic::server::NamedService;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, HealthService};

use crate::api::Api;
use crate::config::Config;
use crate::edge::{Edge, Listener, Port, Tls, serve_http};
use crate::flight::{Flight, SelfFramed};
use crate::grpc::Grpc;
use crate::protocol::sizing::LARGEST_REQUEST;
use crate::web::{self, StatusPort};

/// HTTP/2's flow control and frames are far larger than its defaults, which would slow large requests.
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// The ports, bound but not yet served.
pub struct Listeners {
    pub grpc: Listener,
    pub push: Option<Listener>,
    pub status: Option<Listener>,
}

impl Listeners {
    pub async fn bind(config: &Config, tls: Option<&Arc<Tls>>) -> Result<Self> {
        let grpc = Listener::bind(&config.listen, Port::Grpc, config.exposure(), tls.cloned()).await?;
        let push = bind_if_set(config, Port::Push, tls).await?;
        let status = bind_if_set(config, Port::Status, tls).await?;
        if config.gate().authenticates() && tls.is_none() && !grpc.address.ip().is_loopback() {
            tracing::warn!("tokens and rows cross the network in the clear; give --tls-cert and --tls-key");
        }
        Ok(Self { grpc, push, status })
    }

    /// The line that tells where the server can be reached.
    pub fn ready_line(&self) -> String {
        let mut line = format!("snapflight is ready at {}", self.grpc.url());
        if let Some(push) = &self.push {
            line += &format!(", and takes events at {}/changes", push.url());
        }
        if let Some(status) = &self.status {
            line += &format!(", with its status at {}/", status.url());
        }
        line
    }
}

async fn bind_if_set(config: &Config, port: Port, tls: Option<&Arc<Tls>>) -> Result<Option<Listener>> {
    let Some(address) = config.address(port) else { return Ok(None) };
    Ok(Some(Listener::bind(address, port, config.exposure(), tls.cloned()).await?))
}

pub fn serve_status(listener: Listener, edge: Arc<Edge>, status: Arc<StatusPort>) -> BoxFuture<'static, ()> {
    serve_http(listener, edge, Arc::new(move |request| Arc::clone(&status).answer(request).boxed())).boxed()
}

pub fn serve_pushes(listener: Listener, edge: Arc<Edge>, api: Api) -> BoxFuture<'static, ()> {
    serve_http(listener, edge, Arc::new(move |request| web::push(api.clone(), request).boxed())).boxed()
}

/// Sets what gRPC's health check says of the server as a whole, and of each of its two services.
pub async fn report_health(health: &HealthReporter, status: ServingStatus) {
    for service in ["", SnapflightServiceServer::<Grpc>::NAME, FlightServiceServer::<Flight>::NAME] {
        health.set_service_status(service, status).await;
    }
}

/// Serves Flight, the typed API, health and reflection, until the server drains and its calls have ended.
pub fn serve_grpc(
    listener: Listener,
    edge: &Arc<Edge>,
    api: Api,
    health: HealthReporter,
) -> Result<BoxFuture<'static, Result<(), tonic::transport::Error>>> {
    let draining = api.draining.clone().cancelled_owned();
    let flight = FlightServiceServer::new(Flight::new(api.clone())).max_decoding_message_size(LARGEST_REQUEST);
    let typed = SnapflightServiceServer::new(Grpc::new(api)).max_decoding_message_size(LARGEST_REQUEST);
    let health = tonic_health::pb::health_server::HealthServer::new(HealthService::from_health_reporter(health));
    let serving = tonic::transport::Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_frame_size(FRAME_BYTES)
        .layer(edge.layer(Port::Grpc))
        .add_service(SelfFramed(flight))
        .add_service(typed)
        .add_service(health)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(listener.connections().map(Ok::<_, std::io::Error>), draining);
    Ok(serving.boxed())
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(snapflight_proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}
