//! Sums and differences of dates and times.

use snapflight_core::error::quoted;
use snapflight_core::instant::SECOND;
use snapflight_core::{Error, Result};

use super::intervals::{Amount, Field, Unit};
use super::parts::seconds_as_micros;
use crate::functions::arguments::{Arguments, new_text, signed};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::library::casts::to_datetime;
use crate::functions::outcome::{OrNull, Outcome, invalid, null_unless};
use crate::functions::values::calendar::{
    MAX_DIGITS, MAX_TIME, add_micros, clamp_time, round_time, time_of_day, to_days, to_micros,
};
use crate::functions::values::time_input::{full_year, parse_datetime};
use crate::functions::values::value::Value;
use crate::types::{Dialect, Kind, SqlType};

pub const FUNCTIONS: &[Definition] = &[
    define("datediff(later, earlier)", signed, datediff),
    define("timestampdiff(unit, from, to)", signed, timestampdiff),
    define("timediff(later, earlier)", |all| Ok(SqlType::time(digits_of_both(all))), timediff),
    define("addtime(datetime, time)", addtime_type, |call| addtime(call, 1)),
    define("subtime(datetime, time)", addtime_type, |call| addtime(call, -1)),
    define("timestamp(date[, time])", |all| Ok(SqlType::datetime(digits_of_both(all))), timestamp),
    define("period_add(period, months)", signed, period_add),
    define("period_diff(later, earlier)", signed, |call| Ok(Value::integer(period(call, 0)? - period(call, 1)?))),
];

/// What every way to add an interval stands for. The unit is a text.
pub const INTERNAL: &[Definition] = &[
    define("add_interval(date, amount, unit)", sum_type, |call| add_amount(call, amount(call)?)),
    define("subtract_interval(date, amount, unit)", sum_type, |call| add_amount(call, amount(call)?.negated())),
    // The own value of a sum that starts from a literal text.
    define("shortest_text(datetime)", new_text, shortest_text),
];

pub fn unit_named(name: &str) -> Result<Unit> {
    Unit::named(name).ok_or_else(|| Error::invalid(format!("{} is not a unit from microsecond to year", quoted(name))))
}

fn digits_of_both(arguments: &Arguments<'_>) -> u8 {
    arguments.digits(0).max(arguments.digits(1))
}

/// A date stays one if whole days are added. Where only the value can tell whether it is a date, MySQL gives a text.
fn sum_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let unit = unit_named(&arguments.constant_text(2).unwrap_or_default())?;
    let added_digits = match unit.fields {
        _ if unit.has_microseconds() => MAX_DIGITS,
        [Field::Second] if matches!(arguments.kind(1), Kind::Text(_)) => MAX_DIGITS,
        [Field::Second] => arguments.digits(1),
        _ => 0,
    };
    let digits = arguments.digits(0).max(added_digits);
    Ok(match arguments.kind(0) {
        Kind::Date if unit.is_whole_days() => SqlType::date(),
        Kind::Time { .. } if unit.is_within_day() => SqlType::time(digits),
        Kind::Date | Kind::DateTime { .. } | Kind::Time { .. } | Kind::Null => SqlType::datetime(digits),
        _ if arguments.dialect == Dialect::Snowflake => SqlType::datetime(MAX_DIGITS),
        _ => match arguments.constant_text(0).and_then(|text| parse_datetime(&text)) {
            Some(written) if !written.has_time_of_day && unit.is_whole_days() => SqlType::date(),
            Some(_) => SqlType::datetime(if digits > 0 { MAX_DIGITS } else { 0 }),
            None => new_text(arguments)?,
        },
    })
}

fn amount(call: &Call<'_>) -> Outcome<Amount> {
    let unit = unit_named(&call.text(2)?)?;
    match unit.fields {
        [Field::Second] => Ok(Amount::Micros(seconds_as_micros(call, 1)?)),
        [_] => Ok(unit.times(call.integer(1)?)),
        _ => unit.parse(&call.text(1)?).or_null(),
    }
}

fn add_amount<'a>(call: &Call<'a>, amount: Amount) -> Outcome<Value<'a>> {
    if let (Kind::Time { .. }, Amount::Micros(micros)) = (call.result_kind(), amount) {
        let sum = call.time(0)?.saturating_add(micros);
        null_unless((-MAX_TIME..=MAX_TIME).contains(&sum))?;
        return Ok(Value::time(sum));
    }
    let start = call.written_datetime(0)?;
    let time = amount.add_to(start.time).or_null()?;
    if !start.has_time_of_day && unit_named(&call.text(2)?)?.is_whole_days() {
        return Ok(Value::Date(time.date()));
    }
    Ok(Value::DateTime { time, digits: digits_as_text(time_of_day(time)) })
}

/// A time that is given as a text has a fraction only if it needs one.
fn digits_as_text(micros: i64) -> u8 {
    if micros % SECOND == 0 { 0 } else { MAX_DIGITS }
}

fn shortest_text<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let time = call.datetime(0)?;
    Ok(Value::DateTime { time, digits: digits_as_text(time_of_day(time)) })
}

fn datediff<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(to_days(call.datetime(0)?) - to_days(call.datetime(1)?)))
}

fn timestampdiff<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(unit_named(&call.text(0)?)?.count_between(call.datetime(1)?, call.datetime(2)?)))
}

/// It is null unless both arguments are dates, or both dates with times, or both times.
fn timediff<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let difference = if call.values.iter().any(|value| matches!(value, Value::Date(_) | Value::DateTime { .. })) {
        null_unless(!call.values.iter().any(|value| matches!(value, Value::Time { .. })))?;
        let later = call.written_datetime(0)?;
        let earlier = call.written_datetime(1)?;
        null_unless(later.has_time_of_day == earlier.has_time_of_day)?;
        to_micros(later.time) - to_micros(earlier.time)
    } else if call.has_date(0)? && call.has_date(1)? {
        to_micros(call.datetime(0)?) - to_micros(call.datetime(1)?)
    } else {
        null_unless(!call.has_date(0)? && !call.has_date(1)?)?;
        call.time(0)? - call.time(1)?
    };
    Ok(Value::time(round_time(clamp_time(difference), call.result_digits())))
}

fn addtime_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    match arguments.kind(0) {
        Kind::Date | Kind::DateTime { .. } => Ok(SqlType::datetime(digits_of_both(arguments))),
        Kind::Time { .. } => Ok(SqlType::time(digits_of_both(arguments))),
        _ => new_text(arguments),
    }
}

fn addtime<'a>(call: &Call<'a>, sign: i64) -> Outcome<Value<'a>> {
    null_unless(!call.has_date(1)?)?;
    let added = sign * call.time(1)?;
    if call.has_date(0)? {
        let time = add_micros(call.datetime(0)?, added).or_null()?;
        return Ok(Value::DateTime { time, digits: digits_as_text(time_of_day(time)) });
    }
    let micros = clamp_time(call.time(0)? + added);
    Ok(Value::Time { micros, digits: digits_as_text(micros) })
}

fn timestamp<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if !call.has(1) {
        return to_datetime(call);
    }
    null_unless(!call.has_date(1)?)?;
    add_micros(call.datetime(0)?, call.time(1)?).map(Value::datetime).or_null()
}

/// An argument of the form `YYMM` or `YYYYMM`, in months since the year 0.
fn period(call: &Call<'_>, index: usize) -> Outcome<i128> {
    let period = call.integer(index)?;
    let (year, month) = (period / 100, period % 100);
    if !(1..=12).contains(&month) {
        return invalid(format!("{period} is not a period such as 202403"));
    }
    Ok(i128::from(if year < 100 { full_year(year) } else { year } * 12 + month - 1))
}

fn period_add<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let months = period(call, 0)? + i128::from(call.integer(1)?);
    if months < 100 * 12 {
        return invalid("the period lies before the year 100");
    }
    Ok(Value::Integer(months / 12 * 100 + months % 12 + 1))
}
