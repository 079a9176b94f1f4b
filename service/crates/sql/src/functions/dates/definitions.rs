//! What each date function takes, and what it gives for one row.

use jiff::civil::DateTime;
use snapflight_core::Result;
use snapflight_core::cell::Cell;
use snapflight_core::column_type::ColumnType;
use snapflight_core::instant::{DAY, SECOND, parse_zone};

use self::Parameter::{Number, Text, Time};
use super::calendar::{Unit, to_days, to_micros, week_from_sunday};
use super::format::{format_time, parse_time};

/// The value of MySQL's `TO_DAYS('1970-01-01')`.
const DAYS_BEFORE_1970: i64 = 719_528;

/// The type that an argument is converted to.
#[derive(Clone, Copy)]
pub enum Parameter {
    Time,
    Number,
    Text,
}

/// The arguments of one call, none of them null, by type and then in order.
#[derive(Default)]
pub struct Arguments<'a> {
    pub times: Vec<DateTime>,
    pub numbers: Vec<f64>,
    pub texts: Vec<&'a str>,
}

impl Arguments<'_> {
    pub fn clear(&mut self) {
        self.times.clear();
        self.numbers.clear();
        self.texts.clear();
    }
}

/// The value of one call. Dates, like timestamps, are given as microseconds since 1970.
type Value = Result<Cell<'static>>;

pub struct Definition {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    /// `None` stands for a date if the first argument is one, and otherwise for a timestamp.
    pub returns: Option<ColumnType>,
    pub evaluate: fn(&Arguments<'_>) -> Value,
}

const fn define(
    name: &'static str,
    parameters: &'static [Parameter],
    returns: ColumnType,
    evaluate: fn(&Arguments<'_>) -> Value,
) -> Definition {
    Definition { name, parameters, returns: Some(returns), evaluate }
}

/// Defines a function that gives a numbered part of a time.
const fn part(name: &'static str, evaluate: fn(&Arguments<'_>) -> Value) -> Definition {
    define(name, &[Time], ColumnType::Int32, evaluate)
}

pub const DEFINITIONS: &[Definition] = &[
    part("year", |call| integer(call.times[0].year())),
    part("quarter", |call| integer((call.times[0].month() + 2) / 3)),
    part("month", |call| integer(call.times[0].month())),
    part("day", |call| integer(call.times[0].day())),
    part("dayofmonth", |call| integer(call.times[0].day())),
    part("dayofyear", |call| integer(call.times[0].day_of_year())),
    part("dayofweek", |call| integer(call.times[0].weekday().to_sunday_one_offset())),
    part("weekday", |call| integer(call.times[0].weekday().to_monday_zero_offset())),
    part("week", |call| integer(week_from_sunday(call.times[0]))),
    part("weekofyear", |call| integer(call.times[0].date().iso_week_date().week())),
    part("hour", |call| integer(call.times[0].hour())),
    part("minute", |call| integer(call.times[0].minute())),
    part("second", |call| integer(call.times[0].second())),
    part("microsecond", |call| integer(call.times[0].subsec_nanosecond() / 1000)),
    define("timestamp", &[Time], ColumnType::Timestamp, |call| time(call.times[0])),
    define("date", &[Time], ColumnType::Date, |call| time(call.times[0])),
    define("time", &[Time], ColumnType::Time, |call| integer(to_micros(call.times[0]).rem_euclid(DAY))),
    define("last_day", &[Time], ColumnType::Date, |call| time(call.times[0].last_of_month())),
    define("monthname", &[Time], ColumnType::Text, |call| formatted(call.times[0], "%M")),
    define("dayname", &[Time], ColumnType::Text, |call| formatted(call.times[0], "%W")),
    define("date_format", &[Time, Text], ColumnType::Text, |call| formatted(call.times[0], call.texts[0])),
    define("to_days", &[Time], ColumnType::Int64, |call| integer(to_days(call.times[0]) + DAYS_BEFORE_1970)),
    define("unix_timestamp", &[Time], ColumnType::Int64, |call| integer(to_micros(call.times[0]).div_euclid(SECOND))),
    define("from_unixtime", &[Number], ColumnType::Timestamp, |call| integer((call.numbers[0] * 1e6).round() as i64)),
    define("datediff", &[Time, Time], ColumnType::Int64, days_between),
    define("timestampdiff", &[Text, Time, Time], ColumnType::Int64, units_between),
    define("str_to_date", &[Text, Text], ColumnType::Timestamp, parse),
    define("convert_tz", &[Time, Text, Text], ColumnType::Timestamp, convert_zone),
    // The rewriter turns all of MySQL's ways to add to a time into these two.
    define("add_to_time", &[Time, Number, Text], ColumnType::Timestamp, add_units),
    Definition { name: "add_to_date", parameters: &[Time, Number, Text], returns: None, evaluate: add_units },
];

fn integer(value: impl Into<i64>) -> Value {
    Ok(Cell::Int(value.into()))
}

fn time(time: DateTime) -> Value {
    integer(to_micros(time))
}

fn time_or_null(value: Option<DateTime>) -> Value {
    value.map_or(Ok(Cell::Null), time)
}

fn formatted(time: DateTime, format: &str) -> Value {
    Ok(Cell::text(format_time(time, format)?.into()))
}

fn days_between(call: &Arguments<'_>) -> Value {
    integer(to_days(call.times[0]) - to_days(call.times[1]))
}

fn units_between(call: &Arguments<'_>) -> Value {
    integer(Unit::parse(call.texts[0])?.count_between(call.times[0], call.times[1]))
}

fn add_units(call: &Arguments<'_>) -> Value {
    time_or_null(Unit::parse(call.texts[0])?.add_to(call.times[0], call.numbers[0] as i64))
}

fn parse(call: &Arguments<'_>) -> Value {
    time_or_null(parse_time(call.texts[0], call.texts[1])?)
}

fn convert_zone(call: &Arguments<'_>) -> Value {
    let from = parse_zone(call.texts[0])?;
    let to = parse_zone(call.texts[1])?;
    time_or_null(from.to_timestamp(call.times[0]).ok().map(|instant| to.to_datetime(instant)))
}
