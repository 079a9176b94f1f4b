//! The units of `INTERVAL`, and the amounts of time that they give.

use jiff::civil::DateTime;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};

use crate::functions::values::calendar::{MAX_DIGITS, add_micros, add_months, to_micros};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
    Microsecond,
}

static FIELDS: [Field; 7] =
    [Field::Year, Field::Month, Field::Day, Field::Hour, Field::Minute, Field::Second, Field::Microsecond];
const FIELD_NAMES: [&str; 7] = ["year", "month", "day", "hour", "minute", "second", "microsecond"];

impl Field {
    /// Its length in months, or else in microseconds.
    fn length(self) -> i64 {
        match self {
            Self::Year => 12,
            Self::Month | Self::Microsecond => 1,
            Self::Day => DAY,
            Self::Hour => HOUR,
            Self::Minute => MINUTE,
            Self::Second => SECOND,
        }
    }
}

/// A unit such as `WEEK`, or one of several fields such as `DAY_MINUTE`.
#[derive(Clone, Copy)]
pub struct Unit {
    pub fields: &'static [Field],
    /// How many of its last field it is.
    multiple: i64,
}

/// Months have no fixed length, so an amount has either those or microseconds.
#[derive(Clone, Copy)]
pub enum Amount {
    Months(i64),
    Micros(i64),
}

impl Unit {
    /// `name` is in the singular and in lower case.
    pub fn named(name: &str) -> Option<Self> {
        let (name, multiple) = match name {
            "quarter" => ("month", 3),
            "week" => ("day", 7),
            "millisecond" => ("microsecond", 1000),
            other => (other, 1),
        };
        let position = |wanted: &str| FIELD_NAMES.iter().position(|name| *name == wanted);
        let (first, last) = name.split_once('_').unwrap_or((name, name));
        let fields = FIELDS.get(position(first)?..=position(last)?)?;
        let mixes_months_and_days = fields.contains(&Field::Month) && fields.contains(&Field::Day);
        (!fields.is_empty() && !mixes_months_and_days).then_some(Self { fields, multiple })
    }

    fn last(self) -> Field {
        self.fields.last().copied().unwrap_or(Field::Day)
    }

    pub fn is_whole_days(self) -> bool {
        matches!(self.last(), Field::Year | Field::Month | Field::Day)
    }

    /// Whether adding it to a TIME gives a TIME.
    pub fn is_within_day(self) -> bool {
        !self.fields.contains(&Field::Day) && !self.is_whole_days() || self.fields == &FIELDS[2..]
    }

    pub fn has_microseconds(self) -> bool {
        self.last() == Field::Microsecond
    }

    fn amount(self, length: i64) -> Amount {
        if matches!(self.last(), Field::Year | Field::Month) { Amount::Months(length) } else { Amount::Micros(length) }
    }

    pub fn times(self, count: i64) -> Amount {
        self.amount(count.saturating_mul(self.multiple * self.last().length()))
    }

    /// Reads a text such as `1 12:30`. If it has too few numbers, those of the first fields are missing.
    pub fn parse(self, text: &str) -> Option<Amount> {
        let numbers: Vec<&str> =
            text.split(|other: char| !other.is_ascii_digit()).filter(|run| !run.is_empty()).collect();
        let fields = &self.fields[self.fields.len().checked_sub(numbers.len())?..];
        let mut length = 0_i64;
        for (field, digits) in fields.iter().zip(numbers) {
            // Microseconds are read as digits after a point.
            let missing_digits =
                if *field == Field::Microsecond { usize::from(MAX_DIGITS).saturating_sub(digits.len()) } else { 0 };
            let count = digits.parse::<i64>().ok()?.checked_mul(10_i64.pow(missing_digits as u32))?;
            length = length.checked_add(count.checked_mul(field.length())?)?;
        }
        Some(self.amount(if text.trim_start().starts_with('-') { -length } else { length }))
    }

    /// The whole units from one time to another, which are negative if `to` is the earlier.
    pub fn count_between(self, from: DateTime, to: DateTime) -> i64 {
        match self.times(1) {
            Amount::Micros(length) => (to_micros(to) - to_micros(from)) / length,
            Amount::Months(length) if from <= to => whole_months(from, to) / length,
            Amount::Months(length) => -(whole_months(to, from) / length),
        }
    }
}

impl Amount {
    pub fn negated(self) -> Self {
        match self {
            Self::Months(months) => Self::Months(months.saturating_neg()),
            Self::Micros(micros) => Self::Micros(micros.saturating_neg()),
        }
    }

    /// The sum, if it lies in the years 0 to 9999.
    pub fn add_to(self, time: DateTime) -> Option<DateTime> {
        match self {
            Self::Months(months) => add_months(time, months),
            Self::Micros(micros) => add_micros(time, micros),
        }
    }
}

fn whole_months(early: DateTime, late: DateTime) -> i64 {
    let months = 12 * (i64::from(late.year()) - i64::from(early.year())) + i64::from(late.month() - early.month());
    let is_last_month_partial = (late.day(), late.time()) < (early.day(), early.time());
    months - i64::from(is_last_month_partial)
}
