//! Numbers from text and as text. MySQL reads the number that a text starts with, and 0 if it starts with none.

use std::num::IntErrorKind;

use arrow::datatypes::i256;
use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

/// The most digits of a DECIMAL, and the most after its point.
pub const MAX_PRECISION: u8 = 65;
pub const MAX_SCALE: u8 = 30;
/// MySQL prints this many digits of a FLOAT.
const FLOAT_DIGITS: usize = 6;
/// A double whose point lies further than this from its first digit is printed with an exponent.
const MAX_PLAIN_PLACES: i32 = 15;
/// A small double is also printed with an exponent if it would otherwise take more characters than this.
const MAX_PLAIN_WIDTH: usize = 22;
/// A longer text is read as a double, because exact arithmetic on it would be slow.
const MAX_EXACT_CHARACTERS: usize = 200;

/// The part of a text that spells a number, with any sign, fraction and exponent. It may be empty.
fn numeric_prefix(text: &str) -> &str {
    let text = text.trim_start_matches([' ', '\t']);
    let bytes = text.as_bytes();
    let after_sign = |at: usize| at + usize::from(matches!(bytes.get(at), Some(b'+' | b'-')));
    let after_digits = |at: usize| at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();

    let mut end = after_digits(after_sign(0));
    if bytes.get(end) == Some(&b'.') {
        end = after_digits(end + 1);
    }
    if !bytes[..end].iter().any(u8::is_ascii_digit) {
        return "";
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        let exponent = after_sign(end + 1);
        if after_digits(exponent) > exponent {
            end = after_digits(exponent);
        }
    }
    &text[..end]
}

/// Whether a text is a number and nothing more.
pub fn is_number(text: &str) -> bool {
    let prefix = numeric_prefix(text);
    !prefix.is_empty() && prefix == text.trim()
}

pub fn leading_double(text: &str) -> f64 {
    numeric_prefix(text).parse::<f64>().map_or(0.0, |number| number.clamp(f64::MIN, f64::MAX))
}

pub fn leading_decimal(text: &str) -> BigDecimal {
    let prefix = numeric_prefix(text);
    let exponent = prefix.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent.trim_start_matches(['+', '-']));
    if prefix.len() > MAX_EXACT_CHARACTERS || exponent.len() > 2 {
        return decimal_of_double(leading_double(prefix));
    }
    prefix.parse().unwrap_or_default()
}

/// The digits before any point or exponent, within the range of BIGINT and BIGINT UNSIGNED together.
pub fn leading_integer(text: &str) -> i128 {
    let digits = numeric_prefix(text).split(['.', 'e', 'E']).next().unwrap_or("");
    let number = digits.parse().unwrap_or_else(|error: std::num::ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => i128::MAX,
        IntErrorKind::NegOverflow => i128::MIN,
        _ => 0,
    });
    number.clamp(i64::MIN.into(), u64::MAX.into())
}

/// The shortest decimal that reads back as the double.
pub fn decimal_of_double(number: f64) -> BigDecimal {
    format!("{number:e}").parse().unwrap_or_default()
}

pub fn double_of_decimal(number: &BigDecimal) -> f64 {
    // One division rounds correctly as long as a double holds both of its operands exactly.
    let (units, scale) = number.as_bigint_and_scale();
    match units.to_i64() {
        Some(units) if units.unsigned_abs() < 1 << 53 && (0..=18).contains(&scale) => {
            units as f64 / 10_i64.pow(scale as u32) as f64
        }
        _ => format!("{units}e{}", -scale).parse().unwrap_or(0.0),
    }
}

/// Rounds halves away from zero. A negative scale rounds to tens, hundreds and so on.
pub fn round_decimal(number: &BigDecimal, scale: i64) -> BigDecimal {
    number.with_scale_round(scale, RoundingMode::HalfUp)
}

/// The nearest integer, or the end of the range that is nearest.
pub fn nearest_integer(number: &BigDecimal) -> i128 {
    round_decimal(number, 0).to_i128().unwrap_or(if *number < 0 { i128::MIN } else { i128::MAX })
}

pub fn decimal_of_units(units: i256, scale: i8) -> BigDecimal {
    let units = match units.to_i128() {
        Some(narrow) => BigInt::from(narrow),
        None => BigInt::from_signed_bytes_le(&units.to_le_bytes()),
    };
    BigDecimal::new(units, scale.into())
}

/// A decimal as Arrow holds it, if it has no more than `precision` digits.
pub fn units_of_decimal(number: &BigDecimal, precision: u8, scale: i8) -> Option<i256> {
    let (units, _) = round_decimal(number, scale.into()).into_bigint_and_scale();
    let units = units.to_i128().map(i256::from_i128).or_else(|| i256::from_string(&units.to_string()))?;
    (units.checked_abs()? < i256::from_i128(10).checked_pow(precision.into())?).then_some(units)
}

pub fn float_text(number: f32) -> String {
    let rounded = format!("{number:.*e}", FLOAT_DIGITS - 1);
    double_text(rounded.parse().unwrap_or(f64::NAN))
}

pub fn double_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((_, exponent)) = scientific.split_once('e') else { return scientific };
    let exponent: i32 = exponent.parse().unwrap_or(0);
    if exponent < -MAX_PLAIN_PLACES || (exponent >= MAX_PLAIN_PLACES && number.fract() == 0.0) {
        return scientific;
    }
    let plain = number.to_string();
    if plain.len() > MAX_PLAIN_WIDTH { scientific } else { plain }
}
