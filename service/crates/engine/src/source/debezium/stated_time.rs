//! A time as an event states it, which should be a whole number of some unit since 1970.

use std::fmt;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};
use snapflight_core::Instant;

/// A time in another form does not fail the parsing of its event, so that the reject can name the table and the cause.
#[derive(Clone, Copy, Default)]
pub enum StatedTime {
    #[default]
    Missing,
    Ticks(i64),
    Text,
    Float,
}

impl StatedTime {
    /// The instant, if there is one. The connector writes 0 for a time that it does not know.
    pub fn instant(self, unit_micros: i64) -> Option<Instant> {
        match self {
            Self::Ticks(ticks) if ticks != 0 => Some(Instant(ticks.saturating_mul(unit_micros))),
            _ => None,
        }
    }

    /// Fails for a time that is no whole number. `member` is its name in the event.
    pub fn check(self, member: &str) -> Result<(), String> {
        let form = match self {
            Self::Missing | Self::Ticks(_) => return Ok(()),
            Self::Text => "text",
            Self::Float => "a float",
        };
        Err(format!("its time {member} is {form}, and not the whole number that Debezium writes"))
    }
}

impl<'de> Deserialize<'de> for StatedTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TimeVisitor)
    }
}

struct TimeVisitor;

impl Visitor<'_> for TimeVisitor {
    type Value = StatedTime;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a time as a whole number")
    }

    fn visit_unit<E: Error>(self) -> Result<StatedTime, E> {
        Ok(StatedTime::Missing)
    }

    fn visit_i64<E: Error>(self, ticks: i64) -> Result<StatedTime, E> {
        Ok(StatedTime::Ticks(ticks))
    }

    fn visit_u64<E: Error>(self, ticks: u64) -> Result<StatedTime, E> {
        Ok(StatedTime::Ticks(i64::try_from(ticks).unwrap_or(i64::MAX)))
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<StatedTime, E> {
        Ok(StatedTime::Float)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<StatedTime, E> {
        Ok(StatedTime::Text)
    }
}
