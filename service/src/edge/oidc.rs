//! Checks JWTs against the keys that an OIDC issuer publishes.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk};
use jsonwebtoken::{DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;
use snapflight_core::{Error, ErrorKind, Result};
use url::{Host, Url};

use crate::support::http_client;

/// The keys are fetched again when they are this old.
const KEY_LIFETIME: Duration = Duration::from_secs(600);
/// A token with an unknown key has the keys fetched again too, but never more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);

struct PublicKey {
    id: Option<String>,
    key: DecodingKey,
}

impl PublicKey {
    /// Reads a JWK. A shared secret is passed over, as whoever can read it could sign.
    fn parse(jwk: &Value) -> Option<Self> {
        let jwk = Jwk::deserialize(jwk).ok()?;
        if matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_)) {
            return None;
        }
        Some(Self { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id })
    }
}

#[derive(Default)]
struct KeySet {
    keys: Vec<PublicKey>,
    /// When the issuer was last asked for its keys, whether or not it answered.
    last_asked: Option<Instant>,
}

/// What the fetched keys hold for one token.
struct Found {
    key: Option<DecodingKey>,
    is_fetch_due: bool,
}

impl KeySet {
    /// A token that names no key gets the issuer's only one.
    fn find(&self, id: Option<&str>) -> Found {
        let takes_only_key = id.is_none() && self.keys.len() == 1;
        let key = self.keys.iter().find(|key| key.id.as_deref() == id || takes_only_key);
        let pause = if key.is_some() { KEY_LIFETIME } else { SHORTEST_PAUSE };
        let is_fetch_due = self.last_asked.is_none_or(|asked| asked.elapsed() >= pause);
        Found { key: key.map(|key| key.key.clone()), is_fetch_due }
    }
}

/// The `[oidc]` section of the access file, with the keys that were fetched for it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    issuer: String,
    audience: String,
    jwks_url: Option<String>,
    #[serde(skip)]
    key_set: parking_lot::RwLock<KeySet>,
    /// One call at a time fetches the keys, and holds this while it does.
    #[serde(skip)]
    fetching: tokio::sync::Mutex<()>,
}

impl Issuer {
    /// Checks the settings, and sends no request.
    pub fn check(&self) -> anyhow::Result<()> {
        check_secure(self.jwks_url.as_ref().unwrap_or(&self.issuer)).context("oidc")
    }

    /// Fetches the keys, and says how many there are.
    pub async fn refresh(&self) -> anyhow::Result<usize> {
        let url = self.keys_url().await?;
        let published = fetch_json(&url).await?;
        let keys: Vec<_> = published["keys"].as_array().into_iter().flatten().filter_map(PublicKey::parse).collect();
        ensure!(!keys.is_empty(), "{url} has no public key");
        let count = keys.len();
        self.key_set.write().keys = keys;
        Ok(count)
    }

    async fn keys_url(&self) -> anyhow::Result<String> {
        if let Some(url) = &self.jwks_url {
            return Ok(url.clone());
        }
        let discovery_url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let discovered = fetch_json(&discovery_url).await?;
        Ok(discovered["jwks_uri"].as_str().context("the issuer names no jwks_uri; set jwks_url")?.to_owned())
    }

    fn find_key(&self, id: Option<&str>) -> Found {
        self.key_set.read().find(id)
    }

    /// The key of an id, after a fetch if one is due. If the issuer does not answer, the last keys stay in use.
    async fn key(&self, id: Option<&str>) -> Option<DecodingKey> {
        let found = self.find_key(id);
        if !found.is_fetch_due {
            return found.key;
        }
        let _fetching = match self.fetching.try_lock() {
            Ok(turn) => turn,
            // A call that has a key does not wait for another call's fetch.
            Err(_) if found.key.is_some() => return found.key,
            Err(_) => self.fetching.lock().await,
        };
        if self.find_key(id).is_fetch_due {
            // The fetch is boxed, so that it does not enlarge the future of every call.
            if let Err(error) = Box::pin(self.refresh()).await {
                tracing::warn!("the OIDC keys cannot be fetched: {error:#}");
            }
            self.key_set.write().last_asked = Some(Instant::now());
        }
        self.find_key(id).key
    }

    /// The claims of a token that the issuer has signed for this audience, and that is in date.
    pub async fn verify(&self, token: &str) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| refused("it is neither a known one nor a JWT"))?;
        let Some(key) = self.key(header.kid.as_deref()).await else {
            if self.key_set.read().keys.is_empty() {
                return Err(ErrorKind::Unavailable.error("the OIDC issuer's keys cannot be fetched"));
            }
            return Err(refused("the issuer has no such key"));
        };
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.issuer]);
        rules.set_audience(&[&self.audience]);
        rules.set_required_spec_claims(&["exp", "iss"]);
        rules.validate_nbf = true;
        let claims =
            jsonwebtoken::decode::<Value>(token, &key, &rules).map_err(|error| refused(&error.to_string()))?.claims;
        // The library passes over an `nbf` that is no number.
        if claims.get("nbf").is_some_and(|start| !start.is_number()) {
            return Err(refused("nbf is not a number"));
        }
        // An access token of Amazon Cognito has no `aud`, and names its app client instead.
        let is_for_this_client = claims["token_use"] == "access" && claims["client_id"] == self.audience.as_str();
        let has_audience = claims["aud"] == self.audience.as_str()
            || claims["aud"].as_array().is_some_and(|all| all.iter().any(|one| one == self.audience.as_str()));
        if !has_audience && !is_for_this_client {
            return Err(refused("it is not for this audience"));
        }
        Ok(claims)
    }
}

fn refused(reason: &str) -> Error {
    ErrorKind::Unauthenticated.error(format!("the token is refused: {reason}"))
}

/// Refuses plain HTTP beyond loopback, as keys that came that way could be anyone's.
fn check_secure(url: &str) -> anyhow::Result<()> {
    let parsed = Url::parse(url).with_context(|| format!("{url:?} is not a URL"))?;
    let is_local = match parsed.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    ensure!(parsed.scheme() == "https" || is_local, "{url} must be https://");
    Ok(())
}

async fn fetch_json(url: &str) -> anyhow::Result<Value> {
    check_secure(url)?;
    let request = http_client::new()?.get(url);
    let response = http_client::send(request).await.with_context(|| format!("{url} does not answer"))?;
    ensure!(response.status.is_success(), "{url} answered {}", response.status);
    serde_json::from_slice(&response.body).with_context(|| format!("{url} is not JSON"))
}
