//! Regular expressions as MySQL and Snowflake write them, translated for the `regex` crate.
//!
//! That crate matches in linear time, and so has no look-around and no back-references. Those are refused, as is every
//! escape that it would read otherwise.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::str::Chars;

use regex::{Captures, Regex};
use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};

/// How many compiled expressions each thread keeps. A query mostly has a few, each for many rows.
const CACHED_EXPRESSIONS: usize = 8;
const MAX_PATTERN_BYTES: usize = 64 << 10;
const LINE_BREAKS: &str = r"\n\r\x0B\x0C\x{85}\x{2028}\x{2029}";

thread_local! {
    static CACHE: RefCell<VecDeque<Rc<Regex>>> = const { RefCell::new(VecDeque::new()) };
}

/// What `$` matches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    OfText,
    OfLine,
    /// The end of the text, together with a line break that comes just before it.
    WithLastBreak,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub ignores_case: bool,
    /// Whether `^` matches at the start of each line.
    pub is_multiline: bool,
    pub dot_matches_breaks: bool,
    pub end: End,
}

impl Options {
    pub const PLAIN: Self =
        Self { ignores_case: false, is_multiline: false, dot_matches_breaks: false, end: End::OfText };
}

/// Compiles an expression that is in the `regex` crate's own syntax.
pub fn compiled(pattern: &str) -> Result<Rc<Regex>, regex::Error> {
    CACHE.with_borrow_mut(|cache| {
        if let Some(known) = cache.iter().find(|known| known.as_str() == pattern) {
            return Ok(Rc::clone(known));
        }
        let regex = Rc::new(Regex::new(pattern)?);
        cache.truncate(CACHED_EXPRESSIONS - 1);
        cache.push_front(Rc::clone(&regex));
        Ok(regex)
    })
}

pub fn compile(pattern: &str, options: Options) -> Result<Rc<Regex>> {
    let refusal = |cause: &str| Error::invalid(format!("the regular expression {} {cause}", quoted(pattern)));
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refusal("is too long"));
    }
    let translated = translate(pattern, options).ok_or_else(|| refusal("has syntax that is not supported"))?;
    compiled(&translated).map_err(|error| {
        let cause = error.to_string();
        refusal(&format!("cannot be used: {}", cause.rsplit("error: ").next().unwrap_or_default()))
    })
}

/// The matches from a byte on. Unlike in the `regex` crate, an empty one may follow directly on another.
pub fn matches<'t>(regex: &Regex, text: &'t str, start: usize) -> impl Iterator<Item = Captures<'t>> {
    let mut next = Some(start);
    std::iter::from_fn(move || {
        let captures = regex.captures_at(text, next?)?;
        let whole = captures.get_match();
        next = if whole.is_empty() {
            text[whole.end()..].chars().next().map(|skipped| whole.end() + skipped.len_utf8())
        } else {
            Some(whole.end())
        };
        Some(captures)
    })
}

fn translate(pattern: &str, options: Options) -> Option<String> {
    let mut translated = String::from(if options.ignores_case { "(?i)" } else { "" });
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '\\' => translated.push_str(&escape(&mut characters)?),
            '[' => translated.push_str(&class(&mut characters, 0)?),
            '.' if options.dot_matches_breaks => translated.push_str("(?s:.)"),
            '.' => translated.push_str(&format!("[^{LINE_BREAKS}]")),
            '^' if options.is_multiline => translated.push_str("(?mR:^)"),
            '$' if options.end == End::OfLine => translated.push_str("(?mR:$)"),
            '$' if options.end == End::WithLastBreak => translated.push_str(&format!(r"(?:\r\n|[{LINE_BREAKS}])?\z")),
            // A possessive repetition would be read as a repeated one.
            '*' | '+' | '?' | '}' if rest.starts_with('+') => return None,
            '(' if rest.starts_with('?') && !is_known_group(rest) => return None,
            other => translated.push(other),
        }
    }
    Some(translated)
}

/// Whether what follows a parenthesis opens a plain group, a named one, or a change of case.
fn is_known_group(rest: &str) -> bool {
    ["?:", "?i)", "?-i)", "?i:", "?-i:", "?<", "?=", "?!"].iter().any(|start| rest.starts_with(start))
}

/// Translates what follows a backslash.
fn escape(characters: &mut Chars<'_>) -> Option<String> {
    let character = characters.next()?;
    match character {
        'd' | 'D' | 'w' | 'W' | 's' | 'S' | 'b' | 'B' | 'A' | 'z' | 'n' | 'r' | 't' | 'f' | 'a' | 'u' | 'U' => {
            Some(format!("\\{character}"))
        }
        'p' | 'P' | 'x' if characters.as_str().starts_with('{') => {
            let braced: String = characters.take_while(|inner| *inner != '}').collect();
            Some(format!("\\{character}{braced}}}"))
        }
        'x' => Some(r"\x".to_owned()),
        'h' => Some(r"[\t\p{Zs}]".to_owned()),
        _ if character.is_ascii_alphanumeric() => None,
        _ => Some(regex::escape(&character.to_string())),
    }
}

/// Translates what follows a `[`, up to its `]`.
fn class(characters: &mut Chars<'_>, depth: usize) -> Option<String> {
    const MAX_DEPTH: usize = 16;
    if depth > MAX_DEPTH {
        return None;
    }
    if let Some((name, rest)) = characters.as_str().strip_prefix(':').and_then(|rest| rest.split_once(":]"))
        && !name.contains([']', '['])
    {
        *characters = rest.chars();
        return Some(format!("[{}]", named_class(name)?));
    }
    let mut translated = String::from("[");
    loop {
        let is_first = matches!(translated.as_str(), "[" | "[^");
        match characters.next()? {
            ']' if !is_first => return Some(translated + "]"),
            '[' => translated.push_str(&class(characters, depth + 1)?),
            '\\' => translated.push_str(&escape(characters)?),
            literal @ (']' | '~') => translated.extend(['\\', literal]),
            other => translated.push(other),
        }
    }
}

/// POSIX's classes take in all of Unicode.
fn named_class(name: &str) -> Option<&'static str> {
    Some(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}\d",
        "digit" => r"\d",
        "xdigit" => r"\d\p{Hex_Digit}",
        "lower" => r"\p{Lowercase}",
        "upper" => r"\p{Uppercase}",
        "space" => r"\s",
        "blank" => r"\t\p{Zs}",
        "punct" => r"\p{P}",
        "cntrl" => r"\p{Cc}",
        "graph" => r"^\s\p{Cc}\p{Cn}",
        "print" => r"^\p{Cc}\p{Cn}\p{Zl}\p{Zp}",
        "word" => r"\w",
        "ascii" => r"\x00-\x7F",
        _ => return None,
    })
}
