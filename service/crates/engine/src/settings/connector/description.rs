//! Answers which tables, columns and values a connector's events tell in full.

use serde::de::DeserializeOwned;
use snapflight_core::{Error, Result, TableName};

use super::concerns::{self, Concern, Severity};
use super::patterns::{NameFilter, Patterns};
use super::properties::{Properties, without_salt};
use super::transforms::Transforms;
use crate::settings::modes::{BinaryHandling, DecimalHandling, Modes, TimePrecision};

/// The values of `snapshot.mode` under which the connector reads no rows.
const MODES_WITHOUT_ROWS: [&str; 5] = ["no_data", "schema_only", "never", "recovery", "schema_only_recovery"];

/// What the connector does to a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alteration {
    Excluded,
    Masked,
    /// Values are cut to this many characters or bytes.
    Truncated(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ColumnAlteration {
    pub alteration: Alteration,
    /// The name of the setting that asks for it.
    pub setting: String,
}

/// The meaning of a Debezium connector's settings.
#[derive(Debug)]
pub struct Connector {
    modes: Modes,
    databases: NameFilter,
    tables: NameFilter,
    columns: NameFilter,
    altered_columns: Vec<AlteredColumns>,
    snapshots: Snapshots,
    /// The tables whose records have a key that the user chose.
    rekeyed_tables: Patterns,
    null_keeping_setting: Option<String>,
    concerns: Vec<Concern>,
}

#[derive(Debug)]
struct AlteredColumns {
    columns: Patterns,
    alteration: ColumnAlteration,
}

/// Which rows the connector's snapshots read.
#[derive(Debug)]
struct Snapshots {
    reads_rows: bool,
    /// `None` stands for all tables.
    tables: Option<Patterns>,
    /// The tables that are read by a query of the user's own.
    overridden: Option<Patterns>,
}

impl Connector {
    /// Reads a properties file of Kafka Connect or Debezium Server, or JSON. An error quotes no secret.
    pub fn parse(text: &str) -> Result<Self> {
        let properties = Properties::parse(text)?;
        check_class(&properties)?;
        let transforms = Transforms::new(&properties)?;
        let mut connector = Self {
            modes: modes(&properties)?,
            databases: NameFilter::new(&properties, "database")?,
            tables: NameFilter::new(&properties, "table")?,
            columns: NameFilter::new(&properties, "column")?,
            altered_columns: altered_columns(&properties)?,
            snapshots: Snapshots::new(&properties)?,
            rekeyed_tables: rekeyed_tables(&properties)?,
            null_keeping_setting: transforms.null_keeping_setting,
            concerns: concerns::lost_changes(&properties)?,
        };
        connector.concerns.extend(transforms.concerns);
        connector.concerns.extend(connector.concerns_of_some_values(&properties)?);
        connector.concerns.extend(concerns::changed_values(&properties)?);
        connector.concerns.extend(concerns::late_arrival(&properties)?);
        Ok(connector)
    }

    /// The value modes, with Debezium's defaults for those that are not set.
    pub fn modes(&self) -> Modes {
        self.modes
    }

    /// The settings that put answers in doubt.
    pub fn concerns(&self) -> &[Concern] {
        &self.concerns
    }

    /// The setting by which a table has no events, if there is one.
    pub(crate) fn table_excluded_by(&self, table: &TableName) -> Option<&str> {
        self.databases.excluded_by(&table.database).or_else(|| self.tables.excluded_by(&table.to_string()))
    }

    pub(crate) fn column_alteration(&self, table: &TableName, column: &str) -> Option<ColumnAlteration> {
        let name = format!("{table}.{column}");
        if let Some(setting) = self.columns.excluded_by(&name) {
            return Some(ColumnAlteration { alteration: Alteration::Excluded, setting: setting.to_owned() });
        }
        let altered = self.altered_columns.iter().find(|altered| altered.columns.matches(&name))?;
        Some(altered.alteration.clone())
    }

    /// The setting that may leave out columns of a table whose columns are not known, if there is one.
    pub(crate) fn unseen_columns_excluded_by(&self, table: &TableName) -> Option<&str> {
        self.columns.may_exclude_under(&table.to_string())
    }

    /// The setting by which a snapshot of the table lacks rows, if there is one.
    pub(crate) fn snapshot_limited_by(&self, table: &TableName) -> Option<&'static str> {
        let name = table.to_string();
        if self.snapshots.overridden.as_ref().is_some_and(|tables| tables.matches(&name)) {
            Some("snapshot.select.statement.overrides")
        } else if self.snapshots.tables.as_ref().is_some_and(|tables| !tables.matches(&name)) {
            Some("snapshot.include.collection.list")
        } else if !self.snapshots.reads_rows {
            Some("snapshot.mode")
        } else {
            None
        }
    }

    /// Whether the key of the table's records is one that the user chose, and so may repeat.
    pub(crate) fn has_custom_key(&self, table: &TableName) -> bool {
        self.rekeyed_tables.matches(&table.to_string())
    }

    /// The setting, with its value, that would keep a column's default from being written in place of NULL. `None`
    /// unless that is known to happen.
    pub(crate) fn null_keeping_setting(&self) -> Option<&str> {
        self.null_keeping_setting.as_deref()
    }

    fn concerns_of_some_values(&self, properties: &Properties) -> Result<Vec<Concern>> {
        let mut texts = Vec::new();
        for setting in self.databases.settings().chain(self.tables.settings()) {
            texts.push(format!("the tables that {setting} leaves out have no changes; include those that you read"));
        }
        let altering = self.altered_columns.iter().map(|altered| altered.alteration.setting.as_str());
        for setting in self.columns.settings().chain(altering) {
            texts.push(format!("{setting} keeps values out of events; remove it, and mask them in the access file"));
        }
        for (setting, cost) in [
            ("snapshot.select.statement.overrides", "a snapshot lacks rows"),
            ("snapshot.include.collection.list", "some tables have no snapshot"),
            ("message.key.columns", "a record's key may repeat"),
        ] {
            if properties.get(setting)?.is_some() {
                texts.push(format!("under {setting}, {cost}; remove it"));
            }
        }
        if !self.snapshots.reads_rows {
            texts.push("snapshot.mode reads no rows; give --exports, or run a blocking snapshot".to_owned());
        }
        if self.modes.time_precision == Some(TimePrecision::Connect) {
            texts.push("time.precision.mode=connect cuts times to milliseconds; remove it".to_owned());
        }
        if self.modes.decimal_handling == Some(DecimalHandling::Double) {
            texts.push("decimal.handling.mode=double rounds decimals of over 15 digits; set it to string".to_owned());
        }
        Ok(texts.into_iter().map(|text| Concern::new(Severity::FlagsSome, text)).collect())
    }
}

impl Snapshots {
    fn new(properties: &Properties) -> Result<Self> {
        let reads_rows = match properties.word("snapshot.mode")?.as_deref() {
            Some("configuration_based") => {
                properties.switch("snapshot.mode.configuration.based.snapshot.data")? == Some(true)
            }
            Some(mode) => !MODES_WITHOUT_ROWS.contains(&mode),
            None => true,
        };
        Ok(Self {
            reads_rows,
            tables: Patterns::of_setting(properties, "snapshot.include.collection.list")?,
            overridden: Patterns::of_setting(properties, "snapshot.select.statement.overrides")?,
        })
    }
}

/// Refuses the settings of another kind of connector, and a text that holds none.
fn check_class(properties: &Properties) -> Result<()> {
    let Some(class) = properties.word("connector.class")? else {
        if properties.names().any(|name| name.contains('.') || name == "transforms") {
            return Ok(());
        }
        return Err(Error::invalid("it holds no settings of a connector"));
    };
    if class.contains("mysql") || class.contains("mariadb") {
        return Ok(());
    }
    Err(Error::invalid(format!("its connector.class is {class}; give the settings of Debezium's MySQL connector")))
}

fn modes(properties: &Properties) -> Result<Modes> {
    let time_precision = mode(properties, "time.precision.mode")?;
    Ok(Modes {
        time_precision: time_precision.or(Some(TimePrecision::AdaptiveTimeMicroseconds)),
        decimal_handling: mode(properties, "decimal.handling.mode")?.or(Some(DecimalHandling::Precise)),
        binary_handling: mode(properties, "binary.handling.mode")?.or(Some(BinaryHandling::Bytes)),
        ..Modes::default()
    })
}

fn mode<T: DeserializeOwned>(properties: &Properties, setting: &str) -> Result<Option<T>> {
    let Some(word) = properties.word(setting)? else { return Ok(None) };
    serde_json::from_value(word.into()).map_err(|error| Error::invalid(format!("{setting}: {error}")))
}

/// The masks come ahead of the cuts, as their names sort.
fn altered_columns(properties: &Properties) -> Result<Vec<AlteredColumns>> {
    let mut altered = Vec::new();
    for name in properties.names() {
        let alteration = if name.starts_with("column.mask.") {
            Alteration::Masked
        } else if let Some(length) = name.strip_prefix("column.truncate.to.") {
            Alteration::Truncated(length.trim_end_matches(".chars").parse().unwrap_or(0))
        } else {
            continue;
        };
        let alteration = ColumnAlteration { alteration, setting: without_salt(name).to_owned() };
        altered.extend(Patterns::of_setting(properties, name)?.map(|columns| AlteredColumns { columns, alteration }));
    }
    Ok(altered)
}

/// Reads the tables of `table:columns;table:columns`.
fn rekeyed_tables(properties: &Properties) -> Result<Patterns> {
    const SETTING: &str = "message.key.columns";
    let entries = properties.get(SETTING)?.unwrap_or("").split(';');
    Patterns::new(entries.filter_map(|entry| Some(entry.rsplit_once(':')?.0)), SETTING)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Settings that leave nothing in doubt.
    const SOUND: &str = "connector.class=io.debezium.connector.mysql.MySqlConnector\nskipped.operations=none\n\
        enable.time.adjuster=false\nvalue.converter.replace.null.with.default=false\n\
        provide.transaction.metadata=true\nheartbeat.interval.ms=1000\ndatabase.password=hunter2\n";
    const FLATTEN: &str = "transforms=f\ntransforms.f.type=io.debezium.transforms.ExtractNewRecordState\n";

    fn with(settings: &str) -> Connector {
        Connector::parse(&format!("{SOUND}{settings}")).unwrap()
    }

    #[test]
    fn each_setting_has_its_severity() {
        use Severity::{Assumed, Delays, FlagsAll, FlagsSome};
        let rewriting = format!("{FLATTEN}transforms.f.delete.handling.mode=rewrite");
        for (settings, expected) in [
            ("", &[][..]),
            ("skipped.operations=", &[Assumed]),
            ("skipped.operations=u, t", &[FlagsAll, Assumed]),
            (FLATTEN, &[FlagsAll, Assumed, Assumed]),
            (&rewriting, &[Assumed, Assumed]),
            ("transforms=r\ntransforms.r.type=org.apache.kafka.connect.transforms.RegexRouter", &[]),
            ("debezium.transforms=x\ndebezium.transforms.x.type=io.debezium.transforms.Filter", &[FlagsAll]),
            ("converters=b\nb.type=io.debezium.connector.binlog.converters.TinyIntOneToBooleanConverter", &[Assumed]),
            ("converters=own\nown.type=com.example.Converter", &[FlagsAll]),
            ("value.converter.replace.null.with.default=true", &[Assumed]),
            ("column.truncate.to.8.chars=shop.users.name", &[FlagsSome]),
            ("errors.tolerance=all", &[Assumed]),
            ("heartbeat.interval.ms=0", &[Delays]),
        ] {
            let severities: Vec<_> = with(settings).concerns().iter().map(|concern| concern.severity).collect();
            assert_eq!(severities, expected, "{settings}");
        }
    }

    #[test]
    fn no_secret_is_kept() {
        let connector = with("column.mask.hash.SHA-256.with.salt.hunter2=shop.users.email");
        assert!(!format!("{connector:?}").contains("hunter2"));
        let altered = connector.column_alteration(&TableName::new("shop", "users"), "EMAIL").unwrap();
        assert_eq!(altered.alteration, Alteration::Masked);
    }

    #[test]
    fn other_connectors_and_other_files_are_refused() {
        for text in ["connector.class=io.debezium.connector.postgresql.PostgresConnector", "", "<html>", "[]"] {
            assert!(Connector::parse(text).is_err(), "{text}");
        }
    }
}
