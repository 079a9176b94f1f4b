//! Lengths of time in microseconds, and dates as numbers of days.

use jiff::civil::Date;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// The date as Arrow's `Date32` counts it. Earlier dates are negative.
pub fn days_since_1970(date: Date) -> i64 {
    const EPOCH: Date = Date::constant(1970, 1, 1);
    date.duration_since(EPOCH).as_secs() / (DAY / SECOND)
}
