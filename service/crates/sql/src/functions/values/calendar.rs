//! Dates, times and weeks as MySQL counts them. A TIME is a number of microseconds, which may be negative.

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Span, Timestamp};
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};

const UNIX_EPOCH: DateTime = Date::constant(1970, 1, 1).at(0, 0, 0, 0);
/// The greatest TIME, 838:59:59.
pub const MAX_TIME: i64 = 839 * HOUR - SECOND;
/// The most digits that a time has after its point.
pub const MAX_DIGITS: u8 = 6;

/// The microseconds since 1970.
pub fn to_micros(time: DateTime) -> i64 {
    time.duration_since(UNIX_EPOCH).as_micros() as i64
}

/// The time at some microseconds since 1970, if it lies in the years 0 to 9999.
pub fn from_micros(micros: i64) -> Option<DateTime> {
    UNIX_EPOCH.checked_add(SignedDuration::from_micros(micros)).ok().filter(|time| time.year() >= 0)
}

/// The whole days since 1970.
pub fn to_days(time: DateTime) -> i64 {
    to_micros(time).div_euclid(DAY)
}

pub fn midnight(date: Date) -> DateTime {
    date.at(0, 0, 0, 0)
}

pub fn time_of_day(time: DateTime) -> i64 {
    to_micros(time).rem_euclid(DAY)
}

pub fn add_micros(time: DateTime, micros: i64) -> Option<DateTime> {
    from_micros(to_micros(time).checked_add(micros)?)
}

/// A day that the new month lacks becomes its last.
pub fn add_months(time: DateTime, months: i64) -> Option<DateTime> {
    time.checked_add(Span::new().try_months(months).ok()?).ok().filter(|time| time.year() >= 0)
}

pub fn clamp_time(micros: i64) -> i64 {
    micros.clamp(-MAX_TIME, MAX_TIME)
}

/// The microseconds that the last of some digits after the point stands for.
pub fn resolution(digits: u8) -> i64 {
    10_i64.pow(u32::from(MAX_DIGITS.saturating_sub(digits)))
}

pub fn round_time(micros: i64, digits: u8) -> i64 {
    let step = resolution(digits);
    (micros.abs() + step / 2) / step * step * micros.signum()
}

pub fn round_datetime(time: DateTime, digits: u8) -> Option<DateTime> {
    add_micros(midnight(time.date()), round_time(time_of_day(time), digits))
}

/// What clocks in a zone show at an instant. Both are microseconds since 1970.
pub fn to_wall_clock(instant: i64, zone: &TimeZone) -> i64 {
    let nearest_end = if instant < 0 { Timestamp::MIN } else { Timestamp::MAX };
    let offset = zone.to_offset(Timestamp::from_microsecond(instant).unwrap_or(nearest_end));
    instant.saturating_add(i64::from(offset.seconds()) * SECOND)
}

/// The first instant at which clocks in a zone show a time. A time that they skip stands for the instant of the skip.
pub fn to_instant(time: DateTime, zone: &TimeZone) -> i64 {
    let at_offset = |offset: jiff::tz::Offset| to_micros(time) - i64::from(offset.seconds()) * SECOND;
    match zone.to_ambiguous_timestamp(time).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => at_offset(offset),
        AmbiguousOffset::Gap { before, after } => {
            let before_skip = Timestamp::from_microsecond(at_offset(after)).ok();
            let skip = before_skip.and_then(|instant| zone.following(instant).next());
            skip.map_or_else(|| at_offset(before), |transition| transition.timestamp().as_microsecond())
        }
    }
}

/// The parts of a TIME, or of a time of day.
#[derive(Clone, Copy)]
pub struct Clock {
    pub is_negative: bool,
    pub hours: i64,
    pub minutes: i64,
    pub seconds: i64,
    pub micros: i64,
}

impl Clock {
    pub fn of(time: i64) -> Self {
        let length = time.saturating_abs();
        Self {
            is_negative: time < 0,
            hours: length / HOUR,
            minutes: length % HOUR / MINUTE,
            seconds: length % MINUTE / SECOND,
            micros: length % SECOND,
        }
    }

    /// The clock as `-HH:MM:SS.fff`, with `separator` in the place of the colons.
    pub fn text(self, separator: &str, digits: u8) -> String {
        let sign = if self.is_negative { "-" } else { "" };
        let whole = format!("{sign}{:02}{separator}{:02}{separator}{:02}", self.hours, self.minutes, self.seconds);
        if digits == 0 {
            return whole;
        }
        format!("{whole}.{:0width$}", self.micros / resolution(digits), width = usize::from(digits.min(MAX_DIGITS)))
    }
}

/// A week, with the year that it is counted in.
pub struct Week {
    pub year: i64,
    pub number: i64,
}

/// One of the eight ways to count weeks that `WEEK(date, mode)` has.
#[derive(Clone, Copy)]
pub struct WeekMode {
    starts_on_monday: bool,
    /// Otherwise the days before week 1 are week 0, and the last days of a year are never in the next one's week 1.
    crosses_years: bool,
    /// Week 1 is the first with four days in the year. Otherwise it is the first that lies wholly in it.
    needs_four_days: bool,
}

impl WeekMode {
    pub fn numbered(mode: i64) -> Self {
        let starts_on_monday = mode & 1 != 0;
        Self { starts_on_monday, crosses_years: mode & 2 != 0, needs_four_days: starts_on_monday != (mode & 4 != 0) }
    }

    pub fn week_of(self, date: Date) -> Week {
        let day = to_days(midnight(date));
        let mut year = i64::from(date.year());
        if self.crosses_years && day < self.first_day(year) {
            year -= 1;
        } else if self.crosses_years && day >= self.first_day(year + 1) {
            year += 1;
        }
        Week { year, number: (day - self.first_day(year)).div_euclid(7) + 1 }
    }

    /// The day, counted from 1970, on which a year's week 1 starts.
    pub fn first_day(self, year: i64) -> i64 {
        let leap_days_before =
            |year: i64| (year - 1).div_euclid(4) - (year - 1).div_euclid(100) + (year - 1).div_euclid(400);
        let new_year = 365 * (year - 1970) + leap_days_before(year) - leap_days_before(1970);
        // 1970 began on a Thursday.
        let days_into_week = (new_year + if self.starts_on_monday { 3 } else { 4 }).rem_euclid(7);
        let is_in_week_one = if self.needs_four_days { days_into_week <= 3 } else { days_into_week == 0 };
        new_year - days_into_week + if is_in_week_one { 0 } else { 7 }
    }
}
