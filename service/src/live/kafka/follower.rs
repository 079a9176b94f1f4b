//! The loop that reads a round of messages, decodes them, and commits them with their offsets.

use std::sync::Arc;

use anyhow::{Context, Result};
use snapflight_engine::Engine;
use tokio::task::spawn_blocking;

use super::reader::{Reader, Round};
use super::registry::Registry;
use super::settings::KafkaSettings;
use crate::support::failure_log::{FailureLog, PAUSE_AFTER_FAILURE};

pub struct Kafka {
    settings: KafkaSettings,
    registry: Registry,
    /// The reader is dropped after any failure, so that reading starts again from what the log holds.
    reader: Option<Reader>,
}

impl Kafka {
    /// Checks the settings. It waits for no broker.
    pub fn new(settings: KafkaSettings) -> Result<Self> {
        let reader = Some(Reader::new(&settings).context("the Kafka settings cannot be used")?);
        Ok(Self { registry: Registry::new(settings.registry.as_deref())?, settings, reader })
    }

    /// Tries the brokers and the registry, and says how many topics would be followed.
    pub async fn check(mut self) -> Result<String> {
        let reader = self.take_reader()?;
        let topics = spawn_blocking(move || reader.check()).await??;
        self.registry.check().await?;
        Ok(topics)
    }

    /// Commits the topics' messages as they come, for good.
    pub async fn follow(mut self, engine: Arc<Engine>) {
        let mut failures = FailureLog::new("reading Kafka");
        loop {
            let outcome = self.read_and_commit(&engine).await;
            failures.note(&outcome);
            if outcome.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    fn take_reader(&mut self) -> Result<Reader> {
        self.reader.take().map_or_else(|| Reader::new(&self.settings), Ok)
    }

    async fn read_and_commit(&mut self, engine: &Engine) -> Result<()> {
        let mut reader = self.take_reader()?;
        let position = engine.intake().consumer_position(&self.settings.source)?;
        // Closing a consumer blocks too, so one that has failed is dropped on a blocking thread.
        let (round, reader) = spawn_blocking(move || reader.read(&position).map(|round| (round, reader))).await??;
        if let Some(round) = round
            && let Err(error) = self.commit(engine, round).await
        {
            spawn_blocking(|| drop(reader)).await?;
            return Err(error);
        }
        self.reader = Some(reader);
        Ok(())
    }

    async fn commit(&mut self, engine: &Engine, round: Round) -> Result<()> {
        let Round { fetched, mut batch } = round;
        for of_partition in fetched {
            batch.deliveries.push(self.registry.decode(of_partition).await?);
        }
        Ok(engine.intake().append(&self.settings.source, &batch).await?)
    }
}
