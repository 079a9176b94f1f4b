//! Snowflake's functions of dates and times, with its default of ISO weeks that start on Monday.

use jiff::civil::DateTime;
use snapflight_core::Result;
use snapflight_core::instant::{DAY, SECOND, parse_zone};

use crate::functions::arguments::{Arguments, date, new_text, signed, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::library::dates::arithmetic::unit_named;
use crate::functions::library::dates::intervals::{Amount, Unit};
use crate::functions::library::dates::parts::iso_week;
use crate::functions::outcome::{OrNull, Outcome, invalid};
use crate::functions::values::calendar::{
    MAX_DIGITS, add_micros, from_micros, midnight, to_instant, to_micros, to_wall_clock,
};
use crate::functions::values::time_input::make_date;
use crate::functions::values::value::Value;
use crate::types::{Kind, SqlType};

/// 1970 began this long after a Monday's midnight.
const MONDAY_BEFORE_1970: i64 = 3 * DAY;

pub const FUNCTIONS: &[Definition] = &[
    define("week|weekiso(date)", small_integer, iso_week),
    define("dayofweek(date)", small_integer, |call| Ok(Value::integer(part(call, "dayofweek", 0)?))),
    define("dayofweekiso(date)", small_integer, |call| Ok(Value::integer(part(call, "dayofweekiso", 0)?))),
    define("yearofweek|yearofweekiso(date)", small_integer, |call| Ok(Value::integer(part(call, "yearofweek", 0)?))),
    define("dayname(date)", new_text, |call| Ok(Value::text(call.date(0)?.strftime("%a").to_string()))),
    define("monthname(date)", new_text, |call| Ok(Value::text(call.date(0)?.strftime("%b").to_string()))),
    define("date_part|datepart(unit, datetime)", part_type, |call| Ok(Value::integer(part(call, &call.text(0)?, 1)?))),
    define("date_trunc|datetrunc(unit, datetime)", truncated_type, date_trunc),
    define("datediff|timediff|timestampdiff(unit, from, to)", signed, boundaries_between),
    define("last_day(date, unit)", date, last_day),
    define("convert_timezone(to_zone, timestamp)", |all| Ok(SqlType::datetime(all.digits(1))), convert_timezone),
    define(
        "convert_timezone(from_zone, to_zone, timestamp)",
        |all| Ok(SqlType::datetime(all.digits(2))),
        convert_timezone,
    ),
];

/// The name by which these functions know a unit, for each of Snowflake's spellings in lower case.
pub fn unit_name(spelling: &str) -> Option<&'static str> {
    Some(match spelling {
        "year" | "y" | "yy" | "yyy" | "yyyy" | "yr" | "years" | "yrs" => "year",
        "quarter" | "q" | "qtr" | "qtrs" | "quarters" => "quarter",
        "month" | "mm" | "mon" | "mons" | "months" => "month",
        "week" | "w" | "wk" | "weeks" | "weekofyear" | "woy" | "wy" | "weekiso" | "week_iso" => "week",
        "day" | "d" | "dd" | "days" | "dayofmonth" => "day",
        "hour" | "h" | "hh" | "hr" | "hours" | "hrs" => "hour",
        "minute" | "m" | "mi" | "min" | "minutes" | "mins" => "minute",
        "second" | "s" | "sec" | "seconds" | "secs" => "second",
        "millisecond" | "ms" | "msec" | "milliseconds" => "millisecond",
        "microsecond" | "us" | "usec" | "microseconds" => "microsecond",
        "nanosecond" | "ns" | "nsec" | "nanoseconds" => "nanosecond",
        "dayofweek" | "weekday" | "dow" | "dw" => "dayofweek",
        "dayofweekiso" | "weekday_iso" | "dow_iso" | "dw_iso" => "dayofweekiso",
        "dayofyear" | "yearday" | "doy" | "dy" => "dayofyear",
        "yearofweek" | "yearofweekiso" => "yearofweek",
        "epoch_second" | "epoch" | "epoch_seconds" => "epoch_second",
        "epoch_millisecond" | "epoch_milliseconds" => "epoch_millisecond",
        "epoch_microsecond" | "epoch_microseconds" => "epoch_microsecond",
        _ => return None,
    })
}

fn part_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let is_small = arguments.constant_text(0).is_some_and(|unit| !unit.starts_with("epoch"));
    if is_small { small_integer(arguments) } else { signed(arguments) }
}

fn part(call: &Call<'_>, unit: &str, index: usize) -> Outcome<i64> {
    let time = call.datetime(index)?;
    let instant = || to_instant(time, &call.site.zone);
    Ok(match unit {
        "year" => time.year().into(),
        "quarter" => ((time.month() + 2) / 3).into(),
        "month" => time.month().into(),
        "week" => time.date().iso_week_date().week().into(),
        "yearofweek" => time.date().iso_week_date().year().into(),
        "day" => time.day().into(),
        "dayofweek" => time.weekday().to_sunday_zero_offset().into(),
        "dayofweekiso" => time.weekday().to_monday_one_offset().into(),
        "dayofyear" => time.day_of_year().into(),
        "hour" => time.hour().into(),
        "minute" => time.minute().into(),
        "second" => time.second().into(),
        "nanosecond" => time.subsec_nanosecond().into(),
        "epoch_second" => instant().div_euclid(SECOND),
        "epoch_millisecond" => instant().div_euclid(1000),
        "epoch_microsecond" => instant(),
        _ => return invalid(format!("{unit} is not a part of a date")),
    })
}

fn truncated_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(match arguments.kind(1) {
        Kind::Date => SqlType::date(),
        Kind::Time { digits } => SqlType::time(*digits),
        Kind::DateTime { digits, .. } => SqlType::datetime(*digits),
        _ => SqlType::datetime(MAX_DIGITS),
    })
}

fn start_of(unit: Unit, time: DateTime) -> Option<DateTime> {
    match unit.times(1) {
        Amount::Months(length) => {
            make_date(time.year().into(), i64::from(time.month() - 1) / length * length + 1, 1).map(midnight)
        }
        Amount::Micros(length) => add_micros(time, -(to_micros(time) + MONDAY_BEFORE_1970).rem_euclid(length)),
    }
}

fn date_trunc<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let start = start_of(unit_named(&call.text(0)?)?, call.datetime(1)?).or_null()?;
    if let Kind::Time { .. } = call.result_kind() {
        return Ok(Value::time(to_micros(start) - to_micros(midnight(call.site.today))));
    }
    Ok(Value::datetime(start))
}

/// Snowflake counts the boundaries that lie between two times, and not the whole units.
fn boundaries_between<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let unit = unit_named(&call.text(0)?)?;
    let start = |index| start_of(unit, call.datetime(index)?).or_null();
    Ok(Value::integer(unit.count_between(start(1)?, start(2)?)))
}

fn last_day<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let spelling = call.text(1)?.to_ascii_lowercase();
    let unit = unit_named(unit_name(&spelling).unwrap_or(&spelling))?;
    let next_start = unit.times(1).add_to(start_of(unit, call.datetime(0)?).or_null()?).or_null()?;
    add_micros(next_start, -1).map(Value::datetime).or_null()
}

/// The result is what the clocks of the other zone show. With two arguments, the time is one of the session's zone.
fn convert_timezone<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let last = call.count() - 1;
    let from = if last == 2 { parse_zone(&call.text(0)?)? } else { call.site.zone.clone() };
    let instant = to_instant(call.datetime(last)?, &from);
    from_micros(to_wall_clock(instant, &parse_zone(&call.text(last - 1)?)?)).map(Value::datetime).or_null()
}
