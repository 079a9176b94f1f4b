//! Configures the S3 client from the environment.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use snapflight_core::{Error, Result};

use super::credentials::with_credentials;

/// A request that fails alone is repeated almost at once, since a small read may be waiting for it. The pauses then
/// grow, so that the retries together outlast about a second of failures.
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const BACKOFF_GROWTH: f64 = 3.0;
const MAX_RETRIES: usize = 8;
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
/// The client's timeout covers the body too, and its default is too short for a large column chunk.
const REQUEST_TIMEOUT: &str = "300s";

/// The credentials that S3 is read with, for other services of AWS.
pub fn aws_credentials() -> Result<AwsCredentialProvider> {
    Ok(Arc::clone(open_bucket("any")?.credentials()))
}

/// Makes a client for one bucket. It sends no request, so the bucket may not exist.
pub(super) fn open_bucket(bucket: &str) -> Result<AmazonS3> {
    let backoff = BackoffConfig { init_backoff: FIRST_BACKOFF, base: BACKOFF_GROWTH, ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    }
    if builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    with_credentials(builder)?.build().map_err(|error| Error::invalid(error.to_string()))
}
