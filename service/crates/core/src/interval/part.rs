//! One of the comma-separated parts of an interval: how it is read, and how it moves a time forward.

use jiff::{SignedDuration, Span, ZonedDateTime};

use super::period::Period;
use super::unit::Unit;
use crate::error::{Error, Result, quoted};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
const NANOS_PER_DAY: i128 = 86_400 * NANOS_PER_SECOND;

/// A move through the calendar.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Months(i64),
    /// Calendar days, which keep the wall clock's time, and then elapsed time, which need not.
    DaysAndTime {
        days: i64,
        nanos: i128,
    },
    /// A move to the start of a period's last day.
    LastDayOf(Period),
    /// A move to a period's last microsecond.
    EndOf(Period),
}

impl Part {
    /// Reads `2 hours`, `2h`, `the last day of month` or `end of week`, in lower case.
    pub(super) fn parse(text: &str) -> Result<Self> {
        let words: Vec<&str> = text.split_whitespace().filter(|word| *word != "the").collect();
        match words[..] {
            ["last", "day", "of", period] => match Period::parse(period)? {
                Period::Day => Err(Error::invalid("a day has no last day; use \"end of day\"")),
                period => Ok(Self::LastDayOf(period)),
            },
            ["end", "of", period] => Ok(Self::EndOf(Period::parse(period)?)),
            [amount, unit] => Self::parse_length(amount, unit),
            [word] if let Some(unit_start @ 1..) = word.find(char::is_alphabetic) => {
                Self::parse_length(&word[..unit_start], &word[unit_start..])
            }
            _ => Err(malformed(text)),
        }
    }

    fn parse_length(amount: &str, unit: &str) -> Result<Self> {
        if amount.starts_with('-') {
            return Err(Error::invalid("it is negative; give a length above zero"));
        }
        let Some(Fraction { numerator, denominator }) = Fraction::parse(amount) else {
            return Err(malformed(&format!("{amount} {unit}")));
        };
        match Unit::parse(unit)? {
            Unit::Months(_) if denominator > 1 => Err(Error::invalid(
                "a fraction of a month, quarter or year has no fixed length; use whole months or days",
            )),
            Unit::Months(count) => Ok(Self::Months(saturate(numerator * i128::from(count)))),
            Unit::Days(count) => {
                let scaled_days = numerator * i128::from(count);
                let nanos = whole_nanos(scaled_days % denominator * NANOS_PER_DAY, denominator)?;
                Ok(Self::DaysAndTime { days: saturate(scaled_days / denominator), nanos })
            }
            Unit::Nanos(count) => {
                Ok(Self::DaysAndTime { days: 0, nanos: whole_nanos(numerator * i128::from(count), denominator)? })
            }
        }
    }

    pub(super) fn is_zero(self) -> bool {
        matches!(self, Self::Months(0) | Self::DaysAndTime { days: 0, nanos: 0 })
    }

    /// Moves `time` forward, or returns `None` past the end of the calendar. `previous` is the series' last instant,
    /// from which the interval's earlier parts have led to `time`.
    pub(super) fn advance(self, time: &ZonedDateTime, previous: &ZonedDateTime) -> Option<ZonedDateTime> {
        match self {
            Self::Months(count) => time.checked_add(Span::new().try_months(count).ok()?).ok(),
            Self::DaysAndTime { days, nanos } => {
                let seconds = i64::try_from(nanos / NANOS_PER_SECOND).ok()?;
                let elapsed = SignedDuration::new(seconds, (nanos % NANOS_PER_SECOND) as i32);
                let after_days = time.checked_add(Span::new().try_days(days).ok()?).ok()?;
                after_days.checked_add(elapsed).ok()
            }
            Self::LastDayOf(period) => {
                let mut last_day = period.last_day(time.date())?;
                let is_in_previous_period = Some(last_day) == period.last_day(previous.date());
                if is_in_previous_period {
                    last_day = period.last_day(last_day.tomorrow().ok()?)?;
                }
                last_day.to_zoned_datetime(time.time_zone().clone()).ok()
            }
            // `time` is the end of one period, so the next microsecond lies in the next.
            Self::EndOf(period) => period.end(&time.checked_add(SignedDuration::from_micros(1)).ok()?),
        }
    }
}

/// A decimal number, held exactly. The denominator is a power of ten, and is 1 for a whole number.
struct Fraction {
    numerator: i128,
    denominator: i128,
}

impl Fraction {
    fn parse(text: &str) -> Option<Self> {
        const MAX_DECIMALS: usize = 18;
        let (whole, decimals) = text.trim_start_matches('+').split_once('.').unwrap_or((text, ""));
        let decimals = decimals.trim_end_matches('0');
        if decimals.len() > MAX_DECIMALS {
            return None;
        }
        let numerator: u64 = format!("{whole}{decimals}").parse().ok()?;
        Some(Self { numerator: numerator.into(), denominator: 10_i128.pow(decimals.len() as u32) })
    }
}

/// Divides a length in nanoseconds, and refuses to round it.
fn whole_nanos(numerator: i128, denominator: i128) -> Result<i128> {
    if numerator % denominator != 0 {
        return Err(Error::invalid("it is finer than a nanosecond"));
    }
    Ok(numerator / denominator)
}

/// Narrows a count. One that is too large reaches past the end of the calendar either way.
fn saturate(count: i128) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

fn malformed(text: &str) -> Error {
    Error::invalid(format!(
        "{} is not \"<number> <unit>\", \"the last day of <period>\" or \"end of <period>\"",
        quoted(text.trim())
    ))
}
