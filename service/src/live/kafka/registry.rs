//! Turns messages that are in a schema registry's frame into JSON.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use snapflight_engine::{AvroDecoder, Delivery};

use super::frames::{SchemaId, unframe};
use super::partition::Fetched;
use super::schemas::{Schema, SchemaSource};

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
    fn decode(&self, id: SchemaId, records: Vec<Bytes>) -> Vec<Decoded> {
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

pub struct Registry {
    source: Option<SchemaSource>,
    /// The schemas that have been fetched, by id.
    formats: HashMap<SchemaId, Format>,
}

impl Registry {
    /// With no URL, a framed value is an error.
    pub fn new(url: Option<&str>) -> Result<Self> {
        Ok(Self { source: url.map(SchemaSource::new).transpose()?, formats: HashMap::new() })
    }

    pub async fn check(&self) -> Result<()> {
        let Some(source) = &self.source else { return Ok(()) };
        source.check().await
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
        if self.source.is_some() {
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

    async fn format(&mut self, id: SchemaId) -> Result<&Format> {
        if !self.formats.contains_key(&id) {
            self.formats.insert(id, self.fetch(id).await?);
        }
        Ok(&self.formats[&id])
    }

    /// A registry that is missing or does not answer stops the reading, and so loses nothing.
    async fn fetch(&self, id: SchemaId) -> Result<Format> {
        let source = self.source.as_ref().context("a message is in a registry's frame; set schema_registry")?;
        let Some(Schema { kind, text }) = source.fetch(id).await? else {
            return Ok(Format::Unusable(format!("the registry has no schema {id}")));
        };
        Ok(match kind.as_str() {
            "AVRO" => match AvroDecoder::new(&text) {
                Ok(decoder) => Format::Avro(decoder),
                Err(problem) => Format::Unusable(format!("schema {id} cannot be read ({problem})")),
            },
            "JSON" => Format::Json,
            other => Format::Unusable(format!("schema {id} is {other}, and not Avro or JSON")),
        })
    }
}

/// The records of those messages that are framed, by the id of their schema.
fn group_by_schema<'a>(messages: impl Iterator<Item = Option<&'a Bytes>>) -> BTreeMap<SchemaId, RecordsOfSchema> {
    let mut groups: BTreeMap<SchemaId, RecordsOfSchema> = BTreeMap::new();
    for (index, message) in messages.enumerate() {
        if let Some(message) = message
            && let Some((id, record)) = unframe(message)
        {
            let group = groups.entry(id).or_default();
            group.indexes.push(index);
            group.records.push(record);
        }
    }
    groups
}
