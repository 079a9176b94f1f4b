//! Spells a JSON document as MySQL prints it, so that exports and events give the same text for the same value.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::numbers::{are_whole_numbers_doubles, is_number, is_printed_double, parses_as_double, print_double};
use super::scalar::unquote;
use super::times::missing_fraction;
use super::tokens::{elements, members};

/// The deepest nesting that MySQL allows in a document.
const MAX_DEPTH: usize = 100;

/// How to spell the strings of a document from the binlog that may stand for a `DATETIME` or a `TIME`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamedTimes {
    AsWritten,
    WithFraction,
}

pub struct Respelled<'a> {
    pub text: Cow<'a, str>,
    /// Whether the document has a string that MySQL prints otherwise if it stands for a `DATETIME` or a `TIME`.
    pub has_times: bool,
}

/// Who wrote a document, which decides what its numbers and strings stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Author {
    Anyone,
    MySql,
    Binlog(StreamedTimes),
}

/// A JSON text as MySQL prints it after parsing it, however it was spelled. Text that MySQL would not take as JSON
/// stays as it is.
pub fn mysql_spelling(document: &str) -> Cow<'_, str> {
    respell(document, Author::Anyone).text
}

/// The same for a document that MySQL has printed, in which `1.50` is a decimal and keeps its zero.
pub fn printed_spelling(document: &str) -> Cow<'_, str> {
    respell(document, Author::MySql).text
}

/// The same for a document that Debezium has read from the binlog.
pub fn streamed_spelling(document: &str, times: StreamedTimes) -> Respelled<'_> {
    respell(document, Author::Binlog(times))
}

fn respell(document: &str, author: Author) -> Respelled<'_> {
    if serde_json::from_str::<IgnoredAny>(document).is_ok() {
        let mut writer = Writer { author, out: String::with_capacity(document.len() + 16), has_times: false };
        if writer.value(document.trim(), 0).is_some() {
            return Respelled { text: writer.out.into(), has_times: writer.has_times };
        }
    }
    Respelled { text: document.into(), has_times: false }
}

/// A member of an object, with its name unquoted for sorting.
struct Member<'a> {
    name: Cow<'a, str>,
    name_token: &'a str,
    value_token: &'a str,
}

/// Each method returns `None` if MySQL could not hold what it is given.
struct Writer {
    author: Author,
    out: String,
    has_times: bool,
}

impl Writer {
    /// Appends a value that is nested `depth` deep.
    fn value(&mut self, token: &str, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH {
            return None;
        }
        match token.as_bytes().first()? {
            b'{' => self.object(token, depth)?,
            b'[' => self.array(token, depth)?,
            b'"' => {
                self.string(token)?;
                self.complete_time(token);
            }
            _ if is_number(token) && self.is_double(token) => self.out.push_str(&print_double(token)?),
            _ => self.out.push_str(token),
        }
        Some(())
    }

    fn is_double(&self, number: &str) -> bool {
        if self.author == Author::Anyone { parses_as_double(number) } else { is_printed_double(number) }
    }

    fn string(&mut self, token: &str) -> Option<()> {
        if token.contains('\\') {
            self.out.push_str(&serde_json::to_string(&unquote(token)?).ok()?);
        } else {
            self.out.push_str(token);
        }
        Some(())
    }

    /// Notes whether the string that was just written may be a time, and gives it its fraction if it is one.
    fn complete_time(&mut self, token: &str) {
        let Author::Binlog(times) = self.author else { return };
        let Some(missing) = missing_fraction(token.trim_matches('"')) else { return };
        self.has_times = true;
        if times == StreamedTimes::WithFraction {
            self.out.insert_str(self.out.len() - 1, missing);
        }
    }

    /// MySQL orders members by the length of their names, and then by their names' bytes.
    fn object(&mut self, object: &str, depth: usize) -> Option<()> {
        let mut sorted = Vec::new();
        for (name_token, value_token) in members(object) {
            sorted.push(Member { name: unquote(name_token)?, name_token, value_token });
        }
        sorted.sort_by(|left, right| left.name.len().cmp(&right.name.len()).then_with(|| left.name.cmp(&right.name)));
        self.out.push('{');
        for (index, member) in sorted.iter().enumerate() {
            if index > 0 {
                self.out.push_str(", ");
            }
            self.string(member.name_token)?;
            self.out.push_str(": ");
            self.value(member.value_token, depth + 1)?;
        }
        self.out.push('}');
        Some(())
    }

    fn array(&mut self, array: &str, depth: usize) -> Option<()> {
        let holds_doubles = matches!(self.author, Author::Binlog(_)) && are_whole_numbers_doubles(elements(array));
        self.out.push('[');
        for (index, element) in elements(array).enumerate() {
            if index > 0 {
                self.out.push_str(", ");
            }
            if holds_doubles && is_number(element) && !element.contains('.') {
                self.out.push_str(&print_double(element)?);
            } else {
                self.value(element, depth + 1)?;
            }
        }
        self.out.push(']');
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_has_one_spelling() {
        for document in [r#"{"bb":[1,1.0E20],"c":"\u00e9\/\n"}"#, r#" {"c": "é/\n", "bb": [1, 1e20]}"#] {
            assert_eq!(mysql_spelling(document), r#"{"c": "é/\n", "bb": [1, 1e20]}"#);
        }
        assert_eq!(mysql_spelling("[0.12345678901234567890123,1.0]"), "[0.12345678901234567890123, 1.0]");
        assert_eq!(mysql_spelling("{not json"), "{not json");
    }

    #[test]
    fn a_double_has_an_exponent_only_beyond_fifteen_places() {
        let printed = "[100000000000000.0, 1e15, 0.000000000000001, 1.5e-16, -0.0, 1.5, 1234567890123456.5]";
        assert_eq!(mysql_spelling("[1e14,1e15,1e-15,1.5e-16,-0.0,1.50,1234567890123456.5]"), printed);
        assert_eq!(printed_spelling(printed), printed);
    }

    #[test]
    fn numbers_from_the_binlog_keep_their_types() {
        for (streamed, printed) in [
            ("[20000000.10000000149011611938476562500,1.50]", "[20000000.10000000149011611938476562500, 1.50]"),
            ("[20000000.100000001490116119384765625,2.0]", "[20000000.1, 2.0]"),
            ("[100000000000000000000,18446744073709551615]", "[1e20, 18446744073709551615]"),
            ("[30000000,0.5]", "[30000000.0, 0.5]"),
            ("[1704067200000,0.5]", "[1704067200000, 0.5]"),
            ("[30000000,40000000]", "[30000000, 40000000]"),
        ] {
            assert_eq!(streamed_spelling(streamed, StreamedTimes::AsWritten).text, printed);
        }
    }

    #[test]
    fn a_time_from_the_binlog_lacks_its_fraction() {
        let times = streamed_spelling(r#"["2024-01-02 03:04:05","-100:00:00.25"]"#, StreamedTimes::WithFraction);
        assert_eq!(times.text, r#"["2024-01-02 03:04:05.000000", "-100:00:00.250000"]"#);
        let others = r#"{"12:00:00":["2024-01-02","2024-01-02T03:04:05","03:04:05.120","03:04:05.123456"]}"#;
        assert!(times.has_times && !streamed_spelling(others, StreamedTimes::AsWritten).has_times);
    }
}
