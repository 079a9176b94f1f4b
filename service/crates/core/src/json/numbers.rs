//! Tells the doubles in a JSON document from its integers and decimals, and prints them as MySQL does.
//!
//! Debezium writes a double below 0.001 or from 10,000,000 on with every digit of its binary value, and no exponent.

use super::scalar::{F64_DIGITS, significant_digits};

/// The least double that Debezium writes without a point if it is whole.
const LEAST_WITHOUT_POINT: f64 = 1e7;
/// The most significant digits of a whole number that is taken for a double because of its neighbours.
const ROUND_DIGITS: usize = 3;
/// MySQL writes an exponent where a double needs more than this many places to reach the point.
const MOST_PLACES: i32 = 15;

pub(super) fn is_number(token: &str) -> bool {
    token.starts_with(|first: char| first == '-' || first.is_ascii_digit())
}

/// Whether MySQL makes a double of a number that it parses. One with more digits than a double keeps is left alone.
pub(super) fn parses_as_double(number: &str) -> bool {
    number.contains(['.', 'e', 'E']) && significant_digits(number) <= F64_DIGITS
}

/// Whether a number that MySQL or Debezium printed is a double that may need another spelling.
pub(super) fn is_printed_double(number: &str) -> bool {
    if number.contains(['e', 'E']) {
        return true;
    }
    let Some((_, fraction)) = number.split_once('.') else {
        let is_integer = number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
        return !is_integer && is_exact_double(number, 0);
    };
    // A double has no zero at its end but that of `2.0`, which is spelled as it stands.
    !fraction.ends_with('0') && is_exact_double(number, fraction.len())
}

fn is_exact_double(number: &str, places: usize) -> bool {
    number.parse::<f64>().is_ok_and(|value| format!("{value:.places$}") == number)
}

/// Whether the whole numbers among an array's elements from the binlog are doubles. Debezium writes 1e15 as it writes
/// the integer, so they are taken for integers unless all of them are large and round, and stand beside doubles.
pub(super) fn are_whole_numbers_doubles<'a>(elements: impl Iterator<Item = &'a str>) -> bool {
    let mut has_double = false;
    for number in elements.filter(|element| is_number(element)) {
        if number.contains('.') || is_printed_double(number) {
            has_double = true;
        } else if !is_large_and_round(number) {
            return false;
        }
    }
    has_double
}

fn is_large_and_round(whole: &str) -> bool {
    significant_digits(whole) <= ROUND_DIGITS && whole.parse::<f64>().is_ok_and(|v| v.abs() >= LEAST_WITHOUT_POINT)
}

/// Prints a double with the fewest digits that give it back. Returns `None` if no double holds the number.
pub(super) fn print_double(number: &str) -> Option<String> {
    spell_double(number.parse().ok()?)
}

/// Spells a double as MySQL does within JSON. Returns `None` for infinity and NaN, which it does not hold.
pub fn spell_double(value: f64) -> Option<String> {
    let scientific = format!("{value:e}");
    let exponent: i32 = scientific.split_once('e')?.1.parse().ok()?;
    let is_whole = value.fract() == 0.0;
    if exponent < -MOST_PLACES || (exponent >= MOST_PLACES && is_whole) {
        return Some(scientific);
    }
    Some(if is_whole { format!("{value:.1}") } else { value.to_string() })
}
