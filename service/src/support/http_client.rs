//! Requests to other services: an OIDC issuer, a schema registry, SQS and a webhook.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use reqwest::{Client, RequestBuilder, StatusCode};
use url::Url;

/// The time limit of a whole request. It is longer than the 20 seconds for which SQS holds a long poll.
pub const TIMEOUT: Duration = Duration::from_secs(40);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const USER_AGENT: &str = concat!("snapflight/", env!("CARGO_PKG_VERSION"));

/// A response whose body has been read to its end.
pub struct WholeResponse {
    pub status: StatusCode,
    pub body: Bytes,
}

pub fn new() -> Result<Client> {
    let builder = Client::builder().user_agent(USER_AGENT).http1_only();
    Ok(builder.timeout(TIMEOUT).connect_timeout(CONNECT_TIMEOUT).build()?)
}

/// Sends a request and reads the response. An error does not quote the URL, which may hold a secret.
pub async fn send(request: RequestBuilder) -> Result<WholeResponse> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let status = response.status();
    let body = response.bytes().await.map_err(reqwest::Error::without_url)?;
    Ok(WholeResponse { status, body })
}

/// Parses an `http://` or `https://` URL. Any other text gives `None`.
pub fn parse_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}
