//! Turns messages in a Confluent-compatible registry's frame (a zero, a schema's id, the record) into JSON.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::StatusCode;
use percent_encoding::percent_decode_str;
use snapflight_engine::{AvroDecoder, Delivery};
use url::Url;

use super::partition::Fetched;
use crate::support::http_client::{self, WholeResponse};

const FRAME_BYTES: usize = 5;
/// The registry's `error_code` for an id that it does not have.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// The id of a message's schema, if the message is in a registry's frame.
fn schema_id(message: &[u8]) -> Option<u32> {
    match *message.first_chunk::<FRAME_BYTES>()? {
        [0, id @ ..] => Some(u32::from_be_bytes(id)),
        _ => None,
    }
}

struct JsonRecord {
    json: Bytes,
    /// The Connect schema that stands for the record's Avro schema.
    schema: Option<Arc<str>>,
}

/// A record as JSON, or why it is set aside.
type Decoded = Result<JsonRecord, String>;

/// How the records of one schema are read.
enum Format {
    Avro(AvroDecoder),
    Json,
    /// The records are set aside for this reason.
    Unusable(String),
}

impl Format {
    fn decode(&self, id: u32, records: Vec<Bytes>) -> Vec<Decoded> {
        match self {
            Self::Json => records.into_iter().map(|json| Ok(JsonRecord { json, schema: None })).collect(),
            Self::Unusable(problem) => records.iter().map(|_| Err(problem.clone())).collect(),
            Self::Avro(avro) => {
                let records: Vec<&[u8]> = records.iter().map(AsRef::as_ref).collect();
                let rows = tokio::task::block_in_place(|| avro.decode(&records));
                let decoded = rows.into_iter().map(|row| match row {
                    Ok(json) => Ok(JsonRecord { json: json.into(), schema: avro.schema.clone() }),
                    Err(problem) => Err(format!("it does not fit Avro schema {id} ({problem})")),
                });
                decoded.collect()
            }
        }
    }
}

/// The records of one schema, each with the index of its message.
#[derive(Default)]
struct RecordsOfSchema {
    indexes: Vec<usize>,
    records: Vec<Bytes>,
}

/// Where the registry is, and how to sign in to it.
struct Address {
    /// The URL without its user and password, so that messages may quote it.
    url: Url,
    /// The header for basic authentication. It is made here, as reqwest drops a password that is not UTF-8.
    authorization: Option<String>,
}

impl Address {
    fn parse(text: &str) -> Result<Self> {
        let mut url = Url::parse(text).context("schema_registry is not a URL")?;
        let mut authorization = None;
        if !url.username().is_empty() {
            let encoded = format!("{}:{}", url.username(), url.password().unwrap_or(""));
            let credentials: Vec<u8> = percent_decode_str(&encoded).collect();
            authorization = Some(format!("Basic {}", BASE64_STANDARD.encode(credentials)));
        }
        // These fail only for a URL that can have no credentials.
        url.set_username("").ok();
        url.set_password(None).ok();
        Ok(Self { url, authorization })
    }
}

pub struct Registry {
    address: Option<Address>,
    http: reqwest::Client,
    /// The schemas that have been fetched, by id.
    formats: HashMap<u32, Format>,
}

impl Registry {
    /// With no URL, a framed value is an error.
    pub fn new(url: Option<&str>) -> Result<Self> {
        Ok(Self { address: url.map(Address::parse).transpose()?, http: http_client::new()?, formats: HashMap::new() })
    }

    pub async fn check(&self) -> Result<()> {
        let Some(address) = &self.address else { return Ok(()) };
        let status = self.get(address, "schemas/types").await?.status;
        ensure!(status.is_success(), "the registry {} answered {status}; check its URL and password", address.url);
        Ok(())
    }

    /// Turns the framed values and keys of some messages into JSON. Those with no frame stay as they are.
    pub async fn decode(&mut self, fetched: Fetched) -> Result<Delivery> {
        let Fetched { mut delivery, mut keys } = fetched;
        let values = group_by_schema(delivery.messages.iter().map(|message| Some(&message.value)));
        for (id, group) in values {
            let decoded = self.format(id).await?.decode(id, group.records);
            for (index, value) in group.indexes.into_iter().zip(decoded) {
                let message = &mut delivery.messages[index];
                match value {
                    Ok(record) => {
                        message.value = record.json;
                        message.schema = record.schema;
                    }
                    Err(problem) => message.problem = Some(problem),
                }
            }
        }
        // A key only helps to name the table's key, so one that cannot be read is left out.
        if self.address.is_some() {
            self.decode_keys(&mut keys).await?;
        }
        for (message, key) in delivery.messages.iter_mut().zip(keys) {
            message.key = key.and_then(|key| String::from_utf8(key.into()).ok());
        }
        Ok(delivery)
    }

    async fn decode_keys(&mut self, keys: &mut [Option<Bytes>]) -> Result<()> {
        for (id, group) in group_by_schema(keys.iter().map(Option::as_ref)) {
            let decoded = self.format(id).await?.decode(id, group.records);
            for (index, key) in group.indexes.into_iter().zip(decoded) {
                keys[index] = key.ok().map(|record| record.json);
            }
        }
        Ok(())
    }

    async fn format(&mut self, id: u32) -> Result<&Format> {
        if !self.formats.contains_key(&id) {
            self.formats.insert(id, self.fetch(id).await?);
        }
        Ok(&self.formats[&id])
    }

    /// A registry that is missing or does not answer stops the reading, and so loses nothing.
    async fn fetch(&self, id: u32) -> Result<Format> {
        let address = self.address.as_ref().context("a message is in a registry's frame; set schema_registry")?;
        let WholeResponse { status, body } = self.get(address, &format!("schemas/ids/{id}")).await?;
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        // Any other 404 comes of a wrong URL.
        if status == StatusCode::NOT_FOUND && answer["error_code"] == SCHEMA_NOT_FOUND {
            return Ok(Format::Unusable(format!("the registry has no schema {id}")));
        }
        let Some(schema) = answer["schema"].as_str() else {
            bail!("the registry {} answered {status} for schema {id}", address.url);
        };
        Ok(match answer["schemaType"].as_str().unwrap_or("AVRO") {
            "AVRO" => match AvroDecoder::new(schema) {
                Ok(decoder) => Format::Avro(decoder),
                Err(problem) => Format::Unusable(format!("schema {id} cannot be read ({problem})")),
            },
            "JSON" => Format::Json,
            other => Format::Unusable(format!("schema {id} is {other}, and not Avro or JSON")),
        })
    }

    async fn get(&self, address: &Address, path: &str) -> Result<WholeResponse> {
        let mut request = self.http.get(format!("{}/{path}", address.url.as_str().trim_end_matches('/')));
        if let Some(authorization) = &address.authorization {
            request = request.header(http::header::AUTHORIZATION, authorization);
        }
        let sent = http_client::send(request).await;
        sent.with_context(|| format!("the registry {} does not answer", address.url))
    }
}

/// The records of those messages that are framed, by the id of their schema.
fn group_by_schema<'a>(messages: impl Iterator<Item = Option<&'a Bytes>>) -> BTreeMap<u32, RecordsOfSchema> {
    let mut groups: BTreeMap<u32, RecordsOfSchema> = BTreeMap::new();
    for (index, message) in messages.enumerate() {
        if let Some(message) = message
            && let Some(id) = schema_id(message)
        {
            let group = groups.entry(id).or_default();
            group.indexes.push(index);
            group.records.push(message.slice(FRAME_BYTES..));
        }
    }
    groups
}
