//! Works out what the connector's transforms and its converter do to events on their way out.

use snapflight_core::Result;

use super::concerns::{Concern, Severity};
use super::properties::Properties;

/// The transforms that change only a record's topic, partition or headers.
const HARMLESS: [&str; 10] = [
    "ByLogicalTableRouter",
    "ToLogicalTopicRouter",
    "ContentBasedRouter",
    "RegexRouter",
    "TimestampRouter",
    "PartitionRouting",
    "ExtractChangedRecordState",
    "InsertHeader",
    "DropHeaders",
    "ActivateTracingSpan",
];

#[derive(Default)]
pub struct Transforms {
    pub concerns: Vec<Concern>,
    /// The setting that would keep a column's default from being written for a NULL, if that is known to happen.
    pub null_keeping_setting: Option<String>,
}

impl Transforms {
    pub fn new(properties: &Properties) -> Result<Self> {
        let mut transforms = Self::default();
        for name in properties.list("transforms")? {
            let prefix = format!("transforms.{name}");
            let class = properties.get(&format!("{prefix}.type"))?.unwrap_or("");
            let class = class.rsplit('.').next().unwrap_or(class);
            let leaves_values_alone = HARMLESS.contains(&class) || class.ends_with("$Key") || class == "ValueToKey";
            if matches!(class, "ExtractNewRecordState" | "UnwrapFromEnvelope") {
                transforms.add_flattening(properties, &prefix)?;
            } else if !leaves_values_alone {
                let text = format!("nothing says which events {prefix} drops or changes; remove it from transforms");
                transforms.concerns.push(Concern::new(Severity::FlagsAll, text));
            }
        }
        transforms.add_converter(properties)?;
        if let Some(setting) = &transforms.null_keeping_setting {
            let text = format!("no NULL was replaced by a default that the DDL does not show; set {setting}");
            transforms.concerns.push(Concern::new(Severity::Assumed, text));
        }
        Ok(transforms)
    }

    fn add_flattening(&mut self, properties: &Properties, prefix: &str) -> Result<()> {
        let newer = properties.word(&format!("{prefix}.delete.tombstone.handling.mode"))?;
        let mode = newer.or(properties.word(&format!("{prefix}.delete.handling.mode"))?);
        if !mode.is_some_and(|mode| mode.starts_with("rewrite")) {
            let text = format!("{prefix} leaves out deletes; set {prefix}.delete.tombstone.handling.mode=rewrite");
            self.concerns.push(Concern::new(Severity::FlagsAll, text));
        }
        let text = format!("no TRUNCATE ran, whose event {prefix} drops; remove it from transforms");
        self.concerns.push(Concern::new(Severity::Assumed, text));
        let setting = format!("{prefix}.replace.null.with.default");
        if properties.switch(&setting)? != Some(false) {
            self.null_keeping_setting = Some(format!("{setting}=false"));
        }
        Ok(())
    }

    /// Converters write defaults unless told not to. One that the connector does not name is the worker's own.
    fn add_converter(&mut self, properties: &Properties) -> Result<()> {
        const JSON_FIX: &str = "value.converter.replace.null.with.default=false";
        const AVRO_FIX: &str = "value.converter.ignore.default.for.nullables=true";
        const OTHER_AVRO_FIX: &str = "value.converter to Confluent's AvroConverter, or to JsonConverter";
        let replaces = properties.switch("value.converter.replace.null.with.default")?;
        let ignores_defaults = properties.switch("value.converter.ignore.default.for.nullables")? == Some(true);
        // A converter passes over the setting that is another's.
        let (keeps_nulls, fix) = match properties.word("value.converter")? {
            None if replaces.is_none() && !ignores_defaults => {
                let text = format!("the converter writes no column's default in place of NULL; set {JSON_FIX}");
                self.concerns.push(Concern::new(Severity::Assumed, text));
                return Ok(());
            }
            Some(class) if class.contains("avro") && class.starts_with("io.confluent") => (ignores_defaults, AVRO_FIX),
            Some(class) if class.contains("avro") => (false, OTHER_AVRO_FIX),
            Some(class) if class.starts_with("org.apache.kafka") => (replaces == Some(false), JSON_FIX),
            _ => (replaces == Some(false) || ignores_defaults, JSON_FIX),
        };
        if !keeps_nulls {
            self.null_keeping_setting.get_or_insert_with(|| fix.to_owned());
        }
        Ok(())
    }
}
