//! DoAction: pins, rejects, streams' tokens, erasure, and Flight SQL's prepared statements.

use arrow_flight::{Action, ActionType};
use bytes::Bytes;
use futures::FutureExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::request::{GivenKey, Headers, Json, SessionOptions};
use snapflight_engine::{Pin, RejectAction};
use strum::{EnumMessage, IntoEnumIterator};

use super::{prepared, session_options};
use crate::api::Api;
use crate::protocol::actions::ActionName;

/// `CloseSessionResult { status: CLOSED }`, which arrow-flight has no type for.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];
/// A caller chooses the action's name, so the access log gets only this many characters of it.
const LONGEST_NAME: usize = 64;

// An error about a body quotes the name of its type, so these four names are seen by callers.

/// The body of `create_pin` and `drop_pin`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    ceiling: Option<String>,
}

/// The body of `retry_rejects` and `dismiss_rejects`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    file: Option<String>,
}

/// The body of `commit_stream`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    token: String,
}

/// The body of `erase`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Erased {
    table: String,
    key: Json,
    database: Option<String>,
    time_zone: Option<String>,
}

/// The answer to ListActions.
pub fn all() -> impl Iterator<Item = ActionType> {
    ActionName::iter().map(|name| ActionType {
        r#type: name.as_str().into(),
        description: name.get_message().unwrap_or_default().into(),
    })
}

/// Performs an action, and gives the body of its result if it has one.
pub async fn perform(api: &Api, action: &Action, headers: &Headers) -> Result<Option<Bytes>> {
    if let Some(audit) = &headers.audit {
        audit.describe(action.r#type.chars().take(LONGEST_NAME).collect());
    }
    let Ok(name) = action.r#type.parse() else {
        return Err(unknown(ErrorKind::Invalid, "action", &action.r#type, ActionName::iter().map(ActionName::as_str)));
    };
    let call = ActionCall { api, headers, body: &action.body };
    let work = match name {
        ActionName::CreatePin => call.create_pin().boxed(),
        ActionName::ListPins => call.list_pins().boxed(),
        ActionName::DropPin => call.drop_pin().boxed(),
        ActionName::RetryRejects => call.settle_rejects(RejectAction::Retry).boxed(),
        ActionName::DismissRejects => call.settle_rejects(RejectAction::Dismiss).boxed(),
        ActionName::CommitStream => call.commit_stream().boxed(),
        ActionName::Erase => call.erase().boxed(),
        ActionName::CreatePreparedStatement => call.prepare().boxed(),
        ActionName::ClosePreparedStatement => return Ok(None),
        ActionName::SetSessionOptions => return session_options::set(&action.body).map(Some),
        ActionName::CloseSession => return Ok(Some(SESSION_CLOSED.into())),
    };
    work.await
}

struct ActionCall<'a> {
    api: &'a Api,
    headers: &'a Headers,
    body: &'a [u8],
}

impl ActionCall<'_> {
    fn parse_body<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(self.body).map_err(|error| Error::invalid(format!("the action's body: {error}")))
    }

    async fn create_pin(&self) -> Result<Option<Bytes>> {
        let Named { name, ceiling } = self.parse_body()?;
        let session = self.api.session(&SessionOptions { ceiling, ..SessionOptions::default() }, self.headers).await?;
        let pin = self.api.engine.pins().create(&session, &name).await?;
        Ok(Some(pin_as_json(&pin).to_string().into()))
    }

    async fn list_pins(&self) -> Result<Option<Bytes>> {
        let session = self.api.plain_session(self.headers).await?;
        let pins = self.api.engine.pins().list(&session).await?;
        Ok(Some(Value::from_iter(pins.iter().map(pin_as_json)).to_string().into()))
    }

    async fn drop_pin(&self) -> Result<Option<Bytes>> {
        let session = self.api.plain_session(self.headers).await?;
        let Named { name, .. } = self.parse_body()?;
        self.api.engine.pins().remove(&session, &name).await?;
        Ok(None)
    }

    async fn settle_rejects(&self, action: RejectAction) -> Result<Option<Bytes>> {
        let session = self.api.plain_session(self.headers).await?;
        let Input { file } = self.parse_body()?;
        let inputs = self.api.engine.intake().settle_rejects(&session, file.as_deref(), action).await?;
        Ok(Some(json!({"inputs": inputs}).to_string().into()))
    }

    async fn commit_stream(&self) -> Result<Option<Bytes>> {
        let session = self.api.plain_session(self.headers).await?;
        let Read { token } = self.parse_body()?;
        self.api.sql().commit_stream(&session, &token).await?;
        Ok(None)
    }

    async fn erase(&self) -> Result<Option<Bytes>> {
        let Erased { table, key, database, time_zone } = self.parse_body()?;
        let session = self
            .api
            .session(&SessionOptions { database, time_zone, ..SessionOptions::default() }, self.headers)
            .await?;
        snapflight_engine::erase(&session, &table, &GivenKey::of(&key)).await?;
        Ok(None)
    }

    async fn prepare(&self) -> Result<Option<Bytes>> {
        Ok(Some(prepared::create(self.api, self.body, self.headers).await?))
    }
}

fn pin_as_json(pin: &Pin) -> Value {
    json!({
        "name": pin.name,
        "log_versions": pin.log_versions,
        "ceiling": pin.ceiling.map(|ceiling| ceiling.to_string()),
        "created": pin.created.to_string(),
    })
}
