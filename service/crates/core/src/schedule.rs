//! When a task runs: every so often, or by a cron expression in a time zone.

use std::fmt;

use croner::Cron;
use jiff::tz::TimeZone;

use crate::error::{Error, Result, quoted};
use crate::instant::{DAY, HOUR, Instant, MINUTE, SECOND, parse_zone};

/// The times at which a task is due, which are called ticks.
#[derive(Clone, Debug)]
pub enum Schedule {
    /// The ticks are this many microseconds apart.
    Every(i64),
    /// The ticks are the times at which the zone's wall clock matches the expression.
    Cron(Box<Cron>, TimeZone),
}

impl Schedule {
    /// Reads `5 MINUTES`, or `USING CRON 0 9 * * MON Europe/Paris`.
    pub fn parse(text: &str) -> Result<Self> {
        let words: Vec<&str> = text.split_whitespace().collect();
        if let [first, rest @ ..] = &words[..]
            && first.eq_ignore_ascii_case("using")
        {
            return Self::parse_cron(text, rest);
        }
        match parse_length(text) {
            Some(length) => Ok(Self::Every(length)),
            None => Err(invalid(text, "write it like '5 MINUTES' or 'USING CRON 0 9 * * * UTC'")),
        }
    }

    /// Reads the `words` that follow `USING` in `text`.
    fn parse_cron(text: &str, words: &[&str]) -> Result<Self> {
        let (fields, zone) = match words {
            [keyword, fields @ .., zone] if keyword.eq_ignore_ascii_case("cron") && fields.len() == 5 => (fields, zone),
            _ => return Err(invalid(text, "USING CRON takes five fields and a time zone")),
        };
        let cron: Cron = fields.join(" ").parse().map_err(|error| invalid(text, error))?;
        let zone = parse_zone(zone)?;
        let ever_ticks = next_cron_tick(&cron, &zone, Instant(0)).is_some();
        if !ever_ticks {
            return Err(invalid(text, "no day matches it"));
        }
        Ok(Self::Cron(Box::new(cron), zone))
    }

    /// The first tick that is later than both `after` and `resumed`. [`Self::Every`] counts from `resumed`.
    pub fn next(&self, resumed: Instant, after: Instant) -> Option<Instant> {
        let after = after.max(resumed);
        match self {
            Self::Every(length) => {
                let ticks_passed = (after.0 - resumed.0) / length;
                Some(resumed.plus((ticks_passed + 1) * length))
            }
            Self::Cron(cron, zone) => next_cron_tick(cron, zone, after),
        }
    }
}

/// Reads a length such as `5 MINUTES` as microseconds. It must be from a second to 366 days.
fn parse_length(text: &str) -> Option<i64> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (count, unit) = text.split_at(digits);
    let unit = match unit.trim() {
        "s" | "second" | "seconds" => SECOND,
        "m" | "minute" | "minutes" => MINUTE,
        "h" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        _ => return None,
    };
    let length = count.parse::<i64>().ok()?.checked_mul(unit)?;
    (SECOND..=366 * DAY).contains(&length).then_some(length)
}

/// Searches from one clock change to the next, each time with a fixed offset. A local time that a change repeats is
/// therefore found twice, and one that it skips is never found.
fn next_cron_tick(cron: &Cron, zone: &TimeZone, after: Instant) -> Option<Instant> {
    let whole_second = Instant(after.0 - after.0.rem_euclid(SECOND));
    let mut from = whole_second.timestamp().ok()?;
    let mut from_is_included = false;
    loop {
        let offset = zone.to_offset(from);
        let local_tick = cron.find_next_occurrence(&offset.to_datetime(from), from_is_included).ok()?;
        let tick = offset.to_timestamp(local_tick).ok()?;
        match zone.following(from).next() {
            Some(clock_change) if clock_change.timestamp() <= tick => {
                from = clock_change.timestamp();
                from_is_included = true;
            }
            _ => return Some(Instant::floor(tick)),
        }
    }
}

fn invalid(text: &str, problem: impl fmt::Display) -> Error {
    Error::invalid(format!("schedule {}: {problem}", quoted(text)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(schedule: &str, resumed: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::parse(schedule).unwrap();
        let resumed = Instant::parse(resumed, &TimeZone::UTC).unwrap();
        let ticks = std::iter::successors(Some(resumed), |last| schedule.next(resumed, *last));
        ticks.skip(1).take(count).map(|tick| tick.to_string()[5..16].to_owned()).collect()
    }

    #[test]
    fn an_interval_counts_from_the_resume() {
        assert_eq!(ticks("90 minutes", "2025-10-01 09:03", 2), ["10-01T10:33", "10-01T12:03"]);
    }

    #[test]
    fn cron_has_last_days_and_takes_either_kind_of_day() {
        assert_eq!(ticks("USING CRON 0 9 L * * UTC", "2024-02-01", 2), ["02-29T09:00", "03-31T09:00"]);
        assert_eq!(ticks("using cron 0 9 * * 5L UTC", "2025-10-01", 2), ["10-31T09:00", "11-28T09:00"]);
        let either = ["10-06T00:00", "10-08T00:00", "10-13T00:00"];
        assert_eq!(ticks("USING CRON 0 9 8 * MON Asia/Tokyo", "2025-10-01", 3), either);
    }

    #[test]
    fn a_repeated_local_time_runs_twice_and_a_missing_one_not_at_all() {
        let twice = ["11-02T05:30", "11-02T06:30", "11-03T06:30"];
        assert_eq!(ticks("USING CRON 30 1 * * * America/New_York", "2025-11-01 12:00", 3), twice);
        assert_eq!(ticks("USING CRON 0 2 * * * America/New_York", "2025-03-08", 2), ["03-08T07:00", "03-10T06:00"]);
        assert_eq!(ticks("USING CRON 0 3 * * * America/New_York", "2025-03-09", 1), ["03-09T07:00"]);
    }

    #[test]
    fn a_schedule_that_cannot_run_is_refused() {
        let crons = ["* * * * UTC", "61 * * * * UTC", "0 0 30 2 * UTC", "* * * * * Mars"];
        let others = ["", "0 minutes", "5", "1 fortnight", "99999999999999999 hours"].map(str::to_owned);
        for text in crons.map(|cron| format!("USING CRON {cron}")).into_iter().chain(others) {
            assert!(Schedule::parse(&text).is_err(), "{text}");
        }
    }
}
