//! MySQL's functions of regular expressions. They ignore case if the collation does, and never ignore accents.

use std::rc::Rc;

use regex::{Captures, Regex};
use snapflight_core::{Error, Result};

use super::patterns::{End, Options, compile, matches};
use super::text::{byte_offset, count_characters};
use crate::functions::arguments::{Arguments, Operands, boolean, operand_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::outcome::{OrNull, Outcome, invalid};
use crate::functions::values::value::Value;
use crate::types::{Kind, SqlType};

pub const FUNCTIONS: &[Definition] = &[
    define("regexp_like(text, pattern[, flags])", |all| unmixed(all).and_then(boolean), like).on(Operands::FirstTwo),
    define("regexp_substr(text, pattern[, start[, occurrence[, flags]]])", text_type, substr).on(Operands::FirstTwo),
    define(
        "regexp_instr(text, pattern[, start[, occurrence[, at_end[, flags]]]])",
        |all| unmixed(all).and_then(small_integer),
        instr,
    )
    .on(Operands::FirstTwo),
    define("regexp_replace(text, pattern, new[, start[, occurrence[, flags]]])", text_type, replace)
        .on(Operands::FirstTwo),
];

fn unmixed<'r, 'a>(arguments: &'r Arguments<'a>) -> Result<&'r Arguments<'a>> {
    let is_text = |index: usize| arguments.all[index].sql_type.collated().is_some();
    let is_binary = |index: usize| *arguments.kind(index) == Kind::Binary;
    if (is_text(0) && is_binary(1)) || (is_binary(0) && is_text(1)) {
        return Err(Error::invalid("text and bytes cannot be mixed; for letter case to count, pass the flag 'c'"));
    }
    Ok(arguments)
}

fn text_type(arguments: &Arguments<'_>) -> Result<SqlType> {
    operand_text(unmixed(arguments)?)
}

/// What a function needs of a match.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Existence,
    Extent,
}

fn expression(call: &Call<'_>, text: &str, flags_index: usize, need: Need) -> Outcome<Rc<Regex>> {
    let pattern = call.text(1)?;
    if pattern.is_empty() {
        return invalid("the regular expression is empty");
    }
    let ignores_case = !call.site.is_binary && !call.site.collation.is_case_sensitive();
    let mut options = Options { ignores_case, ..Options::PLAIN };
    for flag in call.text_or(flags_index, "")?.chars() {
        match flag {
            'c' | 'i' => options.ignores_case = flag == 'i',
            'm' => options = Options { is_multiline: true, end: End::OfLine, ..options },
            'n' => options.dot_matches_breaks = true,
            _ => return invalid(format!("the flag {flag:?} is not one of c, i, m and n")),
        }
    }
    // `$` also matches before a line break that ends the text.
    if options.end == End::OfText && pattern.contains('$') && text.ends_with(['\n', '\r']) {
        let last_line = text.strip_suffix("\r\n").unwrap_or(&text[..text.len() - 1]);
        options.end = match need {
            _ if !last_line.contains(['\n', '\r']) => End::OfLine,
            Need::Existence => End::WithLastBreak,
            Need::Extent => return invalid("$ is not supported on several lines that end in a break; use \\z"),
        };
    }
    let folds_to_two = |one: &str, other: &str| one.contains('ß') && other.to_ascii_lowercase().contains("ss");
    if options.ignores_case && (folds_to_two(&pattern, text) || folds_to_two(text, &pattern)) {
        return invalid("matching ß with ss is not supported; pass the flag 'c'");
    }
    Ok(compile(&pattern, options)?)
}

/// The byte at which the search starts. It may be the end of the text.
pub fn start_offset(call: &Call<'_>, text: &str, index: usize) -> Outcome<usize> {
    let start = call.integer_or(index, 1)?;
    if start < 1 || start > count_characters(text) + 1 {
        return invalid("the start lies outside the text");
    }
    Ok(byte_offset(text, start - 1))
}

/// How many matches come before the one that is asked for.
pub fn matches_to_skip(call: &Call<'_>, index: usize) -> Outcome<usize> {
    Ok(usize::try_from(call.integer_or(index, 1)? - 1).unwrap_or(0))
}

fn like<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    Ok(Value::Boolean(expression(call, &text, 2, Need::Existence)?.is_match(&text)))
}

fn substr<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let regex = expression(call, &text, 4, Need::Extent)?;
    let found = matches(&regex, &text, start_offset(call, &text, 2)?).nth(matches_to_skip(call, 3)?).or_null()?;
    Ok(Value::text(found.get_match().as_str().to_owned()))
}

/// In this function alone, `^` matches at the start of the search.
fn instr<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let regex = expression(call, &text, 5, Need::Extent)?;
    let start = start_offset(call, &text, 2)?;
    let Some(found) = matches(&regex, &text[start..], 0).nth(matches_to_skip(call, 3)?) else {
        return Ok(Value::count(0));
    };
    let offset = match call.integer_or(4, 0)? {
        0 => found.get_match().start(),
        1 => found.get_match().end(),
        _ => return invalid("the fifth argument must be 0 or 1"),
    };
    Ok(Value::integer(count_characters(&text[..start + offset]) + 1))
}

fn replace<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let regex = expression(call, &text, 5, Need::Extent)?;
    if text.is_empty() {
        return Ok(Value::Text(text));
    }
    replace_matches(call, &regex, &text, '$')
}

/// Replaces the occurrence that the fifth argument names, or all of them. In the new text, `marker` and a digit stand
/// for a group.
pub fn replace_matches(call: &Call<'_>, regex: &Regex, text: &str, marker: char) -> Outcome<Value<'static>> {
    let new = call.text_or(2, "")?;
    let count = if call.integer_or(4, 0)? == 0 { usize::MAX } else { 1 };
    let mut result = String::new();
    let mut copied = 0;
    for found in matches(regex, text, start_offset(call, text, 3)?).skip(matches_to_skip(call, 4)?).take(count) {
        result.push_str(&text[copied..found.get_match().start()]);
        expand(call, &new, marker, &found, &mut result)?;
        copied = found.get_match().end();
    }
    Ok(Value::text(result + &text[copied..]))
}

fn expand(call: &Call<'_>, new: &str, marker: char, found: &Captures<'_>, result: &mut String) -> Outcome<()> {
    let mut characters = new.chars().peekable();
    while let Some(character) = characters.next() {
        let digit = |character: &char| character.to_digit(10).map(|digit| digit as usize);
        if character == marker
            && let Some(mut group) = characters.peek().and_then(digit)
        {
            characters.next();
            while let Some(longer) = characters.peek().and_then(digit).map(|last| group * 10 + last)
                && longer < found.len()
            {
                characters.next();
                group = longer;
            }
            if group >= found.len() {
                return invalid(format!("the regular expression has no group {group}"));
            }
            call.append(result, found.get(group).map_or("", |group| group.as_str()))?;
        } else if character == '\\' {
            result.extend(characters.next());
        } else if character == marker {
            return invalid(format!("a group's number must follow {marker}"));
        } else {
            result.push(character);
        }
    }
    call.check_size(result.len())
}
