//! Snowflake's conversions to text and to dates, with or without a format.

use jiff::civil::DateTime;
use snapflight_core::Result;
use snapflight_core::error::quoted;
use snapflight_core::instant::Written;

use super::number_format::format_number;
use super::time_format::{format_time, parse_time};
use crate::functions::arguments::{Arguments, date, new_text};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, invalid};
use crate::functions::values::calendar::{MAX_DIGITS, to_instant, to_micros};
use crate::functions::values::numbers::{is_number, nearest_integer, round_decimal};
use crate::functions::values::value::Value;
use crate::types::{Kind, SqlType};

const MAX_FORMAT_BYTES: usize = 64 << 10;

pub const FUNCTIONS: &[Definition] = &[
    define("to_char|to_varchar(value[, format])", new_text, to_char),
    define("to_date(value[, format])", date, to_timestamp),
    define("try_to_date(value[, format])", date, try_to_timestamp),
    define("to_timestamp|to_timestamp_ntz|to_timestamp_ltz|to_timestamp_tz(value[, format])", timestamp, to_timestamp),
    define(
        "try_to_timestamp|try_to_timestamp_ntz|try_to_timestamp_ltz|try_to_timestamp_tz(value[, format])",
        timestamp,
        try_to_timestamp,
    ),
];

/// What a value goes through before Arrow casts it to an integer, which would cut its fraction off.
pub const INTERNAL: &[Definition] = &[define("rounded_for_cast(value)", rounded_type, rounded)];

fn rounded_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(match arguments.kind(0) {
        Kind::Decimal { .. } => SqlType::decimal(arguments.whole_digits(0).saturating_add(1), 0),
        Kind::Float | Kind::Double => SqlType::double(),
        _ => new_text(arguments)?,
    })
}

fn rounded<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(match call.value(0)? {
        Value::Float(_) | Value::Double(_) => Value::Double(call.double(0)?.round()),
        Value::Text(text) if text.contains('.') && is_number(text) => {
            Value::Decimal(round_decimal(&call.decimal(0)?, 0))
        }
        other => other.clone(),
    })
}

fn timestamp(_: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::datetime(MAX_DIGITS))
}

fn to_char<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let value = call.value(0)?;
    if !call.has(1) {
        return Ok(Value::Text(value.to_snowflake_text()));
    }
    let format = call.text(1)?;
    if format.len() > MAX_FORMAT_BYTES {
        return invalid("the format is too long");
    }
    match value {
        Value::Date(_) | Value::DateTime { .. } | Value::Time { .. } => {
            let time = call.datetime(0)?;
            let seconds = (to_micros(time) - to_instant(time, &call.site.zone)) / 1_000_000;
            Ok(Value::text(format_time(time, jiff::tz::Offset::from_seconds(seconds as i32).ok().or_null()?, &format)))
        }
        Value::Integer(_) | Value::Decimal(_) | Value::Float(_) | Value::Double(_) => {
            Ok(Value::text(format_number(&call.decimal(0)?, &format)?))
        }
        _ => invalid("a format needs a number, a date or a time; cast the value"),
    }
}

/// A number counts the seconds since 1970, or with a second argument their thousandths, millionths and so on.
fn converted(call: &Call<'_>) -> Outcome<Option<DateTime>> {
    match call.value(0)? {
        Value::Date(_) | Value::DateTime { .. } => call.datetime(0).map(Some),
        Value::Integer(_) | Value::Decimal(_) | Value::Double(_) if call.site.result_type != SqlType::date() => {
            let (units, scale) = call.decimal(0)?.into_bigint_and_scale();
            let places = call.integer_or(1, 0)?.clamp(0, 9) - i64::from(MAX_DIGITS);
            let instant = nearest_integer(&bigdecimal::BigDecimal::new(units, scale + places));
            call.wall_clock(instant.try_into().ok().or_null()?).map(Some)
        }
        Value::Text(text) if call.has(1) && !call.text(1)?.eq_ignore_ascii_case("auto") => {
            Ok(parse_time(text, &call.text(1)?)?)
        }
        Value::Text(text) if Written::parse(text).is_ok() => call.datetime(0).map(Some),
        Value::Text(_) => Ok(None),
        _ => invalid("the value cannot be converted"),
    }
}

fn to_timestamp<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    match converted(call)? {
        Some(time) => Ok(Value::datetime(time)),
        None => invalid(format!("{} is not a date in that format", quoted(&call.text(0)?))),
    }
}

fn try_to_timestamp<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    converted(call)?.map(Value::datetime).or_null()
}
