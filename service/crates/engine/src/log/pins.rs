//! Pins: names for a version of every source's log, which also fixes the set of exports.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use snapflight_core::error::quoted;
use snapflight_core::name::unknown;
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::versioned::{encode, read_versioned};
use crate::settings::is_plain_name;
use crate::storage::Folder;

const FILE_SUFFIX: &str = ".json";

/// A named set of log versions, which cleanup keeps readable until the pin is dropped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub name: String,
    /// The version of each log, by the name of its source.
    pub log_versions: BTreeMap<String, Sequence>,
    /// A ceiling for every read under the pin.
    pub ceiling: Option<Instant>,
    /// When the pin was made, by the server's clock.
    pub created: Instant,
}

/// What the error for an unknown pin gives away about the other pins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suggest {
    NearestName,
    Nothing,
}

/// The folder of pins, with one file for each. Nothing is cached, because another server may drop a pin and make it anew.
pub struct Pins {
    folder: Folder,
}

impl Pins {
    pub fn new(folder: Folder) -> Self {
        Self { folder }
    }

    pub async fn create(&self, pin: &Pin) -> Result<()> {
        let name = &pin.name;
        let is_created = self.folder.create(&file_name(name)?, encode(pin)?.into()).await?;
        if !is_created {
            return Err(ErrorKind::Exists.error(format!("pin {name:?} exists; use it, drop it or pick another name")));
        }
        Ok(())
    }

    pub async fn get(&self, name: &str, suggest: Suggest) -> Result<Pin> {
        if let Some(pin) = read_versioned(&self.folder, &file_name(name)?).await? {
            return Ok(pin);
        }
        match suggest {
            Suggest::Nothing => Err(ErrorKind::NotFound.error(format!("unknown pin {}", quoted(name)))),
            Suggest::NearestName => {
                let names = self.names().await?;
                Err(unknown(ErrorKind::NotFound, "pin", name, names.iter().map(String::as_str)))
            }
        }
    }

    /// All pins, in the order of their names.
    pub async fn list(&self) -> Result<Vec<Pin>> {
        let names = self.names().await?;
        try_join_all(names.iter().map(|name| self.get(name, Suggest::Nothing))).await
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        // S3 does not report that a file to delete was missing.
        self.get(name, Suggest::NearestName).await?;
        self.folder.delete(&file_name(name)?).await
    }

    async fn names(&self) -> Result<Vec<String>> {
        let files = self.folder.list("").await?;
        let stems = files.iter().filter_map(|file| file.location.filename()?.strip_suffix(FILE_SUFFIX));
        let mut names: Vec<String> = stems.map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }
}

fn file_name(pin_name: &str) -> Result<String> {
    if !is_plain_name(pin_name) {
        let rule = "use up to 128 letters, digits, dots, hyphens and underscores";
        return Err(Error::invalid(format!("{} cannot name a pin; {rule}", quoted(pin_name))));
    }
    Ok(format!("{pin_name}{FILE_SUFFIX}"))
}
