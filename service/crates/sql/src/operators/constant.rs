//! Makes constants, and computes the expressions that read no column, as MySQL treats those differently.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, TypeSignature, Volatility};
use datafusion::scalar::ScalarValue;
use snapflight_core::column_type::timestamp_type;
use snapflight_core::{Error, Instant, Result};

use crate::types::{Collated, Kind, SqlType, Typed};

/// MySQL reads a number with more digits than these as a double.
const MOST_DECIMAL_DIGITS: usize = 65;

static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);

pub fn literal(value: ScalarValue) -> Typed {
    let sql_type = SqlType::of(value.data_type());
    Typed::new(Expr::Literal(value, None), sql_type)
}

pub fn integer(value: i64) -> Typed {
    literal(ScalarValue::Int64(Some(value)))
}

pub fn text(value: String, collated: Collated) -> Typed {
    Typed::new(Expr::Literal(ScalarValue::Utf8(Some(value)), None), SqlType::text(collated))
}

pub fn null_of(sql_type: SqlType) -> Typed {
    let null = ScalarValue::try_new_null(&sql_type.data_type).unwrap_or(ScalarValue::Null);
    Typed::new(Expr::Literal(null, None), sql_type)
}

pub fn instant(at: Instant) -> Typed {
    let digits = if at.0 % 1_000_000 == 0 { 0 } else { 6 };
    let value = ScalarValue::TimestampMicrosecond(Some(at.0), Some("UTC".into()));
    let sql_type = SqlType { data_type: timestamp_type(), kind: Kind::DateTime { digits, is_instant: true } };
    Typed::new(Expr::Literal(value, None), sql_type)
}

/// A number as SQL spells it. One with a point is a decimal, and one with an exponent is a double.
pub fn number(spelled: &str) -> Result<Typed> {
    if let Some(exact) = exact_number(spelled) {
        return Ok(exact);
    }
    match spelled.parse::<f64>() {
        Ok(double) if double.is_finite() => Ok(literal(ScalarValue::Float64(Some(double)))),
        _ => Err(Error::invalid(format!("{spelled} is out of the range of numbers"))),
    }
}

/// The integer or the decimal that a text spells, if it is one and no more.
pub fn exact_number(spelled: &str) -> Option<Typed> {
    if let Ok(signed) = spelled.parse::<i64>() {
        return Some(integer(signed));
    }
    if let Ok(unsigned) = spelled.parse::<u64>() {
        return Some(literal(ScalarValue::UInt64(Some(unsigned))));
    }
    let unsigned = spelled.strip_prefix('-').unwrap_or(spelled);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = whole.len() + fraction.len();
    if !(1..=MOST_DECIMAL_DIGITS).contains(&digits)
        || !whole.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit())
    {
        return None;
    }
    let data_type = SqlType::decimal(digits as u8, fraction.len() as u8).data_type;
    ScalarValue::Utf8(Some(spelled.to_owned())).cast_to(&data_type).ok().map(literal)
}

pub fn as_literal(value: &Typed) -> Option<&ScalarValue> {
    if let Expr::Literal(literal, _) = &value.expr { Some(literal) } else { None }
}

pub fn as_text(value: &Typed) -> Option<&str> {
    as_literal(value)?.try_as_str()?
}

/// Replaces a call on constants by its value. A call that gives bytes stays, since only a literal such as `x'41'` may
/// also be taken for a text or a number.
pub fn folded(value: Typed) -> Typed {
    if matches!(value.expr, Expr::Literal(..)) || *value.kind() == Kind::Binary {
        return value;
    }
    match value_of(&value.expr) {
        Some(constant) => Typed::new(Expr::Literal(constant, None), value.sql_type),
        None => value,
    }
}

/// It is `None` also where the computation fails, so that the error comes only if a row needs the value.
pub fn value_of(expr: &Expr) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Cast(cast) => value_of(&cast.expr)?.cast_to(cast.field.data_type()).ok(),
        Expr::Negative(operand) => value_of(operand)?.arithmetic_negate().ok(),
        Expr::ScalarFunction(call) => {
            let signature = call.func.signature();
            // DataFusion converts the arguments of other functions later on, and they rely on that.
            let takes_any_type = matches!(signature.type_signature, TypeSignature::VariadicAny | TypeSignature::Any(_));
            let is_shallow = call.args.iter().all(|argument| !matches!(argument, Expr::Column(_)));
            if signature.volatility != Volatility::Immutable || !takes_any_type || !is_shallow {
                return None;
            }
            let values: Vec<ScalarValue> = call.args.iter().map(value_of).collect::<Option<_>>()?;
            let types: Vec<DataType> = values.iter().map(ScalarValue::data_type).collect();
            let field = |data_type: DataType| Arc::new(Field::new("", data_type, true));
            let result = call.func.invoke_with_args(ScalarFunctionArgs {
                return_field: field(call.func.return_type(&types).ok()?),
                arg_fields: types.into_iter().map(field).collect(),
                args: values.into_iter().map(ColumnarValue::Scalar).collect(),
                number_rows: 1,
                config_options: Arc::clone(&OPTIONS),
            });
            // A function gives an array for a value that is too large to be copied into each row.
            if let ColumnarValue::Scalar(value) = result.ok()? { Some(value) } else { None }
        }
        _ => None,
    }
}
