//! An accepted connection, with or without TLS, and who is at its other end.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tonic::transport::server::Connected;

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

/// The other end of a connection. Each of its requests has this as an extension.
#[derive(Clone, Default)]
pub struct Peer {
    pub address: Option<SocketAddr>,
    /// The DNS names and URIs of the peer's certificate, if it has shown one that the client CA signed.
    pub names: Option<Arc<[String]>>,
}

impl Peer {
    pub fn first_name(&self) -> Option<String> {
        self.names.as_ref()?.first().cloned()
    }
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub struct Connection {
    socket: Box<dyn Socket>,
    pub peer: Peer,
}

impl Connection {
    /// Does the TLS handshake, if there is an acceptor.
    pub async fn open(socket: TcpStream, acceptor: Option<TlsAcceptor>) -> Result<Self> {
        let address = socket.peer_addr().ok();
        let Some(acceptor) = acceptor else {
            return Ok(Self { socket: Box::new(socket), peer: Peer { address, names: None } });
        };
        let socket = tokio::time::timeout(LONGEST_HANDSHAKE, acceptor.accept(socket)).await??;
        let (_, session) = socket.get_ref();
        let certificate = session.peer_certificates().and_then(|chain| chain.first());
        let names = certificate.map(names_in).transpose()?;
        Ok(Self { socket: Box::new(socket), peer: Peer { address, names } })
    }
}

fn names_in(certificate: &CertificateDer<'_>) -> Result<Arc<[String]>> {
    let certificate = webpki::EndEntityCert::try_from(certificate)?;
    Ok(certificate.valid_dns_names().chain(certificate.valid_uri_names()).map(str::to_owned).collect())
}

impl Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
