//! MySQL's paths into a JSON document, such as `$.tags[last]`, `$.*` and `$**.id`.

use std::collections::HashSet;
use std::ops::Range;

use snapflight_core::error::quoted;
use snapflight_core::{Error, Result, json};

use super::document::Json;
use crate::functions::values::time_input::Scanner;

pub struct Path {
    pub steps: Vec<Step>,
}

pub enum Step {
    Member(String),
    AnyMember,
    Element(Index),
    /// `[first to last]`.
    Elements {
        first: Index,
        last: Index,
    },
    AnyElement,
    /// `**`: the value itself, and everything within it.
    Descendants,
}

#[derive(Clone, Copy)]
pub enum Index {
    FromStart(usize),
    FromEnd(usize),
}

impl Index {
    /// The position in an array of some length. It may lie outside the array on either side.
    pub fn position(self, length: usize) -> i64 {
        match self {
            Self::FromStart(index) => index as i64,
            Self::FromEnd(back) => length as i64 - 1 - back as i64,
        }
    }

    pub fn within(self, length: usize) -> Option<usize> {
        usize::try_from(self.position(length)).ok().filter(|position| *position < length)
    }

    /// Where a new element goes.
    pub fn clamped(self, length: usize) -> usize {
        self.position(length).clamp(0, length as i64) as usize
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        parse_steps(Scanner(text))
            .map(|steps| Self { steps })
            .ok_or_else(|| Error::invalid(format!("{} is not a JSON path such as '$.name[0]'", quoted(text))))
    }

    /// Reads a path that leads to one value at most.
    pub fn parse_single(text: &str) -> Result<Self> {
        let path = Self::parse(text)?;
        if path.may_match_many() {
            return Err(Error::invalid(format!("the path {} may not have *, ** or a range here", quoted(text))));
        }
        Ok(path)
    }

    pub fn may_match_many(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Member(_) | Step::Element(_)))
    }

    /// The values that the path leads to, each once.
    pub fn find<'a>(&self, document: &'a Json) -> Vec<&'a Json> {
        let mut found = vec![document];
        let mut may_repeat = false;
        for step in &self.steps {
            let mut next = Vec::new();
            for value in found {
                step.push_matches(value, &mut next);
            }
            may_repeat |= matches!(step, Step::Descendants);
            if may_repeat {
                let mut seen = HashSet::new();
                next.retain(|value| seen.insert(std::ptr::from_ref(*value)));
            }
            found = next;
        }
        found
    }
}

impl Step {
    fn push_matches<'a>(&self, value: &'a Json, matches: &mut Vec<&'a Json>) {
        let elements = value.as_elements();
        match (self, value) {
            (Self::Member(name), Json::Object(members)) => matches.extend(members.get(name)),
            (Self::AnyMember, Json::Object(_)) | (Self::AnyElement, Json::Array(_)) => matches.extend(value.children()),
            (Self::Element(index), _) => matches.extend(index.within(elements.len()).map(|index| &elements[index])),
            (Self::Elements { first, last }, _) => {
                let end = (last.position(elements.len()) + 1).clamp(0, elements.len() as i64) as usize;
                let range = Range { start: first.clamped(elements.len()), end };
                matches.extend(elements.get(range).unwrap_or_default());
            }
            (Self::Descendants, _) => {
                matches.push(value);
                for child in value.children() {
                    self.push_matches(child, matches);
                }
            }
            _ => {}
        }
    }
}

/// The one value that some steps lead to, for changing it.
pub fn find_mut<'a>(document: &'a mut Json, steps: &[Step]) -> Option<&'a mut Json> {
    steps.iter().try_fold(document, |value, step| match (step, value) {
        (Step::Member(name), Json::Object(members)) => members.get_mut(name),
        (Step::Element(index), Json::Array(elements)) => index.within(elements.len()).map(|index| &mut elements[index]),
        (Step::Element(index), other) => index.within(1).map(|_| other),
        _ => None,
    })
}

/// Whether a member's name needs no quotes in a path.
pub fn is_plain_name(name: &str) -> bool {
    let is_name_character = |character: char| character.is_alphanumeric() || matches!(character, '_' | '$');
    name.starts_with(|first: char| !first.is_numeric()) && name.chars().all(is_name_character)
}

fn parse_steps(mut scanner: Scanner<'_>) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    if !consume_word(&mut scanner, "$") {
        return None;
    }
    while !scanner.0.is_empty() {
        if consume_word(&mut scanner, "**") {
            if !scanner.0.starts_with(['.', '[']) {
                return None;
            }
            steps.push(Step::Descendants);
        } else if consume_word(&mut scanner, ".") {
            steps.push(parse_member(&mut scanner)?);
        } else if consume_word(&mut scanner, "[") {
            steps.push(parse_elements(&mut scanner)?);
        } else {
            return None;
        }
        scanner.skip_spaces();
    }
    Some(steps)
}

/// Takes a word if it comes next, with the spaces around it.
fn consume_word(scanner: &mut Scanner<'_>, word: &str) -> bool {
    let Some(rest) = scanner.0.trim_start().strip_prefix(word) else { return false };
    scanner.0 = rest.trim_start();
    true
}

fn parse_member(scanner: &mut Scanner<'_>) -> Option<Step> {
    if scanner.consume('*') {
        return Some(Step::AnyMember);
    }
    if scanner.0.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(scanner.0).into_iter::<serde::de::IgnoredAny>();
        strings.next()?.ok()?;
        let (token, rest) = scanner.0.split_at_checked(strings.byte_offset())?;
        scanner.0 = rest;
        return Some(Step::Member(json::unquote(token)?.into()));
    }
    let (name, rest) = scanner.0.split_at(scanner.0.find([' ', '.', '[', '*']).unwrap_or(scanner.0.len()));
    scanner.0 = rest;
    is_plain_name(name).then(|| Step::Member(name.to_owned()))
}

fn parse_elements(scanner: &mut Scanner<'_>) -> Option<Step> {
    let step = if scanner.consume('*') {
        Step::AnyElement
    } else {
        let first = parse_index(scanner)?;
        if consume_word(scanner, "to ") {
            Step::Elements { first, last: parse_index(scanner)? }
        } else {
            Step::Element(first)
        }
    };
    consume_word(scanner, "]").then_some(step)
}

fn parse_index(scanner: &mut Scanner<'_>) -> Option<Index> {
    let number = |scanner: &mut Scanner<'_>| scanner.digits(usize::MAX).parse::<u32>().ok().map(|index| index as usize);
    if !consume_word(scanner, "last") {
        return number(scanner).map(Index::FromStart);
    }
    if consume_word(scanner, "-") { number(scanner).map(Index::FromEnd) } else { Some(Index::FromEnd(0)) }
}
