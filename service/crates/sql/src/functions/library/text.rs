//! MySQL's functions that cut, join and change text. Positions count characters from 1.

use std::borrow::Cow;

use crate::functions::arguments::{Arguments, Operands, converted_text, new_text, operand_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, invalid, optional};
use crate::functions::values::value::Value;
use crate::types::SqlType;

const FIRST: Operands = Operands::One(0);
const ALL: Operands = Operands::From(0);

pub const FUNCTIONS: &[Definition] = &[
    define("char_length|character_length(text)", small_integer, char_length).on(FIRST),
    define("length|octet_length(text)", small_integer, |call| Ok(Value::count(call.bytes(0)?.len()))),
    define("bit_length(text)", small_integer, |call| Ok(Value::count(8 * call.bytes(0)?.len()))),
    define("concat(text, ...)", operand_text, |call| join(call, "", 0..call.count())).on(ALL),
    define("concat_ws(separator, text, ...)", operand_text, concat_ws).on(ALL).taking_nulls(),
    define("lower|lcase(text)", operand_text, |call| change_case(call, lower_case)).on(FIRST),
    define("upper|ucase(text)", operand_text, |call| change_case(call, upper_case)).on(FIRST),
    define("left(text, length)", operand_text, left).on(FIRST),
    define("right(text, length)", operand_text, right).on(FIRST),
    define("substring|substr|mid(text, start[, length])", operand_text, |call| substring(call, call.integer(1)?))
        .on(FIRST),
    define("substring_index(text, delimiter, count)", operand_text, substring_index).on(FIRST),
    define("insert(text, start, length, new)", operand_text, insert).on(FIRST),
    define("replace(text, old, new)", operand_text, replace).on(FIRST),
    define("reverse(text)", operand_text, |call| Ok(Value::Text(call.text(0)?.chars().rev().collect()))).on(FIRST),
    define("repeat(text, count)", operand_text, |call| repeat(call, &call.text(0)?, call.integer(1)?)).on(FIRST),
    define("space(count)", new_text, |call| repeat(call, " ", call.integer(0)?)),
    define("lpad(text, length[, padding])", operand_text, |call| pad(call, Side::Start)).on(FIRST),
    define("rpad(text, length[, padding])", operand_text, |call| pad(call, Side::End)).on(FIRST),
    define("trim(text)", operand_text, |call| trim(call, &[Side::Start, Side::End])).on(FIRST),
    define("ltrim(text)", operand_text, |call| trim(call, &[Side::Start])).on(FIRST),
    define("rtrim(text)", operand_text, |call| trim(call, &[Side::End])).on(FIRST),
    define("elt(number, text, ...)", operand_text, elt).on(Operands::From(1)).taking_nulls(),
    define("make_set(bits, text, ...)", operand_text, make_set).on(Operands::From(1)).taking_nulls(),
    define("export_set(bits, on, off[, separator[, count]])", operand_text, export_set).on(Operands::From(1)),
    define("quote(text)", quoted_type, quote).on(FIRST).taking_nulls(),
];

/// What `TRIM(side part FROM text)` and `OVERLAY` stand for.
pub const INTERNAL: &[Definition] = &[
    define("trim_both(text[, part])", operand_text, |call| trim(call, &[Side::Start, Side::End])).on(FIRST),
    define("trim_leading(text[, part])", operand_text, |call| trim(call, &[Side::Start])).on(FIRST),
    define("trim_trailing(text[, part])", operand_text, |call| trim(call, &[Side::End])).on(FIRST),
    define("overlay(text, new, start[, length])", operand_text, overlay).on(FIRST),
];

#[derive(Clone, Copy)]
enum Side {
    Start,
    End,
}

/// The byte at which the character after the first `characters` starts. It is 0 for a negative count.
pub fn byte_offset(text: &str, characters: i64) -> usize {
    let characters = usize::try_from(characters).unwrap_or(0);
    text.char_indices().nth(characters).map_or(text.len(), |(offset, _)| offset)
}

pub fn count_characters(text: &str) -> i64 {
    text.chars().count() as i64
}

/// A part of a text, which is not copied if the text is borrowed.
fn part_of<'a>(text: Cow<'a, str>, part: impl for<'t> Fn(&'t str) -> &'t str) -> Outcome<Value<'a>> {
    Ok(match text {
        Cow::Borrowed(text) => Value::text(part(text)),
        Cow::Owned(text) => Value::text(part(&text).to_owned()),
    })
}

pub fn char_length<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::integer(count_characters(&call.text(0)?)))
}

/// Joins the arguments at some indexes, without those that are null.
pub fn join<'a>(call: &Call<'a>, separator: &str, indexes: impl Iterator<Item = usize>) -> Outcome<Value<'a>> {
    let mut joined = String::new();
    let mut next_separator = "";
    for index in indexes {
        if let Some(text) = optional(call.text(index))? {
            joined.push_str(next_separator);
            call.append(&mut joined, &text)?;
            next_separator = separator;
        }
    }
    Ok(Value::text(joined))
}

pub fn concat_ws<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    join(call, &call.text(0)?, 1..call.count())
}

fn change_case<'a>(call: &Call<'a>, change: fn(char) -> char) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    Ok(Value::Text(if call.site.is_binary { text } else { text.chars().map(change).collect() }))
}

fn lower_case(character: char) -> char {
    character.to_lowercase().next().unwrap_or(character)
}

/// MySQL changes one character into one, so `ß` stays as it is.
fn upper_case(character: char) -> char {
    let mut upper = character.to_uppercase();
    if upper.len() == 1 { upper.next().unwrap_or(character) } else { character }
}

fn left<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let length = call.integer(1)?;
    part_of(call.text(0)?, |text| &text[..byte_offset(text, length)])
}

fn right<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let length = call.integer(1)?.max(0);
    part_of(call.text(0)?, |text| &text[byte_offset(text, count_characters(text) - length)..])
}

/// A negative start counts from the end. The result is empty if the start is 0, or lies outside the text.
pub fn substring<'a>(call: &Call<'a>, start: i64) -> Outcome<Value<'a>> {
    let length = call.integer_or(2, i64::MAX)?;
    part_of(call.text(0)?, |text| {
        let skipped = if start < 0 { count_characters(text) + start } else { start - 1 };
        let rest = if skipped < 0 { "" } else { &text[byte_offset(text, skipped)..] };
        &rest[..byte_offset(rest, length)]
    })
}

fn substring_index<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let delimiter = call.text(1)?;
    let count = call.integer(2)?;
    part_of(call.text(0)?, |text| {
        if count == 0 || delimiter.is_empty() {
            return "";
        }
        // MySQL finds the delimiters from the left, even when it counts them from the right.
        let mut starts = text.match_indices(&*delimiter).map(|(start, _)| start);
        if count > 0 {
            return starts.nth(count as usize - 1).map_or(text, |start| &text[..start]);
        }
        let index = usize::try_from(text.matches(&*delimiter).count() as i64 + count).ok();
        index.and_then(|index| starts.nth(index)).map_or(text, |start| &text[start + delimiter.len()..])
    })
}

/// Puts `new` in the place of `length` characters from `start` on.
pub fn splice(text: &str, start: i64, length: i64, new: &str) -> Value<'static> {
    let (before, rest) = text.split_at(byte_offset(text, start - 1));
    Value::text([before, new, &rest[byte_offset(rest, length)..]].concat())
}

fn insert<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let start = call.integer(1)?;
    // MySQL first holds the start against the bytes, so one may append to a text that is not all ASCII.
    if start < 1 || start > call.bytes(0)?.len() as i64 || start > count_characters(&text) + 1 {
        return Ok(Value::Text(text));
    }
    let length = call.integer(2)?;
    Ok(splice(&text, start, if length < 0 { i64::MAX } else { length }, &call.text(3)?))
}

fn overlay<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let new = call.text(1)?;
    Ok(splice(&call.text(0)?, call.integer(2)?, call.integer_or(3, count_characters(&new))?, &new))
}

pub fn replace<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let old = call.text(1)?;
    let new = call.text_or(2, "")?;
    if old.is_empty() {
        return Ok(Value::Text(text));
    }
    let growth = text.matches(&*old).count().saturating_mul(new.len().saturating_sub(old.len()));
    call.check_size(growth.saturating_add(text.len()))?;
    Ok(Value::text(text.replace(&*old, &new)))
}

fn repeat<'a>(call: &Call<'a>, text: &str, count: i64) -> Outcome<Value<'a>> {
    let count = usize::try_from(count).unwrap_or(0);
    call.check_size(text.len().saturating_mul(count))?;
    Ok(Value::text(if text.is_empty() { String::new() } else { text.repeat(count) }))
}

/// A text that is longer than the length is cut.
fn pad<'a>(call: &Call<'a>, side: Side) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let length = usize::try_from(call.integer(1)?).ok().or_null()?;
    let missing = length.saturating_sub(text.chars().count());
    if missing == 0 {
        return part_of(text, |text| &text[..byte_offset(text, length as i64)]);
    }
    let pattern = call.text_or(2, " ")?;
    if pattern.is_empty() {
        return Ok(Value::text(""));
    }
    call.check_size(length)?;
    let padding: String = pattern.chars().cycle().take(missing).collect();
    Ok(Value::text(match side {
        Side::Start => padding + &text,
        Side::End => text.into_owned() + &padding,
    }))
}

/// Takes off each whole repetition of the second argument, or else spaces.
fn trim<'a>(call: &Call<'a>, sides: &[Side]) -> Outcome<Value<'a>> {
    let part = call.text_or(1, " ")?;
    part_of(call.text(0)?, |text| {
        sides.iter().fold(text, |text, side| match side {
            _ if part.is_empty() => text,
            Side::Start => text.trim_start_matches(&*part),
            Side::End => text.trim_end_matches(&*part),
        })
    })
}

fn elt<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let index = usize::try_from(call.integer(0)?).ok().filter(|index| *index > 0).or_null()?;
    call.text(index).map(Value::Text)
}

fn make_set<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bits = call.bits(0)?;
    join(call, ",", (0..u64::BITS as usize).filter(|bit| bits >> bit & 1 == 1).map(|bit| bit + 1))
}

fn export_set<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let bits = call.bits(0)?;
    let count = u32::try_from(call.integer_or(4, 64)?).map_or(u64::BITS, |count| count.min(u64::BITS));
    join(call, &call.text_or(3, ",")?, (0..count).map(|bit| if bits >> bit & 1 == 1 { 1 } else { 2 }))
}

/// Bytes become a text.
fn quoted_type(arguments: &Arguments<'_>) -> snapflight_core::Result<SqlType> {
    if arguments.is_binary { converted_text(arguments) } else { operand_text(arguments) }
}

fn quote<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let Some(mut text) = optional(call.text(0))? else { return Ok(Value::text("NULL")) };
    if call.site.is_binary {
        let Ok(decoded) = String::from_utf8(call.bytes(0)?.into_owned()) else {
            return invalid("the bytes are not UTF-8 text");
        };
        text = decoded.into();
    }
    let escaped = text.replace('\\', r"\\").replace('\'', r"\'").replace('\0', r"\0").replace('\x1a', r"\Z");
    Ok(Value::text(format!("'{escaped}'")))
}
