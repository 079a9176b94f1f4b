//! Expressions that give one of several values, which must first have one type: `CASE`, `COALESCE` and their kin.

use arrow::datatypes::DataType;
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use datafusion::logical_expr::{Expr, Operator};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::{Error, Result};

use super::arithmetic::shown_digits;
use super::comparison::compare;
use super::constant::null_of;
use super::conversion::{
    Class, bounded, bytes_to_text, cast_with, to_binary, to_double, to_text, to_wall_clock, widened,
};
use super::decimals::Digits;
use super::own_values::{Choosing, case_of, of_choice};
use crate::functions::arguments::gives_way;
use crate::functions::calls::CallContext;
use crate::types::{Collated, Kind, SqlType, Typed};

/// Values that have been given one type.
pub struct Unified {
    pub values: Vec<Expr>,
    pub sql_type: SqlType,
}

pub fn unify(values: Vec<Typed>, context: &CallContext) -> Result<Unified> {
    let sql_type = common_type(&values, context)?;
    let values = values.into_iter().map(|value| convert(value, &sql_type, context)).collect::<Result<_>>()?;
    Ok(Unified { values, sql_type })
}

/// `results` has a value for each condition, and may have one more for the rows that meet none.
pub fn first_that_holds(conditions: Vec<Expr>, results: Vec<Typed>, context: &CallContext) -> Result<Typed> {
    choose(conditions, results, Choosing::PassesOn, context)
}

fn choose(conditions: Vec<Expr>, results: Vec<Typed>, choosing: Choosing, context: &CallContext) -> Result<Typed> {
    let results: Vec<Typed> = results.into_iter().map(|result| bounded(result, context)).collect::<Result<_>>()?;
    let sql_type = common_type(&results, context)?;
    let own_values = of_choice(&conditions, &results, &sql_type, choosing);
    let values = results.into_iter().map(|value| convert(value, &sql_type, context)).collect::<Result<_>>()?;
    Ok(Typed::new(case_of(conditions, values), sql_type).with_own_values(own_values))
}

pub fn coalesce(values: Vec<Typed>, context: &CallContext) -> Result<Typed> {
    let all_but_last = &values[..values.len().saturating_sub(1)];
    let conditions = all_but_last.iter().map(|value| value.expr.clone().is_not_null()).collect();
    choose(conditions, values, Choosing::Converts, context)
}

pub fn null_if(value: Typed, unwanted: Typed, context: &CallContext) -> Result<Typed> {
    let is_unwanted = compare(value.clone(), Operator::Eq, unwanted, context)?;
    // MySQL gives a YEAR back as its text.
    let value = if *value.kind() == Kind::Year { to_text(value, context)? } else { value };
    first_that_holds(vec![is_unwanted], vec![null_of(SqlType::of(DataType::Null)), value], context)
}

fn common_type(values: &[Typed], context: &CallContext) -> Result<SqlType> {
    let typed: Vec<&Typed> = values.iter().filter(|value| Class::of(value) != Class::Null).collect();
    let Some(first) = typed.first() else { return Ok(SqlType::of(DataType::Null)) };
    let all = |test: fn(Class) -> bool| typed.iter().all(|value| test(Class::of(value)));
    let any = |class: Class| typed.iter().any(|value| Class::of(value) == class);
    let has_labels = matches!(first.kind(), Kind::Enum(_) | Kind::Set(_));
    if !has_labels && typed.iter().all(|value| value.sql_type == first.sql_type) {
        return Ok(first.sql_type.clone());
    }
    if any(Class::Other) {
        let types: Vec<DataType> = typed.iter().map(|value| value.data_type().clone()).collect();
        let common = type_union_resolution(&types).map(SqlType::of);
        return common.ok_or_else(|| Error::invalid(format!("values of the types {types:?} cannot be mixed")));
    }
    if all(Class::is_exact) {
        return Ok(exact_type(&typed));
    }
    if all(Class::is_number) {
        return Ok(SqlType::double());
    }
    if all(Class::is_temporal) {
        return Ok(temporal_type(&typed));
    }
    let collated = Collated::of_all(typed.iter().map(|value| &value.sql_type), context.collation)?;
    if typed.iter().any(|value| matches!(value.kind(), Kind::Binary | Kind::Bits) && !gives_way(value, collated)) {
        return Ok(SqlType::binary());
    }
    Ok(SqlType::text(collated))
}

fn exact_type(numbers: &[&Typed]) -> SqlType {
    let is_unsigned = |number: &&Typed| matches!(number.kind(), Kind::Integer { unsigned: true } | Kind::Bits);
    let unsigned = numbers.iter().all(is_unsigned);
    let needs_64_bits = numbers.iter().any(|number| *number.data_type() == DataType::UInt64);
    if numbers.iter().all(|number| Class::of(number) == Class::Integer) && (unsigned || !needs_64_bits) {
        let data_type = if needs_64_bits { DataType::UInt64 } else { DataType::Int64 };
        return SqlType { data_type, kind: Kind::Integer { unsigned } };
    }
    let digits = numbers.iter().map(|number| Digits::of(number)).fold(Digits::default(), Digits::covering);
    let scale = numbers.iter().map(|number| shown_digits(number)).max().unwrap_or(0);
    SqlType { data_type: digits.data_type(), kind: Kind::Decimal { scale } }
}

fn temporal_type(times: &[&Typed]) -> SqlType {
    let digits_of = |time: &&Typed| match time.kind() {
        Kind::DateTime { digits, .. } | Kind::Time { digits } => *digits,
        _ => 0,
    };
    let digits = times.iter().map(digits_of).max().unwrap_or(0);
    if times.iter().all(|time| Class::of(time) == Class::Time) {
        return SqlType::time(digits);
    }
    let is_instant = times.iter().all(|time| matches!(time.kind(), Kind::DateTime { is_instant: true, .. }));
    SqlType { data_type: timestamp_type(), kind: Kind::DateTime { digits, is_instant } }
}

/// Converts a value to a type that [`unify`] has chosen for it and others.
pub fn convert(value: Typed, sql_type: &SqlType, context: &CallContext) -> Result<Expr> {
    let converted = match (&sql_type.kind, Class::of(&value)) {
        (_, Class::Null) => null_of(sql_type.clone()),
        (Kind::Double, _) => to_double(value, context)?,
        (Kind::Text(_), Class::Binary) => bytes_to_text(value, context)?,
        (Kind::Text(_), _) => to_text(value, context)?,
        (Kind::Binary, _) => to_binary(value, context)?,
        (Kind::DateTime { is_instant: false, .. }, Class::DateTime) => to_wall_clock(value, context),
        (Kind::DateTime { .. }, Class::Date | Class::Time) => cast_with("cast_datetime", value, &[6], context)?,
        _ => value,
    };
    Ok(bounded(widened(converted, sql_type.clone()), context)?.expr)
}
