//! `IN` with a list of values or of rows, and `BETWEEN`.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator, lit, when};
use snapflight_core::{ErrorKind, Result};

use super::comparison::{Comparable, Question, comparable, compare, compare_rows, year_as_number};
use super::constant::{as_literal, as_text, exact_number, null_of};
use super::conversion::{Class, cast_with, to_double, to_text};
use super::kernel::checked;
use super::keys::{computed, row_key};
use crate::errors::from_datafusion;
use crate::functions::arguments::gives_way;
use crate::functions::calls::CallContext;
use crate::types::{Collated, Kind, SqlType, Typed};

/// A longer list of texts is tested through a hash table, and a scan no longer looks its texts up.
const MOST_TEXTS_TO_LOOK_UP: usize = 64;
/// A longer list of rows is tested through a hash table, if they are constants.
const FEW_ROWS: usize = 16;
/// The optimizer's time grows with the square of the number of rows that are tested one by one.
const MOST_ROWS_ONE_BY_ONE: usize = 200;

pub fn is_in(value: &Typed, mut items: Vec<Typed>, context: &CallContext) -> Result<Expr> {
    /// The items that are compared with the value in one type.
    struct List {
        value: Expr,
        items: Vec<Expr>,
    }
    let is_ambiguous = mixes_signs(value, &items);
    share_collation(value, &mut items, context)?;
    let is_long = items.len() > MOST_TEXTS_TO_LOOK_UP;
    let mut lists: Vec<List> = Vec::new();
    let mut has_null = false;
    for item in items {
        if *item.kind() == Kind::Null {
            has_null = true;
            continue;
        }
        let Comparable { left, right } = comparable(value.clone(), item, Question::Equality, context)?;
        let item = if is_long { computed(right) } else { right };
        match lists.iter_mut().find(|list| list.value == left) {
            Some(list) => list.items.push(item),
            None => lists.push(List { value: left, items: vec![item] }),
        }
    }
    let tests = lists.into_iter().map(|list| list.value.in_list(list.items, false));
    let is_among = any_of(tests.chain(has_null.then(unknown)).collect());
    let complaint = "a negative number and a BIGINT UNSIGNED above 2^63 meet in a list with columns; compare with =";
    Ok(match is_ambiguous {
        Some(is_ambiguous) => checked(is_among, is_ambiguous, complaint),
        None => is_among,
    })
}

/// In a list that is not all constants, MySQL takes a negative integer for equal to the unsigned one with the same
/// bits. Gives the test for the rows in which that may happen, if there can be any.
fn mixes_signs(value: &Typed, items: &[Typed]) -> Option<Expr> {
    if items.len() < 2 || items.iter().all(|item| as_literal(item).is_some()) {
        return None;
    }
    let any = |is_of_type: fn(&DataType) -> bool, test: fn(Expr) -> Expr| {
        let operands = items.iter().chain([value]).filter(|operand| is_of_type(operand.data_type()));
        let tests: Vec<Expr> = operands.map(|operand| test(operand.expr.clone())).collect();
        (!tests.is_empty()).then(|| any_of(tests))
    };
    let is_huge = any(|data_type| *data_type == DataType::UInt64, |number| number.gt(lit(i64::MAX.unsigned_abs())))?;
    Some(is_huge.and(any(DataType::is_signed_integer, |number| number.lt(lit(0)))?))
}

fn unknown() -> Expr {
    null_of(SqlType::boolean()).expr
}

/// One collation, which all of them decide, holds between a text and each of some others.
fn share_collation(value: &Typed, others: &mut [Typed], context: &CallContext) -> Result<()> {
    if !Class::of(value).is_string() {
        return Ok(());
    }
    let texts = others.iter().filter(|other| Class::of(other) == Class::Text).chain([value]);
    let types: Vec<&SqlType> = texts.map(|text| &text.sql_type).collect();
    let collated = Collated::of_all(types.iter().copied(), context.collation)?;
    if others.iter().chain([value]).any(|other| Class::of(other) == Class::Binary && !gives_way(other, collated)) {
        for other in others.iter_mut().filter(|other| Class::of(other) == Class::Text) {
            *other = cast_with("cast_binary", other.clone(), &[], context)?;
        }
        return Ok(());
    }
    let collation = Collated::for_comparison(types, context.collation)?;
    for other in others.iter_mut().filter(|other| Class::of(other) == Class::Text) {
        other.sql_type.kind = Kind::Text(Collated::explicit(collation));
    }
    Ok(())
}

/// The tree is balanced, so that a long list does not make it deep.
fn any_of(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() <= 1 {
        return conditions.pop().unwrap_or_else(|| lit(false));
    }
    let second_half = conditions.split_off(conditions.len() / 2);
    any_of(conditions).or(any_of(second_half))
}

pub fn is_row_in(row: &[Typed], rows: &[Vec<Typed>], context: &CallContext) -> Result<Expr> {
    let hashed = if rows.len() > FEW_ROWS { is_row_among_constants(row, rows, context)? } else { None };
    let is_hashed = hashed.is_some();
    let mut condition = match hashed {
        Some(condition) => condition,
        None if rows.len() > MOST_ROWS_ONE_BY_ONE => {
            return Err(ErrorKind::TooLarge.error(format!(
                "a list of more than {MOST_ROWS_ONE_BY_ONE} rows may hold only constants of the columns' types, and no NULL"
            )));
        }
        None => {
            let equalities = rows.iter().map(|other| compare_rows(row.to_vec(), Operator::Eq, other.clone(), context));
            any_of(equalities.collect::<Result<_>>()?)
        }
    };
    // Each value must then be one of those in its place, which a scan can look up.
    for (index, value) in row.iter().enumerate().filter(|(_, value)| is_hashed || matches!(value.expr, Expr::Column(_)))
    {
        condition = is_in(value, rows.iter().map(|other| other[index].clone()).collect(), context)?.and(condition);
    }
    Ok(condition)
}

/// For a row that holds a null, it leaves the outcome to the tests of the single values.
fn is_row_among_constants(row: &[Typed], rows: &[Vec<Typed>], context: &CallContext) -> Result<Option<Expr>> {
    let mut values: Vec<Expr> = Vec::new();
    let mut keys = Vec::new();
    for other in rows {
        if other.len() != row.len()
            || other.iter().any(|value| as_literal(value).is_none_or(|constant| constant.is_null()))
        {
            return Ok(None);
        }
        let mut constants = Vec::new();
        for (index, (value, constant)) in row.iter().zip(other).enumerate() {
            let Comparable { left, right } = comparable(value.clone(), constant.clone(), Question::Equality, context)?;
            match values.get(index) {
                Some(known) if *known != left => return Ok(None),
                Some(_) => {}
                None => values.push(left),
            }
            constants.push(right);
        }
        keys.push(computed(row_key(constants)));
    }
    let has_null = any_of(values.iter().cloned().map(Expr::is_null).collect());
    // With three values or more, each of the others may be in the list and yet not in one row of it.
    let complaint =
        "a row of three or more values with a NULL cannot be looked for in a long list; test it for NULL first";
    let if_null = if row.len() > 2 { checked(unknown(), has_null.clone(), complaint) } else { unknown() };
    when(has_null, if_null).otherwise(row_key(values).in_list(keys, false)).map(Some).map_err(from_datafusion)
}

/// One type serves for both ends, so a text is compared as a number if any of the three is one.
pub fn is_between(value: Typed, low: Typed, high: Typed, context: &CallContext) -> Result<Expr> {
    let classes = [&value, &low, &high].map(Class::of);
    let has_number = classes.iter().any(|class| class.is_number());
    let as_numbers = has_number && !classes.iter().any(|class| class.is_temporal());
    let prepared = |operand: Typed| match Class::of(&operand) {
        Class::Text if as_numbers && let Some(number) = as_text(&operand).and_then(exact_number) => Ok(number),
        Class::Text | Class::Json if as_numbers => to_double(operand, context),
        Class::Json => to_text(operand, context),
        _ => Ok(operand),
    };
    let value = prepared(value)?;
    // Two digits stand for a year only where they are compared with a value that is one.
    let mut ends = [prepared(low)?, prepared(high)?].map(year_as_number);
    share_collation(&value, &mut ends, context)?;
    let [low, high] = ends;
    Ok(compare(value.clone(), Operator::GtEq, low, context)?.and(compare(value, Operator::LtEq, high, context)?))
}
