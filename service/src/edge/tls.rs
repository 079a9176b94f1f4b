//! The server's TLS, from PEM files that are read again when they change.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::WebPkiClientVerifier;

use super::port::Port;
use crate::support::pem;

/// The bytes of each file, or `None` for one that cannot be read.
type Contents = Vec<Option<Vec<u8>>>;

#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

impl TlsFiles {
    fn contents(&self) -> Contents {
        [&self.cert, &self.key].into_iter().chain(&self.client_ca).map(|path| std::fs::read(path).ok()).collect()
    }

    /// A client need not have a certificate here, as probes have none. Whether it needs one for its call is for the
    /// gate to say.
    fn server_config(&self) -> Result<ServerConfig> {
        let verifier = match &self.client_ca {
            Some(path) => {
                WebPkiClientVerifier::builder_with_provider(Arc::new(pem::roots(path)?), pem::crypto_provider())
                    .allow_unauthenticated()
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        ServerConfig::builder_with_provider(pem::crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(pem::certificates(&self.cert)?, pem::private_key(&self.key)?)
            .with_context(|| format!("{} is not the key of {}", self.key.display(), self.cert.display()))
    }
}

/// What one reading of the files has given.
struct Loaded {
    contents: Contents,
    http1: TlsAcceptor,
    http2: TlsAcceptor,
}

impl Loaded {
    fn read(files: &TlsFiles) -> Result<Self> {
        // The contents are taken first, so that a file which changes meanwhile is read again.
        let contents = files.contents();
        let config = files.server_config()?;
        Ok(Self { contents, http1: acceptor(config.clone(), b"http/1.1"), http2: acceptor(config, b"h2") })
    }
}

fn acceptor(mut config: ServerConfig, protocol: &[u8]) -> TlsAcceptor {
    config.alpn_protocols = vec![protocol.to_vec()];
    Arc::new(config).into()
}

pub struct Tls {
    files: TlsFiles,
    loaded: RwLock<Loaded>,
}

impl Tls {
    pub fn open(files: TlsFiles) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { loaded: RwLock::new(Loaded::read(&files)?), files }))
    }

    pub fn acceptor(&self, port: Port) -> TlsAcceptor {
        let loaded = self.loaded.read();
        match port {
            Port::Grpc => loaded.http2.clone(),
            Port::Push | Port::Status => loaded.http1.clone(),
        }
    }

    /// Reads the files again if they have changed. After an error the last good ones stay in use.
    pub fn reload(&self) -> Result<()> {
        if self.files.contents() == self.loaded.read().contents {
            return Ok(());
        }
        *self.loaded.write() = Loaded::read(&self.files)?;
        tracing::info!("the TLS files were read again");
        Ok(())
    }
}
