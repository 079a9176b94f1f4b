//! MySQL's functions of numbers. Integers and decimals stay exact, and any other argument is taken as a double.

use std::f64::consts::PI;

use arrow::datatypes::DataType;
use bigdecimal::RoundingMode;
use snapflight_core::Result;

use crate::functions::arguments::{Arguments, double, new_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{Outcome, invalid, null_unless};
use crate::functions::values::numbers::{MAX_SCALE, decimal_of_double, round_decimal};
use crate::functions::values::value::Value;
use crate::types::{Kind, SqlType};

/// A BIGINT holds every number of this many digits.
const BIGINT_DIGITS: u8 = 18;
/// Rounding to more places than this, on either side of the point, is like rounding to this many.
const MAX_PLACES: i64 = 400;

pub const FUNCTIONS: &[Definition] = &[
    define("abs(number)", same_number, abs),
    define("sign(number)", small_integer, sign),
    define("round(number[, places])", rounded_number, |call| round(call, RoundingMode::HalfUp, f64::round_ties_even)),
    define("truncate(number, places)", rounded_number, |call| round(call, RoundingMode::Down, f64::trunc)),
    define("floor(number)", whole_number, |call| round(call, RoundingMode::Floor, f64::floor)),
    define("ceil|ceiling(number)", whole_number, |call| round(call, RoundingMode::Ceiling, f64::ceil)),
    define("format(number, places[, locale])", new_text, format),
    define("pow|power(base, exponent)", double, |call| finite(call.double(0)?.powf(call.double(1)?))),
    define("sqrt(number)", double, |call| null_if_undefined(call.double(0)?.sqrt())),
    define("exp(number)", double, |call| finite(call.double(0)?.exp())),
    define("ln(number)", double, |call| null_if_undefined(call.double(0)?.ln())),
    define("log(number)", double, |call| null_if_undefined(call.double(0)?.ln())),
    define("log(base, number)", double, log_to_base),
    define("log2(number)", double, |call| null_if_undefined(call.double(0)?.log2())),
    define("log10(number)", double, |call| null_if_undefined(call.double(0)?.log10())),
    define("pi()", double, |_| finite(PI)),
    define("degrees(radians)", double, |call| finite(call.double(0)? * (180.0 / PI))),
    define("radians(degrees)", double, |call| finite(call.double(0)? * (PI / 180.0))),
    define("sin(radians)", double, |call| finite(call.double(0)?.sin())),
    define("cos(radians)", double, |call| finite(call.double(0)?.cos())),
    define("tan(radians)", double, |call| finite(call.double(0)?.tan())),
    define("cot(radians)", double, |call| finite(1.0 / call.double(0)?.tan())),
    define("asin(number)", double, |call| null_if_undefined(call.double(0)?.asin())),
    define("acos(number)", double, |call| null_if_undefined(call.double(0)?.acos())),
    define("atan|atan2(y[, x])", double, atan),
    define("bit_count(number)", small_integer, bit_count),
];

fn same_number(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(match arguments.kind(0) {
        Kind::Integer { unsigned: true } | Kind::Bits if *arguments.all[0].data_type() == DataType::UInt64 => {
            SqlType::unsigned()
        }
        kind @ Kind::Integer { .. } => SqlType { kind: kind.clone(), ..SqlType::signed() },
        Kind::Boolean | Kind::Year => SqlType::signed(),
        Kind::Decimal { .. } => arguments.all[0].sql_type.clone(),
        _ => SqlType::double(),
    })
}

/// A decimal keeps the places that are asked for, as far as it has them and a literal says how many.
fn rounded_number(arguments: &Arguments<'_>) -> Result<SqlType> {
    let Kind::Decimal { scale } = *arguments.kind(0) else { return same_number(arguments) };
    let places = if arguments.all.len() > 1 { arguments.constant_integer(1) } else { Some(0) };
    let scale = places.map_or(scale, |places| places.clamp(0, scale.into()) as u8);
    Ok(SqlType::decimal(arguments.whole_digits(0).saturating_add(scale + 1), scale))
}

fn whole_number(arguments: &Arguments<'_>) -> Result<SqlType> {
    match arguments.kind(0) {
        Kind::Decimal { .. } if arguments.whole_digits(0) <= BIGINT_DIGITS => Ok(SqlType::signed()),
        _ => rounded_number(arguments),
    }
}

fn finite(number: f64) -> Outcome<Value<'static>> {
    if number.is_finite() { Ok(Value::Double(number)) } else { invalid("the value is out of the range of DOUBLE") }
}

fn null_if_undefined(number: f64) -> Outcome<Value<'static>> {
    null_unless(number.is_finite())?;
    Ok(Value::Double(number))
}

fn abs<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(match call.result_kind() {
        Kind::Double => Value::Double(call.double(0)?.abs()),
        Kind::Decimal { .. } => Value::Decimal(call.decimal(0)?.abs()),
        _ => Value::Integer(call.value(0)?.to_integer().abs()),
    })
}

fn sign<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let number = call.double(0)?;
    Ok(Value::integer(i8::from(number > 0.0) - i8::from(number < 0.0)))
}

fn round<'a>(call: &Call<'a>, mode: RoundingMode, to_whole: fn(f64) -> f64) -> Outcome<Value<'a>> {
    let places = call.integer_or(1, 0)?.clamp(-MAX_PLACES, MAX_PLACES);
    if *call.result_kind() == Kind::Double {
        return finite(round_double(call.double(0)?, places, to_whole));
    }
    Ok(Value::Decimal(call.decimal(0)?.with_scale_round(places.min(call.result_digits().into()), mode)))
}

/// MySQL scales a double, makes it whole, and scales it back.
fn round_double(number: f64, places: i64, to_whole: fn(f64) -> f64) -> f64 {
    let factor: f64 = if places == 0 { 1.0 } else { format!("1e{}", places.abs()).parse().unwrap_or(f64::INFINITY) };
    if places < 0 {
        return if factor.is_finite() { to_whole(number / factor) * factor } else { 0.0 };
    }
    let scaled = number * factor;
    if scaled.is_finite() { to_whole(scaled) / factor } else { number }
}

fn format<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if !call.text_or(2, "en_US")?.eq_ignore_ascii_case("en_US") {
        return invalid("the only locale that is supported is en_US");
    }
    let places = call.integer(1)?.clamp(0, MAX_SCALE.into());
    let (number, is_negative) = match call.value(0)? {
        Value::Boolean(_) | Value::Integer(_) | Value::Decimal(_) | Value::Bits(_) => {
            let number = round_decimal(&call.decimal(0)?, places);
            (number.abs(), number < 0)
        }
        _ => {
            let number = round_double(call.double(0)?, places, f64::round_ties_even);
            (round_decimal(&decimal_of_double(number.abs()), places), number.is_sign_negative())
        }
    };
    let digits = number.to_plain_string();
    let (whole, fraction) = digits.split_at(digits.find('.').unwrap_or(digits.len()));
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    Ok(Value::text(format!("{}{}{fraction}", if is_negative { "-" } else { "" }, groups.join(","))))
}

fn log_to_base<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let base = call.double(0)?;
    null_unless(base > 0.0)?;
    null_if_undefined(call.double(1)?.ln() / base.ln())
}

fn atan<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let y = call.double(0)?;
    finite(if call.has(1) { y.atan2(call.double(1)?) } else { y.atan() })
}

fn bit_count<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(match call.value(0)? {
        Value::Bytes(bytes) => bytes.iter().map(|byte| byte.count_ones()).sum(),
        _ => call.bits(0)?.count_ones(),
    }))
}
