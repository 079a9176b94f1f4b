//! Arithmetic on dates and times, in MySQL's units.

use jiff::civil::{Date, DateTime};
use jiff::{SignedDuration, Span};
use snapflight_core::error::quoted;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};
use snapflight_core::{Error, Result};

const UNIX_EPOCH: DateTime = Date::constant(1970, 1, 1).at(0, 0, 0, 0);

/// The microseconds since 1970.
pub fn to_micros(time: DateTime) -> i64 {
    time.duration_since(UNIX_EPOCH).as_micros() as i64
}

/// The time at some microseconds since 1970, if the calendar reaches that far.
pub fn from_micros(micros: i64) -> Option<DateTime> {
    UNIX_EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

/// The whole days since 1970.
pub fn to_days(time: DateTime) -> i64 {
    to_micros(time).div_euclid(DAY)
}

/// The week of the year, where weeks start on Sunday and the days before the first Sunday are in week 0.
pub fn week_from_sunday(time: DateTime) -> i16 {
    (time.day_of_year() + 6 - i16::from(time.weekday().to_sunday_zero_offset())) / 7
}

/// A unit of time, by its length.
#[derive(Clone, Copy)]
pub enum Unit {
    Micros(i64),
    Months(i64),
}

impl Unit {
    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "microsecond" => Self::Micros(1),
            "second" => Self::Micros(SECOND),
            "minute" => Self::Micros(MINUTE),
            "hour" => Self::Micros(HOUR),
            "day" => Self::Micros(DAY),
            "week" => Self::Micros(7 * DAY),
            "month" => Self::Months(1),
            "quarter" => Self::Months(3),
            "year" => Self::Months(12),
            _ => return Err(Error::invalid(format!("{} is not a unit from microsecond to year", quoted(name)))),
        })
    }

    /// The time that lies `count` units after another, if the calendar reaches that far.
    pub fn add_to(self, time: DateTime, count: i64) -> Option<DateTime> {
        match self {
            Self::Micros(length) => from_micros(to_micros(time).saturating_add(count.saturating_mul(length))),
            Self::Months(length) => time.checked_add(Span::new().try_months(count.saturating_mul(length)).ok()?).ok(),
        }
    }

    /// The whole units from one time to another, which are negative if `to` is the earlier.
    pub fn count_between(self, from: DateTime, to: DateTime) -> i64 {
        match self {
            Self::Micros(length) => (to_micros(to) - to_micros(from)) / length,
            Self::Months(length) if from <= to => whole_months(from, to) / length,
            Self::Months(length) => -(whole_months(to, from) / length),
        }
    }
}

fn whole_months(early: DateTime, late: DateTime) -> i64 {
    let months = 12 * (i64::from(late.year()) - i64::from(early.year())) + i64::from(late.month() - early.month());
    let is_last_month_partial = (late.day(), late.time()) < (early.day(), early.time());
    months - i64::from(is_last_month_partial)
}
