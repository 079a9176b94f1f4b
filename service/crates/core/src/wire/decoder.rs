//! Turns one JSON value of a row image into a cell.

use super::binary::{base64, bits, hex, signed_big_endian};
use super::encoding::Encoding;
use super::forms::DecimalSpelling;
use crate::cell::{Cell, Parsed, ValueError};
use crate::column_type::ColumnType;
use crate::json;

/// Reads one JSON value of a row image. An empty token is null.
#[inline]
pub fn decode(column_type: ColumnType, encoding: Encoding, token: &str) -> Parsed<'_> {
    match token.as_bytes().first() {
        None | Some(b'n') => Ok(Cell::Null),
        Some(b'"') => {
            let text = json::unquote(token).ok_or(ValueError::Malformed)?;
            if column_type == ColumnType::Text || (column_type == ColumnType::Json && encoding == Encoding::Exact) {
                return Ok(Cell::text(text));
            }
            decode_string(column_type, encoding, &text).map(Cell::into_owned)
        }
        Some(b'{' | b'[') => decode_container(column_type, token),
        Some(_) => decode_number(column_type, encoding, token),
    }
}

/// Reads a number, `true` or `false`.
fn decode_number(column_type: ColumnType, encoding: Encoding, token: &str) -> Parsed<'_> {
    match column_type {
        // Debezium can send a BIGINT UNSIGNED as a Java long, in which the upper half of the range is negative.
        ColumnType::Unsigned if token.starts_with('-') => parse_long(token).map(Cell::Int),
        ColumnType::Date => Cell::integer(column_type, parse_long(token)?.into()),
        ColumnType::Timestamp | ColumnType::Time => match encoding {
            Encoding::Millis => Cell::integer(column_type, i128::from(parse_long(token)?) * 1000),
            Encoding::Micros | Encoding::Exact => parse_long(token).map(Cell::Int),
            Encoding::Nanos => Ok(Cell::Int(parse_long(token)?.div_euclid(1000))),
            // A unit is never guessed from the size of a number.
            _ => Err(ValueError::Malformed),
        },
        ColumnType::Binary | ColumnType::Geometry => Err(ValueError::Malformed),
        _ => Cell::parse(column_type, token),
    }
}

/// Reads the unquoted text of a string.
fn decode_string(column_type: ColumnType, encoding: Encoding, text: &str) -> Parsed<'_> {
    match (column_type, encoding) {
        (ColumnType::Binary | ColumnType::Geometry, Encoding::Hex) => bytes_cell(hex(text)),
        (ColumnType::Binary | ColumnType::Geometry, _) => bytes_cell(base64(text)),
        (ColumnType::Bits, _) => {
            let little_endian = base64(text).ok_or(ValueError::Malformed)?;
            bits(little_endian.into_iter().rev())
        }
        (ColumnType::Decimal(..) | ColumnType::Unsigned, Encoding::DecimalBytes(scale)) => {
            let cannot_be_base64 = DecimalSpelling::of(text.as_bytes()) == DecimalSpelling::Text;
            if cannot_be_base64 {
                return Cell::parse(column_type, text);
            }
            let bytes = base64(text).ok_or(ValueError::Malformed)?;
            Cell::decimal(column_type, signed_big_endian(&bytes)?, scale)
        }
        _ => Cell::parse(column_type, text),
    }
}

/// Reads an object or an array.
fn decode_container(column_type: ColumnType, token: &str) -> Parsed<'_> {
    match column_type {
        ColumnType::Json | ColumnType::Text => Cell::parse(column_type, token),
        ColumnType::Geometry => bytes_cell(geometry(token)),
        _ => Err(ValueError::Malformed),
    }
}

/// Turns Debezium's `{"wkb": ..., "srid": ...}` into MySQL's own form, which is a four-byte SRID and then the WKB.
fn geometry(object: &str) -> Option<Vec<u8>> {
    let srid: u32 = match member(object, "\"srid\"") {
        None | Some("null") => 0,
        Some(number) => number.parse().ok()?,
    };
    let wkb = base64(&json::unquote(member(object, "\"wkb\"")?)?)?;
    Some([&srid.to_le_bytes()[..], &wkb].concat())
}

/// The token of the value that `object` has under a name, which is given with its quotes.
fn member<'a>(object: &'a str, quoted_name: &str) -> Option<&'a str> {
    json::members(object).find(|(name, _)| *name == quoted_name).map(|(_, value)| value)
}

/// The cell for bytes that were decoded, where `None` stands for a failure to decode them.
fn bytes_cell(decoded: Option<Vec<u8>>) -> Parsed<'static> {
    decoded.map(|bytes| Cell::Bytes(bytes.into())).ok_or(ValueError::Malformed)
}

#[inline]
fn parse_long(token: &str) -> Result<i64, ValueError> {
    token.parse().map_err(|_| ValueError::Malformed)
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
