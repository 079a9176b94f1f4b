//! Stages: a name for a folder, with the format of its files.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};
use snapflight_engine::managed::{Document, Location, Stages};
use snapflight_engine::read::Session;

use super::file_format::FileFormat;
use super::lookup::require;
use crate::syntax::name::Name;
use crate::syntax::options::Options;

#[derive(Clone, Serialize, Deserialize)]
pub struct Stage {
    pub name: TableName,
    pub url: String,
    /// A copy of its format. A named format that is replaced later does not change it.
    pub format: FileFormat,
    pub created: Instant,
    pub comment: Option<String>,
}

impl Document for Stage {
    const KIND: &'static str = "stage";
}

/// The files that `@stage/path` refers to.
pub struct StagePath {
    pub location: Location,
    stage_format: FileFormat,
}

impl StagePath {
    /// `path` is what follows the `@`.
    pub fn open(stages: &Stages, session: &Session, path: &str) -> Result<Self> {
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        let stage: Stage = require(session, &Name::from_text(name))?;
        Ok(Self { location: stages.location(session, &stage.url, prefix)?, stage_format: stage.format })
    }

    /// The format that a statement's options give, or else that of the stage.
    pub fn file_format(&self, session: &Session, options: &Options) -> Result<FileFormat> {
        Ok(FileFormat::from_option(session, options)?.unwrap_or_else(|| self.stage_format.clone()))
    }
}
