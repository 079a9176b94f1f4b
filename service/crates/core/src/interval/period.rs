//! The calendar periods of `end of <period>` and `the last day of <period>`.

use jiff::civil::Date;
use jiff::{SignedDuration, Span, ZonedDateTime};

use super::unit::Unit;
use crate::error::{Error, Result, quoted};

/// A division of the calendar.
#[derive(Clone, Copy, Debug)]
pub(super) enum Period {
    /// A month, a quarter or a year, as its number of months. The first of each year starts in January.
    Months(i8),
    /// A week from Monday to Sunday.
    Week,
    Day,
}

impl Period {
    pub(super) fn parse(word: &str) -> Result<Self> {
        match Unit::parse(word)? {
            Unit::Months(count) => Ok(Self::Months(count as i8)),
            Unit::Days(7) => Ok(Self::Week),
            Unit::Days(_) => Ok(Self::Day),
            Unit::Nanos(_) => {
                Err(Error::invalid(format!("{} is not a period; use year, quarter, month or week", quoted(word))))
            }
        }
    }

    /// The last day of the period that holds `date`, or `None` past the end of the calendar.
    pub(super) fn last_day(self, date: Date) -> Option<Date> {
        match self {
            Self::Months(count) => {
                let last_month = (date.month() + count - 1) / count * count;
                Some(Date::new(date.year(), last_month, 1).ok()?.last_of_month())
            }
            Self::Week => {
                let days_to_sunday = 7 - date.weekday().to_monday_one_offset();
                date.checked_add(Span::new().days(days_to_sunday)).ok()
            }
            Self::Day => Some(date),
        }
    }

    /// The last microsecond of the period that holds `time`, or `None` past the end of the calendar.
    pub(super) fn end(self, time: &ZonedDateTime) -> Option<ZonedDateTime> {
        let next_first_day = self.last_day(time.date())?.tomorrow().ok()?;
        let next_start = next_first_day.to_zoned_datetime(time.time_zone().clone()).ok()?;
        next_start.checked_sub(SignedDuration::from_micros(1)).ok()
    }
}
