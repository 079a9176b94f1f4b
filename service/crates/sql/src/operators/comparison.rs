//! Comparisons: the type in which MySQL compares two values, and the operators that are built on that.
//!
//! Where one side is a constant, it is the one that is converted, so that a scan still sees a bare column.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit, when};
use datafusion::scalar::ScalarValue;
use snapflight_core::column_type::timestamp_type;
use snapflight_core::error::quoted;
use snapflight_core::{Error, Instant, Result};

use super::constant::{self, as_literal, as_text, exact_number, integer, null_of, value_of};
use super::conversion::{
    Class, bytes_to_text, cast_with, label_number, to_binary, to_double, to_instant, to_number, to_text, to_wall_clock,
    widened,
};
use super::decimals::Digits;
use super::keys::{require_known, row_key, text_key};
use crate::errors::from_datafusion;
use crate::functions::arguments::gives_way;
use crate::functions::calls::CallContext;
use crate::functions::values::time_input::full_year;
use crate::types::{Collated, Kind, SqlType, Typed};

/// What a comparison asks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Question {
    Equality,
    Order,
}

/// Two expressions of one type, which DataFusion compares as MySQL does the values that they were made from.
pub struct Comparable {
    pub left: Expr,
    pub right: Expr,
}

impl Comparable {
    fn of(left: Typed, right: Typed) -> Self {
        Self { left: left.expr, right: right.expr }
    }

    fn swapped(self) -> Self {
        Self { left: self.right, right: self.left }
    }
}

pub fn compare(left: Typed, operator: Operator, right: Typed, context: &CallContext) -> Result<Expr> {
    let is_order = matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    let question = if is_order { Question::Order } else { Question::Equality };
    if operator == Operator::IsNotDistinctFrom {
        match (left.kind(), right.kind()) {
            (_, Kind::Null) => return Ok(left.expr.is_null()),
            (Kind::Null, _) => return Ok(right.expr.is_null()),
            _ => {}
        }
    }
    let has_foreign_type = [&left, &right].iter().any(|operand| Class::of(operand) == Class::Other);
    let Comparable { left, right } = comparable(left, right, question, context)?;
    if operator == Operator::IsNotDistinctFrom && !has_foreign_type {
        // DataFusion would make a join on this treat the nulls of its other keys as equal too.
        return Ok(row_key([left]).eq(row_key([right])));
    }
    Ok(binary_expr(left, operator, right))
}

/// Compares rows of the same length. The first pair that differs decides an order.
pub fn compare_rows(left: Vec<Typed>, operator: Operator, right: Vec<Typed>, context: &CallContext) -> Result<Expr> {
    if left.len() != right.len() {
        return Err(Error::invalid(format!("a row of {} values is compared with one of {}", left.len(), right.len())));
    }
    // Within a row, two digits do not stand for a year.
    let is_of_rows = left.len() > 1;
    let plain = |value: Typed| if is_of_rows { year_as_number(value) } else { value };
    let mut pairs = left.into_iter().map(plain).zip(right.into_iter().map(plain)).rev();
    let Some((left, right)) = pairs.next() else { return Ok(lit(true)) };
    let mut rest = compare(left, operator, right, context)?;
    for (left, right) in pairs {
        let strict = match operator {
            Operator::Lt | Operator::LtEq => Operator::Lt,
            Operator::Gt | Operator::GtEq => Operator::Gt,
            other => other,
        };
        let first = compare(left.clone(), strict, right.clone(), context)?;
        rest = match strict {
            Operator::Lt | Operator::Gt => first.or(compare(left, Operator::Eq, right, context)?.and(rest)),
            Operator::NotEq => first.or(rest),
            _ => first.and(rest),
        };
    }
    Ok(rest)
}

pub fn year_as_number(mut value: Typed) -> Typed {
    if *value.kind() == Kind::Year {
        value.sql_type.kind = Kind::Integer { unsigned: true };
    }
    value
}

/// The test of one `WHEN` of `CASE value`, which takes JSON for a text or a number.
pub fn is_case(value: Typed, candidate: Typed, context: &CallContext) -> Result<Expr> {
    let as_numbers = Class::of(&value).is_number() || Class::of(&candidate).is_number();
    let prepared = |operand: Typed| match Class::of(&operand) {
        Class::Json if as_numbers => to_double(operand, context),
        Class::Json => to_text(operand, context),
        _ => Ok(operand),
    };
    compare(prepared(value)?, Operator::Eq, prepared(candidate)?, context)
}

pub fn comparable(left: Typed, right: Typed, question: Question, context: &CallContext) -> Result<Comparable> {
    let (left_class, right_class) = (Class::of(&left), Class::of(&right));
    match (left_class, right_class) {
        (Class::Null, _) | (_, Class::Null) => {
            Ok(Comparable::of(null_of(SqlType::signed()), null_of(SqlType::signed())))
        }
        (Class::Other, _) | (_, Class::Other) => Ok(Comparable::of(left, right)),
        (Class::Json, _) | (_, Class::Json) => {
            if is_constant_beside_wide_integer(&left, &right) || is_constant_beside_wide_integer(&right, &left) {
                return Err(Error::invalid(
                    "a JSON constant is compared with an integer column; cast one to the other",
                ));
            }
            // MySQL stores a constant before it compares it.
            let key = |value: Typed| {
                let value = if as_literal(&value).is_some() { Typed::new(value.expr, value.sql_type) } else { value };
                cast_with("json_sort_key", value, &[], context)
            };
            Ok(Comparable::of(key(left)?, key(right)?))
        }
        _ if left_class.is_string() && right_class.is_string() => strings(left, right, question, context),
        _ if left_class.has_date() => with_date(left, right, context),
        _ if right_class.has_date() => with_date(right, left, context).map(Comparable::swapped),
        (Class::Time, _) => with_time(left, right, context),
        (_, Class::Time) => with_time(right, left, context).map(Comparable::swapped),
        _ if as_literal(&left).is_some() && as_literal(&right).is_none() => {
            numbers(right, left, context).map(Comparable::swapped)
        }
        _ => numbers(left, right, context),
    }
}

/// MySQL turns a constant into an integer beside a `BIGINT` or a `YEAR` column, whatever a document holds.
fn is_constant_beside_wide_integer(constant: &Typed, column: &Typed) -> bool {
    let is_wide = matches!(column.data_type(), DataType::Int64 | DataType::UInt64) || *column.kind() == Kind::Year;
    let is_column = matches!(column.expr, Expr::Column(_) | Expr::OuterReferenceColumn(..));
    is_wide && is_column && as_literal(constant).is_some()
}

/// Bytes such as `x'41'` take the collation of a column that they are compared with, unless `BINARY` made them.
pub fn beside_text(value: Typed, other: &Typed, context: &CallContext) -> Result<Typed> {
    let is_text = Class::of(&value) == Class::Binary
        && Class::of(other) == Class::Text
        && other.sql_type.collated().is_some_and(|collated| gives_way(&value, collated));
    if !is_text {
        return Ok(value);
    }
    match value_of(&value.expr) {
        // No text is equal to such a constant.
        Some(ScalarValue::Binary(Some(bytes))) if str::from_utf8(&bytes).is_err() => Ok(value),
        _ => bytes_to_text(value, context),
    }
}

fn strings(left: Typed, right: Typed, question: Question, context: &CallContext) -> Result<Comparable> {
    let left = beside_text(left, &right, context)?;
    let right = beside_text(right, &left, context)?;
    match (Class::of(&left), Class::of(&right)) {
        (Class::Text, Class::Binary) if let Some(text) = bytes_as_text(&right) => {
            return Ok(Comparable { left: left.expr, right: text });
        }
        (Class::Binary, _) | (_, Class::Binary) => {
            return Ok(Comparable::of(to_binary(left, context)?, to_binary(right, context)?));
        }
        _ => {}
    }
    let collation = Collated::for_comparison([&left.sql_type, &right.sql_type], context.collation)?;
    if let (Kind::Enum(labels), Some(text)) = (left.kind(), as_text(&right))
        && question == Question::Equality
        && collation == labels.collation
    {
        // The one label that can be equal is looked for by its bytes, which an index can do.
        let mut names = labels.names.iter().map(String::as_str);
        let label = match names.clone().find(|label| *label == text) {
            Some(label) => label,
            None => {
                require_known(collation)?;
                names.find(|label| collation.compare(label, text).is_eq()).unwrap_or(text)
            }
        };
        return Ok(Comparable { right: lit(label), left: left.expr });
    }
    Ok(Comparable { left: text_key(left.expr, collation)?, right: text_key(right.expr, collation)? })
}

/// Constant bytes as a text, if they are one. DataFusion compares texts by their bytes.
fn bytes_as_text(bytes: &Typed) -> Option<Expr> {
    let ScalarValue::Binary(Some(bytes)) = value_of(&bytes.expr)? else { return None };
    String::from_utf8(bytes).ok().map(lit)
}

fn with_date(date: Typed, other: Typed, context: &CallContext) -> Result<Comparable> {
    if Class::of(&date) == Class::Date && Class::of(&other) == Class::Date {
        return Ok(Comparable::of(date, other));
    }
    let other = match Class::of(&other) {
        Class::DateTime => other,
        Class::Text if let Some(text) = as_text(&other) => parse_time(text, &other, context)?,
        Class::Text | Class::Binary => time_or_zero(other, context)?,
        Class::Date | Class::Time => to_datetime(other, context)?,
        _ => {
            let as_time = as_literal(&other).map(|_| to_datetime(other.clone(), context)).transpose()?;
            match as_time.filter(|time| as_literal(time).is_some_and(|time| !time.is_null())) {
                Some(time) => time,
                None => return numbers(date, other, context),
            }
        }
    };
    if Class::of(&date) == Class::Date {
        let other = to_wall_clock(other, context);
        if let Some(day) = as_literal(&other).and_then(|time| without_loss(time, &DataType::Date32)) {
            return Ok(Comparable { left: date.expr, right: lit(day) });
        }
        return Ok(Comparable::of(to_datetime(date, context)?, in_micros(other)));
    }
    let is_instant = |time: &Typed| matches!(time.kind(), Kind::DateTime { is_instant: true, .. });
    let suits_instants = |time: &Typed| is_instant(time) || as_literal(time).is_some();
    let shift = if suits_instants(&date) && suits_instants(&other) { to_instant } else { to_wall_clock };
    Ok(Comparable::of(in_micros(shift(date, context)), in_micros(shift(other, context))))
}

fn to_datetime(value: Typed, context: &CallContext) -> Result<Typed> {
    cast_with("cast_datetime", value, &[6], context)
}

fn in_micros(time: Typed) -> Typed {
    let sql_type = SqlType { data_type: timestamp_type(), kind: time.kind().clone() };
    widened(time, sql_type)
}

/// A text may be spelled as MySQL spells times, or as requests spell instants.
fn parse_time(text: &str, constant: &Typed, context: &CallContext) -> Result<Typed> {
    let time = to_datetime(constant.clone(), context)?;
    if as_literal(&time).is_some_and(|time| !time.is_null()) && !text.contains(['Z', '+']) {
        return Ok(time);
    }
    match Instant::parse_value(text, &context.zone) {
        Ok(instant) => Ok(constant::instant(instant)),
        Err(_) => Err(Error::invalid(format!("{} is compared with a date, and is none", quoted(text)))),
    }
}

/// In a column, a text that is no time counts as the zero date, which is before every other.
fn time_or_zero(text: Typed, context: &CallContext) -> Result<Typed> {
    const BEFORE_YEAR_ZERO: Instant = Instant(-62_200_000_000_000_000);
    let time = to_datetime(text.clone(), context)?;
    let zero = constant::instant(BEFORE_YEAR_ZERO).expr;
    let is_no_time = text.expr.is_not_null().and(time.expr.clone().is_null());
    Ok(Typed::new(when(is_no_time, zero).otherwise(time.expr).map_err(from_datafusion)?, time.sql_type))
}

fn with_time(time: Typed, other: Typed, context: &CallContext) -> Result<Comparable> {
    if Class::of(&other) == Class::Time {
        return Ok(Comparable::of(time, other));
    }
    // MySQL takes a constant for a time only beside a column. A computed time it compares as its text or its number.
    if as_literal(&other).is_some() && matches!(time.expr, Expr::Column(_) | Expr::OuterReferenceColumn(..)) {
        let as_time = cast_with("cast_time", other.clone(), &[6], context)?;
        if as_literal(&as_time).is_some_and(|time| !time.is_null()) {
            return Ok(Comparable::of(time, as_time));
        }
    }
    if Class::of(&other).is_string() {
        return strings(to_text(time, context)?, other, Question::Order, context);
    }
    numbers(time, other, context)
}

/// If only one of the two is a constant, it is `right`.
fn numbers(left: Typed, right: Typed, context: &CallContext) -> Result<Comparable> {
    if left.kind() == &Kind::Boolean && right.kind() == &Kind::Boolean {
        return Ok(Comparable::of(left, right));
    }
    let spelled = as_text(&right).filter(|_| Class::of(&left).is_exact() && as_literal(&left).is_none());
    let mut right = to_number(label_number(spelled.and_then(exact_number).unwrap_or(right)), context)?;
    if (left.kind(), Class::of(&right)) == (&Kind::Year, Class::Integer)
        && let Some(Ok(ScalarValue::Int64(Some(year @ 1..=99)))) =
            as_literal(&right).map(|constant| constant.cast_to(&DataType::Int64))
    {
        right = integer(full_year(year));
    }
    if left.kind() == &Kind::Year && Class::of(&right) != Class::Integer && may_be_short_year(&right) {
        return Err(Error::invalid("a YEAR is compared with a fraction below 100; write the year in full"));
    }
    let left = to_number(label_number(left), context)?;
    if !Class::of(&left).is_exact() || !Class::of(&right).is_exact() {
        return Ok(Comparable::of(to_double(left, context)?, to_double(right, context)?));
    }
    if let Some(constant) = as_literal(&right).and_then(|constant| without_loss(constant, left.data_type())) {
        return Ok(Comparable { left: left.expr, right: lit(constant) });
    }
    let common = match (left.data_type(), right.data_type()) {
        (left, right) if left == right => left.clone(),
        (left, right) if left.is_signed_integer() && right.is_signed_integer() => DataType::Int64,
        _ => Digits::of(&left).covering(Digits::of(&right)).data_type(),
    };
    Ok(Comparable::of(widened(left, SqlType::of(common.clone())), widened(right, SqlType::of(common))))
}

/// MySQL rounds such a constant, and takes it for the last two digits of a year.
fn may_be_short_year(number: &Typed) -> bool {
    let value = as_literal(number).and_then(|constant| constant.cast_to(&DataType::Float64).ok());
    matches!(value, Some(ScalarValue::Float64(Some(value))) if value > 0.0 && value < 100.0)
}

/// A constant in another type, if it is the same value there.
fn without_loss(constant: &ScalarValue, data_type: &DataType) -> Option<ScalarValue> {
    if constant.data_type() == *data_type {
        return Some(constant.clone());
    }
    let converted = constant.cast_to(data_type).ok()?;
    (converted.cast_to(&constant.data_type()).ok()? == *constant).then_some(converted)
}
