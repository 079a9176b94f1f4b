//! Finds a scalar function by its name.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::{casts, comparison, dates, encodings, json_building, json_reading, numbers, regexp, snowflake, text};
use crate::functions::definition::Definition;
use crate::types::Dialect;

/// Some functions with one meaning, as the manual lists them.
pub struct Topic {
    /// `None` for functions that other syntax stands for, and that the manual leaves out.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test that writes the manual reads it"))]
    pub title: Option<&'static str>,
    pub dialect: Dialect,
    pub tables: &'static [&'static [Definition]],
}

const fn topic(title: &'static str, dialect: Dialect, tables: &'static [&'static [Definition]]) -> Topic {
    Topic { title: Some(title), dialect, tables }
}

pub const TOPICS: &[Topic] = &[
    topic("Text", Dialect::MySql, &[text::FUNCTIONS]),
    topic("Comparing and searching", Dialect::MySql, &[comparison::FUNCTIONS]),
    topic("Regular expressions", Dialect::MySql, &[regexp::FUNCTIONS]),
    topic("Encodings and hashes", Dialect::MySql, &[encodings::FUNCTIONS]),
    topic("Numbers", Dialect::MySql, &[numbers::FUNCTIONS]),
    topic("Parts of dates", Dialect::MySql, &[dates::parts::FUNCTIONS]),
    topic("Date arithmetic", Dialect::MySql, &[dates::arithmetic::FUNCTIONS]),
    topic("Date formats", Dialect::MySql, &[dates::formatting::FUNCTIONS, dates::parsing::FUNCTIONS]),
    topic("Time zones", Dialect::MySql, &[dates::zones::FUNCTIONS]),
    topic("Reading JSON", Dialect::MySql, &[json_reading::FUNCTIONS]),
    topic("Making JSON", Dialect::MySql, &[json_building::FUNCTIONS]),
    topic("Text", Dialect::Snowflake, &[snowflake::text::FUNCTIONS]),
    topic("Regular expressions", Dialect::Snowflake, &[snowflake::regexp::FUNCTIONS]),
    topic("Dates", Dialect::Snowflake, &[snowflake::dates::FUNCTIONS]),
    topic("Conversions", Dialect::Snowflake, &[snowflake::conversions::FUNCTIONS]),
    Topic {
        title: None,
        dialect: Dialect::MySql,
        tables: &[
            casts::INTERNAL,
            text::INTERNAL,
            json_reading::INTERNAL,
            dates::parts::INTERNAL,
            dates::arithmetic::INTERNAL,
            dates::zones::INTERNAL,
            snowflake::conversions::INTERNAL,
        ],
    },
];

struct Entry {
    dialect: Dialect,
    definition: &'static Definition,
}

static BY_NAME: LazyLock<HashMap<&'static str, Vec<Entry>>> = LazyLock::new(|| {
    let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
    for topic in TOPICS {
        for definition in topic.tables.iter().copied().flatten() {
            for name in definition.usage.names() {
                by_name.entry(name).or_default().push(Entry { dialect: topic.dialect, definition });
            }
        }
    }
    by_name
});

/// The functions of a name in lower case. Those of `dialect` come first.
pub fn named(name: &str, dialect: Dialect) -> impl Iterator<Item = &'static Definition> {
    let entries = BY_NAME.get(name).map_or(&[][..], Vec::as_slice);
    let own = entries.iter().filter(move |entry| entry.dialect == dialect);
    own.chain(entries.iter().filter(move |entry| entry.dialect != dialect)).map(|entry| entry.definition)
}
