//! Binds a port, and accepts its connections.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::server::TcpIncoming;

use super::connection::Connection;
use super::port::Port;
use super::tls::Tls;

const KEEPALIVE: Duration = Duration::from_secs(60);
const HANDSHAKES_AT_ONCE: usize = 4096;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

/// Which addresses the server may listen on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exposure {
    LoopbackOnly,
    Any,
}

pub struct Listener {
    socket: TcpListener,
    pub port: Port,
    pub address: SocketAddr,
    tls: Option<Arc<Tls>>,
}

impl Listener {
    /// The addresses that a port's setting names. It is an error if one is more exposed than is allowed.
    pub async fn resolve(given: &str, port: Port, exposure: Exposure) -> Result<Vec<SocketAddr>> {
        let flag = port.flag();
        let address = given.split_once("://").map_or(given, |(_scheme, rest)| rest);
        let found: Vec<SocketAddr> = tokio::net::lookup_host(address)
            .await
            .with_context(|| format!("cannot listen on {address:?}; set {flag} to a free HOST:PORT"))?
            .collect();
        let is_loopback = found.iter().all(|found| found.ip().to_canonical().is_loopback());
        ensure!(
            is_loopback || exposure == Exposure::Any,
            "{flag} {address} is beyond loopback, and there is no authentication; give --access, or --allow-unauthenticated"
        );
        Ok(found)
    }

    pub async fn bind(given: &str, port: Port, exposure: Exposure, tls: Option<Arc<Tls>>) -> Result<Self> {
        let addresses = Self::resolve(given, port, exposure).await?;
        let socket = TcpListener::bind(&addresses[..])
            .await
            .with_context(|| format!("cannot listen on {given:?}; set {} to a free HOST:PORT", port.flag()))?;
        Ok(Self { address: socket.local_addr()?, socket, port, tls })
    }

    pub fn url(&self) -> String {
        let scheme = match (self.port, &self.tls) {
            (Port::Grpc, None) => "grpc",
            (Port::Grpc, Some(_)) => "grpc+tls",
            (Port::Push | Port::Status, None) => "http",
            (Port::Push | Port::Status, Some(_)) => "https",
        };
        format!("{scheme}://{}", self.address)
    }

    /// The connections whose handshakes succeed. One that is slow or fails holds up no other.
    pub fn connections(self) -> BoxStream<'static, Connection> {
        let Self { socket, port, tls, .. } = self;
        let accepted = TcpIncoming::from(socket).with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE));
        accepted
            .map(move |socket| open(socket, port, tls.clone()))
            .buffer_unordered(HANDSHAKES_AT_ONCE)
            .filter_map(async |opened| opened.inspect_err(|error| tracing::debug!("a connection failed: {error}")).ok())
            .boxed()
    }
}

async fn open(accepted: io::Result<TcpStream>, port: Port, tls: Option<Arc<Tls>>) -> Result<Connection> {
    if accepted.is_err() {
        // File descriptors may have run out.
        tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
    }
    Connection::open(accepted?, tls.map(|tls| tls.acceptor(port))).await
}
