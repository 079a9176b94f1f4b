//! Fetches a connector's settings from a file or from Kafka Connect's REST API.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use snapflight_engine::settings::Connector;
use url::Url;

use crate::support::http_client;

/// Where one source's connector has its settings.
#[derive(Clone)]
pub struct ConnectorLocation {
    /// The name of the source.
    pub source: String,
    /// A path or a URL, which may hold a user and a password.
    given: String,
}

impl ConnectorLocation {
    pub(super) fn new(source: &str, given: String) -> Self {
        Self { source: source.to_owned(), given }
    }

    /// The location without any secret, for messages.
    pub fn label(&self) -> String {
        match http_client::parse_url(&self.given) {
            Some(url) => format!("connector {}{}", url.origin().ascii_serialization(), url.path()),
            None if self.given.contains('@') && self.given.contains("://") => "connector".to_owned(),
            None => format!("connector {}", self.given),
        }
    }

    pub async fn read(&self) -> Result<Connector> {
        let text = match http_client::parse_url(&self.given) {
            Some(url) => fetch(url).await?.to_string(),
            None => {
                let path = self.given.strip_prefix("file://").unwrap_or(&self.given);
                String::from_utf8_lossy(&std::fs::read(path)?).into_owned()
            }
        };
        Ok(Connector::parse(&text)?)
    }
}

/// `url` is that of a connector, of its `config`, or of a worker that runs one MySQL connector.
async fn fetch(url: Url) -> Result<Value> {
    let http = http_client::new()?;
    let answer = get(&http, url.clone()).await?;
    let is_worker = answer.get("kafka_cluster_id").is_some() || answer.get("commit").is_some();
    if is_worker {
        let connectors = under(&url, &["connectors"]);
        let names = get(&http, connectors.clone()).await?;
        return only_mysql_connector(&http, &connectors, names).await;
    }
    if answer.is_array() {
        return only_mysql_connector(&http, &url, answer).await;
    }
    Ok(answer)
}

async fn only_mysql_connector(http: &reqwest::Client, connectors: &Url, names: Value) -> Result<Value> {
    let names: Vec<String> = serde_json::from_value(names).ok().context("the answer is no list of connectors")?;
    let mut found = Vec::new();
    for name in &names {
        let settings = get(http, under(connectors, &[name, "config"])).await?;
        let class = settings["connector.class"].as_str().unwrap_or("");
        if class.ends_with("MySqlConnector") || class.ends_with("MariaDbConnector") {
            found.push(settings);
        }
    }
    match <[Value; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(found) => bail!("{} of the connectors {names:?} read MySQL; end the URL in /connectors/NAME", found.len()),
    }
}

fn under(url: &Url, segments: &[&str]) -> Url {
    let mut url = url.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

/// A user and a password in the URL are sent as basic authentication. No error quotes the answer, which holds secrets.
async fn get(http: &reqwest::Client, url: Url) -> Result<Value> {
    let response = http_client::send(http.get(url)).await?;
    ensure!(response.status.is_success(), "Kafka Connect answered {}; check the URL", response.status);
    serde_json::from_slice(&response.body).ok().context("the answer is not JSON; check that this is Kafka Connect")
}
