//! The server's settings, from flags, variables and a TOML file.

mod flags;
mod units;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use snapflight_core::instant::parse_zone;
use snapflight_core::name::unknown;
use snapflight_core::{ErrorKind, Instant};
use snapflight_engine::request::OneOrMany;
use snapflight_engine::settings::{Memory, Modes, Settings, SourceSettings};
use snapflight_engine::{Clock, HotRules};
use snapflight_sql::Warehouse;
use toml::{Table, Value};

pub use flags::ServeFlags;

use crate::edge::{Limits, TlsFiles};
use crate::live::KafkaSettings;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8815";
const HOUR: Duration = Duration::from_secs(3600);

pub struct Config {
    pub listen: String,
    pub http_listen: Option<String>,
    pub poll_interval: Duration,
    pub sqs_queue: Option<String>,
    pub kafka: Vec<KafkaSettings>,
    pub warehouses: Vec<Warehouse>,
    pub task_webhook: Option<String>,
    pub access: Option<PathBuf>,
    pub allow_unauthenticated: bool,
    pub tls: Option<TlsFiles>,
    pub access_log: Option<String>,
    pub status_listen: Option<String>,
    pub logs_json: bool,
    pub otlp_endpoint: Option<String>,
    pub limits: Limits,
    pub sql_timeout: Duration,
    pub drain: Drain,
    pub engine: Settings,
}

#[derive(Clone, Copy)]
pub struct Drain {
    pub delay: Duration,
    pub timeout: Duration,
}

/// A TOML table from which keys are taken. Those left at the end are unknown.
struct Keys {
    table: Table,
    known: Vec<&'static str>,
}

impl Keys {
    fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.known.push(key);
        self.table.remove(key).map(|value| plain(value).try_into()).transpose().context(key)
    }

    fn parsed<T, E: Into<anyhow::Error>>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let text =
            self.take::<Value>(key)?.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        text.map(|text| parse(&text).map_err(Into::into)).transpose().context(key)
    }

    /// `shop.invoices = 1` is a nested table to TOML, and one name to us.
    fn map<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<BTreeMap<String, T>> {
        fn flatten(name: String, value: Value) -> Vec<(String, Value)> {
            let Value::Table(inner) = value else { return vec![(name, value)] };
            inner.into_iter().flat_map(|(part, value)| flatten(format!("{name}.{part}"), value)).collect()
        }
        let entries =
            self.take::<Table>(key)?.unwrap_or_default().into_iter().flat_map(|(name, value)| flatten(name, value));
        entries
            .map(|(name, value)| Ok((name.clone(), value.try_into().with_context(|| format!("{key}: {name}"))?)))
            .collect()
    }

    fn finish(self) -> Result<()> {
        match self.table.keys().next() {
            Some(key) => Err(unknown(ErrorKind::Invalid, "setting", key, self.known).into()),
            None => Ok(()),
        }
    }
}

/// Turns TOML's own dates into text.
fn plain(value: Value) -> Value {
    match value {
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => Value::Array(items.into_iter().map(plain).collect()),
        Value::Table(table) => Value::Table(table.into_iter().map(|(key, value)| (key, plain(value))).collect()),
        other => other,
    }
}

fn kafka(keys: &mut Keys, source: &str) -> Result<Option<KafkaSettings>> {
    let unread = keys.table.len();
    let text = |(name, value): (String, Value)| (name, value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    let settings = KafkaSettings {
        source: source.to_owned(),
        brokers: keys.take("kafka_brokers")?.unwrap_or_default(),
        topics: keys.take::<OneOrMany>("kafka_topics")?.map(|topics| topics.as_slice().to_vec()).unwrap_or_default(),
        properties: keys.map("kafka_property")?.into_iter().map(text).collect(),
        iam: keys.take("kafka_iam")?.unwrap_or(false),
        registry: keys.take("schema_registry")?,
    };
    if keys.table.len() < unread && (settings.brokers.is_empty() || settings.topics.is_empty()) {
        bail!("to follow Kafka, give both kafka_brokers and kafka_topics");
    }
    Ok(Some(settings).filter(|settings| !settings.topics.is_empty()))
}

fn source(keys: &mut Keys, zone: &TimeZone, consumers: &mut Vec<KafkaSettings>) -> Result<SourceSettings> {
    let defaults = SourceSettings::new(keys.take("exports")?, keys.take("changes")?);
    let name: String = keys.take("name")?.unwrap_or(defaults.name);
    consumers.extend(kafka(keys, &name)?);
    Ok(SourceSettings {
        streamed: consumers.iter().any(|consumer| consumer.source == name),
        name,
        push: keys.take("push")?.unwrap_or(false),
        verify: keys.take("verify")?.unwrap_or(false),
        aliases: keys.take("source_alias")?.unwrap_or_default(),
        database_aliases: keys.map("database_alias")?,
        export_margin: keys
            .parsed("export_margin", units::duration)?
            .map_or(defaults.export_margin, |margin| margin.as_micros() as i64),
        changes_since: keys.parsed("changes_since", |text| Instant::parse(text, zone))?,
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

fn warehouse((name, table): (String, Table)) -> Result<Warehouse> {
    let read = |mut keys: Keys| match (keys.take("slots")?, keys.parsed("memory", units::size)?, keys.finish()?) {
        (Some(slots @ 1..=1024), Some(memory), ()) => Ok(Warehouse { name: name.clone(), slots, memory }),
        _ => bail!("give it from 1 to 1024 slots, and memory"),
    };
    read(Keys { table, known: Vec::new() }).with_context(|| format!("warehouse {name:?}"))
}

fn tls(keys: &mut Keys) -> Result<Option<TlsFiles>> {
    match (keys.take("tls_cert")?, keys.take("tls_key")?, keys.take("tls_client_ca")?) {
        (Some(cert), Some(key), client_ca) => Ok(Some(TlsFiles { cert, key, client_ca })),
        (None, None, None) => Ok(None),
        _ => bail!("for TLS, give both tls_cert and tls_key"),
    }
}

fn limits(keys: &mut Keys, budget: u64) -> Result<Limits> {
    let requests = keys.take::<std::num::NonZeroU16>("max_requests")?.map(|count| u64::from(count.get()));
    Ok(Limits {
        requests: requests.unwrap_or((budget >> 21).clamp(256, u16::MAX.into())) as usize,
        inbound_bytes: (budget / 8).max(crate::server::LARGEST_REQUEST as u64),
        idle: keys.parsed("idle_timeout", units::duration)?.unwrap_or(HOUR),
    })
}

impl Config {
    /// Each address that it listens on, with its flag.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [
            ("--listen", Some(&self.listen)),
            ("--http-listen", self.http_listen.as_ref()),
            ("--status-listen", self.status_listen.as_ref()),
        ];
        all.into_iter().filter_map(|(flag, address)| Some((flag, address?.as_str())))
    }

    pub fn load(flags: &ServeFlags) -> Result<Self> {
        let read = |path: &PathBuf| -> Result<Table> {
            let parsed =
                || Ok::<_, anyhow::Error>(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').parse()?);
            parsed().with_context(|| format!("config file {}", path.display()))
        };
        let mut table = flags.config.as_ref().map(read).transpose()?.unwrap_or_default();
        flags.apply(&mut table)?;
        Self::of(Keys { table, known: Vec::new() })
    }

    fn of(mut keys: Keys) -> Result<Self> {
        let time_zone = keys.parsed("time_zone", parse_zone)?.unwrap_or(TimeZone::UTC);
        let (mut sources, mut kafka) = (Vec::new(), Vec::new());
        for table in keys.take::<Vec<Table>>("sources")?.unwrap_or_default() {
            let mut own = Keys { table, known: Vec::new() };
            sources.push(source(&mut own, &time_zone, &mut kafka)?);
            own.finish()?;
        }
        let unread = keys.table.len();
        let top = source(&mut keys, &time_zone, &mut kafka)?;
        if keys.table.len() < unread || sources.is_empty() {
            sources.insert(0, top);
        }
        let budget =
            keys.parsed("memory", units::size)?.or_else(|| Some(units::machine_memory()? / 2)).unwrap_or(2 << 30);
        let warehouses = keys.take::<BTreeMap<String, Table>>("warehouse")?.unwrap_or_default();
        let warehouses = warehouses.into_iter().map(warehouse).collect::<Result<Vec<_>>>()?;
        let set_aside = warehouses.iter().fold(0_u64, |sum, warehouse| sum.saturating_add(warehouse.memory));
        if set_aside > budget / 2 {
            bail!("the warehouses would take over half of the memory budget; shrink them, or raise --memory");
        }
        let disk_budget = keys.parsed("disk_cache_size", units::size)?.unwrap_or(20 << 30);
        let (access, tls): (Option<PathBuf>, _) = (keys.take("access")?, tls(&mut keys)?);
        let authenticates = access.is_some() || tls.as_ref().is_some_and(|tls| tls.client_ca.is_some());
        let is_reader = keys.take("reader")?.unwrap_or(false);
        let log_format =
            |text: &str| ["text", "json"].contains(&text).then(|| text == "json").context("it is text or json");
        let config = Self {
            access,
            tls,
            allow_unauthenticated: keys.take("allow_unauthenticated")?.unwrap_or(false),
            access_log: keys.take("access_log")?.or_else(|| authenticates.then(|| "-".to_owned())),
            status_listen: keys.take("status_listen")?,
            logs_json: keys.parsed("log_format", log_format)?.unwrap_or(false),
            otlp_endpoint: keys.take("otlp_endpoint")?,
            limits: limits(&mut keys, budget)?,
            sql_timeout: keys.parsed("sql_timeout", units::duration)?.unwrap_or(HOUR),
            drain: Drain {
                delay: keys.parsed("drain_delay", units::duration)?.unwrap_or_default(),
                timeout: keys.parsed("drain_timeout", units::duration)?.unwrap_or(Duration::from_secs(10)),
            },
            listen: keys.take("listen")?.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned()),
            poll_interval: keys.parsed("poll_interval", units::duration)?.unwrap_or(Duration::from_secs(2)),
            http_listen: keys.take("http_listen")?,
            sqs_queue: keys.take("sqs_queue")?.filter(|_| !is_reader),
            kafka: if is_reader { Vec::new() } else { kafka },
            warehouses,
            task_webhook: keys.take("task_webhook")?,
            engine: Settings {
                ticket_lifetime: keys.parsed("ticket_lifetime", units::duration)?.unwrap_or(Settings::TICKET_LIFETIME),
                state: keys.take("state")?.unwrap_or_default(),
                state_store: None,
                sources,
                ceiling: keys.parsed("ceiling", |text| Instant::parse(text, &time_zone))?,
                time_zone,
                memory: Memory::from_budget(budget - set_aside),
                stage_locations: keys
                    .take::<OneOrMany>("stage_locations")?
                    .map(|all| all.as_slice().to_vec())
                    .unwrap_or_default(),
                clock: Clock::System,
                is_reader,
                disk_cache: keys.take("disk_cache")?.map(|folder| (folder, disk_budget)),
                hot: HotRules { days: keys.map("hot")?, dates: keys.map("hot_dates")? },
            },
        };
        keys.finish()?;
        if config.http_listen.is_some() && !config.engine.sources.iter().any(|source| source.push) {
            bail!("--http-listen is for pushed events; add --push");
        }
        if config.engine.state.is_empty() {
            bail!("give --state, the folder or s3:// URL where snapflight keeps its log");
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, flags: &ServeFlags) -> Result<Config> {
        let mut table = file.parse()?;
        flags.apply(&mut table)?;
        Config::of(Keys { table, known: Vec::new() })
    }

    #[test]
    fn flags_win_over_the_file_and_add_to_its_maps() {
        let file = "state = 'a'\nchanges = 'c'\nceiling = 2025-01-02T00:00:00Z\n[primary_key]\nshop.one = ['x']";
        let flags =
            ServeFlags { state: Some("b".into()), primary_key: vec!["shop.two=y, z".into()], ..Default::default() };
        let settings = load(file, &flags).unwrap().engine;
        assert_eq!(settings.state, "b");
        assert_eq!(settings.ceiling.unwrap().to_string(), "2025-01-02T00:00:00Z");
        assert_eq!(format!("{:?}", settings.sources[0].primary_keys), r#"{"shop.one": ["x"], "shop.two": ["y", "z"]}"#);
    }

    #[test]
    fn a_misspelled_key_is_named_with_the_nearest() {
        for file in ["state = 'a'\nexprts = 'e'", "state = 'a'\n[[sources]]\nexprts = 'e'"] {
            let message = load(file, &ServeFlags::default()).err().unwrap().to_string();
            assert!(message.contains("exprts") && message.contains("exports"), "{message}");
        }
    }
}
