//! Fetches schemas from a Confluent-compatible registry, or from AWS Glue's.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Value, json};
use url::Url;

use super::avro_references::inline_references;
use super::frames::SchemaId;
use crate::support::aws::JsonService;
use crate::support::http_client::{self, WholeResponse};

/// The registry's `error_code` for an id that it does not have.
const SCHEMA_NOT_FOUND: u32 = 40403;
/// One schema may refer to this many others, directly or not.
const MOST_REFERENCES: usize = 1000;
/// With this before a URL, that is Glue's endpoint.
const GLUE_PREFIX: &str = "glue+";

pub struct Schema {
    /// `AVRO`, `JSON` or another.
    pub kind: String,
    /// It refers to no other schema.
    pub text: String,
}

pub enum SchemaSource {
    Confluent(Confluent),
    Glue(JsonService),
}

impl SchemaSource {
    pub fn new(url: &str) -> Result<Self> {
        let Some(endpoint) = url.strip_prefix(GLUE_PREFIX) else { return Ok(Self::Confluent(Confluent::new(url)?)) };
        let endpoint = Url::parse(endpoint).context("schema_registry is not a URL")?;
        Ok(Self::Glue(JsonService::new(&endpoint, "glue", "application/x-amz-json-1.1")?))
    }

    pub async fn check(&self) -> Result<()> {
        match self {
            Self::Confluent(registry) => registry.check().await,
            // No schema has this id, and asking for it takes the same right as for any other.
            Self::Glue(_) => self.fetch(SchemaId::Glue([0; 16])).await.map(drop),
        }
    }

    /// `None` if the registry has no such schema. An error stops the reading, and so loses nothing.
    pub async fn fetch(&self, id: SchemaId) -> Result<Option<Schema>> {
        match (self, id) {
            (Self::Confluent(registry), SchemaId::Confluent(id)) => registry.fetch(id).await,
            (Self::Glue(glue), SchemaId::Glue(_)) => fetch_from_glue(glue, id).await,
            (Self::Glue(_), SchemaId::Confluent(_)) => {
                bail!("a message is in Confluent's frame, and schema_registry is Glue")
            }
            (Self::Confluent(_), SchemaId::Glue(_)) => {
                bail!(
                    "a message is in Glue's frame; set schema_registry to {GLUE_PREFIX}https://glue.REGION.amazonaws.com"
                )
            }
        }
    }
}

async fn fetch_from_glue(glue: &JsonService, id: SchemaId) -> Result<Option<Schema>> {
    let asked = glue.call("AWSGlue.GetSchemaVersion", &json!({"SchemaVersionId": id.to_string()})).await;
    let WholeResponse { status, body } = asked.context("Glue does not answer")?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if answer["__type"].as_str().is_some_and(|kind| kind.ends_with("EntityNotFoundException")) {
        return Ok(None);
    }
    let (Some(kind), Some(text)) = (answer["DataFormat"].as_str(), answer["SchemaDefinition"].as_str()) else {
        bail!("Glue answered {status} for schema {id}; check that the role has glue:GetSchemaVersion");
    };
    Ok(Some(Schema { kind: kind.to_owned(), text: text.to_owned() }))
}

pub struct Confluent {
    /// The URL without its user and password, so that messages may quote it.
    url: Url,
    /// The header for basic authentication. It is made here, as reqwest drops a password that is not UTF-8.
    authorization: Option<String>,
    http: reqwest::Client,
}

impl Confluent {
    fn new(text: &str) -> Result<Self> {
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
        Ok(Self { url, authorization, http: http_client::new()? })
    }

    async fn check(&self) -> Result<()> {
        let status = self.get("schemas/types").await?.status;
        ensure!(status.is_success(), "the registry {} answered {status}; check its URL and password", self.url);
        Ok(())
    }

    async fn fetch(&self, id: u32) -> Result<Option<Schema>> {
        let WholeResponse { status, body } = self.get(&format!("schemas/ids/{id}")).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        // Any other 404 comes of a wrong URL.
        if status == StatusCode::NOT_FOUND && answer["error_code"] == SCHEMA_NOT_FOUND {
            return Ok(None);
        }
        let Some(text) = answer["schema"].as_str() else {
            bail!("the registry {} answered {status} for schema {id}", self.url);
        };
        let kind = answer["schemaType"].as_str().unwrap_or("AVRO").to_owned();
        let referenced = if kind == "AVRO" { self.referenced_schemas(&answer).await? } else { Vec::new() };
        Ok(Some(Schema { kind, text: inline_references(text, &referenced) }))
    }

    /// The text of each schema that one of the registry's answers refers to, directly or not.
    async fn referenced_schemas(&self, answer: &Value) -> Result<Vec<String>> {
        let references_of = |answer: &Value| answer["references"].as_array().cloned().unwrap_or_default();
        let mut waiting = references_of(answer);
        let mut seen = HashSet::new();
        let mut texts = Vec::new();
        while let Some(reference) = waiting.pop() {
            let subject = utf8_percent_encode(reference["subject"].as_str().unwrap_or_default(), NON_ALPHANUMERIC);
            let path = format!("subjects/{subject}/versions/{}", reference["version"].as_i64().unwrap_or_default());
            if !seen.insert(path.clone()) {
                continue;
            }
            ensure!(seen.len() <= MOST_REFERENCES, "a schema refers to over {MOST_REFERENCES} others");
            let WholeResponse { status, body } = self.get(&path).await?;
            let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
            let text = answer["schema"].as_str();
            texts.push(
                text.with_context(|| format!("the registry {} answered {status} for {path}", self.url))?.to_owned(),
            );
            waiting.extend(references_of(&answer));
        }
        Ok(texts)
    }

    async fn get(&self, path: &str) -> Result<WholeResponse> {
        let mut request = self.http.get(format!("{}/{path}", self.url.as_str().trim_end_matches('/')));
        if let Some(authorization) = &self.authorization {
            request = request.header(http::header::AUTHORIZATION, authorization);
        }
        http_client::send(request).await.with_context(|| format!("the registry {} does not answer", self.url))
    }
}
