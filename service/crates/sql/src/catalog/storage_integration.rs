//! Storage integrations: the locations that some stages must keep to. They hold no credentials.

use serde::{Deserialize, Serialize};
use snapflight_core::error::quoted;
use snapflight_core::{ErrorKind, Instant, Result};
use snapflight_engine::managed::Document;

use crate::syntax::options::Options;

/// Among the allowed locations, this stands for all that the server allows.
pub const ANY_LOCATION: &str = "*";

/// It is stored under its name in lower case.
#[derive(Clone, Serialize, Deserialize)]
pub struct StorageIntegration {
    pub name: String,
    pub options: Options,
    pub created: Instant,
}

impl Document for StorageIntegration {
    const KIND: &'static str = "storage integration";
}

impl StorageIntegration {
    pub fn allowed_locations(&self) -> Result<Vec<String>> {
        Ok(self.options.list("STORAGE_ALLOWED_LOCATIONS")?.unwrap_or_default())
    }

    pub fn blocked_locations(&self) -> Result<Vec<String>> {
        Ok(self.options.list("STORAGE_BLOCKED_LOCATIONS")?.unwrap_or_default())
    }

    pub fn is_enabled(&self) -> Result<bool> {
        Ok(self.options.flag("ENABLED")?.unwrap_or(true))
    }

    /// Refuses the URL of a stage, unless all files under it may be reached.
    pub fn check_allows(&self, url: &str) -> Result<()> {
        let is_allowed = self.allowed_locations()?.iter().any(|folder| folder == ANY_LOCATION || lies_in(url, folder));
        let is_blocked = self.blocked_locations()?.iter().any(|folder| lies_in(url, folder) || lies_in(folder, url));
        if is_allowed && !is_blocked && self.is_enabled()? {
            return Ok(());
        }
        Err(ErrorKind::Denied.error(format!("storage integration {} does not allow {}", self.name, quoted(url))))
    }
}

fn lies_in(url: &str, folder: &str) -> bool {
    url.strip_prefix(folder.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
