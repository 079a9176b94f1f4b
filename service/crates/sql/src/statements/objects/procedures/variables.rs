//! A block's variables, and how their values enter its statements and expressions.

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::unknown;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::read::Origins;

use super::values::Value;
use crate::syntax::name::Name;
use crate::syntax::tokens::{ByteOffsets, is_word, tokenize};

/// How many rows the last INSERT, UPDATE, DELETE or MERGE has changed.
pub const ROW_COUNT: &str = "sqlrowcount";
/// What a handler knows of the error that it has caught.
pub const ERROR_MESSAGE: &str = "sqlerrm";
pub const ERROR_CODE: &str = "sqlcode";
pub const ERROR_STATE: &str = "sqlstate";

#[derive(Clone, Serialize, Deserialize)]
struct Variable {
    /// With none, it takes the type of each value.
    declared_type: Option<ColumnType>,
    value: Value,
}

/// The variables of one call, by their names in lower case. A loop's row has one for each `record.column`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Variables(BTreeMap<String, Variable>);

/// In a statement a variable is written `:name`. In a block's own expressions the colon may be left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Within {
    Statement,
    Expression,
}

/// A text in which values stand for variables.
pub struct Substituted {
    pub text: String,
    /// The columns that those values were computed from.
    pub origins: Origins,
}

struct PlacedToken {
    token: Token,
    bytes: Range<usize>,
}

/// Some tokens that name a variable.
struct Mention {
    name: String,
    tokens: Range<usize>,
}

impl Variables {
    pub fn new() -> Self {
        let mut variables = Self(BTreeMap::new());
        for name in [ROW_COUNT, ERROR_MESSAGE, ERROR_CODE, ERROR_STATE] {
            variables.put(name, Value::NULL);
        }
        variables
    }

    /// Makes a variable with no declared type.
    pub fn put(&mut self, name: &str, value: Value) {
        self.0.insert(name.to_owned(), Variable { declared_type: None, value });
    }

    pub fn declare(&mut self, name: &str, declared_type: Option<ColumnType>) {
        self.0.insert(name.to_owned(), Variable { declared_type, value: Value::NULL });
    }

    pub fn assign(&mut self, name: &str, value: Value, zone: &TimeZone) -> Result<()> {
        let Some(variable) = self.0.get_mut(name) else { return Err(self.unknown(name)) };
        variable.value = match variable.declared_type {
            Some(column_type) => value.converted(column_type, zone).map_err(|error| error.within(name))?,
            None => value,
        };
        Ok(())
    }

    fn unknown(&self, name: &str) -> Error {
        unknown(ErrorKind::Invalid, "variable", name, self.0.keys().map(String::as_str))
    }

    /// The text with each variable's value in the place of its name. `IDENTIFIER(:name)` becomes the name it holds.
    pub fn substitute(&self, text: &str, within: Within) -> Result<Substituted> {
        let tokens = placed_tokens(text)?;
        let mut substituted = String::new();
        let mut origins = Origins::new();
        let mut copied_until = 0;
        // For each open parenthesis, whether it holds a query. In a query, a bare name is a column's.
        let mut holds_query = Vec::new();
        let mut index = 0;
        while index < tokens.len() {
            let allows_bare = within == Within::Expression && !holds_query.contains(&true);
            let Some(mention) = self.mention_at(&tokens, index, allows_bare) else {
                match &tokens[index].token {
                    Token::LParen => {
                        holds_query.push(["select", "with"].iter().any(|it| has_word(&tokens, index + 1, it)))
                    }
                    Token::RParen => drop(holds_query.pop()),
                    _ => {}
                }
                index += 1;
                continue;
            };
            let value = &self.0.get(&mention.name).ok_or_else(|| self.unknown(&mention.name))?.value;
            let (replaced, replacement) = match identifier_call_around(&tokens, &mention.tokens) {
                Some(call) => (call, quoted_name(value)?),
                None => {
                    origins.extend(value.origins.iter().cloned());
                    (mention.tokens.clone(), value.to_literal())
                }
            };
            substituted += text.get(copied_until..tokens[replaced.start].bytes.start).unwrap_or_default();
            substituted += &replacement;
            copied_until = tokens[replaced.end - 1].bytes.end;
            index = mention.tokens.end;
        }
        Ok(Substituted { text: substituted + &text[copied_until..], origins })
    }

    fn mention_at(&self, tokens: &[PlacedToken], index: usize, allows_bare: bool) -> Option<Mention> {
        let previous = index.checked_sub(1).map(|previous| &tokens[previous]);
        if tokens[index].token == Token::Colon {
            // A colon that touches a value, as in `doc:key`, reads from its JSON.
            let touches_value = previous.is_some_and(|previous| {
                let ends_value = matches!(previous.token, Token::Word(_) | Token::RParen | Token::RBracket);
                ends_value && previous.bytes.end == tokens[index].bytes.start
            });
            let mention = self.name_at(tokens, index + 1).filter(|_| !touches_value)?;
            return Some(Mention { tokens: index..mention.tokens.end, ..mention });
        }
        let mention = self.name_at(tokens, index)?;
        let is_part_of_other = previous.is_some_and(|previous| {
            matches!(previous.token, Token::Period | Token::Colon | Token::DoubleColon)
                || is_word(&previous.token, "as")
        });
        let is_function = tokens.get(mention.tokens.end).is_some_and(|next| next.token == Token::LParen);
        (allows_bare && !is_part_of_other && !is_function && self.0.contains_key(&mention.name)).then_some(mention)
    }

    /// The name that starts at a token, which is `record.column` if there is such a variable.
    fn name_at(&self, tokens: &[PlacedToken], index: usize) -> Option<Mention> {
        let name = word_at(tokens, index)?;
        if tokens.get(index + 1).is_some_and(|next| next.token == Token::Period)
            && let Some(column) = word_at(tokens, index + 2)
            && self.0.contains_key(&format!("{name}.{column}"))
        {
            return Some(Mention { name: format!("{name}.{column}"), tokens: index..index + 3 });
        }
        Some(Mention { name, tokens: index..index + 1 })
    }
}

/// Removes the `INTO :a, :b` of a SELECT or a CALL, and returns the names.
pub fn take_into_clause(sql: &mut String) -> Result<Vec<String>> {
    let tokens = placed_tokens(sql)?;
    let gives_row = ["select", "with", "call"].iter().any(|word| has_word(&tokens, 0, word));
    let Some(into) = (0..tokens.len()).find(|index| gives_row && has_word(&tokens, *index, "into")) else {
        return Ok(Vec::new());
    };
    let is_at = |index: usize, wanted: Token| tokens.get(index).is_some_and(|placed| placed.token == wanted);
    let mut names = Vec::new();
    let mut last = into;
    while names.is_empty() || is_at(last + 1, Token::Comma) {
        let start = if names.is_empty() { last + 1 } else { last + 2 };
        last = start + usize::from(is_at(start, Token::Colon));
        names.push(word_at(&tokens, last).ok_or_else(|| Error::invalid("INTO takes variables, as in INTO :a, :b"))?);
    }
    sql.replace_range(tokens[into].bytes.start..tokens[last].bytes.end, " ");
    Ok(names)
}

fn placed_tokens(text: &str) -> Result<Vec<PlacedToken>> {
    let mut offsets = ByteOffsets::new(text);
    let place = |token: TokenWithSpan| PlacedToken {
        bytes: offsets.of(token.span.start)..offsets.of(token.span.end),
        token: token.token,
    };
    Ok(tokenize(text)?.into_iter().map(place).collect())
}

fn has_word(tokens: &[PlacedToken], index: usize, word: &str) -> bool {
    tokens.get(index).is_some_and(|placed| is_word(&placed.token, word))
}

/// The word at an index, in lower case.
fn word_at(tokens: &[PlacedToken], index: usize) -> Option<String> {
    if let Token::Word(word) = &tokens.get(index)?.token { Some(word.value.to_lowercase()) } else { None }
}

/// The tokens of `IDENTIFIER(...)`, if some others are all that it holds.
fn identifier_call_around(tokens: &[PlacedToken], inner: &Range<usize>) -> Option<Range<usize>> {
    let start = inner.start.checked_sub(2)?;
    let is_enclosed = tokens[start + 1].token == Token::LParen && tokens.get(inner.end)?.token == Token::RParen;
    (is_enclosed && has_word(tokens, start, "identifier")).then_some(start..inner.end + 1)
}

fn quoted_name(value: &Value) -> Result<String> {
    let text = value.text.as_deref().ok_or_else(|| Error::invalid("IDENTIFIER takes a name, not null"))?;
    let parts: Vec<_> = Name::from_text(text).parts().iter().map(|it| format!("`{}`", it.replace('`', "``"))).collect();
    Ok(parts.join("."))
}
