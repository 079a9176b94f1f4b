//! Tells whose input a path or a topic is, going by the table names in it.

use snapflight_core::TableName;

use crate::log::State;

#[derive(PartialEq, Eq)]
pub enum Owner {
    ThisTable,
    AnotherTable,
    Unknown,
}

pub fn owner_of(path: &str, table: &TableName, state: &State) -> Owner {
    if mentions(path, table) {
        Owner::ThisTable
    } else if state.tables.keys().any(|other| mentions(path, other)) {
        Owner::AnotherTable
    } else {
        Owner::Unknown
    }
}

/// Whether `db.table` is in a path or a topic, and not as part of a longer word.
fn mentions(path: &str, table: &TableName) -> bool {
    path.match_indices('.').any(|(dot, _)| {
        let before = path[..dot].strip_suffix(&table.database);
        let after = path[dot + 1..].strip_prefix(&table.table);
        before.is_some_and(|before| !before.ends_with(is_word_character))
            && after.is_some_and(|after| !after.starts_with(is_word_character))
    })
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
