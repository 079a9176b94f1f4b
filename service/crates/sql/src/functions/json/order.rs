//! Bytes that compare as MySQL's JSON values do: first by type, and then within the type.

use std::cmp::Ordering;

use bigdecimal::BigDecimal;
use snapflight_core::Result;

use super::document::Json;
use crate::functions::values::calendar::{midnight, to_micros};
use crate::functions::values::numbers::leading_decimal;
use crate::functions::values::value::Value;

/// The first byte of a key, lowest first.
#[repr(u8)]
enum Rank {
    EndOfArray,
    Null,
    NegativeNumber,
    Zero,
    PositiveNumber,
    String,
    Object,
    Array,
    Boolean,
    Date,
    Time,
    DateTime,
    Bytes,
}

/// The key of a document, or of a value of SQL that is compared with one.
pub fn key_of_value(value: &Value<'_>) -> Result<Vec<u8>> {
    let ranked = |rank: Rank, rest: &[u8]| [&[rank as u8], rest].concat();
    Ok(match value {
        Value::Date(date) => ranked(Rank::Date, &ordered_bytes(to_micros(midnight(*date)))),
        Value::Time { micros, .. } => ranked(Rank::Time, &ordered_bytes(*micros)),
        Value::DateTime { time, .. } => ranked(Rank::DateTime, &ordered_bytes(to_micros(*time))),
        Value::Bytes(_) | Value::Bits(_) => ranked(Rank::Bytes, &value.to_bytes()),
        other => key_of(&Json::of_value(other)?),
    })
}

pub fn key_of(document: &Json) -> Vec<u8> {
    let mut key = Vec::new();
    push_key(document, &mut key);
    key
}

fn push_key(document: &Json, key: &mut Vec<u8>) {
    match document {
        Json::Null => key.push(Rank::Null as u8),
        Json::Boolean(truth) => key.extend([Rank::Boolean as u8, u8::from(*truth)]),
        Json::Number(number) => push_number(&leading_decimal(number), key),
        Json::String(text) => push_string(text, key),
        Json::Array(elements) => {
            key.push(Rank::Array as u8);
            for element in elements {
                push_key(element, key);
            }
            key.push(Rank::EndOfArray as u8);
        }
        Json::Object(members) => {
            key.push(Rank::Object as u8);
            key.extend(members.as_slice().len().to_be_bytes());
            for member in members.as_slice() {
                push_string(&member.name, key);
                push_key(&member.value, key);
            }
        }
    }
}

/// UTF-8 has no byte 255, so each byte can move up by one to leave 0 for the end.
fn push_string(text: &str, key: &mut Vec<u8>) {
    key.push(Rank::String as u8);
    key.extend(text.bytes().map(|byte| byte + 1));
    key.push(0);
}

/// The place of the first digit, and then the digits. For a negative number, every bit of those is inverted.
fn push_number(number: &BigDecimal, key: &mut Vec<u8>) {
    let (rank, mask) = match number.cmp(&BigDecimal::default()) {
        Ordering::Equal => return key.push(Rank::Zero as u8),
        Ordering::Less => (Rank::NegativeNumber, u8::MAX),
        Ordering::Greater => (Rank::PositiveNumber, 0),
    };
    let (units, scale) = number.abs().normalized().into_bigint_and_scale();
    let digits = units.to_string();
    let magnitude = ordered_bytes(digits.len() as i64 - scale).into_iter().chain(digits.bytes()).chain([0]);
    key.push(rank as u8);
    key.extend(magnitude.map(|byte| byte ^ mask));
}

fn ordered_bytes(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}
