//! Tells who a caller is.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use jiff::tz::TimeZone;
use parking_lot::RwLock;
use snapflight_core::access::Access;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::request::AuditRecord;

use super::connection::Peer;
use super::principals::{Principal, Principals};
use crate::observe::CallerName;

/// How many calls a principal may have at once, unless the access file says otherwise.
const REQUESTS_PER_PRINCIPAL: usize = 256;

/// What the edge tells a handler, as an extension of its request.
#[derive(Clone)]
pub struct Caller {
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

/// What a caller has shown, before any of it is checked against the access file.
#[derive(Clone)]
pub struct Credentials {
    pub token: Option<String>,
    pub peer: Peer,
}

/// Who a caller has proved to be.
#[derive(Clone)]
pub struct Identity {
    pub access: Arc<Access>,
    /// A JWT's subject, or a certificate's first name.
    subject: Option<String>,
    /// When the caller's JWT expires, in seconds since 1970.
    pub expires: Option<i64>,
    /// How many calls the caller may have at once. A caller that no principal stands for has no limit of its own.
    pub max_requests: Option<usize>,
}

impl Identity {
    fn of(principal: &Principal, access: Access) -> Self {
        let max_requests = principal.max_requests.unwrap_or(REQUESTS_PER_PRINCIPAL);
        Self { access: Arc::new(access), subject: None, expires: None, max_requests: Some(max_requests) }
    }

    pub fn name(&self) -> CallerName {
        CallerName { principal: self.access.principal.clone(), subject: self.subject.clone() }
    }
}

pub struct GateSettings {
    pub access_file: Option<PathBuf>,
    /// The zone of the ceilings in the access file that have no offset.
    pub zone: TimeZone,
    /// Whether TLS checks clients' certificates against a CA.
    pub has_client_ca: bool,
}

impl GateSettings {
    /// Whether callers must prove who they are.
    pub fn authenticates(&self) -> bool {
        self.access_file.is_some() || self.has_client_ca
    }
}

/// The access file as it was last read without an error.
struct AccessFile {
    text: String,
    principals: Arc<Principals>,
}

pub struct Gate {
    settings: GateSettings,
    access_file: RwLock<Option<AccessFile>>,
}

impl Gate {
    pub fn open(settings: GateSettings) -> anyhow::Result<Self> {
        let gate = Self { settings, access_file: RwLock::default() };
        gate.reload()?;
        Ok(gate)
    }

    /// Reads the access file, and says whether it has changed. After an error the last good one stays in use.
    pub fn reload(&self) -> anyhow::Result<bool> {
        let Some(path) = &self.settings.access_file else { return Ok(false) };
        let context = || format!("access file {}", path.display());
        let text = std::fs::read_to_string(path).with_context(context)?;
        if self.access_file.read().as_ref().is_some_and(|known| known.text == text) {
            return Ok(false);
        }
        let principals = Arc::new(Principals::parse(&text, &self.settings.zone).with_context(context)?);
        *self.access_file.write() = Some(AccessFile { text, principals });
        Ok(true)
    }

    /// The principals of the access file, if there is one.
    pub fn principals(&self) -> Option<Arc<Principals>> {
        self.access_file.read().as_ref().map(|file| Arc::clone(&file.principals))
    }

    /// A token decides where there is one, and otherwise the certificate does.
    pub async fn identify(&self, credentials: &Credentials) -> Result<Identity> {
        let Some(principals) = self.principals() else {
            return self.identify_without_principals(&credentials.peer);
        };
        match &credentials.token {
            Some(token) => identify_by_token(&principals, token).await,
            None => identify_by_certificate(&principals, &credentials.peer),
        }
    }

    /// With no access file, every caller that gets in has every right.
    fn identify_without_principals(&self, peer: &Peer) -> Result<Identity> {
        if self.settings.has_client_ca && peer.names.is_none() {
            return Err(refused("connect with a client certificate"));
        }
        Ok(Identity { access: Arc::default(), subject: peer.first_name(), expires: None, max_requests: None })
    }
}

fn refused(reason: &str) -> Error {
    ErrorKind::Unauthenticated.error(reason)
}

fn identify_by_certificate(principals: &Principals, peer: &Peer) -> Result<Identity> {
    let Some(names) = &peer.names else {
        return Err(refused("send a bearer token, or connect with a client certificate"));
    };
    let Some(principal) = principals.by_certificate(names) else {
        return Err(refused("no principal has a name of the certificate"));
    };
    Ok(Identity { subject: peer.first_name(), ..Identity::of(principal, principal.access.clone()) })
}

/// A token is one that the access file lists, or else a JWT of its issuer.
async fn identify_by_token(principals: &Principals, token: &str) -> Result<Identity> {
    if let Some(principal) = principals.by_token(token) {
        return Ok(Identity::of(principal, principal.access.clone()));
    }
    let Some(issuer) = &principals.oidc else {
        return Err(refused("the token is not known"));
    };
    let claims = issuer.verify(token).await?;
    let Some(principal) = principals.by_claims(&claims) else {
        return Err(refused("no principal has the token's claims"));
    };
    let Some(access) = principal.access_by(&claims) else {
        return Err(refused("the token lacks a claim that its row scope needs"));
    };
    let subject = claims["sub"].as_str().map(str::to_owned);
    Ok(Identity { subject, expires: claims["exp"].as_i64(), ..Identity::of(principal, access) })
}
