//! DoPut: pushed events, or Flight SQL's parameters and updates.

use arrow_flight::{FlightData, PutResult};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use snapflight_core::{Error, Result};
use snapflight_engine::Message;
use tonic::{Request as Call, Streaming};

use super::command::flight_sql;
use super::incoming::Incoming;
use super::prepared;
use crate::api::{Api, Replies, headers};
use crate::protocol::status;

/// This many batches can share a commit. A caller that sends more is held back.
const BATCHES_AT_ONCE: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PushCommand {
    push: Target,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Target {
    /// `true` stands for the only source that takes pushes.
    OnlySource(bool),
    Named(String),
}

/// Each batch of events is answered once it is durable, with the log version that has it.
pub async fn do_put(api: &Api, call: Call<Streaming<FlightData>>) -> Result<Replies<PutResult>> {
    let headers = headers::read(&call)?;
    let Incoming { command, batches } = Incoming::open(call.into_inner()).await?;
    if let Some(command) = flight_sql(&command) {
        let result = prepared::put(api, command, &headers, batches).boxed().await?;
        return Ok(stream::iter([Ok(result)]).boxed());
    }
    let source = named_source(&command)?;
    let session = api.engine.pushing_session(&headers).await?;
    let engine = api.engine.clone();
    let commits =
        batches.map(move |batch| engine.intake().push(&session, source.as_deref(), Message::of_batch(batch?)?));
    let results = commits
        .try_buffered(BATCHES_AT_ONCE)
        .map_ok(|version| PutResult { app_metadata: json!({"log_version": version}).to_string().into() });
    Ok(results.map_err(status::of).boxed())
}

/// The source that a push command names, if it names one.
fn named_source(command: &[u8]) -> Result<Option<String>> {
    match serde_json::from_slice(command) {
        Ok(PushCommand { push: Target::OnlySource(true) }) => Ok(None),
        Ok(PushCommand { push: Target::Named(name) }) => Ok(Some(name)),
        _ => Err(Error::invalid(r#"DoPut takes the command {"push": true}, or {"push": "SOURCE"}"#)),
    }
}
