//! `COUNT`, `SUM`, `AVG`, `MIN` and `MAX`, each as an expression over DataFusion's aggregates of those names.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::functions_aggregate::expr_fn::{avg, count, max, min, sum};
use datafusion::logical_expr::{Expr, SortExpr, lit, when};
use snapflight_core::{Error, Result};

use super::arithmetic::{divide, shown_digits};
use super::conversion::{Class, to_number, to_text, widened};
use super::decimals::Digits;
use super::exact_sum::exact_sum;
use super::keys::{group_key, ordered_row_key, packed_behind, row_key, text_key, unpacked};
use super::own_values::require_one_scale;
use crate::errors::from_datafusion;
use crate::functions::calls::{AggregateCall, CallContext};
use crate::types::{Kind, SqlType, Typed};

/// DataFusion gives a sum this many more digits than its values have.
const DIGITS_FOR_CARRY: u32 = 10;

pub fn is_aggregate(name: &str) -> bool {
    matches!(name, "count" | "sum" | "avg" | "min" | "max")
}

/// `COUNT(*)` has no arguments. The call's order is that of the rows, and decides between texts that are equal.
/// If `sums_exactly`, a sum of doubles is rounded only once, and so does not depend on the order of the rows.
pub fn aggregate(name: &str, call: AggregateCall, sums_exactly: bool, context: &CallContext) -> Result<Typed> {
    let AggregateCall { mut arguments, distinct, order_by } = call;
    if name == "count" && (distinct || arguments.len() <= 1) {
        return count_of(arguments, distinct, context);
    }
    let (Some(value), true) = (arguments.pop(), arguments.is_empty()) else {
        return Err(Error::invalid(format!("{name} takes one argument")));
    };
    let is_summed = matches!(name, "sum" | "avg");
    let value = if is_summed { to_number(value, context)? } else { value };
    match name {
        "sum" | "avg" if sums_exactly && !distinct && Class::of(&value) == Class::Double => {
            let total = Typed::new(exact_sum(value.expr.clone()), SqlType::double());
            let values = Typed::new(count(value.expr), SqlType::signed());
            if name == "sum" { Ok(total) } else { divide(total, values, context) }
        }
        "sum" => Ok(sum_of(value, distinct)),
        "avg" => average_of(value, distinct, context),
        "min" => extreme_of(value, min, order_by, context),
        _ => extreme_of(value, max, order_by.iter().map(SortExpr::reverse).collect(), context),
    }
}

fn with_distinct(mut aggregate: Expr, distinct: bool) -> Expr {
    if let Expr::AggregateFunction(call) = &mut aggregate {
        call.params.distinct = distinct;
    }
    aggregate
}

fn count_of(arguments: Vec<Typed>, distinct: bool, context: &CallContext) -> Result<Typed> {
    let key = |value: Typed| if distinct { group_key(value, context) } else { Ok(value.expr) };
    let mut keys = arguments.into_iter().map(key).collect::<Result<Vec<Expr>>>()?;
    let counted = match keys.iter().cloned().map(Expr::is_not_null).reduce(Expr::and) {
        None => lit(1_i64),
        Some(_) if keys.len() == 1 => keys.remove(0),
        Some(has_no_null) => when(has_no_null, row_key(keys)).end().map_err(from_datafusion)?,
    };
    Ok(Typed::new(with_distinct(count(counted), distinct), SqlType::signed()))
}

/// A sum of signed integers is an integer, or an error if it is too large for one.
fn sum_of(number: Typed, distinct: bool) -> Typed {
    if Class::of(&number) == Class::Double {
        return Typed::new(with_distinct(sum(number.expr), distinct), SqlType::double());
    }
    if *number.data_type() == DataType::Int32 {
        return Typed::new(with_distinct(sum(widened(number, SqlType::signed()).expr), distinct), SqlType::signed());
    }
    let is_signed_integer = number.data_type().is_signed_integer();
    let total = decimal_sum(number, distinct);
    if is_signed_integer { widened(total, SqlType::signed()) } else { total }
}

/// DataFusion's sums wrap around, so the values are first given a type with room for the carry.
fn decimal_sum(number: Typed, distinct: bool) -> Typed {
    let digits = Digits::of(&number);
    let kind = Kind::Decimal { scale: shown_digits(&number) };
    let is_wide = digits.total() + DIGITS_FOR_CARRY > u32::from(DECIMAL128_MAX_PRECISION);
    let decimal = |precision: u32| {
        let width = if is_wide { DataType::Decimal256 } else { DataType::Decimal128 };
        width(precision.clamp(1, DECIMAL256_MAX_PRECISION.into()) as u8, digits.after_point as i8)
    };
    let total = sum(widened(number, SqlType::of(decimal(digits.total()))).expr);
    Typed::new(with_distinct(total, distinct), SqlType { data_type: decimal(digits.total() + DIGITS_FOR_CARRY), kind })
}

fn average_of(number: Typed, distinct: bool, context: &CallContext) -> Result<Typed> {
    if Class::of(&number) == Class::Double {
        return Ok(Typed::new(with_distinct(avg(number.expr), distinct), SqlType::double()));
    }
    require_one_scale(&number)?;
    let values = Typed::new(with_distinct(count(number.expr.clone()), distinct), SqlType::signed());
    divide(decimal_sum(number, distinct), values, context)
}

/// The labels of an `ENUM` count as texts here, and not by their positions.
fn extreme_of(value: Typed, extreme: fn(Expr) -> Expr, ties: Vec<SortExpr>, context: &CallContext) -> Result<Typed> {
    match Class::of(&value) {
        Class::Json => Err(Error::invalid("MIN and MAX of JSON are not supported; cast it to a number or a text")),
        Class::Text => {
            let text = to_text(value, context)?;
            let Some(collation) = text.sql_type.collated().map(|collated| collated.collation) else { return Ok(text) };
            if collation.is_bytewise() {
                return Ok(Typed::new(extreme(text_key(text.expr, collation)?), text.sql_type));
            }
            let key = text_key(text.expr.clone(), collation)?.sort(true, true);
            let packed = packed_behind(ordered_row_key(&[vec![key], ties].concat()), text.expr);
            Ok(Typed::new(unpacked(extreme(packed)), text.sql_type))
        }
        _ => Ok(Typed::new(extreme(value.expr), value.sql_type)),
    }
}
