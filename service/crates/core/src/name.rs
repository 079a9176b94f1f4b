//! Table names, and the matching of what users type to what exists.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::quoted;
use crate::{Error, ErrorKind};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(String, String)", into = "(String, String)")]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl From<(String, String)> for TableName {
    fn from((database, table): (String, String)) -> Self {
        Self { database, table }
    }
}

impl From<TableName> for (String, String) {
    fn from(name: TableName) -> Self {
        (name.database, name.table)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.table)
    }
}

pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { a.to_lowercase() == b.to_lowercase() }
}

/// The index of `wanted` in any letter case. An exact match wins.
pub fn position_of<'a>(wanted: &str, mut known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    known.clone().position(|name| name == wanted).or_else(|| known.position(|name| same_name(name, wanted)))
}

/// "unknown `what` `word`", with the nearest known word.
pub fn unknown<'a>(kind: ErrorKind, what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let typed: String = word.to_lowercase().chars().take(200).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::normalized_damerau_levenshtein(&typed, &name) + strsim::jaro_winkler(&typed, &name)
    };
    let nearest = known.into_iter().map(|name| (likeness(name), name)).reduce(|a, b| if b.0 > a.0 { b } else { a });
    match nearest {
        Some((_, name)) => kind.error(format!("unknown {what} {}; the nearest is {}", quoted(word), quoted(name))),
        None => kind.error(format!("unknown {what} {}; there are none", quoted(word))),
    }
}

/// Orders file names as people do: `part-9` before `part-10`.
pub fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 8);
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            let digits = &run[run.iter().take_while(|&&digit| digit == b'0').count()..];
            key.extend([b'0', digits.len().min(255) as u8]);
            key.extend(digits);
        } else {
            key.extend(run);
        }
    }
    key
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_name_wins_over_another_case() {
        assert_eq!(position_of("Users", ["users", "Users"].into_iter()), Some(1));
        assert_eq!(position_of("ZÜRICH", ["a", "zürich"].into_iter()), Some(1));
    }

    #[test]
    fn an_unknown_word_is_answered_with_the_nearest() {
        let error = unknown(ErrorKind::Invalid, "field", "colums", ["table", "columns", "where"]);
        assert_eq!(error.message, r#"unknown field "colums"; the nearest is "columns""#);
    }

    #[test]
    fn numbers_in_file_names_sort_by_value() {
        assert!(natural_key("t-0-9") < natural_key("t-0-10"));
        assert!(natural_key("day=09/t+500") < natural_key("day=10/t+20"));
    }
}
