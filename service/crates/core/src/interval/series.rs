//! A whole interval, and the series of instants that it yields between two times.

use jiff::ZonedDateTime;

use super::part::Part;
use crate::error::{Error, ErrorKind, Result, quoted};
use crate::instant::Instant;

/// The most instants that one request may ask for.
pub const MOST_INSTANTS: usize = 100_000;

const MOST_PARTS: usize = 32;

/// The way from one instant of a series to the next, such as `1 day, 12 hours`. Its parts apply from left to right.
#[derive(Clone, Debug)]
pub struct Interval {
    parts: Vec<Part>,
}

impl Interval {
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_lower_case(&text.to_lowercase())
            .map_err(|error| error.within(format_args!("interval {}", quoted(text))))
    }

    fn parse_lower_case(text: &str) -> Result<Self> {
        let parts = text.split(',').map(Part::parse).collect::<Result<Vec<_>>>()?;
        if parts.len() > 1 && parts.iter().any(|part| matches!(part, Part::EndOf(_))) {
            return Err(Error::invalid("\"end of\" cannot be combined with other parts"));
        }
        if parts.len() > MOST_PARTS {
            return Err(Error::invalid(format!("it has more than {MOST_PARTS} parts")));
        }
        if parts.iter().all(|part| part.is_zero()) {
            return Err(Error::invalid("it is zero; give a length above zero"));
        }
        Ok(Self { parts })
    }

    /// The series from `from` to `to`, both inclusive. Calendar arithmetic uses the zone of `from`.
    pub fn series(&self, from: &ZonedDateTime, to: &ZonedDateTime) -> Result<Vec<Instant>> {
        let start = from.timestamp();
        let end = to.timestamp();
        if end < start {
            return Err(Error::invalid(format!("to ({end}) is before from ({start}); swap them")));
        }
        let mut instants: Vec<Instant> = Vec::new();
        for time in std::iter::successors(self.first(from), |previous| self.next(previous)) {
            if time.timestamp() > end {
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

    /// A series starts at `from`, except that one of periods' ends holds nothing but ends.
    fn first(&self, from: &ZonedDateTime) -> Option<ZonedDateTime> {
        match self.parts[..] {
            [Part::EndOf(period)] => period.end(from),
            _ => Some(from.clone()),
        }
    }

    /// The time after `previous`, or `None` if that is past the end of the calendar, and so past any series' end.
    fn next(&self, previous: &ZonedDateTime) -> Option<ZonedDateTime> {
        self.parts.iter().try_fold(previous.clone(), |time, part| part.advance(&time, previous))
    }
}

/// Refuses a request for more than [`MOST_INSTANTS`].
pub fn check_count(instants: usize) -> Result<()> {
    if instants > MOST_INSTANTS {
        return Err(ErrorKind::TooLarge.error(format!(
            "a request may ask for at most {MOST_INSTANTS} instants; lengthen the interval or split the range"
        )));
    }
    Ok(())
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
