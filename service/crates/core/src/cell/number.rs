//! Reads integers and decimals exactly. Nothing here rounds.

use std::num::IntErrorKind;

use arrow::datatypes::i256;

use super::error::ValueError;

/// How many decimal digits always fit an `i64`.
const I64_DIGITS: usize = 18;

/// Reads an integer, which may also be written as `true`, `false`, `7.0` or `1e3`.
pub(super) fn parse_integer(text: &str) -> Result<i128, ValueError> {
    match text.parse::<i64>() {
        Ok(value) => Ok(value.into()),
        Err(error) if *error.kind() == IntErrorKind::Empty => Err(ValueError::Malformed),
        Err(_) if text.eq_ignore_ascii_case("true") => Ok(1),
        Err(_) if text.eq_ignore_ascii_case("false") => Ok(0),
        Err(_) => parse_unscaled(text, 0)?.to_i128().ok_or(ValueError::OutOfRange),
    }
}

/// Reads decimal text, with or without an exponent, and returns its value times 10^`scale`.
pub(super) fn parse_unscaled(text: &str, scale: u8) -> Result<i256, ValueError> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent = exponent.parse::<i16>().map_err(|_| ValueError::Malformed)?;
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_empty = whole.is_empty() && fraction.is_empty();
    if is_empty || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return Err(ValueError::Malformed);
    }
    let fraction = fraction.trim_end_matches('0');
    let mut digits = i256::ZERO;
    for chunk in whole.as_bytes().chunks(I64_DIGITS).chain(fraction.as_bytes().chunks(I64_DIGITS)) {
        digits = append_digits(digits, chunk).ok_or(ValueError::OutOfRange)?;
    }
    let written_scale = i32::try_from(fraction.len()).map_err(|_| ValueError::OutOfRange)?;
    let magnitude = rescale(digits, i32::from(scale) + i32::from(exponent) - written_scale)?;
    Ok(if mantissa.starts_with('-') { -magnitude } else { magnitude })
}

/// Writes up to [`I64_DIGITS`] ASCII digits after those of `value`. Returns `None` on overflow.
#[inline]
fn append_digits(value: i256, digits: &[u8]) -> Option<i256> {
    let appended = digits.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'));
    let shifted = value.checked_mul(i256::from(10_i64.pow(digits.len() as u32)))?;
    shifted.checked_add(appended.into())
}

/// Multiplies `value` by 10^`exponent`, and fails if that overflows or leaves a fraction.
pub(super) fn rescale(value: i256, exponent: i32) -> Result<i256, ValueError> {
    if exponent == 0 || value == i256::ZERO {
        return Ok(value);
    }
    let factor = i256::from_i128(10).checked_pow(exponent.unsigned_abs()).ok_or(ValueError::OutOfRange)?;
    if exponent > 0 {
        return value.checked_mul(factor).ok_or(ValueError::OutOfRange);
    }
    let loses_digits = value % factor != i256::ZERO;
    if loses_digits {
        return Err(ValueError::OutOfRange);
    }
    Ok(value / factor)
}
