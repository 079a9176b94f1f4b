//! Snowflake's functions of regular expressions. Letter case counts, and `REGEXP_LIKE` matches the whole text.

use std::rc::Rc;

use regex::{Match, Regex};

use crate::functions::arguments::{boolean, new_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::library::patterns::{End, Options, compile, matches};
use crate::functions::library::regexp::{matches_to_skip, replace_matches, start_offset};
use crate::functions::library::text::count_characters;
use crate::functions::outcome::{OrNull, Outcome, invalid};
use crate::functions::values::value::Value;

pub const FUNCTIONS: &[Definition] = &[
    define("regexp_like|rlike(text, pattern[, flags])", boolean, like),
    define("regexp_substr(text, pattern[, start[, occurrence[, flags[, group]]]])", new_text, substr),
    define("regexp_instr(text, pattern[, start[, occurrence[, at_end[, flags[, group]]]]])", small_integer, instr),
    define("regexp_replace(text, pattern[, new[, start[, occurrence[, flags]]]])", new_text, replace),
];

fn expression(call: &Call<'_>, pattern: &str, flags_index: usize) -> Outcome<Rc<Regex>> {
    let mut options = Options::PLAIN;
    for flag in call.text_or(flags_index, "")?.chars() {
        match flag {
            'c' | 'i' => options.ignores_case = flag == 'i',
            'm' => options = Options { is_multiline: true, end: End::OfLine, ..options },
            's' => options.dot_matches_breaks = true,
            'e' => {}
            _ => return invalid(format!("the flag {flag:?} is not one of c, i, m, s and e")),
        }
    }
    Ok(compile(pattern, options)?)
}

fn like<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let regex = expression(call, &format!(r"\A(?:{})\z", call.text(1)?), 2)?;
    Ok(Value::Boolean(regex.is_match(&call.text(0)?)))
}

/// The match that the arguments ask for. With the flag `e` it is the first group, unless the next argument names one.
fn find<'t>(call: &Call<'_>, text: &'t str, flags_index: usize) -> Outcome<Option<Match<'t>>> {
    let regex = expression(call, &call.text(1)?, flags_index)?;
    let wants_group = call.text_or(flags_index, "")?.contains('e') && regex.captures_len() > 1;
    let group = usize::try_from(call.integer_or(flags_index + 1, wants_group.into())?).unwrap_or(usize::MAX);
    if call.integer_or(2, 1)? > count_characters(text) + 1 {
        return Ok(None);
    }
    let found = matches(&regex, text, start_offset(call, text, 2)?).nth(matches_to_skip(call, 3)?);
    Ok(found.and_then(|captures| captures.get(group)))
}

fn substr<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(Value::text(find(call, &call.text(0)?, 4)?.or_null()?.as_str().to_owned()))
}

fn instr<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let text = call.text(0)?;
    let Some(found) = find(call, &text, 5)? else { return Ok(Value::count(0)) };
    let offset = if call.integer_or(4, 0)? == 0 { found.start() } else { found.end() };
    Ok(Value::integer(count_characters(&text[..offset]) + 1))
}

fn replace<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let regex = expression(call, &call.text(1)?, 5)?;
    replace_matches(call, &regex, &call.text(0)?, '\\')
}
