//! How the texts of a column are spelled, as far as that decides whether they can be found by their bytes.
//!
//! A collation takes many spellings for equal, and an index holds bytes. But a column of UUIDs, codes or addresses in
//! lower case can hold only one spelling of each text, and that one can be looked up.

use arrow::array::{Array, AsArray};
use serde::{Deserialize, Serialize};

/// What occurs in some texts. The default is that of no texts at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spelling {
    has_upper_case: bool,
    has_lower_case: bool,
    /// Whether some text is not *plain*: of printable ASCII alone, with no space at its end.
    has_irregular: bool,
}

impl Spelling {
    /// An array that is not of text counts as irregular.
    pub fn of(values: &dyn Array) -> Self {
        let Some(texts) = values.as_string_opt::<i32>() else { return Self { has_irregular: true, ..Self::default() } };
        texts.iter().flatten().map(Self::of_text).fold(Self::default(), Self::with)
    }

    fn of_text(text: &str) -> Self {
        let mut spelling = Self { has_irregular: text.ends_with(' '), ..Self::default() };
        for byte in text.bytes() {
            spelling.has_upper_case |= byte.is_ascii_uppercase();
            spelling.has_lower_case |= byte.is_ascii_lowercase();
            spelling.has_irregular |= !(b' '..=b'~').contains(&byte);
        }
        spelling
    }

    /// The spelling of both sets of texts together.
    pub fn with(self, other: Self) -> Self {
        Self {
            has_upper_case: self.has_upper_case || other.has_upper_case,
            has_lower_case: self.has_lower_case || other.has_lower_case,
            has_irregular: self.has_irregular || other.has_irregular,
        }
    }

    pub fn is_plain(self) -> bool {
        !self.has_irregular
    }

    /// The one way in which these texts can spell a plain text if letter case is ignored. `None` if there are more.
    pub fn only_spelling_of(self, plain: &str) -> Option<String> {
        if self.has_irregular || (self.has_upper_case && self.has_lower_case) {
            return None;
        }
        Some(if self.has_upper_case { plain.to_ascii_uppercase() } else { plain.to_ascii_lowercase() })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    fn spelled(texts: &[&str]) -> Option<String> {
        Spelling::of(&StringArray::from(texts.to_vec())).only_spelling_of("Ab 1")
    }

    #[test]
    fn texts_of_one_letter_case_have_one_spelling() {
        assert_eq!(spelled(&["x-1", "", "y z"]).as_deref(), Some("ab 1"));
        assert_eq!(spelled(&["X-1", "2"]).as_deref(), Some("AB 1"));
    }

    #[test]
    fn one_other_text_allows_many_spellings() {
        for other in ["B", "é", "b ", "b\0"] {
            assert_eq!(spelled(&["a", other]), None, "{other:?}");
        }
    }
}
