//! Reads dates and times from text and from numbers, as leniently as MySQL does.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use jiff::civil::{Date, DateTime, Time};
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND, Written};

use super::calendar::{MAX_DIGITS, add_micros, clamp_time, from_micros, midnight, time_of_day};
use super::numbers::nearest_integer;

/// A shorter text is never a date with a time, where a TIME is expected.
const MIN_DATETIME_CHARACTERS: usize = 12;
/// The greatest TIME, as a number.
const MAX_TIME_NUMBER: i64 = 8_385_959;

/// A date or a date with a time, as it was written.
#[derive(Clone, Copy)]
pub struct WrittenDateTime {
    /// It is in UTC if `is_instant`.
    pub time: DateTime,
    pub has_time_of_day: bool,
    pub is_instant: bool,
}

/// Reads a text from left to right.
pub struct Scanner<'a>(pub &'a str);

impl<'a> Scanner<'a> {
    pub fn take_while(&mut self, most: usize, accepts: fn(u8) -> bool) -> &'a str {
        let length = self.0.bytes().take(most).take_while(|byte| byte.is_ascii() && accepts(*byte)).count();
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest;
        taken
    }

    pub fn digits(&mut self, most: usize) -> &'a str {
        self.take_while(most, |byte| byte.is_ascii_digit())
    }

    pub fn number(&mut self, most_digits: usize) -> Option<i64> {
        self.digits(most_digits).parse().ok()
    }

    /// Says whether there were any.
    pub fn skip_spaces(&mut self) -> bool {
        !self.take_while(usize::MAX, |byte| byte.is_ascii_whitespace()).is_empty()
    }

    pub fn consume(&mut self, character: char) -> bool {
        let Some(rest) = self.0.strip_prefix(character) else { return false };
        self.0 = rest;
        true
    }

    fn is_at_digit(&self) -> bool {
        self.0.starts_with(|character: char| character.is_ascii_digit())
    }

    /// Takes a character only if a digit follows it.
    fn consume_before_digit(&mut self, character: char) -> bool {
        self.0.strip_prefix(character).is_some_and(|rest| Scanner(rest).is_at_digit()) && self.consume(character)
    }

    /// The microseconds of a point with digits after it, rounded.
    fn fraction(&mut self) -> i64 {
        if !self.consume('.') {
            return 0;
        }
        let digits = self.digits(usize::MAX).bytes().chain(std::iter::repeat(b'0'));
        let tenths_of_micros = digits.take(7).fold(0, |number, digit| number * 10 + i64::from(digit - b'0'));
        (tenths_of_micros + 5) / 10
    }

    /// An offset such as `+09:00` that ends the text, in microseconds.
    fn offset(&mut self) -> Option<i64> {
        let sign = if self.consume('-') { -1 } else { self.consume('+').then_some(1)? };
        let (hours, minutes) = self.0.trim_end().split_once(':')?;
        let is_well_formed = hours.len() == 2 && minutes.len() == 2;
        let offset = hours.parse::<i64>().ok()? * HOUR + minutes.parse::<i64>().ok()? * MINUTE;
        (is_well_formed && offset <= 14 * HOUR).then_some(sign * offset)
    }
}

/// The year that two digits stand for.
pub fn full_year(year: i64) -> i64 {
    if year < 70 { year + 2000 } else { year + 1900 }
}

pub fn make_date(year: i64, month: i64, day: i64) -> Option<Date> {
    Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()
}

pub fn make_time_of_day(hour: i64, minute: i64, second: i64) -> Option<Time> {
    Time::new(hour.try_into().ok()?, minute.try_into().ok()?, second.try_into().ok()?, 0).ok()
}

/// How many digits a text has after its point, up to the six that a time keeps.
pub fn fraction_digits(text: &str) -> u8 {
    text.rsplit_once('.').map_or(0, |(_, fraction)| Scanner(fraction).digits(MAX_DIGITS.into()).len() as u8)
}

/// Reads any of MySQL's spellings of a date or a date with a time, and any of ours of an instant.
pub fn parse_datetime(text: &str) -> Option<WrittenDateTime> {
    let instant = || {
        let written = Written::parse(text).ok().filter(|written| written.offset.is_some())?;
        Some(WrittenDateTime { time: from_micros(written.micros_in_utc())?, has_time_of_day: true, is_instant: true })
    };
    let may_have_offset = text.contains(['Z', 'z', '+']) || text.matches('-').count() > 2;
    if may_have_offset && let Some(instant) = instant() {
        return Some(instant);
    }
    parse_fields(text)
}

/// Any punctuation may stand between the fields. With none, their widths follow from the length. What comes after the
/// last field is ignored.
fn parse_fields(text: &str) -> Option<WrittenDateTime> {
    let mut scanner = Scanner(text.trim_start());
    let mut ahead = Scanner(scanner.0);
    let run = ahead.take_while(usize::MAX, |byte| byte.is_ascii_digit() || byte == b'T').len();
    let is_packed = ahead.0.is_empty() || (ahead.0.starts_with('.') && run > 4);
    let (year_width, other_width) = match run {
        _ if !is_packed => (usize::MAX, usize::MAX),
        4 | 8 | 14.. => (4, 2),
        _ => (2, 2),
    };
    let year_digits = scanner.digits(year_width);
    let year = year_digits.parse().ok()?;
    let mut fields = vec![if year_digits.len() == 2 { full_year(year) } else { year }];
    while fields.len() < 6 {
        let is_after_day = fields.len() == 3;
        if !(is_after_day && scanner.consume('T')) {
            let separator =
                scanner.take_while(usize::MAX, |byte| byte.is_ascii_punctuation() || byte.is_ascii_whitespace());
            if !is_after_day && separator.contains(char::is_whitespace) {
                return None;
            }
        }
        if !scanner.is_at_digit() {
            break;
        }
        fields.push(scanner.number(other_width)?);
    }
    let has_time_of_day = fields.len() > 3;
    let has_seconds = fields.len() == 6;
    fields.resize(6, 0);
    let date = make_date(fields[0], fields[1], fields[2])?;
    let time = add_micros(date.to_datetime(make_time_of_day(fields[3], fields[4], fields[5])?), scanner.fraction())?;
    if has_seconds && scanner.0.starts_with(['+', '-']) {
        return Some(WrittenDateTime {
            time: add_micros(time, -scanner.offset()?)?,
            has_time_of_day,
            is_instant: true,
        });
    }
    Some(WrittenDateTime { time, has_time_of_day, is_instant: false })
}

/// Reads a text that has both a date and a time of day.
pub fn parse_full_datetime(text: &str) -> Option<WrittenDateTime> {
    let is_packed = text.trim().bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    if text.len() < MIN_DATETIME_CHARACTERS || !(is_packed || text.trim().contains([' ', 'T'])) {
        return None;
    }
    parse_datetime(text).filter(|written| written.has_time_of_day)
}

/// Reads `D HH:MM:SS.f` with any of its last parts left out, or `HHMMSS.f`.
pub fn parse_time(text: &str) -> Option<i64> {
    let mut scanner = Scanner(text.trim_start());
    let sign = if scanner.consume('-') { -1 } else { 1 };
    let first = if scanner.0.starts_with([':', '.']) { 0 } else { scanner.number(usize::MAX)? };
    if first > u32::MAX.into() {
        return None;
    }
    let has_days = scanner.skip_spaces() && scanner.is_at_digit() && scanner.0.len() > 1;
    let mut fields = vec![if has_days { scanner.number(9)? } else { first }];
    while fields.len() < 3 && scanner.consume_before_digit(':') {
        fields.push(scanner.number(9)?);
    }
    if fields.len() == 1 && !has_days {
        fields = vec![first / 10_000, first / 100 % 100, first % 100];
    }
    fields.resize(3, 0);
    if fields[1] > 59 || fields[2] > 59 {
        return None;
    }
    let days = if has_days { first.saturating_mul(DAY) } else { 0 };
    let below_hours = fields[1] * MINUTE + fields[2] * SECOND + scanner.fraction();
    Some(clamp_time(sign * days.saturating_add(fields[0].saturating_mul(HOUR)).saturating_add(below_hours)))
}

/// A number's whole part, with its fraction in millionths.
struct SplitNumber {
    whole: i64,
    micros: i64,
}

fn split(number: &BigDecimal) -> Option<SplitNumber> {
    let whole = number.with_scale_round(0, RoundingMode::Down);
    let micros = nearest_integer(&((number - &whole) * BigDecimal::from(SECOND))) as i64;
    Some(SplitNumber { whole: whole.to_i64()?, micros })
}

/// Reads `YYMMDD`, `YYYYMMDD`, or either with `HHMMSS` after it.
pub fn datetime_of_number(number: &BigDecimal) -> Option<WrittenDateTime> {
    let SplitNumber { whole, micros } = split(number)?;
    let has_time_of_day = whole > 99_991_231;
    let (day, clock) = if has_time_of_day { (whole / 1_000_000, whole % 1_000_000) } else { (whole, 0) };
    let year = match day / 10_000 {
        short @ 0..100 => full_year(short),
        year => year,
    };
    let date = make_date(year, day / 100 % 100, day % 100)?;
    let time = if has_time_of_day {
        add_micros(date.to_datetime(make_time_of_day(clock / 10_000, clock / 100 % 100, clock % 100)?), micros)?
    } else {
        midnight(date)
    };
    Some(WrittenDateTime { time, has_time_of_day, is_instant: false })
}

/// Reads `HHMMSS`, or takes the time of day from a number that has a date too.
pub fn time_of_number(number: &BigDecimal) -> Option<i64> {
    let SplitNumber { whole, micros } = split(&number.abs())?;
    if whole > MAX_TIME_NUMBER {
        return datetime_of_number(number).filter(|_| whole >= 10_000_000_000).map(|written| time_of_day(written.time));
    }
    let (minutes, seconds) = (whole / 100 % 100, whole % 100);
    if minutes > 59 || seconds > 59 {
        return None;
    }
    let length = whole / 10_000 * HOUR + minutes * MINUTE + seconds * SECOND + micros;
    Some(clamp_time(if *number < 0 { -length } else { length }))
}
