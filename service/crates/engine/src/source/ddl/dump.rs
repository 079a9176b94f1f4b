//! Reads the output of `mysqldump --no-data`, for sources whose events include no schema changes.

use std::collections::BTreeMap;

use snapflight_core::TableName;
use snapflight_core::ddl::{ConstraintChanges, Definition};

use super::clauses::Clauses;
use super::statement::Statement;
use super::tokens::TokenCursor;

/// The dump of a single database names it only in its header, after this.
const HEADER_DATABASE: &str = "Database: ";
/// The database of the tables in a dump that names none.
const ANY_DATABASE: &str = "";

/// The definitions in a dump. Whatever else it holds is passed over.
#[derive(Debug, Default)]
pub struct SchemaDump {
    tables: BTreeMap<TableName, Definition>,
}

impl SchemaDump {
    pub fn parse(text: &str) -> Self {
        let mut dump = Self::default();
        let mut database = header_database(text).unwrap_or(ANY_DATABASE).to_owned();
        for mut tokens in statements(text) {
            if tokens.take("use") {
                database = tokens.take_name().unwrap_or_default();
                continue;
            }
            let Statement { subject, clauses, is_creation, .. } = Statement::read(tokens, &database);
            match subject {
                Some(table) if is_creation && !clauses.added.is_empty() => {
                    dump.tables.insert(table, definition(clauses));
                }
                Some(table) => dump.add_constraints(&table, clauses),
                None => {}
            }
        }
        dump
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn definition(&self, name: &TableName) -> Option<Definition> {
        let found = self.tables.get(name).or_else(|| self.tables.get(&TableName::new(ANY_DATABASE, &name.table)));
        let mut definition = found?.clone();
        for key in definition.constraints.foreign_keys.iter_mut().filter(|key| key.parent.database == ANY_DATABASE) {
            key.parent.database.clone_from(&name.database);
        }
        Some(definition)
    }

    /// Some tools write a table's keys as an `ALTER TABLE` after its `CREATE TABLE`.
    fn add_constraints(&mut self, table: &TableName, clauses: Clauses) {
        let Some(definition) = self.tables.get_mut(table) else { return };
        if !clauses.primary_key.is_empty() {
            definition.key = clauses.primary_key;
            definition.is_keyless = false;
        }
        definition.constraints.unique_keys.extend(clauses.constraints.unique_keys);
        definition.constraints.foreign_keys.extend(clauses.constraints.foreign_keys);
    }
}

fn header_database(text: &str) -> Option<&str> {
    let header = text.lines().find(|line| line.starts_with("-- Host: "))?;
    Some(header.split_once(HEADER_DATABASE)?.1.trim())
}

/// The dump's statements, without those of triggers and routines, which it writes under another delimiter.
fn statements(text: &str) -> Vec<TokenCursor> {
    let mut statements = Vec::new();
    let mut pending = String::new();
    let mut is_in_routine = false;
    for line in text.lines() {
        if let Some((_, delimiter)) = line.split_once(' ').filter(|(word, _)| word.eq_ignore_ascii_case("delimiter")) {
            is_in_routine = delimiter.trim() != ";";
        } else if !is_in_routine && !line.starts_with("/*M!") {
            pending.push_str(line);
            pending.push('\n');
            // Tokenizing piece by piece keeps one statement that cannot be read from hiding the rest.
            if line.trim_end().ends_with(';') {
                statements.extend(TokenCursor::new(&std::mem::take(&mut pending)).split_at(";"));
            }
        }
    }
    statements.push(TokenCursor::new(&pending));
    statements
}

fn definition(clauses: Clauses) -> Definition {
    let default_charset = clauses.default_charset.as_deref();
    Definition {
        collation: clauses.collation(),
        columns: clauses.added.iter().filter_map(|clause| clause.to_column(default_charset)).collect(),
        is_keyless: clauses.primary_key.is_empty(),
        key: clauses.primary_key,
        // The dump describes a table, and changes nothing in it.
        constraints: ConstraintChanges { adds_primary_key: false, ..clauses.constraints },
        ..Definition::default()
    }
}
