//! A function's arguments for one row, each converted to the type that the function asks for.

use std::borrow::Cow;
use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use snapflight_core::error::quoted;

use super::json::document::Json;
use super::limits::value_too_large;
use super::outcome::{NoValue, OrNull, Outcome, invalid};
use super::values::calendar::{add_micros, from_micros, midnight, time_of_day, to_micros, to_wall_clock};
use super::values::numbers::is_number;
use super::values::time_input::{
    WrittenDateTime, datetime_of_number, parse_datetime, parse_full_datetime, parse_time, time_of_number,
};
use super::values::value::Value;
use crate::types::{Collation, Dialect, Kind, Reading, SqlType};

/// What is the same for all rows of one call in a query.
#[derive(Debug, PartialEq, Eq)]
pub struct CallSite {
    pub name: &'static str,
    pub argument_types: Vec<SqlType>,
    /// The own values of the arguments, which are passed after them.
    pub own_arguments: Vec<OwnArgument>,
    pub result_type: SqlType,
    pub dialect: Dialect,
    pub zone: TimeZone,
    /// The day on which a TIME lies when it has to be a DATETIME.
    pub today: Date,
    /// The collation of the operands.
    pub collation: Collation,
    /// Whether the operands are bytes. Each byte then stands as one character in texts, going in and coming out.
    pub is_binary: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct OwnArgument {
    /// The argument whose own value it is.
    pub index: usize,
    pub sql_type: SqlType,
    pub readings: &'static [Reading],
}

/// Each method that reads an argument gives null if that is null, is missing, or cannot be converted.
pub struct Call<'a> {
    pub site: &'a CallSite,
    pub values: &'a [Value<'a>],
    /// One value for each of the site's own arguments.
    pub own_values: &'a [Value<'a>],
    /// The most bytes that the result may have.
    pub max_bytes: usize,
}

impl<'a> Call<'a> {
    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn has(&self, index: usize) -> bool {
        index < self.count()
    }

    pub fn result_kind(&self) -> &'a Kind {
        &self.site.result_type.kind
    }

    /// The digits after the point of a result that is a time or a decimal.
    pub fn result_digits(&self) -> u8 {
        match self.result_kind() {
            Kind::DateTime { digits, .. } | Kind::Time { digits } | Kind::Decimal { scale: digits } => *digits,
            _ => 0,
        }
    }

    /// Refuses a result of some size. A function that can multiply its input asks before it allocates.
    pub fn check_size(&self, bytes: usize) -> Outcome<()> {
        if bytes > self.max_bytes { Err(value_too_large(self.site.name).into()) } else { Ok(()) }
    }

    /// Appends to a result, unless that would make it too large.
    pub fn append(&self, result: &mut String, more: &str) -> Outcome<()> {
        self.check_size(result.len() + more.len())?;
        result.push_str(more);
        Ok(())
    }

    pub fn value(&self, index: usize) -> Outcome<&'a Value<'a>> {
        self.values.get(index).filter(|value| !value.is_null()).or_null()
    }

    /// An argument's own value for a reading, if it has one, and else its value.
    pub fn value_as(&self, index: usize, reading: Reading) -> Outcome<&'a Value<'a>> {
        let mut own_values = self.site.own_arguments.iter().zip(self.own_values);
        match own_values.find(|(own, value)| own.index == index && own.readings.contains(&reading) && !value.is_null())
        {
            Some((_, value)) => Ok(value),
            None => self.value(index),
        }
    }

    pub fn text(&self, index: usize) -> Outcome<Cow<'a, str>> {
        if self.site.is_binary {
            return Ok(self.bytes(index)?.iter().copied().map(char::from).collect());
        }
        match self.value_as(index, Reading::Text)? {
            Value::Bytes(bytes) if str::from_utf8(bytes).is_err() => invalid("the bytes are not UTF-8 text"),
            value @ Value::Bytes(_) => Ok(value.to_text()),
            value if self.site.dialect == Dialect::Snowflake => Ok(value.to_snowflake_text()),
            value => Ok(value.to_text()),
        }
    }

    pub fn text_or(&self, index: usize, default: &'static str) -> Outcome<Cow<'a, str>> {
        if self.has(index) { self.text(index) } else { Ok(default.into()) }
    }

    /// A text's bytes are those of its own character set.
    pub fn bytes(&self, index: usize) -> Outcome<Cow<'a, [u8]>> {
        let value = self.value_as(index, Reading::Text)?;
        let collated = self.site.argument_types.get(index).and_then(SqlType::collated);
        if collated.is_some_and(|collated| collated.collation.charset() == "latin1") {
            return Ok(encoding_rs::WINDOWS_1252.encode(&value.to_text()).0.into_owned().into());
        }
        if self.site.dialect == Dialect::Snowflake && matches!(value, Value::Boolean(_) | Value::DateTime { .. }) {
            return Ok(value.to_snowflake_text().into_owned().into_bytes().into());
        }
        Ok(value.to_bytes())
    }

    /// Snowflake refuses a text that is no number, where MySQL reads as much of it as it can.
    fn number(&self, index: usize) -> Outcome<&'a Value<'a>> {
        match self.value_as(index, Reading::Number)? {
            Value::Text(text) if self.site.dialect == Dialect::Snowflake && !is_number(text) => {
                invalid(format!("{} is not a number", quoted(text)))
            }
            value => Ok(value),
        }
    }

    /// The value that a cast to an integer rounds. It reads a text as it is spelled, where a bit operator does not.
    pub fn whole_number(&self, index: usize) -> Outcome<&'a Value<'a>> {
        let is_text = matches!(self.value(index)?, Value::Text(_) | Value::Bytes(_));
        self.value_as(index, if is_text && self.site.name == "cast_bits" { Reading::Number } else { Reading::Integer })
    }

    pub fn double(&self, index: usize) -> Outcome<f64> {
        Ok(self.number(index)?.to_double())
    }

    pub fn decimal(&self, index: usize) -> Outcome<BigDecimal> {
        Ok(self.number(index)?.to_decimal())
    }

    /// A number beyond the range becomes its nearest end.
    pub fn integer(&self, index: usize) -> Outcome<i64> {
        Ok(self.number(index)?.to_integer().clamp((-i64::MAX).into(), i64::MAX.into()) as i64)
    }

    pub fn integer_or(&self, index: usize, default: i64) -> Outcome<i64> {
        if self.has(index) { self.integer(index) } else { Ok(default) }
    }

    /// The 64 bits of an integer, in which a negative one is its two's complement. A decimal stops at the ends of
    /// BIGINT.
    pub fn bits(&self, index: usize) -> Outcome<u64> {
        let value = self.number(index).and(self.whole_number(index))?;
        let greatest = if matches!(value, Value::Decimal(_)) { i64::MAX.into() } else { u64::MAX.into() };
        Ok(value.to_integer().clamp(i64::MIN.into(), greatest) as u64)
    }

    /// What a clock in the session's zone shows at an instant.
    pub fn wall_clock(&self, instant: i64) -> Outcome<DateTime> {
        from_micros(to_wall_clock(instant, &self.site.zone)).or_null()
    }

    fn in_session_zone(&self, written: WrittenDateTime) -> Outcome<WrittenDateTime> {
        if !written.is_instant {
            return Ok(written);
        }
        Ok(WrittenDateTime { time: self.wall_clock(to_micros(written.time))?, is_instant: false, ..written })
    }

    /// A date or a date with a time, in the session's zone.
    pub fn written_datetime(&self, index: usize) -> Outcome<WrittenDateTime> {
        let with_time = |time| WrittenDateTime { time, has_time_of_day: true, is_instant: false };
        let written = match self.value_as(index, Reading::Time)? {
            Value::DateTime { time, .. } => Some(with_time(*time)),
            Value::Date(date) => Some(WrittenDateTime { has_time_of_day: false, ..with_time(midnight(*date)) }),
            Value::Time { micros, .. } => add_micros(midnight(self.site.today), *micros).map(with_time),
            value => match time_text(value) {
                Some(text) => parse_datetime(&text),
                None => datetime_of_number(&value.to_decimal()),
            },
        };
        self.in_session_zone(written.or_null()?)
    }

    pub fn datetime(&self, index: usize) -> Outcome<DateTime> {
        Ok(self.written_datetime(index)?.time)
    }

    pub fn date(&self, index: usize) -> Outcome<Date> {
        Ok(self.datetime(index)?.date())
    }

    /// Whether an argument has a date, where a TIME would do as well.
    pub fn has_date(&self, index: usize) -> Outcome<bool> {
        Ok(match self.value(index)? {
            Value::Date(_) | Value::DateTime { .. } => true,
            Value::Time { .. } => false,
            value => parse_full_datetime(&time_text(value).unwrap_or_else(|| value.to_text())).is_some(),
        })
    }

    /// A TIME, or the time of day of an argument that has a date.
    pub fn time(&self, index: usize) -> Outcome<i64> {
        match self.value_as(index, Reading::Time)? {
            Value::Time { micros, .. } => Ok(*micros),
            _ if self.has_date(index)? => Ok(time_of_day(self.datetime(index)?)),
            value => match time_text(value) {
                Some(text) => parse_time(&text).or_null(),
                None => time_of_number(&value.to_decimal()).or_null(),
            },
        }
    }

    /// An argument that is a JSON value, or a text that spells one.
    pub fn document(&self, index: usize) -> Outcome<Json> {
        match self.value(index)? {
            Value::Json(printed) => Ok(Json::parse_printed(printed)?),
            value @ (Value::Text(_) | Value::Labels { .. }) => Ok(Json::parse(&value.to_text())?),
            _ => invalid(format!("argument {} must be JSON or a text", index + 1)),
        }
    }

    /// An argument that is to be put into a document. Null becomes JSON's null.
    pub fn json_value(&self, index: usize) -> Outcome<Json> {
        Json::of_value(self.value_as(index, Reading::Json).unwrap_or(&Value::Null)).map_err(NoValue::Error)
    }

    /// Compares two texts as the operands are compared.
    pub fn compare(&self, left: &str, right: &str) -> Ordering {
        if self.site.is_binary { left.cmp(right) } else { self.site.collation.compare(left, right) }
    }
}

/// The text from which a value is read as a time, unless it is read as a number.
fn time_text<'v>(value: &'v Value<'_>) -> Option<Cow<'v, str>> {
    match value {
        Value::Text(_) | Value::Bytes(_) | Value::Labels { .. } => Some(value.to_text()),
        Value::Json(document) => Some(snapflight_core::json::unquote(document).unwrap_or_default()),
        _ => None,
    }
}
