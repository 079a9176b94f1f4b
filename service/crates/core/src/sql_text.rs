//! Spells text and names for a statement that MySQL is to run, so that they stay text and names.

use crate::name::backticked;

/// A string literal, for a session without `NO_BACKSLASH_ESCAPES`. It has no line break and no NUL of its own.
pub fn string(text: &str) -> String {
    let mut literal = String::with_capacity(text.len() + 2);
    push_string(&mut literal, text);
    literal
}

pub fn push_string(statement: &mut String, text: &str) {
    statement.push('\'');
    for character in text.chars() {
        match character {
            '\'' => statement.push_str("''"),
            '\\' => statement.push_str(r"\\"),
            '\0' => statement.push_str(r"\0"),
            '\n' => statement.push_str(r"\n"),
            '\r' => statement.push_str(r"\r"),
            '\u{1a}' => statement.push_str(r"\Z"),
            other => statement.push(other),
        }
    }
    statement.push('\'');
}

/// A list of columns.
pub fn names(names: &[String]) -> String {
    names.iter().map(|name| backticked(name)).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_end_nothing() {
        assert_eq!(string("it's \\'\n"), r"'it''s \\''\n'");
        assert_eq!(names(&["a`b".into(), "c".into()]), "`a``b`, `c`");
    }
}
