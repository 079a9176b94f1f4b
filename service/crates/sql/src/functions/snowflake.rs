//! The casts and functions that Snowflake's pipelines lean on, and that neither MySQL nor DataFusion has.

use datafusion::sql::sqlparser::ast::{CastKind, DataType, ExactNumberInfo, Expr, TimezoneInfo};

use super::mysql::unit_name;
use crate::syntax::expressions::{call, cast, cast_of_kind, number, text};
use crate::syntax::walk::copy;

const DEFAULT_PRECISION: u8 = 38;

/// The type that one of Snowflake's own stands for.
pub fn data_type(given: &DataType) -> Option<DataType> {
    let DataType::Custom(name, modifiers) = given else { return None };
    match name.to_string().to_ascii_lowercase().as_str() {
        "number" => decimal(modifiers),
        "variant" | "object" => Some(DataType::Text),
        _ => None,
    }
}

/// What a call stands for. `name` is in lower case.
pub fn function(name: &str, arguments: &[&Expr]) -> Option<Expr> {
    let cast_kind = if name.starts_with("try_") { CastKind::TryCast } else { CastKind::Cast };
    let name = name.strip_prefix("try_").unwrap_or(name);
    Some(match (name, arguments) {
        ("to_number" | "to_decimal" | "to_numeric", [value, modifiers @ ..]) if modifiers.len() <= 2 => {
            let modifiers: Vec<String> = modifiers.iter().map(ToString::to_string).collect();
            cast_of_kind(cast_kind, copy(value), decimal(&modifiers)?)
        }
        ("to_double", [value]) => cast_of_kind(cast_kind, copy(value), DataType::Double(ExactNumberInfo::None)),
        ("to_boolean", [value]) => cast_of_kind(cast_kind, copy(value), DataType::Boolean),
        ("to_varchar" | "to_char" | "parse_json" | "to_variant", [value]) => cast(copy(value), DataType::Text),
        ("to_timestamp_ntz" | "to_timestamp_ltz" | "to_timestamp_tz", [value]) => {
            cast(copy(value), DataType::Timestamp(None, TimezoneInfo::None))
        }
        ("equal_null", [left, right]) => {
            Expr::Nested(Box::new(Expr::IsNotDistinctFrom(Box::new(copy(left)), Box::new(copy(right)))))
        }
        ("zeroifnull", [value]) => call("coalesce", vec![copy(value), number(0)]),
        // Snowflake counts the boundaries that lie between two times, and not the whole units.
        ("datediff", [unit, from, to]) => {
            let unit = unit_name(unit);
            call("timestampdiff", vec![text(&unit), start_of(&unit, from), start_of(&unit, to)])
        }
        ("uuid_string", []) => call("uuid", Vec::new()),
        _ => return None,
    })
}

/// A decimal type from its precision and its scale, of which the last or both may be missing.
fn decimal(modifiers: &[String]) -> Option<DataType> {
    let precision: u8 = modifiers.first().map_or(Ok(DEFAULT_PRECISION), |text| text.parse()).ok()?;
    let scale: u8 = modifiers.get(1).map_or(Ok(0), |text| text.parse()).ok()?;
    Some(DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into())))
}

fn start_of(unit: &str, time: &Expr) -> Expr {
    call("date_trunc", vec![text(unit), call("timestamp", vec![copy(time)])])
}
