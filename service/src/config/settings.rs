//! All of the server's settings, with their defaults and the checks between them.

use std::collections::BTreeMap;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::{GIB, MIB};
use jiff::tz::TimeZone;
use snapflight_core::instant::parse_zone;
use snapflight_engine::settings::{DiskCacheSettings, Memory, Settings};
use snapflight_engine::{Clock, HotRules};
use snapflight_sql::Warehouse;
use toml::Table;

use super::connector::ConnectorLocation;
use super::flags::ServeFlags;
use super::keys::Keys;
use super::mysql::default_state;
use super::sources::Sources;
use super::units;
use crate::edge::{Exposure, GateSettings, Limits, Port, TlsFiles};
use crate::live::KafkaSettings;
use crate::protocol::sizing::LARGEST_REQUEST;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8815";
const HOUR: Duration = Duration::from_secs(3600);
/// The memory budget where the machine's memory cannot be told.
const FALLBACK_MEMORY: u64 = 2 * GIB;
const DEFAULT_DISK_CACHE: u64 = 20 * GIB;
/// By default, one call may run for each so many bytes of the memory budget.
const MEMORY_PER_REQUEST: u64 = 2 * MIB;
const FEWEST_DEFAULT_REQUESTS: u64 = 256;

#[derive(Clone, Copy, Default, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// How the server stops.
#[derive(Clone, Copy)]
pub struct Drain {
    /// How long it goes on taking calls after it has said that it is not ready.
    pub delay: Duration,
    /// How long running calls then have to end.
    pub timeout: Duration,
}

/// The settings of a server. [`ServeFlags`] says what each means.
pub struct Config {
    pub listen: String,
    pub http_listen: Option<String>,
    pub status_listen: Option<String>,
    pub poll_interval: Duration,
    /// A reader follows no queue, whatever its config says.
    pub sqs_queue: Option<String>,
    /// A reader follows no topic, whatever its config says.
    pub kafka: Vec<KafkaSettings>,
    pub warehouses: Vec<Warehouse>,
    pub task_webhook: Option<String>,
    access: Option<PathBuf>,
    allow_unauthenticated: bool,
    pub tls: Option<TlsFiles>,
    access_log: Option<String>,
    pub log_format: LogFormat,
    pub otlp_endpoint: Option<String>,
    pub limits: Limits,
    pub sql_timeout: Duration,
    pub drain: Drain,
    pub connectors: Vec<ConnectorLocation>,
    /// The sources have their connectors' settings only after [`Self::read_connectors`].
    pub engine: Settings,
}

impl Config {
    /// Reads the config file that the flags name, if any, and lays the flags over it.
    pub fn load(flags: &ServeFlags) -> Result<Self> {
        let mut table = match &flags.config {
            Some(path) => read_file(path).with_context(|| format!("config file {}", path.display()))?,
            None => Table::new(),
        };
        flags.apply(&mut table)?;
        Self::from_keys(Keys::new(table))
    }

    /// Fetches the settings of each source's connector, and gives them to the source.
    pub async fn read_connectors(&mut self) -> Result<()> {
        for source in &mut self.engine.sources {
            if let Some(location) = self.connectors.iter().find(|location| location.source == source.name) {
                source.set_connector(location.read().await.with_context(|| location.label())?);
            }
        }
        Ok(())
    }

    /// The address of a port, if the server has that port.
    pub fn address(&self, port: Port) -> Option<&str> {
        match port {
            Port::Grpc => Some(&self.listen),
            Port::Push => self.http_listen.as_deref(),
            Port::Status => self.status_listen.as_deref(),
        }
    }

    pub fn gate(&self) -> GateSettings {
        GateSettings {
            access_file: self.access.clone(),
            zone: self.engine.time_zone.clone(),
            has_client_ca: self.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some()),
        }
    }

    /// A server that lets anyone in stays on loopback, unless it is told otherwise.
    pub fn exposure(&self) -> Exposure {
        if self.gate().authenticates() || self.allow_unauthenticated { Exposure::Any } else { Exposure::LoopbackOnly }
    }

    /// The file of the access log, or `-` for stderr, which is the default where callers are authenticated.
    pub fn access_log(&self) -> Option<&str> {
        let default = self.gate().authenticates().then_some("-");
        self.access_log.as_deref().or(default)
    }

    fn from_keys(mut keys: Keys) -> Result<Self> {
        let time_zone = keys.parsed("time_zone", |text| Ok(parse_zone(text)?))?.unwrap_or(TimeZone::UTC);
        let sources = Sources::take(&mut keys, &time_zone)?;
        let budget = keys.size("memory")?.unwrap_or_else(default_memory);
        let warehouses = take_warehouses(&mut keys)?;
        let engine_budget = engine_budget(budget, &warehouses)?;
        let disk_budget = keys.size("disk_cache_size")?.unwrap_or(DEFAULT_DISK_CACHE);
        let mut config = Self {
            access: keys.take("access")?,
            tls: take_tls(&mut keys)?,
            allow_unauthenticated: keys.switch("allow_unauthenticated")?,
            access_log: keys.take("access_log")?,
            status_listen: keys.take("status_listen")?,
            log_format: keys
                .parsed("log_format", |text| text.parse().ok().context("it is text or json"))?
                .unwrap_or_default(),
            otlp_endpoint: keys.take("otlp_endpoint")?,
            limits: take_limits(&mut keys, budget)?,
            sql_timeout: keys.duration("sql_timeout")?.unwrap_or(HOUR),
            drain: Drain {
                delay: keys.duration("drain_delay")?.unwrap_or_default(),
                timeout: keys.duration("drain_timeout")?.unwrap_or(Duration::from_secs(10)),
            },
            listen: keys.take("listen")?.unwrap_or_else(|| DEFAULT_ADDRESS.to_owned()),
            poll_interval: keys.duration("poll_interval")?.unwrap_or(Duration::from_secs(2)),
            http_listen: keys.take("http_listen")?,
            sqs_queue: keys.take("sqs_queue")?,
            kafka: sources.kafka,
            connectors: sources.connectors,
            warehouses,
            task_webhook: keys.take("task_webhook")?,
            engine: Settings {
                is_reader: keys.switch("reader")?,
                ticket_lifetime: keys.duration("ticket_lifetime")?.unwrap_or(Settings::TICKET_LIFETIME),
                state: keys.take("state")?.or_else(|| default_state(&sources.settings)).unwrap_or_default(),
                state_store: None,
                sources: sources.settings,
                ceiling: keys.instant("ceiling", &time_zone)?,
                time_zone,
                memory: Memory::from_budget(engine_budget),
                stage_locations: keys.texts("stage_locations")?,
                clock: Clock::System,
                disk_cache: keys
                    .take("disk_cache")?
                    .map(|folder| DiskCacheSettings { folder, budget_bytes: disk_budget }),
                hot: HotRules { days: keys.map("hot")?, dates: keys.map("hot_dates")? },
            },
        };
        keys.finish()?;
        if config.engine.is_reader {
            config.sqs_queue = None;
            config.kafka.clear();
        }
        config.check()?;
        Ok(config)
    }

    fn check(&self) -> Result<()> {
        if self.http_listen.is_some() && !self.engine.sources.iter().any(|source| source.push) {
            bail!("--http-listen is for pushed events; add --push");
        }
        if self.engine.state.is_empty() {
            bail!("give --state, the folder or s3:// URL where snapflight keeps its log");
        }
        Ok(())
    }
}

fn read_file(path: &Path) -> Result<Table> {
    Ok(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').parse()?)
}

fn default_memory() -> u64 {
    units::machine_memory().map_or(FALLBACK_MEMORY, |bytes| bytes / 2)
}

/// What the warehouses leave of the memory budget.
fn engine_budget(budget: u64, warehouses: &[Warehouse]) -> Result<u64> {
    let set_aside = warehouses.iter().fold(0_u64, |sum, warehouse| sum.saturating_add(warehouse.memory));
    if set_aside > budget / 2 {
        bail!("the warehouses would take over half of the memory budget; shrink them, or raise --memory");
    }
    Ok(budget - set_aside)
}

fn take_warehouses(keys: &mut Keys) -> Result<Vec<Warehouse>> {
    let mut warehouses = Vec::new();
    for (name, table) in keys.take::<BTreeMap<String, Table>>("warehouse")?.unwrap_or_default() {
        warehouses.push(warehouse(&name, Keys::new(table)).with_context(|| format!("warehouse {name:?}"))?);
    }
    Ok(warehouses)
}

fn warehouse(name: &str, mut keys: Keys) -> Result<Warehouse> {
    let slots = keys.take("slots")?;
    let memory = keys.size("memory")?;
    keys.finish()?;
    match (slots, memory) {
        (Some(slots @ 1..=1024), Some(memory)) => Ok(Warehouse { name: name.to_owned(), slots, memory }),
        _ => bail!("give it from 1 to 1024 slots, and memory"),
    }
}

fn take_tls(keys: &mut Keys) -> Result<Option<TlsFiles>> {
    match (keys.take("tls_cert")?, keys.take("tls_key")?, keys.take("tls_client_ca")?) {
        (Some(cert), Some(key), client_ca) => Ok(Some(TlsFiles { cert, key, client_ca })),
        (None, None, None) => Ok(None),
        _ => bail!("for TLS, give both tls_cert and tls_key"),
    }
}

fn take_limits(keys: &mut Keys, budget: u64) -> Result<Limits> {
    let requests = match keys.take::<NonZeroU16>("max_requests")? {
        Some(count) => usize::from(count.get()),
        None => (budget / MEMORY_PER_REQUEST).clamp(FEWEST_DEFAULT_REQUESTS, u16::MAX.into()) as usize,
    };
    Ok(Limits {
        requests,
        inbound_bytes: (budget / 8).max(LARGEST_REQUEST as u64),
        idle: keys.duration("idle_timeout")?.unwrap_or(HOUR),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, flags: &ServeFlags) -> Result<Config> {
        let mut table = file.parse()?;
        flags.apply(&mut table)?;
        Config::from_keys(Keys::new(table))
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
