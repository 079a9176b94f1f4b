//! DoAction: pins, rejects, streams' tokens, erasure, and Flight SQL's prepared statements.

use arrow_flight::{Action, ActionType};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::Pin;
use snapflight_engine::read::GivenKey;
use snapflight_engine::request::{Headers, Json, Request};

use super::prepared;
use crate::api::Api;

const ACTIONS: [(&str, &str); 10] = [
    ("create_pin", r#"Names the present log version. Body: {"name": text, "ceiling": optional instant}"#),
    ("list_pins", "Lists the pins"),
    ("drop_pin", r#"Removes a pin. Body: {"name": text}"#),
    ("retry_rejects", r#"Reads the inputs that have rejects again. Body: {"file": optional text}"#),
    ("dismiss_rejects", r#"Accepts the loss of rejected events. Body: {"file": optional text}"#),
    ("commit_stream", r#"Moves a stream past the rows that were read. Body: {"token": text}"#),
    ("erase", r#"Removes a key from every answer, and from the log. Body: {"table": text, "key": as for history}"#),
    ("CreatePreparedStatement", "Flight SQL"),
    ("ClosePreparedStatement", "Flight SQL"),
    ("CloseSession", "Flight SQL"),
];
/// `CloseSessionResult { status: CLOSED }`, which arrow-flight has no type for.
const SESSION_CLOSED: &[u8] = &[0x08, 0x01];

pub fn all() -> impl Iterator<Item = ActionType> {
    ACTIONS.into_iter().map(|(name, description)| ActionType { r#type: name.into(), description: description.into() })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
    ceiling: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Input {
    file: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    token: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Erased {
    table: String,
    key: Json,
    database: Option<String>,
    time_zone: Option<String>,
}

fn body<T: serde::de::DeserializeOwned>(action: &Action) -> Result<T> {
    serde_json::from_slice(&action.body).map_err(|error| Error::invalid(format!("the action's body: {error}")))
}

fn shown(pin: &Pin) -> serde_json::Value {
    let (ceiling, created) = (pin.ceiling.map(|ceiling| ceiling.to_string()), pin.created.to_string());
    serde_json::json!({"name": pin.name, "log_versions": pin.log_versions, "ceiling": ceiling, "created": created})
}

fn json(value: &impl Serialize) -> Result<Option<Bytes>> {
    Ok(Some(serde_json::to_vec(value).map_err(Error::internal)?.into()))
}

pub async fn perform(api: &Api, action: &Action, headers: &Headers) -> Result<Option<Bytes>> {
    let named = || body::<Named>(action);
    let session = async |ceiling| api.session(&Request { ceiling, ..Request::default() }, headers).await;
    headers.audit.iter().for_each(|audit| audit.describe(action.r#type.chars().take(64).collect()));
    match action.r#type.as_str() {
        "create_pin" => {
            let Named { name, ceiling } = named()?;
            json(&shown(&api.engine.create_pin(&session(ceiling).await?, &name).await?))
        }
        "list_pins" => json(&api.engine.list_pins(&session(None).await?).await?.iter().map(shown).collect::<Vec<_>>()),
        "drop_pin" => api.engine.drop_pin(&session(None).await?, &named()?.name).await.map(|()| None),
        name @ ("retry_rejects" | "dismiss_rejects") => {
            let (session, Input { file }) = (session(None).await?, body(action)?);
            json(
                &serde_json::json!({"inputs": api.engine.settle_rejects(&session, file.as_deref(), name == "dismiss_rejects").await?}),
            )
        }
        "commit_stream" => {
            api.sql.commit_stream(&session(None).await?, &body::<Read>(action)?.token).await.map(|()| None)
        }
        "erase" => {
            let Erased { table, key, database, time_zone } = body(action)?;
            let session = api.session(&Request { database, time_zone, ..Request::default() }, headers).await?;
            session.erase(&table, &GivenKey::of(&key)).await.map(|()| None)
        }
        "CreatePreparedStatement" => prepared::create(api, &action.body, headers).await.map(Some),
        "ClosePreparedStatement" => Ok(None),
        "CloseSession" => Ok(Some(SESSION_CLOSED.into())),
        other => Err(unknown(ErrorKind::Invalid, "action", other, ACTIONS.map(|(name, _)| name))),
    }
}
