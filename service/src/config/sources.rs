//! The settings of the sources: one at the top of the config, and one in each `[[sources]]` table.

use anyhow::{Result, bail};
use jiff::tz::TimeZone;
use snapflight_engine::settings::{Modes, SourceSettings};
use toml::Table;

use super::keys::{Keys, text_of};
use crate::live::KafkaSettings;

#[derive(Default)]
pub struct Sources {
    pub settings: Vec<SourceSettings>,
    /// The Kafka settings of the sources that have any.
    pub kafka: Vec<KafkaSettings>,
}

impl Sources {
    /// The source at the top comes first. It exists if any of its keys is set, or if there is no other.
    pub fn take(keys: &mut Keys, zone: &TimeZone) -> Result<Self> {
        let mut sources = Self::default();
        for table in keys.take::<Vec<Table>>("sources")?.unwrap_or_default() {
            let mut own_keys = Keys::new(table);
            let source = sources.take_source(&mut own_keys, zone)?;
            own_keys.finish()?;
            sources.settings.push(source);
        }
        let keys_before = keys.remaining();
        let top = sources.take_source(keys, zone)?;
        if keys.remaining() < keys_before || sources.settings.is_empty() {
            sources.settings.insert(0, top);
        }
        Ok(sources)
    }

    /// Gives one source's settings, and adds its Kafka settings to the list.
    fn take_source(&mut self, keys: &mut Keys, zone: &TimeZone) -> Result<SourceSettings> {
        let defaults = SourceSettings::new(keys.take("exports")?, keys.take("changes")?);
        let name: String = keys.take("name")?.unwrap_or(defaults.name);
        self.kafka.extend(take_kafka(keys, &name)?);
        Ok(SourceSettings {
            streamed: self.kafka.iter().any(|kafka| kafka.source == name),
            name,
            push: keys.switch("push")?,
            verify: keys.switch("verify")?,
            aliases: keys.take("source_alias")?.unwrap_or_default(),
            database_aliases: keys.map("database_alias")?,
            export_margin: keys
                .duration("export_margin")?
                .map_or(defaults.export_margin, |margin| margin.as_micros() as i64),
            changes_since: keys.instant("changes_since", zone)?,
            primary_keys: keys.map("primary_key")?,
            column_types: keys.map("column_type")?,
            modes: Modes {
                time_precision: keys.take("time_precision_mode")?,
                decimal_handling: keys.take("decimal_handling_mode")?,
                binary_handling: keys.take("binary_handling_mode")?,
            },
            ..defaults
        })
    }
}

fn take_kafka(keys: &mut Keys, source: &str) -> Result<Option<KafkaSettings>> {
    let keys_before = keys.remaining();
    let settings = KafkaSettings {
        source: source.to_owned(),
        brokers: keys.take("kafka_brokers")?.unwrap_or_default(),
        topics: keys.texts("kafka_topics")?,
        properties: keys.map("kafka_property")?.into_iter().map(|(name, value)| (name, text_of(value))).collect(),
        iam: keys.switch("kafka_iam")?,
        registry: keys.take("schema_registry")?,
    };
    if keys.remaining() == keys_before {
        return Ok(None);
    }
    if settings.brokers.is_empty() || settings.topics.is_empty() {
        bail!("to follow Kafka, give both kafka_brokers and kafka_topics");
    }
    Ok(Some(settings))
}
