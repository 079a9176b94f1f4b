//! Parameters. They enter the parsed query as values, never as text.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Expr, Value};
use jiff::tz::TimeZone;
use snapflight_core::error::quoted;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Instant, Result, json, literal, wire};
use snapflight_engine::request::{Json, to_json};

use crate::mysql::{cast, text, timestamp};

/// A JSON value, or one of `{"timestamp": text}`, `{"date": text}` and `{"binary": "0x.."}`.
pub fn expression(parameter: &Json, zone: &TimeZone) -> Result<Expr> {
    let token = parameter.get();
    let unusable =
        || Error::invalid(format!("{} is no SQL parameter; give a text, a number, a boolean or null", quoted(token)));
    Ok(match token.as_bytes().first() {
        Some(b'"') => text(&json::unquote(token).ok_or_else(unusable)?),
        Some(b'n') => Expr::value(Value::Null),
        Some(b't' | b'f') => Expr::value(Value::Boolean(token == "true")),
        Some(b'[') => return Err(unusable()),
        Some(b'{') => match json::members(token).next().and_then(|(name, value)| Some((name, json::unquote(value)?))) {
            Some(("\"timestamp\"", value)) => timestamp(Instant::parse(&value, zone)?),
            Some(("\"date\"", value)) => cast(text(&value), ast::DataType::Date),
            Some(("\"binary\"", value)) if value.strip_prefix("0x").and_then(wire::hex).is_some() => {
                Expr::value(Value::HexStringLiteral(value[2..].to_owned()))
            }
            _ => return Err(unusable()),
        },
        _ => Expr::value(Value::Number(token.to_owned(), false)),
    })
}

/// The first value of an array, as a request's parameter.
pub fn to_parameter(array: &dyn Array) -> Result<Json> {
    let renderer = Renderer::new(array)?;
    let tagged = |tag: &str, text: String| to_json(&serde_json::json!({ tag: text }));
    match (array.data_type(), renderer.text(0)) {
        (DataType::Timestamp(_, zone), _) if let [Some(micros), ..] = literal::micros(array)?[..] => {
            let text = Instant(micros).to_string();
            tagged("timestamp", if zone.is_some() { text } else { text.trim_end_matches('Z').to_owned() })
        }
        (DataType::Date32, Some(text)) => tagged("date", text),
        (DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_), Some(text)) => tagged("binary", text),
        _ => serde_json::value::RawValue::from_string(renderer.json(0)).map_err(Error::internal),
    }
}
