//! Posts each failed run of a task graph to a URL.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use snapflight_sql::Failure;
use url::Url;

use crate::support::failure_log::PAUSE_AFTER_FAILURE;
use crate::support::http_client;

const TRIES: u32 = 5;

/// The webhook's URL may hold a secret, so no message has more of it than the host.
pub struct Webhook {
    url: Url,
    http: reqwest::Client,
}

impl Webhook {
    pub fn new(url: &str) -> Result<Arc<Self>> {
        let url = http_client::parse_url(url).context("task_webhook is not an http:// or https:// URL")?;
        Ok(Arc::new(Self { url, http: http_client::new()? }))
    }

    /// Posts a failure, with a pause that doubles between tries. After the last try it is only logged.
    pub async fn tell(self: Arc<Self>, failure: Failure) {
        let mut pause = PAUSE_AFTER_FAILURE;
        for attempt in 1..=TRIES {
            let Err(error) = self.post(&failure).await else { return };
            if attempt == TRIES {
                let host = self.url.host_str().unwrap_or("");
                tracing::warn!("the webhook at {host} was not told of a failure: {error}");
                return;
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
    }

    async fn post(&self, failure: &Failure) -> Result<()> {
        let Ok(response) = http_client::send(self.http.post(self.url.clone()).json(failure)).await else {
            bail!("it did not answer");
        };
        ensure!(response.status.is_success(), "it answered {}", response.status);
        Ok(())
    }
}
