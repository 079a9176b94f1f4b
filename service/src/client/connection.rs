//! The flags that say where the server is, and the channel that they open.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use hyper_util::rt::TokioIo;
use snapflight_core::Instant;
use snapflight_core::instant::parse_zone;
use snapflight_engine::request::Moment;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use tonic::transport::{Channel, Endpoint};

use crate::support::pem;

const TLS_SCHEME: &str = "grpc+tls://";
const SCHEMES: [&str; 4] = ["grpc://", TLS_SCHEME, "grpc+tcp://", "http://"];
const DEFAULT_TLS_PORT: u16 = 443;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Where the server is, and what holds for every request to it.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The address that `serve` or `demo` printed
    #[arg(long, env = "SNAPFLIGHT_SERVER", value_name = "URL", default_value = "grpc://127.0.0.1:8815", global = true)]
    pub server: String,
    /// A bearer token. Prefer the variable, as other users can see a flag
    #[arg(long, env = "SNAPFLIGHT_TOKEN", hide_env_values = true, global = true)]
    pub token: Option<String>,
    /// For grpc+tls://, the PEM certificates to trust [default: the system's]
    #[arg(long, env = "SNAPFLIGHT_TLS_CA", value_name = "FILE", global = true)]
    pub tls_ca: Option<PathBuf>,
    /// For grpc+tls://, a PEM certificate to show
    #[arg(long, env = "SNAPFLIGHT_TLS_CLIENT_CERT", value_name = "FILE", global = true)]
    pub tls_client_cert: Option<PathBuf>,
    /// Its PEM key
    #[arg(long, env = "SNAPFLIGHT_TLS_CLIENT_KEY", value_name = "FILE", global = true)]
    pub tls_client_key: Option<PathBuf>,
    /// Read the log as it was when this pin was made
    #[arg(long, env = "SNAPFLIGHT_PIN", value_name = "NAME", global = true)]
    pub pin: Option<String>,
    /// Refuse to read anything after this instant, or from a transaction on: 'before transaction ID'
    #[arg(long, env = "SNAPFLIGHT_CEILING", value_name = "INSTANT", global = true)]
    pub ceiling: Option<String>,
    /// For instants with no offset [default: the server's], and to show times in [default: UTC]
    #[arg(long, env = "SNAPFLIGHT_TIME_ZONE", value_name = "ZONE", allow_hyphen_values = true, global = true)]
    pub time_zone: Option<String>,
    /// For table names with no database
    #[arg(long, env = "SNAPFLIGHT_DATABASE", value_name = "NAME", global = true)]
    pub database: Option<String>,
    /// Refuse an answer that would be flagged incomplete
    #[arg(long, global = true)]
    pub require_complete: bool,
}

impl Connection {
    pub(super) async fn open_channel(&self) -> Result<Channel> {
        let endpoint = self.endpoint()?;
        let channel = match self.tls_connector()? {
            Some(tls) => {
                endpoint.connect_with_connector(tower::service_fn(move |uri| connect_tls(tls.clone(), uri))).await
            }
            None => endpoint.connect().await,
        };
        channel.map_err(|error| {
            let server = &self.server;
            let cause = anyhow::Error::from(error).root_cause().to_string();
            anyhow!("no server answers at {server} ({cause}); start `snapflight serve` or `snapflight demo`, or set --server")
        })
    }

    /// The ceiling as its header has it. The server reads that header in its own zone, so the caller's is applied here.
    pub(super) fn ceiling_header(&self) -> Result<Option<String>> {
        let (Some(ceiling), Some(zone)) = (&self.ceiling, &self.time_zone) else {
            return Ok(self.ceiling.clone());
        };
        if !matches!(Moment::of(ceiling), Moment::At(_)) {
            return Ok(self.ceiling.clone());
        }
        Ok(Some(Instant::parse(ceiling, &parse_zone(zone)?)?.to_string()))
    }

    fn endpoint(&self) -> Result<Endpoint> {
        let server = &self.server;
        let address = SCHEMES.iter().find_map(|scheme| server.strip_prefix(scheme)).unwrap_or(server);
        let has_unknown_scheme = address.contains("://");
        match Endpoint::from_shared(format!("http://{address}")) {
            Ok(endpoint) if !has_unknown_scheme => Ok(endpoint.connect_timeout(CONNECT_TIMEOUT)),
            _ => bail!("{server:?} is not an address like grpc://127.0.0.1:8815"),
        }
    }

    /// There is no connector unless the address asks for TLS.
    fn tls_connector(&self) -> Result<Option<TlsConnector>> {
        if !self.server.starts_with(TLS_SCHEME) {
            let has_tls_files = self.tls_ca.is_some() || self.tls_client_cert.is_some();
            ensure!(!has_tls_files, "there are TLS files, so the server's address must start with {TLS_SCHEME}");
            return Ok(None);
        }
        ensure!(
            self.tls_client_cert.is_some() == self.tls_client_key.is_some(),
            "give both --tls-client-cert and --tls-client-key"
        );
        let builder = ClientConfig::builder_with_provider(pem::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.trusted_roots()?);
        let mut config = match (&self.tls_client_cert, &self.tls_client_key) {
            (Some(cert), Some(key)) => {
                builder.with_client_auth_cert(pem::certificates(cert)?, pem::private_key(key)?)?
            }
            _ => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Some(Arc::new(config).into()))
    }

    fn trusted_roots(&self) -> Result<RootCertStore> {
        if let Some(path) = &self.tls_ca {
            return pem::roots(path);
        }
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        Ok(roots)
    }
}

async fn connect_tls(tls: TlsConnector, uri: http::Uri) -> Result<TokioIo<TlsStream<TcpStream>>> {
    let host = uri.host().unwrap_or("").trim_matches(['[', ']']).to_owned();
    let socket = TcpStream::connect((host.as_str(), uri.port_u16().unwrap_or(DEFAULT_TLS_PORT))).await?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(tls.connect(host.try_into()?, socket).await?))
}
