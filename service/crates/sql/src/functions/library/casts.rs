//! What MySQL's `CAST` and `CONVERT` stand for. The planner's implicit conversions use these too.

use arrow::datatypes::DataType;
use bigdecimal::BigDecimal;
use snapflight_core::{Error, Result};

use super::text::byte_offset;
use crate::functions::arguments::{Arguments, binary, converted_text, date, double, json, signed, unsigned};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, invalid, null_unless};
use crate::functions::values::calendar::{MAX_DIGITS, clamp_time, round_datetime, round_time};
use crate::functions::values::numbers::{MAX_PRECISION, MAX_SCALE, round_decimal};
use crate::functions::values::time_input::full_year;
use crate::functions::values::value::Value;
use crate::types::{Collated, Collation, Dialect, Kind, SqlType};

const DEFAULT_PRECISION: u8 = 10;

pub const INTERNAL: &[Definition] = &[
    define("cast_signed(value)", signed, |call| Ok(Value::integer(call.bits(0)?.cast_signed()))),
    define("cast_unsigned(value)", unsigned, to_unsigned),
    // What the operators and aggregates of bits take a value for.
    define("cast_bits(value)", unsigned, |call| Ok(Value::integer(call.bits(0)?))),
    define("cast_double(value)", double, |call| Ok(Value::Double(call.double(0)?))),
    define("cast_float(value)", |_| Ok(SqlType::of(DataType::Float32)), to_float),
    define("cast_decimal(value[, precision[, scale]])", decimal_type, to_decimal),
    define("cast_char(value[, length])", converted_text, to_char),
    define("cast_utf8mb3(value)", |_| Ok(SqlType::text(Collated::implicit(Collation::NATIONAL))), to_utf8mb3),
    define("cast_binary(value[, length])", binary, to_binary),
    // Unlike a cast, these leave a value as ready to give up its collation as it was.
    define("as_bytes(value)", binary, to_binary),
    define("as_text(bytes)", converted_text, |call| call.text(0).map(Value::Text)),
    define("cast_date(value)", date, |call| Ok(Value::Date(call.date(0)?))),
    define("cast_datetime(value[, digits])", |all| Ok(SqlType::datetime(all.size(1, 0, MAX_DIGITS)?)), to_datetime),
    define("cast_time(value[, digits])", |all| Ok(SqlType::time(all.size(1, 0, MAX_DIGITS)?)), to_time),
    define("cast_year(value)", |_| Ok(SqlType { data_type: DataType::Int32, kind: Kind::Year }), to_year),
    define("cast_json(value)", json, to_json),
];

fn to_unsigned<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(call.whole_number(0)?.to_integer().clamp(i64::MIN.into(), u64::MAX.into()) as u64))
}

fn to_float<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let number = call.double(0)? as f32;
    if number.is_finite() { Ok(Value::Float(number)) } else { invalid("the value is out of the range of FLOAT") }
}

fn decimal_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let precision = arguments.size(1, DEFAULT_PRECISION, MAX_PRECISION)?;
    let scale = arguments.size(2, 0, MAX_SCALE)?;
    if scale > precision {
        return Err(Error::invalid("a DECIMAL's scale may not be greater than its precision"));
    }
    Ok(SqlType::decimal(if precision == 0 { DEFAULT_PRECISION } else { precision }, scale))
}

/// A number that does not fit becomes the nearest that does.
fn to_decimal<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let (DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale)) =
        call.site.result_type.data_type
    else {
        return Err(Error::internal("a cast to DECIMAL has another type").into());
    };
    let number = round_decimal(&call.decimal(0)?, scale.into());
    if number.digits() <= precision.into() {
        return Ok(Value::Decimal(number));
    }
    let greatest = BigDecimal::new(bigdecimal::num_bigint::BigInt::from(10).pow(precision.into()) - 1, scale.into());
    Ok(Value::Decimal(if number < 0 { -greatest } else { greatest }))
}

fn to_char<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    if let Value::Bytes(_) | Value::Bits(_) = call.value(0)? {
        null_unless(str::from_utf8(&call.bytes(0)?).is_ok())?;
    }
    let text = call.text(0)?;
    if !call.has(1) {
        return Ok(Value::Text(text));
    }
    Ok(Value::text(text[..byte_offset(&text, call.integer(1)?)].to_owned()))
}

/// A character of four bytes becomes a question mark.
fn to_utf8mb3<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::text(to_char(call)?.to_text().replace(|character: char| character.len_utf8() == 4, "?")))
}

fn to_binary<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let mut bytes = call.bytes(0)?;
    if call.has(1) {
        let length = usize::try_from(call.integer(1)?).unwrap_or(0);
        call.check_size(length)?;
        bytes.to_mut().resize(length, 0);
    }
    Ok(Value::Bytes(bytes))
}

pub fn to_datetime<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    round_datetime(call.datetime(0)?, call.result_digits()).map(Value::datetime).or_null()
}

pub fn to_time<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let micros = call.time(0)?;
    let rounded = round_time(micros, call.result_digits());
    if micros < 0 && rounded == 0 && call.site.dialect == Dialect::MySql {
        return invalid("the time rounds to -00:00:00; keep its fraction, as with TIME(6)");
    }
    Ok(Value::time(clamp_time(rounded)))
}

fn to_year<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let year = match call.value(0)? {
        Value::Date(_) | Value::DateTime { .. } => return Ok(Value::integer(call.date(0)?.year())),
        Value::Time { .. } => return Ok(Value::integer(call.site.today.year())),
        Value::Text(text) => {
            null_unless(text.trim_start().starts_with(|first: char| first.is_ascii_digit()))?;
            call.integer(0)?
        }
        _ if call.integer(0)? == 0 => return Ok(Value::integer(0)),
        _ => call.integer(0)?,
    };
    let year = if (0..100).contains(&year) { full_year(year) } else { year };
    null_unless((1901..=2155).contains(&year))?;
    Ok(Value::integer(year))
}

fn to_json<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(match call.value(0)? {
        Value::Json(printed) => Value::Json(printed.as_ref().into()),
        Value::Text(_) | Value::Labels { .. } => call.document(0)?.to_value(),
        _ => call.json_value(0)?.to_value(),
    })
}
