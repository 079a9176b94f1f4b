//! Taking dates and times apart, and putting them together.

use jiff::civil::Date;
use snapflight_core::error::quoted;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND};

use super::intervals::{Field, Unit};
use crate::functions::arguments::{date, new_text, signed, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::library::casts::to_time;
use crate::functions::outcome::{OrNull, Outcome, invalid, null_unless, optional};
use crate::functions::values::calendar::{
    Clock, MAX_TIME, WeekMode, add_micros, clamp_time, from_micros, midnight, round_time, to_days, to_micros,
};
use crate::functions::values::numbers::nearest_integer;
use crate::functions::values::time_input::{full_year, make_date, parse_time};
use crate::functions::values::value::Value;
use crate::types::SqlType;

/// The value of MySQL's `TO_DAYS('1970-01-01')`.
const DAYS_BEFORE_1970: i64 = 719_528;
const ISO_WEEKS: i64 = 3;

pub const FUNCTIONS: &[Definition] = &[
    define("date(datetime)", date, |call| Ok(Value::Date(call.date(0)?))),
    define("time(datetime)", |all| Ok(SqlType::time(all.digits(0))), to_time),
    define("year(date)", small_integer, |call| Ok(Value::integer(date_to_split(call)?.year()))),
    define("quarter(date)", small_integer, quarter),
    define("month(date)", small_integer, |call| Ok(Value::integer(date_to_split(call)?.month()))),
    define("day|dayofmonth(date)", small_integer, |call| Ok(Value::integer(date_to_split(call)?.day()))),
    define("dayofyear(date)", small_integer, |call| Ok(Value::integer(call.date(0)?.day_of_year()))),
    define("dayofweek(date)", small_integer, |call| Ok(Value::integer(call.date(0)?.weekday().to_sunday_one_offset()))),
    define("weekday(date)", small_integer, |call| Ok(Value::integer(call.date(0)?.weekday().to_monday_zero_offset()))),
    define("week(date[, mode])", small_integer, |call| week(call, mode(call)?)).taking_nulls(),
    define("weekofyear(date)", small_integer, iso_week),
    define("yearweek(date[, mode])", small_integer, yearweek).taking_nulls(),
    define("monthname(date)", new_text, |call| Ok(Value::text(call.date(0)?.strftime("%B").to_string()))),
    define("dayname(date)", new_text, |call| Ok(Value::text(call.date(0)?.strftime("%A").to_string()))),
    define("hour(time)", small_integer, |call| Ok(Value::integer(Clock::of(call.time(0)?).hours))),
    define("minute(time)", small_integer, |call| Ok(Value::integer(Clock::of(call.time(0)?).minutes))),
    define("second(time)", small_integer, |call| Ok(Value::integer(Clock::of(call.time(0)?).seconds))),
    define("microsecond(time)", small_integer, |call| Ok(Value::integer(Clock::of(call.time(0)?).micros))),
    define("last_day(date)", date, |call| Ok(Value::Date(call.date(0)?.last_of_month()))),
    define("to_days(date)", signed, |call| Ok(Value::integer(to_days(call.datetime(0)?) + DAYS_BEFORE_1970))),
    define("from_days(days)", date, from_days),
    define("to_seconds(datetime)", signed, to_seconds),
    define("time_to_sec(time)", signed, |call| Ok(Value::integer(call.time(0)? / SECOND))),
    define("sec_to_time(seconds)", |all| Ok(SqlType::time(all.digits(0))), sec_to_time),
    define("makedate(year, day_of_year)", date, makedate),
    define("maketime(hour, minute, second)", |all| Ok(SqlType::time(all.digits(2))), maketime),
];

/// What `EXTRACT(unit FROM value)` stands for.
pub const INTERNAL: &[Definition] = &[define("extract_unit(value, unit)", signed, extract)];

/// MySQL reads the text of a time as a date whose month or day may be zero, and gives the parts of that.
fn date_to_split(call: &Call<'_>) -> Outcome<Date> {
    match (optional(call.date(0))?, call.value(0)?) {
        (None, Value::Text(text)) if !text.contains(' ') && text.contains(':') && parse_time(text).is_some() => {
            invalid(format!("{} is a time, and has no date", quoted(text)))
        }
        (date, _) => date.or_null(),
    }
}

fn quarter<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer((date_to_split(call)?.month() + 2) / 3))
}

fn mode(call: &Call<'_>) -> Outcome<i64> {
    Ok(optional(call.integer(1))?.unwrap_or(0))
}

fn week<'a>(call: &Call<'a>, mode: i64) -> Outcome<Value<'a>> {
    Ok(Value::integer(WeekMode::numbered(mode).week_of(call.date(0)?).number))
}

pub fn iso_week<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    week(call, ISO_WEEKS)
}

/// It has no week 0, whatever the mode.
fn yearweek<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let week = WeekMode::numbered(mode(call)? | 2).week_of(call.date(0)?);
    Ok(Value::integer(week.year * 100 + week.number))
}

/// MySQL gives the zero date for a day of the year 0, and a zero date is null here.
fn from_days<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let time = from_micros(call.integer(0)?.saturating_sub(DAYS_BEFORE_1970).saturating_mul(DAY)).or_null()?;
    null_unless(time.year() > 0)?;
    Ok(Value::Date(time.date()))
}

fn to_seconds<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer((to_micros(call.datetime(0)?) + DAYS_BEFORE_1970 * DAY) / SECOND))
}

/// An argument that is a number of seconds, in microseconds.
pub fn seconds_as_micros(call: &Call<'_>, index: usize) -> Outcome<i64> {
    let micros = nearest_integer(&(call.decimal(index)? * bigdecimal::BigDecimal::from(SECOND)));
    Ok(micros.clamp((-i64::MAX).into(), i64::MAX.into()) as i64)
}

fn sec_to_time<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::time(round_time(clamp_time(seconds_as_micros(call, 0)?), call.result_digits())))
}

fn makedate<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let year = call.integer(0)?;
    let day = call.integer(1)?;
    null_unless(year >= 0 && day > 0)?;
    let new_year = make_date(if year < 100 { full_year(year) } else { year }, 1, 1).or_null()?;
    add_micros(midnight(new_year), (day - 1).saturating_mul(DAY)).map(Value::datetime).or_null()
}

fn maketime<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let hour = call.integer(0)?;
    let minute = call.integer(1)?;
    let micros = seconds_as_micros(call, 2)?;
    null_unless((0..60).contains(&minute) && (0..MINUTE).contains(&micros))?;
    let length = hour.abs().saturating_mul(HOUR).saturating_add(minute * MINUTE + micros).min(MAX_TIME);
    Ok(Value::time(if hour < 0 { -length } else { length }))
}

/// A unit of several fields gives their digits side by side, as `202403` for `YEAR_MONTH`.
fn extract<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let name = call.text(1)?;
    let fields = match Unit::named(&name) {
        _ if name == "week" => return week(call, 0),
        _ if name == "quarter" => return quarter(call),
        Some(unit) => unit.fields,
        None => return invalid(format!("{name} is not a unit")),
    };
    let is_of_date = matches!(fields, [Field::Year, ..] | [Field::Month | Field::Day]);
    let date = if is_of_date || call.has_date(0)? { Some(date_to_split(call)?) } else { None };
    let clock = Clock::of(if is_of_date { 0 } else { call.time(0)? });
    let number = fields.iter().fold(0, |number, field| match field {
        Field::Year => date.map_or(0, |date| date.year().into()),
        Field::Month => number * 100 + date.map_or(0, |date| i64::from(date.month())),
        Field::Day => date.map_or(0, |date| date.day().into()),
        Field::Hour => number * 100 + clock.hours,
        Field::Minute => number * 100 + clock.minutes,
        Field::Second => number * 100 + clock.seconds,
        Field::Microsecond => number * SECOND + clock.micros,
    });
    Ok(Value::integer(if clock.is_negative { -number } else { number }))
}
