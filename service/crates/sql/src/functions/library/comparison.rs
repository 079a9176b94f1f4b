//! MySQL's functions that compare their arguments, or look for one in another.

use std::cmp::Ordering;

use snapflight_core::{Error, Result};

use super::text::{byte_offset, count_characters};
use crate::functions::arguments::{Arguments, Operands, operand_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{Outcome, invalid, optional};
use crate::functions::values::value::Value;
use crate::types::{Dialect, Kind, SqlType};

const ALL: Operands = Operands::From(0);

pub const FUNCTIONS: &[Definition] = &[
    define("greatest(value, ...)", common_type, |call| extreme(call, Ordering::is_ge)).on(ALL),
    define("least(value, ...)", common_type, |call| extreme(call, Ordering::is_lt)).on(ALL),
    define("strcmp(left, right)", small_integer, strcmp).on(ALL),
    define("field(value, first, ...)", small_integer, field).on(Operands::One(0)).taking_nulls(),
    define("interval(number, bound, ...)", small_integer, interval).taking_nulls(),
    define("find_in_set(text, list)", small_integer, find_in_set).on(ALL),
    define("locate(part, text[, start])", small_integer, |call| locate(call, 0, 1)).on(Operands::One(1)),
    define("instr(text, part)", small_integer, |call| locate(call, 1, 0)).on(Operands::One(0)),
];

fn is_integer(kind: &Kind) -> bool {
    matches!(kind, Kind::Boolean | Kind::Integer { .. } | Kind::Year | Kind::Bits)
}

fn is_exact(kind: &Kind) -> bool {
    is_integer(kind) || matches!(kind, Kind::Decimal { .. })
}

fn is_number(kind: &Kind) -> bool {
    is_exact(kind) || matches!(kind, Kind::Float | Kind::Double)
}

/// The type in which `GREATEST` and `LEAST` compare their arguments, and give one of them.
pub fn common_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    let indexes = || (0..arguments.all.len()).filter(|index| *arguments.kind(*index) != Kind::Null);
    let all = |test: fn(&Kind) -> bool| indexes().all(|index| test(arguments.kind(index)));
    let any = |test: fn(&Kind) -> bool| indexes().any(|index| test(arguments.kind(index)));
    let is_snowflake = arguments.dialect == Dialect::Snowflake;

    if any(|kind| matches!(kind, Kind::Date | Kind::DateTime { .. })) {
        if any(|kind| is_number(kind) || matches!(kind, Kind::Time { .. } | Kind::Json | Kind::Binary)) {
            return Err(Error::invalid("a date can only be compared with dates and texts; cast the others"));
        }
        let digits = indexes().filter(|index| matches!(arguments.kind(*index), Kind::DateTime { .. }));
        return Ok(digits.map(|index| arguments.digits(index)).max().map_or_else(SqlType::date, SqlType::datetime));
    }
    if is_snowflake && all(|kind| *kind == Kind::Boolean) {
        return Ok(SqlType::boolean());
    }
    if all(|kind| is_integer(kind) && !matches!(kind, Kind::Integer { unsigned: true } | Kind::Bits)) {
        return Ok(SqlType::signed());
    }
    if all(|kind| matches!(kind, Kind::Integer { unsigned: true } | Kind::Bits)) {
        return Ok(SqlType::unsigned());
    }
    if all(is_integer) && arguments.all.iter().all(|argument| !argument.data_type().is_unsigned_integer()) {
        return Ok(SqlType::signed());
    }
    if all(is_exact) {
        let scale_of = |index| if let Kind::Decimal { scale } = arguments.kind(index) { *scale } else { 0 };
        let scale = indexes().map(scale_of).max().unwrap_or(0);
        let whole_digits = indexes().map(|index| arguments.whole_digits(index)).max().unwrap_or(0);
        return Ok(SqlType::decimal(whole_digits.saturating_add(scale), scale));
    }
    if all(|kind| *kind == Kind::Float) {
        return Ok(SqlType::of(arrow::datatypes::DataType::Float32));
    }
    if all(is_number) || (is_snowflake && any(is_number)) {
        return Ok(SqlType::double());
    }
    if all(|kind| matches!(kind, Kind::Time { .. })) {
        return Ok(SqlType::time(indexes().map(|index| arguments.digits(index)).max().unwrap_or(0)));
    }
    if any(|kind| matches!(kind, Kind::Json | Kind::Other)) {
        return Err(Error::invalid("it does not compare JSON values or intervals; cast them"));
    }
    operand_text(arguments)
}

/// The argument that is left when each takes the place of the one before if `wins` holds. Nulls are passed over.
pub fn extreme<'a>(call: &Call<'a>, wins: fn(Ordering) -> bool) -> Outcome<Value<'a>> {
    let mut best = Value::Null;
    for index in (0..call.count()).filter(|index| !call.values[*index].is_null()) {
        let candidate = match call.result_kind() {
            Kind::Date | Kind::DateTime { .. } => match optional(call.datetime(index))? {
                Some(time) => Value::datetime(time),
                None => return invalid(format!("argument {} is not a date", index + 1)),
            },
            Kind::Time { .. } => Value::time(call.time(index)?),
            Kind::Float | Kind::Double => Value::Double(call.double(index)?),
            Kind::Boolean | Kind::Integer { .. } | Kind::Decimal { .. } => Value::Decimal(call.decimal(index)?),
            _ => Value::Text(call.text(index)?),
        };
        let order = match (&candidate, &best) {
            (Value::DateTime { time: new, .. }, Value::DateTime { time: old, .. }) => Some(new.cmp(old)),
            (Value::Time { micros: new, .. }, Value::Time { micros: old, .. }) => Some(new.cmp(old)),
            (Value::Double(new), Value::Double(old)) => Some(new.total_cmp(old)),
            (Value::Decimal(new), Value::Decimal(old)) => Some(new.cmp(old)),
            (Value::Text(new), Value::Text(old)) => Some(call.compare(new, old)),
            _ => None,
        };
        if order.is_none_or(wins) {
            best = candidate;
        }
    }
    Ok(best)
}

fn strcmp<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(call.compare(&call.text(0)?, &call.text(1)?) as i8))
}

/// Texts are compared as texts, and exact numbers exactly. Any mixture is compared as doubles.
fn field<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let all = |test: fn(&Kind) -> bool| {
        call.site.argument_types.iter().all(|sql_type| sql_type.kind == Kind::Null || test(&sql_type.kind))
    };
    let are_texts = all(|kind| !is_number(kind));
    let are_exact = all(is_exact);
    let is_equal = |index| {
        Ok(match () {
            () if are_texts => call.compare(&call.text(0)?, &call.text(index)?).is_eq(),
            () if are_exact => call.decimal(0)? == call.decimal(index)?,
            () => call.double(0)? == call.double(index)?,
        })
    };
    for index in 1..call.count() {
        if optional(is_equal(index))? == Some(true) {
            return Ok(Value::count(index));
        }
    }
    Ok(Value::count(0))
}

/// How many bounds come before the first that is greater than the number.
fn interval<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let Some(number) = optional(call.decimal(0))? else { return Ok(Value::integer(-1)) };
    let is_passed = |bound: &&Value<'_>| bound.is_null() || bound.to_decimal() <= number;
    Ok(Value::count(call.values[1..].iter().take_while(is_passed).count()))
}

/// In a `SET` column, the position is that of the label in the column's definition.
fn find_in_set<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let wanted = call.text(0)?;
    let list = call.text(1)?;
    let mut items = list.split(',').filter(|_| !list.is_empty());
    let index = match &call.site.argument_types[1].kind {
        Kind::Set(labels) => {
            let label = items.find(|label| call.compare(label, &wanted).is_eq());
            labels.names.iter().position(|name| Some(name.as_str()) == label)
        }
        _ => items.position(|item| is_same_text(call, item, &wanted)),
    };
    Ok(Value::count(index.map_or(0, |index| index + 1)))
}

/// Whether two texts are equal in the collation, with any spaces at their ends counted.
fn is_same_text(call: &Call<'_>, left: &str, right: &str) -> bool {
    let trailing_spaces = |text: &str| text.len() - text.trim_end_matches(' ').len();
    trailing_spaces(left) == trailing_spaces(right) && call.compare(left, right).is_eq()
}

/// MySQL compares the part with each stretch that has as many bytes. So `e` is found in `E`, and not in `é`.
fn locate<'a>(call: &Call<'a>, part_index: usize, text_index: usize) -> Outcome<Value<'a>> {
    let part = call.text(part_index)?;
    let text = call.text(text_index)?;
    let start = call.integer_or(2, 1)?;
    if start < 1 || start > count_characters(&text) + 1 {
        return Ok(Value::count(0));
    }
    let rest = &text[byte_offset(&text, start - 1)..];
    if part.is_empty() && !call.site.is_binary && call.site.dialect == Dialect::MySql {
        // Here alone MySQL counts bytes.
        return Ok(Value::count(text.len() - rest.len() + 1));
    }
    let offset = if part.is_empty() || call.site.is_binary || call.site.collation.weighs_bytes() {
        rest.find(&*part)
    } else {
        // The Unicode collations pass over a character that the stretch cuts in two.
        let drops_cut_character = !call.site.collation.name().contains("general");
        let is_at = |offset: &usize| {
            let end = offset + part.len();
            let end = if drops_cut_character && end < rest.len() { rest.floor_char_boundary(end) } else { end };
            rest.get(*offset..end).is_some_and(|stretch| is_same_text(call, stretch, &part))
        };
        (0..rest.len()).find(is_at)
    };
    Ok(Value::integer(offset.map_or(0, |offset| start + count_characters(&rest[..offset]))))
}
