//! The `NAME = value` options that follow a definition.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use datafusion::sql::sqlparser::tokenizer::Token;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use snapflight_core::error::quoted;
use snapflight_core::{Error, Instant, Result};

use super::parser::TokenParser;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OptionValue {
    /// A string, a number or a name.
    Text(String),
    List(Vec<String>),
    /// Options in parentheses, which hold no further ones.
    Nested(Options),
}

/// The values of options, by their names in upper case. A value is checked only when it is asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options(BTreeMap<String, OptionValue>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Level {
    Outer,
    Nested,
}

impl Options {
    /// Reads the options that come next, each of which must be among the `known`.
    pub fn parse(parser: &mut TokenParser<'_>, known: &[&str]) -> Result<Self> {
        let options = Self::parse_any(parser)?;
        options.check_known(known)?;
        Ok(options)
    }

    /// Reads the options that come next, whatever their names.
    pub fn parse_any(parser: &mut TokenParser<'_>) -> Result<Self> {
        Self::parse_level(parser, Level::Outer)
    }

    fn parse_level(parser: &mut TokenParser<'_>, level: Level) -> Result<Self> {
        let mut options = Self::default();
        while matches!(parser.peek(0), Token::Word(_)) && *parser.peek(1) == Token::Eq {
            let name = parser.word()?.to_uppercase();
            parser.expect_token(&Token::Eq)?;
            options.0.insert(name, parse_value(parser, level)?);
            parser.consume_token(&Token::Comma);
        }
        Ok(options)
    }

    pub fn check_known(&self, known: &[&str]) -> Result<()> {
        check_names(self.0.keys(), known)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Option<&OptionValue> {
        self.0.get(name)
    }

    pub fn set_text(&mut self, name: &str, text: String) {
        self.0.insert(name.to_uppercase(), OptionValue::Text(text));
    }

    /// Adds the options of `other`, which replace those of the same names.
    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn text(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name) {
            None => Ok(None),
            Some(OptionValue::Text(text)) => Ok(Some(text)),
            Some(_) => Err(Error::invalid(format!("{name} takes one value"))),
        }
    }

    /// The items of a list. A lone value counts as a list of one.
    pub fn list(&self, name: &str) -> Result<Option<Vec<String>>> {
        match self.get(name) {
            Some(OptionValue::List(items)) => Ok(Some(items.clone())),
            _ => Ok(self.text(name)?.map(|only| vec![only.to_owned()])),
        }
    }

    /// The one of `choices` that the option names, in any letter case.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match choices.iter().find(|choice| choice.eq_ignore_ascii_case(text)) {
            Some(choice) => Ok(Some(choice)),
            None => Err(Error::invalid(format!("{name} is {}, not {text:?}", choices.join(" or ")))),
        }
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.choice(name, &["TRUE", "FALSE"])?.map(|word| word == "TRUE"))
    }

    /// The value of a flag that is off unless it is given.
    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.flag(name)? == Some(true))
    }

    pub fn number(&self, name: &str, max: u64) -> Result<Option<u64>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        match text.parse() {
            Ok(number) if number <= max => Ok(Some(number)),
            _ => Err(Error::invalid(format!("{name} is a number from 0 to {max}, not {text:?}"))),
        }
    }

    /// The time range between the options named `start` and `end`. It is open on a side whose option is missing.
    pub fn time_range(&self, start: &str, end: &str, zone: &TimeZone) -> Result<RangeInclusive<Instant>> {
        Ok(self.instant(start, zone)?.unwrap_or(Instant::MIN)..=self.instant(end, zone)?.unwrap_or(Instant::MAX))
    }

    fn instant(&self, name: &str, zone: &TimeZone) -> Result<Option<Instant>> {
        self.text(name)?.map(|text| Instant::parse(text, zone)).transpose()
    }

    pub fn comment(&self) -> Result<Option<String>> {
        Ok(self.text("COMMENT")?.map(str::to_owned))
    }
}

/// The `SET NAME = value ...` or `UNSET NAME, ...` of an ALTER statement.
#[derive(Default)]
pub struct OptionsChange {
    pub set: Options,
    /// The names of the options to forget, in upper case and in order.
    pub unset: Vec<String>,
}

impl OptionsChange {
    pub fn parse(parser: &mut TokenParser<'_>, known: &[&str]) -> Result<Self> {
        if parser.consume("set") {
            return Ok(Self { set: Options::parse(parser, known)?, unset: Vec::new() });
        }
        if !parser.consume("unset") {
            return parser.expected("SET or UNSET");
        }
        let mut unset = parser.separated(&Token::Comma, |parser| Ok(parser.word()?.to_uppercase()))?;
        unset.sort();
        check_names(unset.iter(), known)?;
        Ok(Self { set: Options::default(), unset })
    }

    pub fn unsets(&self, name: &str) -> bool {
        self.unset.iter().any(|unset| unset == name)
    }
}

fn check_names<'a>(mut names: impl Iterator<Item = &'a String>, known: &[&str]) -> Result<()> {
    match names.find(|name| !known.contains(&name.as_str())) {
        // The nearest name may be that of an option which does something else, so none is suggested.
        Some(name) => Err(Error::invalid(format!("unknown option {}; use {}", quoted(name), known.join(", ")))),
        None => Ok(()),
    }
}

fn parse_value(parser: &mut TokenParser<'_>, level: Level) -> Result<OptionValue> {
    if *parser.peek(0) != Token::LParen {
        return parse_scalar(parser).map(OptionValue::Text);
    }
    let is_empty = *parser.peek(1) == Token::RParen;
    let holds_options = level == Level::Outer && *parser.peek(2) == Token::Eq;
    if !is_empty && !holds_options {
        return parser.list(parse_scalar).map(OptionValue::List);
    }
    parser.expect_token(&Token::LParen)?;
    let value = if is_empty {
        OptionValue::List(Vec::new())
    } else {
        OptionValue::Nested(Options::parse_level(parser, Level::Nested)?)
    };
    parser.expect_token(&Token::RParen)?;
    Ok(value)
}

fn parse_scalar(parser: &mut TokenParser<'_>) -> Result<String> {
    match parser.peek(0) {
        Token::Word(_) => Ok(parser.name()?.to_string()),
        Token::Number(..) => Ok(parser.next_token().to_string()),
        _ => parser.string(),
    }
}
