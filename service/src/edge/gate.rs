//! Tells who a caller is.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use jiff::tz::TimeZone;
use parking_lot::RwLock;
use snapflight_core::access::Access;
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::read::AuditRecord;

use super::listener::Peer;
use super::principals::{Principal, Principals};

/// What the edge tells a handler, as an extension of its request.
#[derive(Clone)]
pub struct Caller {
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

#[derive(Clone)]
pub struct Credentials {
    pub token: Option<String>,
    pub peer: Peer,
}

#[derive(Clone)]
pub struct Identity {
    pub access: Arc<Access>,
    /// A JWT's subject, or a certificate's first name.
    pub subject: Option<String>,
    /// In seconds since 1970.
    pub expires: Option<i64>,
    /// `None` for a caller that no principal stands for.
    pub max_requests: Option<usize>,
}

/// A bearer token, or the password of basic authentication, which is what browsers and JDBC can send.
pub fn presented_token(authorization: &[u8]) -> Option<String> {
    match std::str::from_utf8(authorization).ok()?.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().to_owned()),
        (scheme, both) if scheme.eq_ignore_ascii_case("basic") => {
            let both =
                BASE64_STANDARD.decode(both.trim()).or_else(|_| BASE64_STANDARD_NO_PAD.decode(both.trim())).ok()?;
            Some(String::from_utf8(both).ok()?.split_once(':')?.1.to_owned())
        }
        _ => None,
    }
}

const REQUESTS_PER_PRINCIPAL: usize = 256;

pub struct Gate {
    file: Option<PathBuf>,
    zone: TimeZone,
    has_client_ca: bool,
    /// With the text that they were read from.
    principals: RwLock<Option<(String, Arc<Principals>)>>,
}

impl Gate {
    pub fn open(file: Option<PathBuf>, zone: TimeZone, has_client_ca: bool) -> anyhow::Result<Self> {
        let gate = Self { file, zone, has_client_ca, principals: RwLock::default() };
        gate.reload().map(|_| gate)
    }

    pub fn authenticates(&self) -> bool {
        self.file.is_some() || self.has_client_ca
    }

    /// Says whether the file has changed. After an error the last good one stays in use.
    pub fn reload(&self) -> anyhow::Result<bool> {
        let Some(path) = &self.file else { return Ok(false) };
        let within = || format!("access file {}", path.display());
        let text = std::fs::read_to_string(path).with_context(within)?;
        if self.principals.read().as_ref().is_some_and(|(known, _)| *known == text) {
            return Ok(false);
        }
        let principals = Arc::new(Principals::parse(&text, &self.zone).with_context(within)?);
        *self.principals.write() = Some((text, principals));
        Ok(true)
    }

    pub fn principals(&self) -> Option<Arc<Principals>> {
        self.principals.read().as_ref().map(|(_, principals)| Arc::clone(principals))
    }

    /// A token decides where there is one, and otherwise the certificate.
    pub async fn identify(&self, Credentials { token, peer }: &Credentials) -> Result<Identity> {
        let refused = |reason: &str| ErrorKind::Unauthenticated.error(reason);
        let subject = peer.names.as_ref().and_then(|names| names.first().cloned());
        let Some(principals) = self.principals() else {
            if self.has_client_ca && peer.names.is_none() {
                return Err(refused("connect with a client certificate"));
            }
            return Ok(Identity { access: Arc::default(), subject, expires: None, max_requests: None });
        };
        let of = |principal: &Principal, access: Access, subject, expires| {
            let max_requests = principal.max_requests.or(Some(REQUESTS_PER_PRINCIPAL));
            Identity { access: Arc::new(access), subject, expires, max_requests }
        };
        let Some(token) = token else {
            let names = peer
                .names
                .as_ref()
                .ok_or_else(|| refused("send a bearer token, or connect with a client certificate"))?;
            let principal = principals
                .by_certificate(names)
                .ok_or_else(|| refused("no principal has a name of the certificate"))?;
            return Ok(of(principal, principal.access.clone(), subject, None));
        };
        if let Some(principal) = principals.by_token(token) {
            return Ok(of(principal, principal.access.clone(), None, None));
        }
        let claims = principals.oidc.as_ref().ok_or_else(|| refused("the token is not known"))?.verify(token).await?;
        let principal = principals.by_claims(&claims).ok_or_else(|| refused("no principal has the token's claims"))?;
        let access =
            principal.access_by(&claims).ok_or_else(|| refused("the token lacks a claim that its row scope needs"))?;
        Ok(of(principal, access, claims["sub"].as_str().map(str::to_owned), claims["exp"].as_i64()))
    }
}
