//! The functions that go between instants and the clocks of a time zone.

use std::ops::RangeInclusive;

use bigdecimal::BigDecimal;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use snapflight_core::Result;
use snapflight_core::instant::{SECOND, parse_zone};

use super::formatting::format_datetime;
use super::parts::seconds_as_micros;
use crate::functions::arguments::{Arguments, date, new_text, signed};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, invalid, null_unless, optional};
use crate::functions::values::calendar::{MAX_DIGITS, from_micros, resolution, to_instant, to_wall_clock};
use crate::functions::values::value::Value;
use crate::types::{Dialect, SqlType};

/// The instants that MySQL converts, from 1970 to the 18th of January 3001.
const UNIX_TIMES: RangeInclusive<i64> = 0..=32_536_771_200 * SECOND - 1;
/// The offsets that MySQL takes, from -13:59 to +14:00.
const OFFSET_MINUTES: RangeInclusive<i32> = -839..=840;

pub const FUNCTIONS: &[Definition] = &[
    define("unix_timestamp(datetime)", seconds_type, unix_timestamp),
    define("from_unixtime(seconds)", |all| Ok(SqlType::datetime(all.digits(0))), from_unixtime),
    define("from_unixtime(seconds, format)", new_text, |call| format_datetime(call, datetime_at(call)?)),
    define("convert_tz(datetime, from_zone, to_zone)", |all| Ok(SqlType::datetime(all.digits(0))), convert_tz),
];

/// What the functions that read the clock stand for. The instant is in microseconds since 1970.
pub const INTERNAL: &[Definition] = &[
    define("clock_at(instant[, digits])", clock_type, |call| clock_at(call, &call.site.zone)),
    // It keeps its fraction, and prints without it.
    define("exact_clock_at(instant)", clock_type, |call| call.wall_clock(call.integer(0)?).map(Value::datetime)),
    define("utc_clock_at(instant[, digits])", clock_type, |call| clock_at(call, &TimeZone::UTC)),
    // The own value of CONVERT_TZ of a date, which stays one if it is out of range.
    define("unconverted_date(date, from_zone, to_zone)", date, unconverted_date),
    define("seconds_at(instant)", signed, |call| Ok(Value::integer(call.integer(0)?.div_euclid(SECOND)))),
];

fn clock_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    Ok(SqlType::datetime(arguments.size(1, 0, MAX_DIGITS)?))
}

fn clock_at<'a>(call: &Call<'a>, zone: &TimeZone) -> Outcome<Value<'a>> {
    let instant = call.integer(0)?;
    let cut = instant - instant.rem_euclid(resolution(call.result_digits()));
    from_micros(to_wall_clock(cut, zone)).map(Value::datetime).or_null()
}

/// A managed table's timestamps do not say how many digits they have, so they give whole seconds.
fn seconds_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let digits = if arguments.dialect == Dialect::MySql { arguments.digits(0) } else { 0 };
    Ok(if digits == 0 { SqlType::signed() } else { SqlType::decimal(12 + digits, digits) })
}

/// It is 0 for what is no time, or lies outside the range.
fn unix_timestamp<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let instant = optional(call.datetime(0))?.map(|time| to_instant(time, &call.site.zone));
    let micros = instant.filter(|instant| is_convertible(*instant)).unwrap_or(0);
    let digits = call.result_digits();
    Ok(Value::Decimal(BigDecimal::new((micros / resolution(digits)).into(), digits.into())))
}

fn datetime_at(call: &Call<'_>) -> Outcome<DateTime> {
    let instant = seconds_as_micros(call, 0)?;
    null_unless(UNIX_TIMES.contains(&instant))?;
    call.wall_clock(instant)
}

fn from_unixtime<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    datetime_at(call).map(Value::datetime)
}

/// An offset such as `+9:00`, or a name from the tz database. Anything else is null.
fn zone(call: &Call<'_>, index: usize) -> Outcome<TimeZone> {
    let name = call.text(index)?;
    if name.eq_ignore_ascii_case("system") {
        return invalid("the source's SYSTEM time zone is not known; give its name or its offset");
    }
    let Some(unsigned) = name.strip_prefix(['+', '-']) else { return parse_zone(&name).ok().or_null() };
    let (hours, minutes) = unsigned.split_once(':').or_null()?;
    let minutes = minutes.parse::<u8>().ok().filter(|minutes| *minutes < 60).or_null()?;
    let length = i32::from(hours.parse::<u8>().ok().or_null()?) * 60 + i32::from(minutes);
    let offset = if name.starts_with('-') { -length } else { length };
    null_unless(OFFSET_MINUTES.contains(&offset))?;
    Offset::from_seconds(offset * 60).ok().map(TimeZone::fixed).or_null()
}

/// A time outside the range is given back as it is.
fn convert_tz<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let time = call.datetime(0)?;
    let instant = to_instant(time, &zone(call, 1)?);
    let to = zone(call, 2)?;
    if !is_convertible(instant) {
        return Ok(Value::datetime(time));
    }
    from_micros(to_wall_clock(instant, &to)).map(Value::datetime).or_null()
}

fn unconverted_date<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    null_unless(!is_convertible(to_instant(call.datetime(0)?, &zone(call, 1)?)))?;
    zone(call, 2)?;
    call.date(0).map(Value::Date)
}

/// The first second of 1970 stands for the zero date.
fn is_convertible(instant: i64) -> bool {
    instant >= SECOND && UNIX_TIMES.contains(&instant)
}
