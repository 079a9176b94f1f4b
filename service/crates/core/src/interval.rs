//! The interval grammar, and the series of instants that an interval yields.

use jiff::civil::Date;
use jiff::{SignedDuration, Span, ZonedDateTime};

use crate::error::quoted;
use crate::name::unknown;
use crate::{Error, ErrorKind, Instant, Result};

/// The most instants that one request may ask for.
pub const MOST_INSTANTS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Unit {
    Months(i64),
    Days(i64),
    Nanos(i64),
}

const UNITS: [(Unit, &str); 11] = [
    (Unit::Months(12), "year years y yy yyy yyyy yr yrs"),
    (Unit::Months(3), "quarter quarters q qtr qtrs"),
    (Unit::Months(1), "month months mm mon mons"),
    (Unit::Days(7), "week weeks w wk woy wy weekofyear"),
    (Unit::Days(1), "day days d dd dayofmonth"),
    (Unit::Nanos(3_600_000_000_000), "hour hours h hh hr hrs"),
    (Unit::Nanos(60_000_000_000), "minute minutes m mi min mins"),
    (Unit::Nanos(1_000_000_000), "second seconds s sec secs"),
    (Unit::Nanos(1_000_000), "millisecond milliseconds ms msec"),
    (Unit::Nanos(1_000), "microsecond microseconds us usec"),
    (Unit::Nanos(1), "nanosecond nanoseconds ns nsec nanosec nanosecs nsecond nseconds"),
];
const NANOS_IN_A_DAY: i128 = 86_400_000_000_000;

#[derive(Clone, Copy, Debug)]
enum Period {
    Months(i8),
    Week,
    Day,
}

impl Period {
    fn parse(word: &str) -> Result<Self> {
        match parse_unit(word)? {
            Unit::Months(count) => Ok(Self::Months(count as i8)),
            Unit::Days(7) => Ok(Self::Week),
            Unit::Days(_) => Ok(Self::Day),
            Unit::Nanos(_) => {
                Err(Error::invalid(format!("{} is not a period; use year, quarter, month or week", quoted(word))))
            }
        }
    }

    /// The last day of the period that holds `date`.
    fn last_day(self, date: Date) -> Option<Date> {
        match self {
            Self::Months(count) => {
                let month = (date.month() + count - 1) / count * count;
                Some(Date::new(date.year(), month, 1).ok()?.last_of_month())
            }
            Self::Week => date.checked_add(Span::new().days(7 - date.weekday().to_monday_one_offset())).ok(),
            Self::Day => Some(date),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Part {
    Months(i64),
    /// Calendar days, then elapsed time.
    Elapse(i64, i128),
    LastDayOf(Period),
    EndOf(Period),
}

#[derive(Clone, Debug)]
pub struct Interval {
    parts: Vec<Part>,
}

impl Interval {
    pub fn parse(text: &str) -> Result<Self> {
        let within = |error: Error| error.within(format_args!("interval {}", quoted(text)));
        let parts = text.to_lowercase().split(',').map(parse_part).collect::<Result<Vec<_>>>().map_err(within)?;
        if parts.len() > 1 && parts.iter().any(|part| matches!(part, Part::EndOf(_))) {
            return Err(within(Error::invalid("\"end of\" cannot be combined with other parts")));
        }
        if parts.len() > 32 {
            return Err(within(Error::invalid("it has more than 32 parts")));
        }
        if parts.iter().all(|part| matches!(part, Part::Months(0) | Part::Elapse(0, 0))) {
            return Err(within(Error::invalid("it is zero; give a length above zero")));
        }
        Ok(Self { parts })
    }

    /// The series from `from` to `to`, both inclusive. Calendar arithmetic uses the zone of `from`.
    pub fn series(&self, from: &ZonedDateTime, to: &ZonedDateTime) -> Result<Vec<Instant>> {
        if to.timestamp() < from.timestamp() {
            let (from, to) = (from.timestamp(), to.timestamp());
            return Err(Error::invalid(format!("to ({to}) is before from ({from}); swap them")));
        }
        let first = match self.parts[..] {
            [Part::EndOf(period)] => end_of(period, from),
            _ => Some(from.clone()),
        };
        let mut instants: Vec<Instant> = Vec::new();
        for time in std::iter::successors(first, |previous| self.next(previous)) {
            if time.timestamp() > to.timestamp() {
                break;
            }
            let instant = Instant::floor(time.timestamp());
            if instants.last().is_some_and(|last| instant <= *last) {
                return Err(Error::invalid("the interval must move forward by a microsecond or more; lengthen it"));
            }
            instants.push(instant);
            check_count(instants.len())?;
        }
        Ok(instants)
    }

    /// `None` is past the end of the calendar, and so past any `to`.
    fn next(&self, previous: &ZonedDateTime) -> Option<ZonedDateTime> {
        self.parts.iter().try_fold(previous.clone(), |running, part| match *part {
            Part::Months(count) => running.checked_add(Span::new().try_months(count).ok()?).ok(),
            Part::Elapse(days, nanos) => {
                let elapsed =
                    SignedDuration::new(i64::try_from(nanos / 1_000_000_000).ok()?, (nanos % 1_000_000_000) as i32);
                running.checked_add(Span::new().try_days(days).ok()?).ok()?.checked_add(elapsed).ok()
            }
            Part::LastDayOf(period) => {
                let mut last = period.last_day(running.date())?;
                if Some(last) == period.last_day(previous.date()) {
                    last = period.last_day(last.tomorrow().ok()?)?;
                }
                last.to_zoned_datetime(running.time_zone().clone()).ok()
            }
            Part::EndOf(period) => end_of(period, &running.checked_add(SignedDuration::from_micros(1)).ok()?),
        })
    }
}

pub fn check_count(instants: usize) -> Result<()> {
    if instants > MOST_INSTANTS {
        return Err(ErrorKind::TooLarge.error(format!(
            "a request may ask for at most {MOST_INSTANTS} instants; lengthen the interval or split the range"
        )));
    }
    Ok(())
}

fn end_of(period: Period, time: &ZonedDateTime) -> Option<ZonedDateTime> {
    let next_start = period.last_day(time.date())?.tomorrow().ok()?.to_zoned_datetime(time.time_zone().clone()).ok()?;
    next_start.checked_sub(SignedDuration::from_micros(1)).ok()
}

fn parse_unit(word: &str) -> Result<Unit> {
    let found = UNITS.iter().find(|(_, spellings)| spellings.split(' ').any(|spelling| spelling == word));
    found.map(|(unit, _)| *unit).ok_or_else(|| {
        unknown(ErrorKind::Invalid, "unit", word, UNITS.iter().flat_map(|(_, spellings)| spellings.split(' ').take(2)))
    })
}

fn parse_part(text: &str) -> Result<Part> {
    let words: Vec<&str> = text.split_whitespace().filter(|word| *word != "the").collect();
    match words[..] {
        ["last", "day", "of", period] => match Period::parse(period)? {
            Period::Day => Err(Error::invalid("a day has no last day; use \"end of day\"")),
            period => Ok(Part::LastDayOf(period)),
        },
        ["end", "of", period] => Ok(Part::EndOf(Period::parse(period)?)),
        [amount, unit] => parse_length(amount, unit),
        [word] if let Some(split @ 1..) = word.find(char::is_alphabetic) => {
            parse_length(&word[..split], &word[split..])
        }
        _ => Err(malformed(text)),
    }
}

fn malformed(text: &str) -> Error {
    Error::invalid(format!(
        "{} is not \"<number> <unit>\", \"the last day of <period>\" or \"end of <period>\"",
        quoted(text.trim())
    ))
}

fn parse_length(amount: &str, unit: &str) -> Result<Part> {
    if amount.starts_with('-') {
        return Err(Error::invalid("it is negative; give a length above zero"));
    }
    let (whole, fraction) = amount.trim_start_matches('+').split_once('.').unwrap_or((amount, ""));
    let fraction = fraction.trim_end_matches('0');
    let scaled = format!("{whole}{fraction}").parse::<u64>().ok().filter(|_| fraction.len() <= 18);
    let scaled = i128::from(scaled.ok_or_else(|| malformed(&format!("{amount} {unit}")))?);
    let divisor = 10_i128.pow(fraction.len() as u32);
    let clamp = |count: i128| i64::try_from(count).unwrap_or(i64::MAX);
    let exact = |nanos: i128| match nanos % divisor {
        0 => Ok(nanos / divisor),
        _ => Err(Error::invalid("it is finer than a nanosecond")),
    };
    match parse_unit(unit)? {
        Unit::Months(_) if divisor > 1 => {
            Err(Error::invalid("a fraction of a month, quarter or year has no fixed length; use whole months or days"))
        }
        Unit::Months(count) => Ok(Part::Months(clamp(scaled * i128::from(count)))),
        Unit::Days(count) => {
            let days = scaled * i128::from(count);
            Ok(Part::Elapse(clamp(days / divisor), exact(days % divisor * NANOS_IN_A_DAY)?))
        }
        Unit::Nanos(count) => Ok(Part::Elapse(0, exact(scaled * i128::from(count))?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::instant::{parse_zone, parse_zoned};

    fn dated(text: &str) -> String {
        if text.starts_with("202") { text.to_owned() } else { format!("2025-{text}") }
    }

    fn series(zone: &str, from: &str, to: &str, interval: &str) -> Result<Vec<Instant>> {
        let zone = parse_zone(zone)?;
        Interval::parse(interval)?.series(&parse_zoned(&dated(from), &zone)?, &parse_zoned(&dated(to), &zone)?)
    }

    #[track_caller]
    fn check(zone: &str, row: &str) {
        let [from, to, interval, expected] = row.split(" | ").collect::<Vec<_>>()[..] else { panic!("{row}") };
        let read = |text: &str| Instant::parse(&dated(text), &parse_zone(zone).unwrap()).unwrap();
        assert_eq!(series(zone, from, to, interval), Ok(expected.split(", ").map(read).collect()), "{row}");
    }

    #[test]
    fn series_follow_the_calendar() {
        for row in [
            "10-21 09:00 | 10-21 12:00 | 1 hour | 10-21 09:00, 10-21 10:00, 10-21 11:00, 10-21 12:00",
            "01-31 09:00 | 05-31 09:00 | 1 month | 01-31 09:00, 02-28 09:00, 03-28 09:00, 04-28 09:00, 05-28 09:00",
            "2024-02-29 | 2028-03-01 | 1 year | 2024-02-29, 02-28, 2026-02-28, 2027-02-28, 2028-02-28",
            "2024-11-30 | 08-31 | 1 quarter | 2024-11-30, 02-28, 05-28, 08-28",
            "10-01 | 10-06 | 1 day, 12 hours | 10-01, 10-02 12:00, 10-04, 10-05 12:00",
            "01-15 10:00 | 04-30 | the last day of month | 01-15 10:00, 02-28, 03-31, 04-30",
            "01-31 23:59:59 | 04-30 23:59:59 | The Last Day of MONTH | 01-31 23:59:59, 02-28, 03-31, 04-30",
            "01-31 23:59:59 | 04-30 23:59:59 | the last day of month, 23 hours, 59 minutes, 59 seconds | \
             01-31 23:59:59, 02-28 23:59:59, 03-31 23:59:59, 04-30 23:59:59",
            "01-01 | 07-01 | the last day of month, 1 day | 01-01, 03-01, 05-01, 07-01",
            "10-01 | 10-20 | the last day of week | 10-01, 10-12, 10-19",
            "01-15 | 12-31 | the last day of quarter | 01-15, 06-30, 09-30, 12-31",
            "01-15 | 2027-01-01 | the last day of year | 01-15, 2026-12-31",
            "01-15 | 04-30 | 1 month, the last day of month | 01-15, 02-28, 03-31, 04-30",
            "01-30 | 03-05 | 1 month, 1 day | 01-30, 03-01",
            "01-30 | 03-05 | 1 day, 1 month | 01-30, 02-28",
            "01-15 | 03-31 | end of month | 01-31 23:59:59.999999, 02-28 23:59:59.999999",
            "01-15 | 01-17 | end of day | 01-15 23:59:59.999999, 01-16 23:59:59.999999",
            "01-15 | 01-15 03:00 | 1.5 hours | 01-15, 01-15 01:30, 01-15 03:00",
            "01-15 | 01-19 | 0.5w | 01-15, 01-18 12:00",
            "01-15 | 01-16 | 99999999999 years | 01-15",
        ] {
            check("+09:00", row);
        }
    }

    #[test]
    fn days_keep_the_wall_clock_and_hours_do_not() {
        check("America/New_York", "03-08 12:00 | 03-09 13:00 | 1 day | 03-08 12:00, 03-09 12:00");
        check("America/New_York", "03-08 12:00 | 03-09 13:00 | 24 hours | 03-08 12:00, 03-09 13:00");
    }

    #[test]
    fn every_spelling_names_one_unit() {
        for (unit, spellings) in UNITS {
            assert!(spellings.split(' ').all(|spelling| parse_unit(spelling) == Ok(unit)), "{spellings}");
        }
    }

    #[test]
    fn bad_intervals_are_refused_with_the_reason() {
        for (interval, reason) in [
            ("0 days", "zero"),
            ("-1 day", "negative"),
            ("1.5 months", "fraction"),
            ("1 huor", "the nearest is \"hour\""),
            ("hourly", "is not"),
            ("1 day,", "is not"),
            ("1 day, end of month", "cannot be combined"),
            ("1 ns", "microsecond or more"),
            ("1 ms", "at most 100000"),
        ] {
            let error = series("UTC", "01-01", "02-01", interval).unwrap_err();
            assert!(error.message.contains(reason), "{interval}: {error}");
        }
        assert!(series("UTC", "02-01", "01-01", "1 day").unwrap_err().message.contains("before from"));
    }
}
