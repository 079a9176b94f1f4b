//! Reads the text of MySQL's `DATE`, `DATETIME` and `TIME` values.

use super::error::ValueError;
use crate::instant::{HOUR, MINUTE, SECOND, Written};

/// Reads a date, with or without a time. Returns `None` for the dates that MySQL stores but no calendar has, such as
/// `0000-00-00` and `1999-00-20`.
pub(super) fn parse_date(text: &str) -> Result<Option<Written>, ValueError> {
    if text.starts_with("0000-") {
        return Ok(None);
    }
    match Written::parse(text) {
        Ok(written) => Ok(Some(written)),
        Err(_) if starts_with_impossible_date(text) => Ok(None),
        Err(_) => Err(ValueError::Malformed),
    }
}

/// Whether the text starts with digits in the shape of a date that are not a day of the calendar.
fn starts_with_impossible_date(text: &str) -> bool {
    const SHAPE: &str = "9999-99-99";
    let Some(date) = text.get(..SHAPE.len()) else { return false };
    let has_shape = date.bytes().zip(SHAPE.bytes()).all(|(byte, expected)| match expected {
        b'-' => byte == b'-',
        _ => byte.is_ascii_digit(),
    });
    has_shape && Written::parse(date).is_err()
}

/// Reads `[-]H:MM[:SS[.ffffff]][Z]` as microseconds. The hours may be up to 9999. Digits past the sixth are dropped.
pub(super) fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim_end_matches('Z');
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (hours, rest) = unsigned.split_once(':')?;
    let (minutes, seconds) = rest.split_once(':').unwrap_or((rest, "0"));
    let (seconds, fraction) = seconds.split_once('.').unwrap_or((seconds, ""));
    let length = number_below(hours, 10_000)? * HOUR
        + number_below(minutes, 60)? * MINUTE
        + number_below(seconds, 60)? * SECOND
        + fraction_as_micros(fraction)?;
    Some(if text.starts_with('-') { -length } else { length })
}

fn number_below(text: &str, limit: u16) -> Option<i64> {
    let number: u16 = text.parse().ok()?;
    (number < limit).then_some(number.into())
}

/// Reads the digits after a second's point, of which there may be none.
fn fraction_as_micros(fraction: &str) -> Option<i64> {
    const MICRO_DIGITS: usize = 6;
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let padded = fraction.bytes().chain([b'0'; MICRO_DIGITS]).take(MICRO_DIGITS);
    Some(padded.fold(0, |micros, digit| micros * 10 + i64::from(digit - b'0')))
}
