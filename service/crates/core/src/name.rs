//! Table names, and the matching of what users type to what exists.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, quoted};

/// A table's name within one source. It is stored as the pair `[database, table]`.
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

    /// The name as it is written in a statement for MySQL.
    pub fn backticked(&self) -> String {
        format!("{}.{}", backticked(&self.database), backticked(&self.table))
    }
}

/// Quotes a name for MySQL, so that it stays a name whatever it holds.
pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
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

/// Whether two names are equal but for letter case.
pub fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}

/// The index of `wanted` among `known`, in any letter case. An exact match wins.
pub fn position_of<'a>(wanted: &str, mut known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    let exact = known.clone().position(|name| name == wanted);
    exact.or_else(|| known.position(|name| same_name(name, wanted)))
}

/// An error such as `unknown column "nme"; the nearest is "name"`, in which `what` is `column` and `word` is `nme`.
pub fn unknown<'a>(kind: ErrorKind, what: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    match nearest(word, &mut known.into_iter()) {
        Some(name) => kind.error(format!("unknown {what} {}; the nearest is {}", quoted(word), quoted(name))),
        None => kind.error(format!("unknown {what} {}; there are none", quoted(word))),
    }
}

/// The known name that is most like `word`. Of several that are equally like it, the first wins.
fn nearest<'a>(word: &str, known: &mut dyn Iterator<Item = &'a str>) -> Option<&'a str> {
    // The cost of an edit distance grows with the length of the word, which the user chooses.
    const MAX_COMPARED_CHARS: usize = 200;
    let typed: String = word.to_lowercase().chars().take(MAX_COMPARED_CHARS).collect();
    let mut best = None;
    let mut best_similarity = f64::NEG_INFINITY;
    for name in known {
        let lower = name.to_lowercase();
        let similarity = strsim::normalized_damerau_levenshtein(&typed, &lower) + strsim::jaro_winkler(&typed, &lower);
        if similarity > best_similarity {
            best = Some(name);
            best_similarity = similarity;
        }
    }
    best
}

/// A sort key that orders file names as people do: `part-9` before `part-10`.
pub fn natural_key(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len() + 8);
    for chunk in name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()) {
        if !chunk[0].is_ascii_digit() {
            key.extend(chunk);
            continue;
        }
        let leading_zeros = chunk.iter().take_while(|digit| **digit == b'0').count();
        let digits = &chunk[leading_zeros..];
        // The `0` sorts a number among other text as any digit would. The length then puts shorter numbers first.
        key.extend([b'0', u8::try_from(digits.len()).unwrap_or(u8::MAX)]);
        key.extend(digits);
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
