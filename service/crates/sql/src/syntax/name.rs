//! The name of a table, a view, a stream or another object, before it is looked up.

use std::fmt;

/// A name as it was typed, part by part.
#[derive(Clone, Debug)]
pub struct Name(Vec<String>);

impl Name {
    pub fn new(parts: Vec<String>) -> Self {
        Self(parts)
    }

    /// Reads a name that was given within a string, such as `'core.orders'`.
    pub fn from_text(text: &str) -> Self {
        Self(text.split('.').map(|part| part.trim().trim_matches(['"', '`']).to_owned()).collect())
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }

    /// The name without what qualifies it.
    pub fn last_part(&self) -> &str {
        self.0.last().map_or("", String::as_str)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join("."))
    }
}
