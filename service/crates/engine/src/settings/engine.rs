//! The settings that hold for the whole engine.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use object_store::ObjectStore;
use snapflight_core::{Error, Instant, Result};

use super::hot_rules::HotRules;
use super::source::SourceSettings;
use crate::runtime::{Clock, Memory};

const DEFAULT_MEMORY_BYTES: u64 = 1 << 30;

/// All that an engine is opened with.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The URL of the one folder that snapflight writes.
    pub state: String,
    /// A store that holds the state in place of that folder, such as a wrapper that injects faults.
    pub state_store: Option<Arc<dyn ObjectStore>>,
    pub sources: Vec<SourceSettings>,
    /// The zone of instants that name none.
    pub time_zone: TimeZone,
    /// The latest instant that any read may see.
    pub ceiling: Option<Instant>,
    pub memory: Memory,
    pub disk_cache: Option<DiskCacheSettings>,
    pub hot: HotRules,
    /// How long a version of the log stays readable with no pin, once a later one has been committed.
    pub ticket_lifetime: Duration,
    /// The folders under which stages may lie.
    pub stage_locations: Vec<String>,
    pub clock: Clock,
    /// Whether this server only follows the logs that another server writes.
    pub is_reader: bool,
}

/// A local folder that keeps the Parquet ranges fetched from S3.
#[derive(Clone, Debug)]
pub struct DiskCacheSettings {
    pub folder: PathBuf,
    pub budget_bytes: u64,
}

impl Settings {
    /// The default of [`Self::ticket_lifetime`].
    pub const TICKET_LIFETIME: Duration = Duration::from_secs(24 * 3600);

    pub fn new(state: impl Into<String>, sources: Vec<SourceSettings>) -> Self {
        Self {
            state: state.into(),
            state_store: None,
            sources,
            time_zone: TimeZone::UTC,
            ceiling: None,
            memory: Memory::from_budget(DEFAULT_MEMORY_BYTES),
            disk_cache: None,
            hot: HotRules::default(),
            ticket_lifetime: Self::TICKET_LIFETIME,
            stage_locations: Vec::new(),
            clock: Clock::System,
            is_reader: false,
        }
    }

    /// Checks what can be checked without opening any folder.
    pub fn validate(&self) -> Result<()> {
        for source in &self.sources {
            source.validate()?;
        }
        let mut names = HashSet::new();
        for SourceSettings { name, .. } in &self.sources {
            if !names.insert(name.to_lowercase()) {
                return Err(Error::invalid(format!("two sources are named {name:?}; give each its own name")));
            }
        }
        Ok(())
    }
}
