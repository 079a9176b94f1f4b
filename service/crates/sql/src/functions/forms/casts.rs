//! `CAST`, `CONVERT`, typed literals, and Snowflake's functions that stand for a cast.

use datafusion::sql::sqlparser::ast::{
    CastKind, CharacterLength, DataType, ExactNumberInfo, Expr, ObjectName, TimezoneInfo,
};
use jiff::tz::TimeZone;
use snapflight_core::{Error, Instant, Result};

use crate::functions::calls::CallContext;
use crate::syntax::expressions::{call, cast, cast_of_kind, is_timestamp, number, string_literal, timestamp};
use crate::syntax::walk::copy;
use crate::types::Dialect;

const DEFAULT_PRECISION: u8 = 38;

/// How many bits a cast to INT gives.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IntWidth {
    /// The width in a query.
    Bits32,
    /// The width of a managed table's INT, for a statement that writes.
    Bits64,
}

/// What is to stand in the place of a cast, if anything.
pub fn replacement(expr: &Expr, context: &CallContext, int_width: IntWidth) -> Result<Option<Expr>> {
    let is_mysql = context.dialect == Dialect::MySql;
    Ok(match expr {
        Expr::Cast { kind: CastKind::Cast, expr, data_type, .. }
            if is_mysql && let Some(conversion) = mysql_cast(expr, data_type) =>
        {
            Some(conversion)
        }
        Expr::Convert { expr, data_type: Some(data_type), charset: None, .. } => {
            let as_cast = cast(copy(expr), data_type.clone());
            Some(replacement(&as_cast, context, int_width)?.unwrap_or(as_cast))
        }
        Expr::Convert { expr, data_type: None, charset: Some(charset), .. } => Some(to_charset(expr, charset)?),
        Expr::TypedString(typed) if is_mysql && let Some(name) = literal_function(&typed.data_type) => {
            Some(call(name, vec![Expr::Value(typed.value.clone())]))
        }
        Expr::Cast { .. } | Expr::TypedString(_) if let Some(literal) = string_literal(expr) => {
            Some(timestamp(Instant::parse_value(literal, &context.zone)?))
        }
        // Arrow would take the date that it is in UTC.
        Expr::Cast { kind, expr, data_type: DataType::Date, .. } if !is_mysql && context.zone != TimeZone::UTC => {
            Some(call(if *kind == CastKind::TryCast { "try_to_date" } else { "to_date" }, vec![copy(expr)]))
        }
        Expr::Cast { kind, expr, data_type, .. } => other_cast(kind, expr, data_type, int_width),
        _ => None,
    })
}

/// The function that reads a literal such as `DATE '2025-10-01'`.
fn literal_function(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Date => Some("date"),
        DataType::Time(..) => Some("time"),
        DataType::Timestamp(None, TimezoneInfo::None) => Some("timestamp"),
        _ => None,
    }
}

/// It is `None` for a type that MySQL's `CAST` does not have.
fn mysql_cast(value: &Expr, data_type: &DataType) -> Option<Expr> {
    let convert = |name: &str, sizes: &[Option<u64>]| {
        let sizes = sizes.iter().flatten().map(|size| number(i64::try_from(*size).unwrap_or(i64::MAX)));
        Some(call(name, [copy(value)].into_iter().chain(sizes).collect()))
    };
    match data_type {
        DataType::Signed | DataType::SignedInteger => convert("cast_signed", &[]),
        DataType::Unsigned | DataType::UnsignedInteger => convert("cast_unsigned", &[]),
        DataType::Double(_) | DataType::DoublePrecision | DataType::Real => convert("cast_double", &[]),
        DataType::Float(ExactNumberInfo::Precision(25..)) => convert("cast_double", &[]),
        DataType::Float(_) => convert("cast_float", &[]),
        DataType::Decimal(size) | DataType::Dec(size) => match *size {
            ExactNumberInfo::None => convert("cast_decimal", &[]),
            ExactNumberInfo::Precision(precision) => convert("cast_decimal", &[Some(precision)]),
            ExactNumberInfo::PrecisionAndScale(precision, scale) => {
                convert("cast_decimal", &[Some(precision), Some(scale.cast_unsigned())])
            }
        },
        DataType::Char(length) | DataType::Character(length) => match length {
            Some(CharacterLength::IntegerLength { length, .. }) => convert("cast_char", &[Some(*length)]),
            _ => convert("cast_char", &[]),
        },
        DataType::Binary(length) => convert("cast_binary", &[*length]),
        DataType::Date => convert("cast_date", &[]),
        DataType::Datetime(digits) => convert("cast_datetime", &[*digits]),
        DataType::Time(digits, TimezoneInfo::None) => convert("cast_time", &[*digits]),
        DataType::JSON => convert("cast_json", &[]),
        DataType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("year") => convert("cast_year", &[]),
        _ => None,
    }
}

fn to_charset(value: &Expr, charset: &ObjectName) -> Result<Expr> {
    match charset.to_string().trim_matches(['\'', '`']).to_ascii_lowercase().as_str() {
        "utf8mb4" => Ok(call("cast_char", vec![copy(value)])),
        "utf8" | "utf8mb3" => Ok(call("cast_utf8mb3", vec![copy(value)])),
        "binary" => Ok(call("cast_binary", vec![copy(value)])),
        other => Err(Error::invalid(format!("a conversion to the character set {other} is not supported"))),
    }
}

fn other_cast(kind: &CastKind, value: &Expr, data_type: &DataType, int_width: IntWidth) -> Option<Expr> {
    if is_timestamp(data_type) {
        return Some(call("timestamp", vec![copy(value)]));
    }
    if let Some(integer) = integer_type(data_type, int_width) {
        return Some(cast_of_kind(kind.clone(), call("rounded_for_cast", vec![copy(value)]), integer));
    }
    let data_type = match data_type {
        DataType::Custom(name, modifiers) => match name.to_string().to_ascii_lowercase().as_str() {
            "number" => decimal(modifiers)?,
            "variant" | "object" => DataType::Text,
            _ => return None,
        },
        _ => return None,
    };
    Some(cast_of_kind(kind.clone(), copy(value), data_type))
}

fn integer_type(data_type: &DataType, int_width: IntWidth) -> Option<DataType> {
    Some(match data_type {
        DataType::Signed | DataType::SignedInteger => DataType::BigInt(None),
        DataType::Unsigned | DataType::UnsignedInteger => DataType::BigIntUnsigned(None),
        DataType::Int(_) | DataType::Integer(_) if int_width == IntWidth::Bits64 => DataType::BigInt(None),
        DataType::Int(_)
        | DataType::Integer(_)
        | DataType::BigInt(_)
        | DataType::SmallInt(_)
        | DataType::TinyInt(_) => data_type.clone(),
        _ => return None,
    })
}

/// The functions that [`of_function`] knows, as the manual lists them.
pub const USAGES: &[&str] = &[
    "to_number|to_decimal|to_numeric|try_to_number|try_to_decimal|try_to_numeric(value[, precision[, scale]])",
    "to_double|try_to_double(value)",
    "to_boolean|try_to_boolean(value)",
    "parse_json|try_parse_json|to_variant(value)",
];

/// The cast that one of Snowflake's functions stands for. `name` is in lower case.
pub fn of_function(name: &str, arguments: &[&Expr]) -> Option<Expr> {
    // A double colon fails where MySQL's CAST would guess.
    let kind = if name.starts_with("try_") { CastKind::TryCast } else { CastKind::DoubleColon };
    let (value, modifiers) = arguments.split_first()?;
    let data_type = match (name.strip_prefix("try_").unwrap_or(name), modifiers.len()) {
        ("to_number" | "to_decimal" | "to_numeric", 0..=2) => {
            decimal(&modifiers.iter().map(ToString::to_string).collect::<Vec<_>>())?
        }
        ("to_double", 0) => DataType::Double(ExactNumberInfo::None),
        ("to_boolean", 0) => DataType::Boolean,
        ("parse_json" | "to_variant", 0) => DataType::Text,
        _ => return None,
    };
    Some(cast_of_kind(kind, copy(value), data_type))
}

/// A decimal type from its precision and its scale, of which the last or both may be missing.
fn decimal(modifiers: &[String]) -> Option<DataType> {
    let precision: u8 = modifiers.first().map_or(Ok(DEFAULT_PRECISION), |text| text.parse()).ok()?;
    let scale: u8 = modifiers.get(1).map_or(Ok(0), |text| text.parse()).ok()?;
    Some(DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())))
}
