//! The settings of the sources: one at the top of the config, and one in each `[[sources]]` table.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use snapflight_engine::settings::{Modes, SourceSettings};
use toml::Table;

use super::connector::ConnectorLocation;
use super::keys::{Keys, text_of};
use super::mysql::take_mysql;
use crate::live::KafkaSettings;

#[derive(Default)]
pub struct Sources {
    pub settings: Vec<SourceSettings>,
    /// The Kafka settings of the sources that have any.
    pub kafka: Vec<KafkaSettings>,
    pub connectors: Vec<ConnectorLocation>,
    /// The `verify` at the top, which holds for each source that has none of its own.
    verify: Option<bool>,
}

impl Sources {
    /// The source at the top comes first. It exists if any of its keys is set, or if there is no other.
    pub fn take(keys: &mut Keys, zone: &TimeZone) -> Result<Self> {
        let mut sources = Self { verify: keys.take("verify")?, ..Self::default() };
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

    /// Gives one source's settings, and adds its Kafka settings and its connector to the lists.
    fn take_source(&mut self, keys: &mut Keys, zone: &TimeZone) -> Result<SourceSettings> {
        let defaults = SourceSettings::new(keys.take("exports")?, keys.take("changes")?);
        let name: String = keys.take("name")?.unwrap_or(defaults.name);
        self.kafka.extend(take_kafka(keys, &name)?);
        self.connectors.extend(keys.take("connector")?.map(|given| ConnectorLocation::new(&name, given)));
        Ok(SourceSettings {
            streamed: self.kafka.iter().any(|kafka| kafka.source == name),
            name,
            mysql: take_mysql(keys)?,
            push: keys.switch("push")?,
            push_spool: keys.take("push_spool")?,
            verify: keys.take("verify")?.or(self.verify).unwrap_or(defaults.verify),
            export_clusters: keys.texts("export_clusters")?,
            schema_dump: keys.take("schema")?.map(read_schema_dump).transpose()?,
            aliases: keys.take("source_alias")?.unwrap_or_default(),
            database_aliases: keys.map("database_alias")?,
            export_margin: keys
                .duration("export_margin")?
                .map_or(defaults.export_margin, |margin| margin.as_micros() as i64),
            changes_since: keys.instant("changes_since", zone)?,
            primary_keys: keys.map("primary_key")?,
            column_types: keys.map("column_type")?,
            collation: keys.parsed("collation", |name| Ok(snapflight_sql::parse_collation(name)?))?,
            modes: Modes {
                time_precision: keys.take("time_precision_mode")?,
                decimal_handling: keys.take("decimal_handling_mode")?,
                binary_handling: keys.take("binary_handling_mode")?,
                epoch_dates: keys.take("epoch_dates")?,
                year_2000: keys.take("year_2000")?,
                json_times: keys.take("json_times")?,
            },
            ..defaults
        })
    }
}

/// A dump may hold defaults and comments in any character set.
fn read_schema_dump(path: PathBuf) -> Result<Arc<str>> {
    let bytes = std::fs::read(&path).with_context(|| format!("schema file {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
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
