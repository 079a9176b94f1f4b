//! Writes rows as the JSON images that a segment stores, in [`Encoding::Exact`].
//!
//! A row has one image whether it was read from its table or from the binlog. A bag of rows relies on that.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mysql_async::Value;
use snapflight_core::column_type::ColumnType;
use snapflight_core::ddl::Column;
use snapflight_core::instant::{DAY, HOUR, MINUTE, SECOND, days_since_1970};
use snapflight_core::json;
use snapflight_core::wire::{Encoding, Hint};

use crate::log::Hints;

pub fn exact_hints(columns: impl Iterator<Item = (String, ColumnType)>) -> Hints {
    columns.map(|(name, column_type)| (name, Hint { column_type, encoding: Encoding::Exact })).collect()
}

/// Writes the images of one table.
pub struct ImageWriter {
    members: Vec<Member>,
    pub hints: Hints,
}

struct Member {
    /// What stands ahead of the value: a brace or a comma, and the column's name.
    opening: String,
    column_type: ColumnType,
}

impl ImageWriter {
    pub fn new(columns: &[Column]) -> Self {
        let member = |(index, column): (usize, &Column)| Member {
            opening: format!("{}{}:", if index == 0 { '{' } else { ',' }, serde_json::Value::from(&*column.name)),
            column_type: column.column_type,
        };
        Self {
            members: columns.iter().enumerate().map(member).collect(),
            hints: exact_hints(columns.iter().map(|column| (column.name.clone(), column.column_type))),
        }
    }

    /// Appends one column's value, which is as MySQL's binary protocol gives it. The last column closes the image.
    /// Returns `None` for a value that the column cannot hold.
    pub fn write(&self, image: &mut String, column: usize, value: &Value) -> Option<()> {
        let member = self.members.get(column)?;
        image.push_str(&member.opening);
        write_value(image, member.column_type, value)?;
        if column + 1 == self.members.len() {
            image.push('}');
        }
        Some(())
    }
}

fn write_value(image: &mut String, column_type: ColumnType, value: &Value) -> Option<()> {
    let written = match *value {
        Value::NULL => image.write_str("null"),
        Value::Int(number) => write!(image, "{number}"),
        Value::UInt(number) => write!(image, "{number}"),
        Value::Float(number) => write!(image, "{:?}", f64::from(number)),
        Value::Double(number) => write!(image, "{number:?}"),
        Value::Date(year, month, day, hour, minute, second, micros) => match days_of_date(year, month, day) {
            None => image.write_str("null"),
            Some(days) if column_type == ColumnType::Date => write!(image, "{days}"),
            Some(days) => write!(image, "{}", days * DAY + micros_of_day(hour, minute, second, micros)),
        },
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let length = i64::from(days) * DAY + micros_of_day(hours, minutes, seconds, micros);
            write!(image, "{}", if is_negative { -length } else { length })
        }
        Value::Bytes(ref bytes) => return write_bytes(image, column_type, bytes),
    };
    written.ok()
}

fn write_bytes(image: &mut String, column_type: ColumnType, bytes: &[u8]) -> Option<()> {
    match column_type {
        ColumnType::Text | ColumnType::Json => json::write_quoted(image, str::from_utf8(bytes).ok()?).ok(),
        ColumnType::Decimal(..) => {
            let text = str::from_utf8(bytes).ok()?;
            let (sign, digits) = text.split_at(usize::from(text.starts_with('-')));
            // ZEROFILL pads what a query gives, and not what the binlog has.
            let digits = digits.trim_start_matches('0');
            let lone_zero = if digits.starts_with(|first: char| first.is_ascii_digit()) { "" } else { "0" };
            write!(image, "\"{sign}{lone_zero}{digits}\"").ok()
        }
        ColumnType::Bits => {
            write!(image, "{}", bytes.iter().fold(0_u64, |number, byte| number << 8 | u64::from(*byte))).ok()
        }
        ColumnType::Binary | ColumnType::Geometry => {
            image.push('"');
            BASE64_STANDARD.encode_string(bytes, image);
            image.push('"');
            Some(())
        }
        _ => None,
    }
}

/// `None` for the dates that MySQL stores and no calendar has, which are served as null.
fn days_of_date(year: u16, month: u8, day: u8) -> Option<i64> {
    if year == 0 {
        return None;
    }
    let date = jiff::civil::Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    Some(days_since_1970(date))
}

fn micros_of_day(hours: u8, minutes: u8, seconds: u8, micros: u32) -> i64 {
    i64::from(hours) * HOUR + i64::from(minutes) * MINUTE + i64::from(seconds) * SECOND + i64::from(micros)
}
