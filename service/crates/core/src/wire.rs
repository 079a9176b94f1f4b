//! Values as Debezium spells them in JSON.

use arrow::datatypes::i256;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde::{Deserialize, Serialize};

use crate::cell::{Cell, Parsed, ValueError};
use crate::column_type::ColumnType;
use crate::json;

/// What a value's JSON form leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Nothing is said. A value that needs more is a misfit.
    Plain,
    Millis,
    Micros,
    Nanos,
    DecimalText,
    /// Base64 of the big-endian unscaled integer, with this scale.
    DecimalBytes(u8),
    Base64,
    Hex,
}

/// What a Connect schema says of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hint {
    #[serde(rename = "kind")]
    pub column_type: ColumnType,
    pub encoding: Encoding,
}

/// The forms that a field's values have taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ValueForms(u16);

impl ValueForms {
    pub const INTEGER: Self = Self(1);
    pub const FRACTION: Self = Self(1 << 1);
    /// A number that neither `i64` nor `f64` holds.
    pub const LONG_NUMBER: Self = Self(1 << 2);
    pub const STRING: Self = Self(1 << 3);
    pub const OBJECT: Self = Self(1 << 4);
    /// A string that is decimal text and cannot be base64.
    pub const ONLY_DECIMAL: Self = Self(1 << 5);
    /// A string that is not decimal text.
    pub const NOT_DECIMAL: Self = Self(1 << 6);
    /// A string that is not lower-case hex.
    pub const NOT_HEX: Self = Self(1 << 7);

    pub fn has(self, form: Self) -> bool {
        self.0 & form.0 != 0
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub fn note(&mut self, token: &str) {
        let form = match token.as_bytes() {
            [] | [b'n', ..] | b"\"\"" => return,
            [b'"', ..] if self.has(Self::NOT_DECIMAL) && self.has(Self::NOT_HEX) => return,
            [b'"', inner @ .., _] => {
                let hex = inner.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                let decimal = match reads_as(inner) {
                    ReadsAs::Decimal => Self::ONLY_DECIMAL,
                    ReadsAs::Other => Self::NOT_DECIMAL,
                    ReadsAs::DecimalOrBase64 => Self::STRING,
                };
                Self::STRING.with(decimal).with(if hex { Self::STRING } else { Self::NOT_HEX })
            }
            [b'{' | b'[', ..] => Self::OBJECT,
            [b't' | b'f', ..] => Self::INTEGER,
            _ if token.parse::<i64>().is_ok() => Self::INTEGER,
            _ if json::significant_digits(token) > 17 => Self::LONG_NUMBER,
            _ => Self::FRACTION,
        };
        *self = self.with(form);
    }
}

enum ReadsAs {
    Decimal,
    DecimalOrBase64,
    Other,
}

fn reads_as(text: &[u8]) -> ReadsAs {
    if text.iter().all(u8::is_ascii_digit) && text.len().is_multiple_of(4) {
        ReadsAs::DecimalOrBase64
    } else if text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')) {
        ReadsAs::Decimal
    } else {
        ReadsAs::Other
    }
}

/// Reads one JSON value of a row image.
#[inline]
pub fn decode(column_type: ColumnType, encoding: Encoding, token: &str) -> Parsed<'_> {
    match token.as_bytes().first() {
        None | Some(b'n') => Ok(Cell::Null),
        Some(b'"') => {
            let text = json::unquote(token).ok_or(ValueError::Malformed)?;
            if column_type == ColumnType::Text {
                Ok(Cell::text(text))
            } else {
                string(column_type, encoding, &text).map(Cell::into_owned)
            }
        }
        Some(b'{' | b'[') => match column_type {
            ColumnType::Json | ColumnType::Text => Cell::parse(column_type, token),
            ColumnType::Geometry => geometry(token).map(|bytes| Cell::Bytes(bytes.into())).ok_or(ValueError::Malformed),
            _ => Err(ValueError::Malformed),
        },
        Some(_) => number(column_type, encoding, token),
    }
}

fn number(column_type: ColumnType, encoding: Encoding, token: &str) -> Parsed<'_> {
    let long = || token.parse::<i64>().map_err(|_| ValueError::Malformed);
    match (column_type, encoding) {
        (ColumnType::Unsigned, _) if token.starts_with('-') => long().map(Cell::Int),
        (ColumnType::Date, _) => Cell::integer(column_type, long()?.into()),
        (ColumnType::Timestamp | ColumnType::Time, Encoding::Millis) => {
            Cell::integer(column_type, i128::from(long()?) * 1000)
        }
        (ColumnType::Timestamp | ColumnType::Time, Encoding::Micros) => long().map(Cell::Int),
        (ColumnType::Timestamp | ColumnType::Time, Encoding::Nanos) => {
            long().map(|nanos| Cell::Int(nanos.div_euclid(1000)))
        }
        (ColumnType::Timestamp | ColumnType::Time | ColumnType::Binary | ColumnType::Geometry, _) => {
            Err(ValueError::Malformed)
        }
        _ => Cell::parse(column_type, token),
    }
}

fn string<'a>(column_type: ColumnType, encoding: Encoding, text: &'a str) -> Parsed<'a> {
    let bytes = || base64(text).ok_or(ValueError::Malformed);
    match (column_type, encoding) {
        (ColumnType::Binary | ColumnType::Geometry, Encoding::Hex) => {
            Ok(Cell::Bytes(hex(text).ok_or(ValueError::Malformed)?.into()))
        }
        (ColumnType::Binary | ColumnType::Geometry, _) => Ok(Cell::Bytes(bytes()?.into())),
        (ColumnType::Bits, _) => bits(bytes()?.into_iter().rev()),
        (ColumnType::Decimal(..) | ColumnType::Unsigned, Encoding::DecimalBytes(scale))
            if !matches!(reads_as(text.as_bytes()), ReadsAs::Decimal) =>
        {
            Cell::decimal(column_type, signed_big_endian(&bytes()?)?, scale)
        }
        _ => Cell::parse(column_type, text),
    }
}

/// A BIT value from its bytes, most significant first.
pub fn bits(mut bytes: impl Iterator<Item = u8>) -> Parsed<'static> {
    let value = bytes.try_fold(0_u64, |value, byte| Some(value.checked_mul(256)? | u64::from(byte)));
    value.map(|value| Cell::Int(value.cast_signed())).ok_or(ValueError::OutOfRange)
}

fn signed_big_endian(bytes: &[u8]) -> Result<i256, ValueError> {
    let sign = if *bytes.first().ok_or(ValueError::Malformed)? >= 0x80 { 0xff } else { 0 };
    let mut full = [sign; 32];
    full[32_usize.checked_sub(bytes.len()).ok_or(ValueError::OutOfRange)?..].copy_from_slice(bytes);
    Ok(i256::from_be_bytes(full))
}

pub fn base64(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok()
}

pub fn hex(text: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    pairs.iter().map(|[high, low]| Some(digit(*high)? << 4 | digit(*low)?)).collect()
}

fn geometry(object: &str) -> Option<Vec<u8>> {
    let member = |wanted: &str| json::members(object).find(|(name, _)| *name == wanted).map(|(_, value)| value);
    let srid = match member("\"srid\"") {
        None | Some("null") => 0_u32,
        Some(number) => number.parse().ok()?,
    };
    Some([&srid.to_le_bytes()[..], &base64(&json::unquote(member("\"wkb\"")?)?)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wire_values_equal_their_mysql_text() {
        for (column_type, encoding, token, text) in [
            (ColumnType::Decimal(9, 2), Encoding::DecimalBytes(2), r#""/w==""#, "-0.01"),
            (ColumnType::Decimal(9, 4), Encoding::DecimalBytes(2), r#""MDk=""#, "123.45"),
            (ColumnType::Decimal(9, 0), Encoding::DecimalText, r#""1234""#, "1234"),
            (
                ColumnType::Decimal(38, 2),
                Encoding::Plain,
                "123456789012345678901234567890.11",
                "123456789012345678901234567890.11",
            ),
            (ColumnType::Unsigned, Encoding::Plain, "-1", "18446744073709551615"),
            (ColumnType::Unsigned, Encoding::DecimalBytes(0), r#""AP//////////""#, "18446744073709551615"),
            (ColumnType::Bits, Encoding::Plain, r#""AQI=""#, "513"),
            (ColumnType::Int32, Encoding::Plain, "true", "1"),
            (ColumnType::Float, Encoding::Plain, "0.10000000149011612", "0.1"),
            (ColumnType::Date, Encoding::Plain, "-1", "1969-12-31"),
            (ColumnType::Timestamp, Encoding::Millis, "253402300799000", "9999-12-31 23:59:59"),
            (ColumnType::Timestamp, Encoding::Nanos, "1000001000", "1970-01-01 00:00:01.000001"),
            (ColumnType::Timestamp, Encoding::Plain, r#""2020-07-17T20:00:22+02:00""#, "2020-07-17 18:00:22"),
            (ColumnType::Time, Encoding::Micros, "-90000000000", "-25:00:00"),
            (ColumnType::Json, Encoding::Plain, r#""{\"k\":1}""#, r#"{"k": 1}"#),
            (ColumnType::Binary, Encoding::Hex, r#""6869""#, "hi"),
            (ColumnType::Geometry, Encoding::Plain, r#"{"x":1,"wkb":"aGk=","srid":65}"#, "A\0\0\0hi"),
        ] {
            assert_eq!(decode(column_type, encoding, token), Ok(Cell::parse(column_type, text).unwrap()), "{token}");
        }
    }

    #[test]
    fn a_time_unit_is_never_guessed() {
        assert_eq!(decode(ColumnType::Timestamp, Encoding::Plain, "1595008822123"), Err(ValueError::Malformed));
    }
}
