//! Snowflake's functions of text, and its comparisons.

use std::cmp::Ordering;

use crate::functions::arguments::{Operands, operand_text, small_integer};
use crate::functions::call::Call;
use crate::functions::definition::{Definition, define};
use crate::functions::library::comparison::{common_type, extreme};
use crate::functions::library::text::{char_length, concat_ws, replace, splice, substring};
use crate::functions::outcome::Outcome;
use crate::functions::values::value::Value;

const FIRST: Operands = Operands::One(0);
const ALL: Operands = Operands::From(0);
/// Besides white space, these start a new word. An apostrophe does not.
const WORD_DELIMITERS: &str = r#"!?@"^#$&~_,.:;+-*%/|\[](){}<>"#;

pub const FUNCTIONS: &[Definition] = &[
    define("length|len(text)", small_integer, char_length).on(FIRST),
    define("concat_ws(separator, text, ...)", operand_text, concat_ws).on(ALL),
    define("substring|substr(text, start[, length])", operand_text, substr).on(FIRST),
    define("insert(text, start, length, new)", operand_text, insert).on(FIRST),
    define("replace(text, old[, new])", operand_text, replace).on(FIRST),
    define("initcap(text[, delimiters])", operand_text, initcap).on(FIRST),
    define("greatest_ignore_nulls(value, ...)", common_type, |call| extreme(call, Ordering::is_gt))
        .on(ALL)
        .taking_nulls(),
    define("least_ignore_nulls(value, ...)", common_type, |call| extreme(call, Ordering::is_lt)).on(ALL).taking_nulls(),
];

/// A start of 0 is the first character.
fn substr<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let start = call.integer(1)?;
    substring(call, if start == 0 { 1 } else { start })
}

fn insert<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    Ok(splice(&call.text(0)?, call.integer(1)?, call.integer(2)?, &call.text(3)?))
}

fn initcap<'a>(call: &Call<'a>) -> Outcome<Value<'a>> {
    let delimiters = call.text_or(1, WORD_DELIMITERS)?;
    let mut result = String::new();
    let mut starts_word = true;
    for character in call.text(0)?.chars() {
        if starts_word {
            result.extend(character.to_uppercase());
        } else {
            result.extend(character.to_lowercase());
        }
        starts_word = delimiters.contains(character) || (!call.has(1) && character.is_ascii_whitespace());
    }
    Ok(Value::text(result))
}
