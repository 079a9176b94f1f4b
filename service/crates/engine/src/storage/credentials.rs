//! Finds the credentials for AWS.
//!
//! Credentials that the environment's variables name are left to object_store. Otherwise they come from aws-config's
//! default chain, which adds profiles and SSO. The chain alone would rank a stray profile above a pod's own identity,
//! and would send the request for a web identity to the S3 server of `AWS_ENDPOINT_URL`.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::Region;
use aws_config::default_provider::credentials::DefaultCredentialsChain;
use aws_config::profile::ProfileSet;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use futures::FutureExt;
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use snapflight_core::{Error, Result};
use tokio::sync::{Mutex, OnceCell};

/// The region that object_store assumes when none is set.
const DEFAULT_REGION: &str = "us-east-1";
/// Credentials are renewed this long before they expire, so that a request and its retries can still use them.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);
/// Within that margin, a renewal that fails or brings nothing newer is tried again after this long.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
const NO_CREDENTIALS: &str =
    "AWS_EC2_METADATA_DISABLED is set and there are no other credentials; set AWS_ACCESS_KEY_ID";

/// Gives a builder that was made from the environment its credentials, and the profile's region if it has none.
/// This fetches nothing, and fails at once only if there is no place left to look.
pub(super) fn with_credentials(builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
    static CHAIN: OnceLock<Arc<DefaultChain>> = OnceLock::new();

    if variables_name_credentials(&builder) {
        return Ok(builder);
    }
    let profiles = load_profiles()?;
    let has_profile = profiles.get_profile(profiles.selected_profile()).is_some();
    let has_container = builder.get_config_value(&AmazonS3ConfigKey::ContainerCredentialsFullUri).is_some();
    if !has_profile && !has_container && is_metadata_disabled() {
        return Err(match std::env::var("AWS_PROFILE") {
            Ok(name) => Error::invalid(format!("there is no AWS profile {name:?}; add it, or correct AWS_PROFILE")),
            Err(_) => Error::invalid(NO_CREDENTIALS),
        });
    }
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region);
    let region = region.as_deref().or(profiles.get("region")).unwrap_or(DEFAULT_REGION);
    let chain = Arc::clone(CHAIN.get_or_init(|| Arc::new(DefaultChain::new(region))));
    Ok(builder.with_region(region).with_credentials(chain))
}

/// Whether the environment's variables name credentials that object_store can fetch by itself.
fn variables_name_credentials(builder: &AmazonS3Builder) -> bool {
    use AmazonS3ConfigKey as Key;
    let has = |key: Key| builder.get_config_value(&key).is_some();
    let has_keys = has(Key::AccessKeyId) || has(Key::SecretAccessKey);
    let has_web_identity = has(Key::WebIdentityTokenFile) && has(Key::RoleArn);
    let has_pod_identity = has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile);
    let has_task_role = has(Key::ContainerCredentialsRelativeUri);
    // aws-config knows neither of these two variables.
    let configures_metadata = has(Key::MetadataEndpoint) || is_true("AWS_IMDSV1_FALLBACK");
    has_keys
        || has_web_identity
        || has_pod_identity
        || has_task_role
        || (configures_metadata && !is_metadata_disabled())
}

fn is_metadata_disabled() -> bool {
    is_true("AWS_EC2_METADATA_DISABLED")
}

fn is_true(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| value.eq_ignore_ascii_case("true"))
}

/// Reads `~/.aws/config` and `~/.aws/credentials`, or the files that variables name. A missing file counts as empty.
fn load_profiles() -> Result<ProfileSet> {
    // The loader is async only in name: it reads with blocking calls, and is ready at the first poll.
    aws_config::profile::load(&Default::default(), &Default::default(), &Default::default(), None)
        .now_or_never()
        .ok_or_else(|| Error::internal("reading the AWS profiles did not end at once"))?
        .map_err(|error| Error::invalid(with_causes(&error)))
}

/// An error's text followed by those of its causes, where aws-config keeps the details.
fn with_causes(error: &dyn std::error::Error) -> String {
    let errors = std::iter::successors(Some(error), |error| error.source());
    errors.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// aws-config's default chain as a provider for object_store. The first request that needs credentials builds it.
#[derive(Debug)]
struct DefaultChain {
    /// The region in which roles are assumed. Without one, the chain would ask the instance's metadata for it.
    region: Region,
    chain: OnceCell<DefaultCredentialsChain>,
    cache: CredentialCache,
}

impl DefaultChain {
    fn new(region: &str) -> Self {
        Self { region: Region::new(region.to_owned()), chain: OnceCell::new(), cache: CredentialCache::default() }
    }

    async fn fetch(&self) -> Result<Credentials> {
        let build = || Box::pin(DefaultCredentialsChain::builder().region(self.region.clone()).build());
        self.chain.get_or_init(build).await.provide_credentials().await.map_err(|error| match error {
            CredentialsError::CredentialsNotLoaded(_) if is_metadata_disabled() => Error::invalid(NO_CREDENTIALS),
            _ => Error::invalid(format!("cannot get credentials for AWS: {}", with_causes(&error))),
        })
    }
}

#[async_trait]
impl CredentialProvider for DefaultChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let credential = self.cache.get_or_fetch(SystemTime::now, self.fetch()).await;
        credential.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// Keeps credentials until shortly before they expire. Callers wait for one fetch, and do not each start their own.
#[derive(Debug, Default)]
struct CredentialCache(Mutex<Option<CachedCredential>>);

impl CredentialCache {
    /// Awaits `fetch` only if a renewal is due. If it fails, credentials that have not expired yet stay in use.
    async fn get_or_fetch(
        &self,
        now: impl Fn() -> SystemTime,
        fetch: impl Future<Output = Result<Credentials>>,
    ) -> Result<Arc<AwsCredential>> {
        let mut cached = self.0.lock().await;
        if let Some(cached) = &*cached
            && !cached.is_due(now())
        {
            return Ok(Arc::clone(&cached.credential));
        }
        let error = match fetch.await {
            Ok(fetched) => return Ok(Arc::clone(&cached.insert(CachedCredential::new(&fetched, now())).credential)),
            Err(error) => error,
        };
        match &mut *cached {
            Some(cached) if !cached.expires_by(now()) => {
                tracing::warn!("the credentials for AWS expire soon, and were not renewed: {error}");
                cached.last_fetch = now();
                Ok(Arc::clone(&cached.credential))
            }
            _ => Err(error),
        }
    }
}

#[derive(Debug)]
struct CachedCredential {
    credential: Arc<AwsCredential>,
    /// When the credential expires, or `None` if it never does.
    expiry: Option<SystemTime>,
    /// When the last fetch ended, whether it succeeded or not.
    last_fetch: SystemTime,
}

impl CachedCredential {
    fn new(fetched: &Credentials, now: SystemTime) -> Self {
        let credential = AwsCredential {
            key_id: fetched.access_key_id().to_owned(),
            secret_key: fetched.secret_access_key().to_owned(),
            token: fetched.session_token().map(str::to_owned),
        };
        Self { credential: Arc::new(credential), expiry: fetched.expiry(), last_fetch: now }
    }

    fn expires_by(&self, time: SystemTime) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= time)
    }

    fn is_due(&self, now: SystemTime) -> bool {
        if self.expires_by(now) {
            return true;
        }
        self.expires_by(now + RENEWAL_MARGIN) && now >= self.last_fetch + RENEWAL_PAUSE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn expiring(key: &str, second: u64) -> Result<Credentials> {
        Ok(Credentials::new(key, "dummy-secret", None, Some(at(second)), "test"))
    }

    /// The key that the cache gives at `second`, if a fetch would give `fetched`.
    async fn key_at(cache: &CredentialCache, second: u64, fetched: Result<Credentials>) -> Option<String> {
        let credential = cache.get_or_fetch(|| at(second), async { fetched }).await.ok()?;
        Some(credential.key_id.clone())
    }

    #[tokio::test]
    async fn credentials_are_renewed_shortly_before_they_expire() {
        let cache = CredentialCache::default();
        assert_eq!(key_at(&cache, 0, expiring("first", 3600)).await.unwrap(), "first");
        assert_eq!(key_at(&cache, 3299, expiring("second", 7200)).await.unwrap(), "first");
        assert_eq!(key_at(&cache, 3300, expiring("second", 7200)).await.unwrap(), "second");
    }

    #[tokio::test]
    async fn a_failed_renewal_pauses_and_is_an_error_only_after_expiry() {
        let cache = CredentialCache::default();
        assert_eq!(key_at(&cache, 0, expiring("first", 3600)).await.unwrap(), "first");
        assert_eq!(key_at(&cache, 3595, Err(Error::invalid("down"))).await.unwrap(), "first");
        assert_eq!(key_at(&cache, 3599, expiring("second", 7200)).await.unwrap(), "first");
        assert_eq!(key_at(&cache, 3600, Err(Error::invalid("down"))).await, None);
        assert_eq!(key_at(&cache, 3601, expiring("second", 7200)).await.unwrap(), "second");
    }
}
