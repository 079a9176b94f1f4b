//! One value of one column, checked against the column's type.

use std::borrow::Cow;

use arrow::datatypes::{Decimal256Type, DecimalType, i256};

use super::error::ValueError;
use super::number::{parse_integer, parse_unscaled, rescale};
use super::temporal::{parse_date, parse_time};
use crate::column_type::ColumnType;
use crate::instant::days_since_1970;
use crate::json;

/// A value in the form that its column's Arrow array holds. It has a meaning only with the column's type.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// An integer, a boolean, or a number of days or microseconds. An unsigned value is held as its bit pattern.
    Int(i64),
    /// A decimal times ten to the power of its column's scale.
    Decimal(i256),
    Float(f64),
    /// Binary data, or text in UTF-8.
    Bytes(Cow<'a, [u8]>),
}

/// A value that fits its column, or the reason why it does not.
pub type Parsed<'a> = Result<Cell<'a>, ValueError>;

impl<'a> Cell<'a> {
    pub fn text(text: Cow<'a, str>) -> Self {
        Self::Bytes(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    pub fn into_owned(self) -> Cell<'static> {
        match self {
            Self::Null => Cell::Null,
            Self::Int(value) => Cell::Int(value),
            Self::Decimal(value) => Cell::Decimal(value),
            Self::Float(value) => Cell::Float(value),
            Self::Bytes(bytes) => Cell::Bytes(bytes.into_owned().into()),
        }
    }

    /// Reads a value as MySQL prints it. A date that no calendar has becomes null.
    pub fn parse(column_type: ColumnType, text: &'a str) -> Parsed<'a> {
        match column_type {
            ColumnType::Int32 | ColumnType::Int64 | ColumnType::Unsigned | ColumnType::Bits => {
                Self::integer(column_type, parse_integer(text)?)
            }
            ColumnType::Decimal(_, scale) => Self::decimal(column_type, parse_unscaled(text, scale)?, scale),
            ColumnType::Float => {
                // A FLOAT may be printed with a double's digits. Rounding gives both spellings one value.
                let single = parse_double(text)? as f32;
                Ok(Self::Float(single.into()))
            }
            ColumnType::Double => parse_double(text).map(Self::Float),
            ColumnType::Date => match parse_date(text)? {
                Some(written) => Ok(Self::Int(days_since_1970(written.date))),
                None => Ok(Self::Null),
            },
            ColumnType::Timestamp => match parse_date(text)? {
                Some(written) => Ok(Self::Int(written.micros_in_utc())),
                None => Ok(Self::Null),
            },
            ColumnType::Time => parse_time(text).map(Self::Int).ok_or(ValueError::Malformed),
            ColumnType::Boolean => Ok(Self::Int(parse_boolean(text)?.into())),
            ColumnType::Json => Ok(Self::text(json::mysql_spelling(text))),
            ColumnType::Text | ColumnType::Binary | ColumnType::Geometry => Ok(Self::text(text.into())),
        }
    }

    /// Reads like [`Self::parse`] a value that MySQL itself has printed, so that a decimal inside JSON keeps its scale.
    pub fn printed(column_type: ColumnType, text: &'a str) -> Parsed<'a> {
        if column_type == ColumnType::Json {
            return Ok(Self::text(json::printed_spelling(text)));
        }
        Self::parse(column_type, text)
    }

    /// Fits an integer to a column of integers, decimals, days or microseconds.
    pub fn integer(column_type: ColumnType, value: i128) -> Parsed<'a> {
        let fitted = match column_type {
            ColumnType::Int32 | ColumnType::Date => i32::try_from(value).map(i64::from),
            ColumnType::Unsigned | ColumnType::Bits => u64::try_from(value).map(u64::cast_signed),
            ColumnType::Decimal(..) => return Self::decimal(column_type, i256::from_i128(value), 0),
            _ => i64::try_from(value),
        };
        fitted.map(Self::Int).map_err(|_| ValueError::OutOfRange)
    }

    /// Fits the number `unscaled` / 10^`scale` to a column of decimals or integers, without rounding.
    pub fn decimal(column_type: ColumnType, unscaled: i256, scale: u8) -> Parsed<'a> {
        let ColumnType::Decimal(precision, column_scale) = column_type else {
            let whole = rescale(unscaled, -i32::from(scale))?;
            return Self::integer(column_type, whole.to_i128().ok_or(ValueError::OutOfRange)?);
        };
        let value = rescale(unscaled, i32::from(column_scale) - i32::from(scale))?;
        if !Decimal256Type::is_valid_decimal_precision(value, precision) {
            return Err(ValueError::OutOfRange);
        }
        Ok(Self::Decimal(value))
    }
}

fn parse_double(text: &str) -> Result<f64, ValueError> {
    text.parse().map_err(|_| ValueError::Malformed)
}

fn parse_boolean(text: &str) -> Result<bool, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(ValueError::Malformed),
    }
}
