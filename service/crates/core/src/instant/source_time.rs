//! A point in time on the source database's clock.

use std::fmt;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::units::SECOND;
use super::written::Written;
use super::zoned::parse_zoned;
use crate::error::{Error, Result};

const NANOS_PER_MICRO: i128 = 1000;

/// Microseconds since 1970 in UTC, on the source database's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Instant(pub i64);

impl Instant {
    pub const MIN: Self = Self(i64::MIN);
    pub const MAX: Self = Self(i64::MAX);

    /// Reads an instant as people type it. `zone` applies to a text that has no offset of its own.
    pub fn parse(text: &str, zone: &TimeZone) -> Result<Self> {
        Ok(Self::floor(parse_zoned(text, zone)?.timestamp()))
    }

    /// Reads a column's value like [`Self::parse`], but also on the last day of 9999. No time zone has rules for that
    /// day, so the zone's last known offset applies.
    pub fn parse_value(text: &str, zone: &TimeZone) -> Result<Self> {
        let error = match Self::parse(text, zone) {
            Ok(instant) => return Ok(instant),
            Err(error) => error,
        };
        let written = match Written::parse(text) {
            Ok(written) if written.date.year() == 9999 => written,
            _ => return Err(error),
        };
        if written.offset.is_some() {
            return Ok(Self(written.micros_in_utc()));
        }
        let last_offset = i64::from(zone.to_offset(Timestamp::MAX).seconds()) * SECOND;
        Ok(Self(written.micros_in_utc() - last_offset))
    }

    /// The last microsecond that is not after `time`, so that rounding never admits a later event.
    pub fn floor(time: Timestamp) -> Self {
        Self(time.as_nanosecond().div_euclid(NANOS_PER_MICRO) as i64)
    }

    /// The last microsecond that is before `time`.
    pub fn just_before(time: Timestamp) -> Self {
        Self((time.as_nanosecond() - 1).div_euclid(NANOS_PER_MICRO) as i64)
    }

    /// Adds `micros`, which may be negative. The sum stops at [`Self::MIN`] and [`Self::MAX`].
    pub fn plus(self, micros: i64) -> Self {
        Self(self.0.saturating_add(micros))
    }

    /// Fails outside the calendar, as for [`Self::MIN`] and [`Self::MAX`].
    pub fn timestamp(self) -> Result<Timestamp> {
        Timestamp::from_microsecond(self.0).map_err(|_| {
            Error::invalid(format!("{} microseconds since 1970 is not within years -9999 to 9999", self.0))
        })
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.timestamp() {
            Ok(time) => time.fmt(formatter),
            Err(_) if self.0 < 0 => formatter.write_str("the beginning of time"),
            Err(_) => formatter.write_str("the end of time"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instant::zoned::parse_zone;

    fn read(text: &str, zone: &str) -> Result<String> {
        Instant::parse(text, &parse_zone(zone)?).map(|instant| instant.to_string())
    }

    #[test]
    fn instants_are_read_as_people_type_them() {
        for (text, zone, expected) in [
            ("2025-10-21T09:00:00Z", "Asia/Tokyo", "2025-10-21T09:00:00Z"),
            ("2025-10-21 09:00:00.000 +0900", "UTC", "2025-10-21T00:00:00Z"),
            ("2025-10-21 08:54:11:123 +09", "UTC", "2025-10-20T23:54:11.123Z"),
            ("2025-10-21t09:00-03:30", "UTC", "2025-10-21T12:30:00Z"),
            ("2025-10-21 09:00:00.123456789", "UTC", "2025-10-21T09:00:00.123456Z"),
            ("1969-12-31 23:59:59.9999999", "UTC", "1969-12-31T23:59:59.999999Z"),
            ("2025-10-21", "Asia/Tokyo", "2025-10-20T15:00:00Z"),
            ("2025-10-21 +09:00", "UTC", "2025-10-20T15:00:00Z"),
            (" 2025/1/2 3:04 UTC ", "+09:00", "2025-01-02T03:04:00Z"),
            ("Sep 10, 2020 6:50:05 AM", "UTC", "2020-09-10T06:50:05Z"),
            ("Jul 19, 2023, 12:21:00\u{202f}AM", "UTC", "2023-07-19T00:21:00Z"),
            ("21-Oct-2025 12:30 pm", "UTC", "2025-10-21T12:30:00Z"),
        ] {
            assert_eq!(read(text, zone).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn unclear_instants_are_refused_with_the_reason() {
        for (text, zone, reason) in [
            ("03/04/2025", "UTC", "ambiguous"),
            ("2025-02-30", "UTC", "not an instant"),
            ("2025-10-21 25:00", "UTC", "not an instant"),
            ("2025-10-21 09:00:00.1234567891", "UTC", "not an instant"),
            ("2025-10-21 09:00 JST", "UTC", "not an instant"),
            ("", "UTC", "not an instant"),
            ("2025-11-02 01:30", "America/New_York", "clock change"),
            ("2025-03-09 02:30", "America/New_York", "clock change"),
            ("2025-10-21", "Mars/Olympus", "unknown time zone"),
        ] {
            assert!(read(text, zone).unwrap_err().message.contains(reason), "{text}");
        }
    }
}
