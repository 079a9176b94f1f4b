//! What every kind of request may say about the session that answers it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};
use snapflight_core::position::Sequence;
use snapflight_core::{Error, Result};

use super::fields::{FieldWriter, Fields};

const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default)]
pub struct SessionOptions {
    /// The instant of a read that names none.
    pub as_of: Option<String>,
    /// The latest instant of which anything may be read or learned.
    pub ceiling: Option<String>,
    pub pin: Option<String>,
    pub time_zone: Option<String>,
    /// The database of bare table names.
    pub database: Option<String>,
    /// Whether an incomplete answer is refused.
    pub require_complete: bool,
    /// Whether the answer ends with what it cost.
    pub statistics: bool,
    /// The version of each source's log to read. A ticket has them, so that it gives the same rows whenever it is used.
    pub log_versions: Option<BTreeMap<String, Sequence>>,
}

impl SessionOptions {
    pub(super) const FIELDS: &[&str] =
        &["as_of", "ceiling", "pin", "time_zone", "database", "require_complete", "statistics", "log_versions"];

    pub(super) fn read(fields: &Fields<'_>) -> Result<Self> {
        Ok(Self {
            as_of: fields.get("as_of")?,
            ceiling: fields.get("ceiling")?,
            pin: fields.get("pin")?,
            time_zone: fields.get("time_zone")?,
            database: fields.get("database")?,
            require_complete: fields.get_or_default("require_complete")?,
            statistics: fields.get_or_default("statistics")?,
            log_versions: fields.get("log_versions")?,
        })
    }

    pub(super) fn write(&self, out: &mut FieldWriter) -> Result<()> {
        out.put_if_given("as_of", &self.as_of)?;
        out.put_if_given("ceiling", &self.ceiling)?;
        out.put_if_given("pin", &self.pin)?;
        out.put_if_given("time_zone", &self.time_zone)?;
        out.put_if_given("database", &self.database)?;
        out.put_if_true("require_complete", self.require_complete)?;
        out.put_if_true("statistics", self.statistics)?;
        out.put_if_given("log_versions", &self.log_versions)
    }
}

/// How long a request waits for changes that have not arrived yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wait(Duration);

impl Wait {
    pub fn from_seconds(seconds: f64) -> Result<Self> {
        match Duration::try_from_secs_f64(seconds) {
            Ok(duration) if duration <= LONGEST_WAIT => Ok(Self(duration)),
            _ => Err(Error::invalid(format!("wait is from 0 to {} seconds", LONGEST_WAIT.as_secs()))),
        }
    }

    pub fn duration(self) -> Duration {
        self.0
    }

    pub(super) fn read(fields: &Fields<'_>) -> Result<Option<Self>> {
        fields.get("wait")?.map(Self::from_seconds).transpose()
    }
}

impl Serialize for Wait {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(self.0.as_secs_f64())
    }
}
