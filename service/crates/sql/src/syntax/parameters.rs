//! A request's parameters. They enter the parsed query as values, never as text.

use arrow::array::Array;
use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Expr, Value, ValueWithSpan};
use datafusion::sql::sqlparser::tokenizer::Token;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;
use snapflight_core::error::quoted;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Instant, Result, json, literal};

use super::expressions::{boolean, cast, null, text, timestamp};
use super::tokens::tokenize;
use super::walk::{Tree, copy};

/// The values of a script's parameters, in order.
#[derive(Default)]
pub struct Parameters(Vec<Expr>);

impl Parameters {
    /// For SQL that holds no parameter, such as that of a definition.
    pub const NONE: &'static Self = &Self(Vec::new());

    /// Reads one value for each parameter of the script. A value is a JSON scalar, or one of `{"timestamp": text}`,
    /// `{"date": text}` and `{"binary": "0x.."}`.
    pub fn parse(script: &str, values: &[Box<RawValue>], zone: &TimeZone) -> Result<Self> {
        let expected = count_parameters(script)?;
        if values.len() != expected {
            let given = values.len();
            return Err(Error::invalid(format!("the query has {expected} parameters, and {given} were given")));
        }
        values.iter().map(|value| parse_value(value.get(), zone)).collect::<Result<_>>().map(Self)
    }

    /// A null for each parameter of a script whose values are not known yet.
    pub fn unknown(script: &str) -> Result<Self> {
        Ok(Self(std::iter::repeat_with(null).take(count_parameters(script)?).collect()))
    }

    /// Puts its value in the place of each placeholder.
    pub fn bind(&self, tree: &mut dyn Tree) -> Result<()> {
        tree.edit_expressions(&mut |expr| {
            let Expr::Value(ValueWithSpan { value: Value::Placeholder(placeholder), .. }) = expr else { return Ok(()) };
            let Some(value) = parameter_number(placeholder).and_then(|number| self.0.get(number - 1)) else {
                return Err(Error::invalid(format!("{placeholder} is no parameter; write ? or $1")));
            };
            *expr = copy(value);
            Ok(())
        })
    }
}

/// The number of values that a script needs, which is the highest number among its placeholders.
pub fn count_parameters(sql: &str) -> Result<usize> {
    let numbers = tokenize(sql)?.into_iter().filter_map(|token| match &token.token {
        Token::Placeholder(placeholder) => parameter_number(placeholder),
        _ => None,
    });
    Ok(numbers.max().unwrap_or(0))
}

/// The number of a placeholder such as `$1` or `?1`, counted from one.
pub(super) fn parameter_number(placeholder: &str) -> Option<usize> {
    let number: u16 = placeholder.strip_prefix(['$', '?'])?.parse().ok()?;
    (number > 0).then_some(usize::from(number))
}

fn parse_value(value: &str, zone: &TimeZone) -> Result<Expr> {
    match value.as_bytes().first() {
        Some(b'"') => Ok(text(&json::unquote(value).ok_or_else(|| unusable(value))?)),
        Some(b'n') => Ok(null()),
        Some(b't' | b'f') => Ok(boolean(value == "true")),
        Some(b'[') => Err(unusable(value)),
        Some(b'{') => parse_tagged(value, zone),
        _ => Ok(Expr::value(Value::Number(value.to_owned(), false))),
    }
}

/// Reads an object whose first member names a type that JSON lacks.
fn parse_tagged(object: &str, zone: &TimeZone) -> Result<Expr> {
    let (tag, value) = json::members(object).next().ok_or_else(|| unusable(object))?;
    let value = json::unquote(value).ok_or_else(|| unusable(object))?;
    match tag {
        r#""timestamp""# => Ok(timestamp(Instant::parse_value(&value, zone)?)),
        r#""date""# => Ok(cast(text(&value), ast::DataType::Date)),
        r#""binary""# => match value.strip_prefix("0x") {
            Some(digits) if hex::decode(digits).is_ok() => Ok(Expr::value(Value::HexStringLiteral(digits.to_owned()))),
            _ => Err(unusable(object)),
        },
        _ => Err(unusable(object)),
    }
}

fn unusable(value: &str) -> Error {
    Error::invalid(format!("{} is no SQL parameter; give a text, a number, a boolean or null", quoted(value)))
}

/// The first value of an array, as a request's parameter.
pub fn to_parameter(array: &dyn Array) -> Result<Box<RawValue>> {
    let renderer = Renderer::new(array)?;
    match (array.data_type(), renderer.text(0)) {
        (DataType::Timestamp(_, zone), _) if let [Some(micros), ..] = literal::micros(array)?[..] => {
            let in_utc = Instant(micros).to_string();
            // A timestamp with no zone is to be read in that of the request.
            tagged("timestamp", if zone.is_some() { &in_utc } else { in_utc.trim_end_matches('Z') })
        }
        (DataType::Date32, Some(text)) => tagged("date", &text),
        (DataType::Binary | DataType::LargeBinary | DataType::FixedSizeBinary(_), Some(text)) => {
            tagged("binary", &text)
        }
        _ => RawValue::from_string(renderer.json(0)).map_err(Error::internal),
    }
}

fn tagged(tag: &str, text: &str) -> Result<Box<RawValue>> {
    serde_json::value::to_raw_value(&serde_json::json!({ tag: text })).map_err(Error::internal)
}
