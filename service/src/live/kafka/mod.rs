//! Follows Debezium's topics. Offsets live in the log's own commits, so no consumer group is joined.

mod consumer;
mod registry;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use snapflight_engine::Engine;
use tokio::task::spawn_blocking;

use self::consumer::Reader;
use self::registry::Registry;
use super::{Complaints, PAUSE_AFTER_FAILURE};

#[derive(Clone)]
pub struct KafkaSettings {
    pub source: String,
    pub brokers: String,
    /// Regular expressions, each for a whole name.
    pub topics: Vec<String>,
    /// librdkafka's.
    pub properties: BTreeMap<String, String>,
    pub iam: bool,
    pub registry: Option<String>,
}

pub struct Kafka {
    settings: KafkaSettings,
    registry: Registry,
    /// Dropped after any failure, so that reading starts again from what the log holds.
    reader: Option<Reader>,
}

impl Kafka {
    /// Checks the settings. It waits for no broker.
    pub fn new(settings: KafkaSettings) -> Result<Self> {
        let reader = Some(Reader::new(&settings).context("the Kafka settings cannot be used")?);
        Ok(Self { registry: Registry::new(settings.registry.as_deref())?, settings, reader })
    }

    async fn round(&mut self, engine: &Engine) -> Result<()> {
        let mut reader = self.reader.take().map_or_else(|| Reader::new(&self.settings), Ok)?;
        let consumer_position = engine.consumer_position(&self.settings.source)?;
        // Closing a consumer blocks too, so one that failed is dropped on that thread.
        let (batch, reader) =
            spawn_blocking(move || reader.read(&consumer_position).map(|batch| (batch, reader))).await??;
        let stored = async {
            let Some(mut batch) = batch else { return anyhow::Ok(()) };
            for delivery in &mut batch.deliveries {
                self.registry.decode(delivery).await?;
            }
            Ok(engine.append(&self.settings.source, &batch.into()).await?)
        };
        let outcome = stored.await;
        match outcome {
            Ok(()) => self.reader = Some(reader),
            Err(_) => spawn_blocking(|| drop(reader)).await?,
        }
        outcome
    }

    /// Says which topics would be followed.
    pub async fn check(mut self) -> Result<String> {
        let reader = self.reader.take().map_or_else(|| Reader::new(&self.settings), Ok)?;
        let topics = spawn_blocking(move || reader.check()).await??;
        self.registry.check().await.map(|()| topics)
    }

    pub async fn follow(mut self, engine: Arc<Engine>) {
        let mut complaints = Complaints::default();
        loop {
            if complaints.note("reading Kafka", self.round(&engine).await) {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
