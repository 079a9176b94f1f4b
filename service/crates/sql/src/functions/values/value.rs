//! One value of any type, and what MySQL makes of it where it wants a text or a number.

use std::borrow::Cow;

use bigdecimal::BigDecimal;
use jiff::civil::{Date, DateTime};

use super::calendar::{Clock, round_datetime, round_time, time_of_day};
use super::numbers::{
    decimal_of_double, double_of_decimal, double_text, float_text, leading_decimal, leading_double, leading_integer,
    nearest_integer,
};

#[derive(Clone, Debug)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    /// A signed or an unsigned integer.
    Integer(i128),
    Decimal(BigDecimal),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    /// A BIT value, which is bytes as a text and an integer as a number.
    Bits(u64),
    /// An ENUM or a SET, which is its labels as a text and their positions as a number.
    Labels {
        text: &'a str,
        number: u64,
    },
    Date(Date),
    /// What a clock in the session's zone shows. `digits` of its fraction are printed.
    DateTime {
        time: DateTime,
        digits: u8,
    },
    Time {
        micros: i64,
        digits: u8,
    },
    /// A valid document in MySQL's spelling.
    Json(Cow<'a, str>),
}

impl<'a> Value<'a> {
    pub fn integer(number: impl Into<i128>) -> Self {
        Self::Integer(number.into())
    }

    pub fn count(count: usize) -> Self {
        Self::Integer(count as i128)
    }

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    /// A function's result, whose digits are those of the function's type.
    pub fn datetime(time: DateTime) -> Self {
        Self::DateTime { time, digits: 0 }
    }

    /// A function's result, whose digits are those of the function's type.
    pub fn time(micros: i64) -> Self {
        Self::Time { micros, digits: 0 }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The value as `CONCAT` gives it. Bytes that are not UTF-8 become replacement characters.
    pub fn to_text(&self) -> Cow<'_, str> {
        Cow::Owned(match self {
            Self::Null => return Cow::Borrowed(""),
            Self::Text(text) | Self::Json(text) => return Cow::Borrowed(text),
            Self::Labels { text, .. } => return Cow::Borrowed(text),
            Self::Bytes(bytes) => return String::from_utf8_lossy(bytes),
            Self::Bits(_) => String::from_utf8_lossy(&self.to_bytes()).into_owned(),
            Self::Boolean(truth) => u8::from(*truth).to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Decimal(number) => number.to_plain_string(),
            Self::Float(number) => float_text(*number),
            Self::Double(number) => double_text(*number),
            Self::Date(date) => date.to_string(),
            Self::DateTime { time, digits } => {
                format!("{} {}", time.date(), Clock::of(time_of_day(*time)).text(":", *digits))
            }
            Self::Time { micros, digits } => Clock::of(*micros).text(":", *digits),
        })
    }

    /// The value as Snowflake's `TO_VARCHAR` gives it.
    pub fn to_snowflake_text(&self) -> Cow<'_, str> {
        match self {
            Self::Boolean(truth) => truth.to_string().into(),
            Self::Bytes(bytes) => hex::encode_upper(bytes).into(),
            Self::DateTime { time, .. } => Self::DateTime { time: *time, digits: 3 }.to_text().into_owned().into(),
            Self::Time { micros, .. } => Self::time(*micros).to_text().into_owned().into(),
            other => other.to_text(),
        }
    }

    pub fn to_bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Bytes(bytes) => Cow::Borrowed(bytes),
            Self::Bits(bits) => bits.to_be_bytes()[(bits.leading_zeros() as usize / 8).min(7)..].to_vec().into(),
            other => match other.to_text() {
                Cow::Borrowed(text) => Cow::Borrowed(text.as_bytes()),
                Cow::Owned(text) => Cow::Owned(text.into_bytes()),
            },
        }
    }

    pub fn to_double(&self) -> f64 {
        match self {
            Self::Double(number) => *number,
            Self::Float(number) => f64::from(*number),
            Self::Integer(number) => *number as f64,
            Self::Decimal(number) => double_of_decimal(number),
            other => leading_double(&other.numeric_text()),
        }
    }

    pub fn to_decimal(&self) -> BigDecimal {
        match self {
            Self::Decimal(number) => number.clone(),
            Self::Integer(number) => BigDecimal::from(*number),
            Self::Double(_) | Self::Float(_) => decimal_of_double(self.to_double()),
            other => leading_decimal(&other.numeric_text()),
        }
    }

    /// A decimal rounds its halves away from zero and a double to even, and a text is cut at its point.
    pub fn to_integer(&self) -> i128 {
        match self {
            Self::Integer(number) => *number,
            Self::Decimal(number) => nearest_integer(number),
            Self::Double(_) | Self::Float(_) => (self.to_double().round_ties_even() as i64).into(),
            Self::Json(number) if number.contains(['.', 'e']) && !number.starts_with(['"', '[', '{', 't', 'f']) => {
                Self::Double(self.to_double()).to_integer()
            }
            Self::DateTime { time, .. } => {
                leading_integer(&Self::datetime(round_datetime(*time, 0).unwrap_or(*time)).numeric_text())
            }
            Self::Time { micros, .. } => leading_integer(&Self::time(round_time(*micros, 0)).numeric_text()),
            other => leading_integer(&other.numeric_text()),
        }
    }

    /// A text that starts with the value as a number. A time is its digits with nothing between them.
    fn numeric_text(&self) -> Cow<'_, str> {
        let packed = |date: &Date| date.to_string().replace('-', "");
        match self {
            Self::Bits(number) | Self::Labels { number, .. } => number.to_string().into(),
            Self::Date(date) => packed(date).into(),
            Self::DateTime { time, digits } => {
                (packed(&time.date()) + &Clock::of(time_of_day(*time)).text("", *digits)).into()
            }
            Self::Time { micros, digits } => Clock::of(*micros).text("", *digits).into(),
            Self::Json(document) if document == "true" => "1".into(),
            Self::Json(document) => document.strip_prefix('"').unwrap_or(document).into(),
            other => other.to_text(),
        }
    }
}
