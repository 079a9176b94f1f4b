//! Reads dates, times of day and offsets from the front of a text.

use std::ops::RangeInclusive;

use jiff::civil::{Date, Time};
use jiff::tz::Offset;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The characters that may stand between the numbers of a date.
const DATE_SEPARATORS: &str = "-/.";

/// The hyphen, and the minus sign that word processors put in its place.
const MINUS_SIGNS: &str = "-\u{2212}";

/// A text that is consumed from the front.
///
/// The `eat` methods, [`Self::date`] and [`Self::time`] consume nothing when they fail. The others may stop midway.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    /// Space around the text is ignored.
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text.trim() }
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// Reads a date that starts with its year, or one that names its month.
    pub(super) fn date(&mut self) -> Option<Date> {
        self.attempt(Self::year_first_date).or_else(|| self.attempt(Self::named_month_date))
    }

    /// Reads a time of day, with the `T`, comma or spaces that part it from a date.
    pub(super) fn time(&mut self) -> Option<Time> {
        self.attempt(|scanner| {
            scanner.eat_one_of("Tt,");
            scanner.skip_spaces();
            scanner.time_of_day()
        })
    }

    /// Reads `Z`, `UTC` or `GMT`, an offset such as `+9`, `+0900` or `-03:30`, or one after the other.
    pub(super) fn offset(&mut self) -> Option<Offset> {
        let names_utc = self.eat_word("z") || self.eat_word("utc") || self.eat_word("gmt");
        let Some(sign) = self.eat_sign() else {
            return names_utc.then_some(Offset::UTC);
        };
        let hours = self.eat_number(1..=2)?;
        let minutes = if self.eat_one_of(":") { self.eat_number(2..=2)? } else { self.eat_number(2..=2).unwrap_or(0) };
        if hours >= 24 || minutes >= 60 {
            return None;
        }
        Offset::from_seconds(sign * (hours * 3600 + minutes * 60)).ok()
    }

    /// Whether the text starts like `03/04/`, where either number may be the month.
    pub(super) fn starts_with_day_and_month(mut self) -> bool {
        self.eat_number(1..=2).is_some()
            && self.eat_one_of(DATE_SEPARATORS)
            && self.eat_number(1..=2).is_some()
            && self.eat_one_of(DATE_SEPARATORS)
    }

    pub(super) fn skip_spaces(&mut self) {
        self.rest = self.rest.trim_start();
    }

    /// Runs `read`, and consumes what it read only if it succeeds.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        let value = read(&mut ahead)?;
        *self = ahead;
        Some(value)
    }

    /// Reads `2025-10-21`, `2025/1/2` or `2025.1.2`.
    fn year_first_date(&mut self) -> Option<Date> {
        let year = self.eat_number(4..=4)?;
        let month = self.number_after(DATE_SEPARATORS, 1..=2)?;
        let day = self.number_after(DATE_SEPARATORS, 1..=2)?;
        Date::new(year as i16, month as i8, day as i8).ok()
    }

    /// Reads `Oct 21, 2025`, `21 October 2025` or `21-Oct-2025`.
    fn named_month_date(&mut self) -> Option<Date> {
        let leading_day = self.eat_number(1..=2);
        self.skip_punctuation();
        let month = self.eat_month_name()?;
        self.skip_punctuation();
        let day = leading_day.or_else(|| self.eat_number(1..=2))?;
        self.skip_punctuation();
        let year = self.eat_number(4..=4)?;
        Date::new(year as i16, month, day as i8).ok()
    }

    /// Reads `H:MM[:SS[.fffffffff]] [AM|PM]`. A colon or a comma may stand for the point.
    fn time_of_day(&mut self) -> Option<Time> {
        let written_hour = self.eat_number(1..=2)?;
        let minute = self.number_after(":", 2..=2)?;
        let mut second = 0;
        let mut nanos = 0;
        if self.eat_one_of(":") {
            second = self.eat_number(2..=2)?;
            if self.eat_one_of(".:,") {
                nanos = self.eat_fraction_as_nanos()?;
            }
        }
        self.skip_spaces();
        let hour = self.apply_am_or_pm(written_hour)?;
        Time::new(hour as i8, minute as i8, second as i8, nanos).ok()
    }

    /// Reads `AM` or `PM` if one follows, and returns `hour` on the 24-hour clock.
    fn apply_am_or_pm(&mut self, hour: i32) -> Option<i32> {
        let half_day_start = if self.eat_word("am") {
            0
        } else if self.eat_word("pm") {
            12
        } else {
            return Some(hour);
        };
        (1..=12).contains(&hour).then_some(half_day_start + hour % 12)
    }

    /// Reads one of the characters of `separators`, and then a number.
    #[inline]
    fn number_after(&mut self, separators: &str, digits: RangeInclusive<usize>) -> Option<i32> {
        if !self.eat_one_of(separators) {
            return None;
        }
        self.eat_number(digits)
    }

    /// Reads a month's name, or its first three or more letters. January is 1.
    fn eat_month_name(&mut self) -> Option<i8> {
        let length = self.rest.bytes().take_while(u8::is_ascii_alphabetic).count();
        if length < 3 {
            return None;
        }
        let word = self.rest[..length].to_ascii_lowercase();
        let index = MONTHS.iter().position(|name| name.starts_with(&word))?;
        self.rest = &self.rest[length..];
        Some(index as i8 + 1)
    }

    /// Reads the digits after a second's point.
    fn eat_fraction_as_nanos(&mut self) -> Option<i32> {
        const NANO_DIGITS: usize = 9;
        let length_before = self.rest.len();
        let fraction = self.eat_number(1..=NANO_DIGITS)?;
        let digits = length_before - self.rest.len();
        Some(fraction * 10_i32.pow((NANO_DIGITS - digits) as u32))
    }

    /// Reads a plus as 1, and a minus as -1.
    fn eat_sign(&mut self) -> Option<i32> {
        if self.eat_one_of("+") {
            return Some(1);
        }
        self.eat_one_of(MINUS_SIGNS).then_some(-1)
    }

    /// Reads a number whose count of digits is within `digits`. Any further digits are left.
    #[inline]
    fn eat_number(&mut self, digits: RangeInclusive<usize>) -> Option<i32> {
        let length = self.rest.bytes().take(*digits.end()).take_while(u8::is_ascii_digit).count();
        if length < *digits.start() {
            return None;
        }
        let value = self.rest.bytes().take(length).fold(0, |value, digit| value * 10 + i32::from(digit - b'0'));
        self.rest = &self.rest[length..];
        Some(value)
    }

    /// Consumes the next character if it is one of `choices`.
    fn eat_one_of(&mut self, choices: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(|next| choices.contains(next)) else { return false };
        self.rest = rest;
        true
    }

    /// Consumes `word` if it comes next, in any letter case.
    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.rest = &self.rest[word.len()..];
        }
        found
    }

    fn skip_punctuation(&mut self) {
        self.rest = self.rest.trim_start_matches(|next: char| next.is_whitespace() || ",.-".contains(next));
    }
}
