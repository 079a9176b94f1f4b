//! An instant as it was written, before a time zone gives it a meaning.

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

use super::scanner::Scanner;
use super::units::{DAY, SECOND, days_since_1970};
use crate::error::{Error, Result, quoted};

/// The parts of an instant that its text gave.
pub struct Written {
    pub date: Date,
    pub time: Option<Time>,
    pub offset: Option<Offset>,
}

impl Written {
    /// Reads a date, which a time of day and an offset may follow. A date such as `03/04/2025` is refused.
    pub fn parse(text: &str) -> Result<Self> {
        if let Some(written) = Self::scan(Scanner::new(text)) {
            return Ok(written);
        }
        let problem = if Scanner::new(text).starts_with_day_and_month() {
            "is ambiguous, as either number may be the month"
        } else {
            "is not an instant"
        };
        Err(Error::invalid(format!("{} {problem}; write it like 2025-10-21 09:00:00 +09:00", quoted(text))))
    }

    fn scan(mut scanner: Scanner<'_>) -> Option<Self> {
        let date = scanner.date()?;
        let time = scanner.time();
        scanner.skip_spaces();
        let offset = if scanner.is_at_end() { None } else { Some(scanner.offset()?) };
        scanner.is_at_end().then_some(Self { date, time, offset })
    }

    /// Microseconds since 1970, with a missing offset read as UTC. Unlike [`jiff::Timestamp`], this reaches the end of
    /// the year 9999.
    pub fn micros_in_utc(&self) -> i64 {
        let time = self.time.unwrap_or(Time::midnight());
        let since_midnight = time.duration_since(Time::midnight()).as_micros() as i64;
        let offset = i64::from(self.offset.map_or(0, Offset::seconds)) * SECOND;
        days_since_1970(self.date) * DAY + since_midnight - offset
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_second_of_9999_has_a_value() {
        assert_eq!(Written::parse("9999-12-31 23:59:59").unwrap().micros_in_utc(), 253_402_300_799_000_000);
    }
}
