//! Reads a DDL statement for what it does to tables. One that is not listed here counts against those that it names.

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, ConstraintChanges, Definition, EVERY_TABLE, UniqueKey};
use snapflight_core::name::same_name;

use super::clauses::{Clauses, Scope, drop_index, read_key_columns};
use super::column::ColumnClause;
use super::tokens::TokenCursor;

/// A statement that starts with one of these changes no rows, or logs the changes as row events.
const HARMLESS_VERBS: [&str; 19] = [
    "analyze",
    "begin",
    "check",
    "checksum",
    "commit",
    "flush",
    "grant",
    "install",
    "lock",
    "optimize",
    "release",
    "revoke",
    "rollback",
    "savepoint",
    "set",
    "uninstall",
    "unlock",
    "use",
    "xa",
];
/// Creating, altering, renaming or dropping one of these changes no rows. A view or a routine may start with the last
/// three.
const HARMLESS_OBJECTS: [&str; 23] = [
    "aggregate function",
    "database",
    "event",
    "fulltext",
    "function",
    "index",
    "instance",
    "procedure",
    "resource group",
    "role",
    "schema",
    "sequence",
    "server",
    "spatial",
    "tablespace",
    "temporary",
    "trigger",
    "undo tablespace",
    "user",
    "view",
    "algorithm",
    "definer",
    "sql security",
];
/// In a statement that is not understood, a list of tables is taken to follow each of these.
const BEFORE_TABLES: [&str; 6] = ["table", "tables", "into", "from", "update", "join"];

/// What a statement did to one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableAction {
    pub table: TableName,
    pub action: Action,
}

/// What the text of a statement shows that it did.
#[derive(Debug, Default)]
pub struct Statement {
    /// The effects on whole tables. They carry no definitions, which only `tableChanges` give.
    pub effects: Vec<TableAction>,
    /// The table that the statement creates or alters, by its name afterwards.
    pub subject: Option<TableName>,
    pub clauses: Clauses,
    pub is_creation: bool,
    /// Whether it says `IF NOT EXISTS`.
    pub is_conditional: bool,
    /// Whether it concerns a temporary table, which may have the name of a real one.
    pub is_temporary: bool,
    /// The database that it creates or alters.
    pub database: Option<DatabaseStatement>,
    /// Whether it is of no known kind, as a statement that writes rows is.
    pub is_unknown: bool,
}

/// A `CREATE DATABASE` or an `ALTER DATABASE`.
#[derive(Debug)]
pub struct DatabaseStatement {
    pub name: String,
    pub is_creation: bool,
    pub is_conditional: bool,
    /// The collation that it makes the database's default, or the character set whose default that is.
    pub collation: Option<String>,
}

impl DatabaseStatement {
    /// Reads what follows `DATABASE`.
    fn read(mut tokens: TokenCursor, session_database: &str, is_creation: bool) -> Option<Self> {
        let is_conditional = tokens.take("if not exists");
        let has_no_name = tokens.is_at_any(&["default", "character set", "char set", "charset", "collate"]);
        let name = if has_no_name { session_database.to_owned() } else { tokens.take_name()? };
        let collation = Clauses::of_alter(tokens, Scope { session: session_database, table: &name }).collation();
        Some(Self { name, is_creation, is_conditional, collation })
    }

    /// The new default, as a change of [`EVERY_TABLE`]. `None` if the statement names no character set or collation.
    pub fn default_action(&self) -> Option<TableAction> {
        let collation = Some(self.collation.clone()?);
        let definition = Definition { collation, is_conditional: self.is_conditional, ..Definition::default() };
        Some(TableAction { table: TableName::new(&self.name, EVERY_TABLE), action: Action::Alter(definition) })
    }
}

impl Statement {
    /// Reads a statement that was run with `database` as the default one.
    pub fn read(mut tokens: TokenCursor, database: &str) -> Self {
        if tokens.take("set statement") {
            // MariaDB can set variables for one statement.
            tokens.skip_to(&["for"]);
            tokens.skip();
        }
        let whole = tokens.split_at(";").into_iter().next().unwrap_or_default();
        let mut statement = Self::default();
        if statement.read_verb(whole.clone(), database).is_none() {
            statement.is_unknown = true;
            statement.doubt_named_tables(whole, database);
        }
        statement
    }

    /// What the statement says of how its table's definition came about. The result has no columns and no key.
    pub fn stated_changes(&self) -> Definition {
        let clauses = &self.clauses;
        let names = |columns: &[ColumnClause]| columns.iter().map(|column| column.name.clone()).collect();
        Definition {
            renamed: clauses.renamed.clone(),
            dropped: clauses.dropped.clone(),
            added: if self.is_creation { Vec::new() } else { names(&clauses.added) },
            modified: names(&clauses.modified),
            converted_to: clauses.converted_to.clone(),
            collation: clauses.collation(),
            engine_stores_rows: clauses.engine_stores_rows,
            is_conditional: self.is_conditional,
            constraints: clauses.constraints.clone(),
            ..Definition::default()
        }
    }

    fn read_verb(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        if tokens.is_at_end() || tokens.is_at_any(&HARMLESS_VERBS) {
            return Some(());
        }
        let verb = tokens.take_keyword()?;
        let replaces = tokens.take("or replace");
        tokens.take_any(&["online", "offline"]);
        self.is_temporary = tokens.is_at("temporary");
        let is_table = tokens.take_any(&["table", "tables"]);
        match verb.as_str() {
            "truncate" => self.read_truncate(tokens, database),
            "create" if is_table => {
                if replaces {
                    self.note(tokens.clone().take_table_name(database)?, Action::Drop);
                }
                self.read_create(tokens, database)
            }
            "alter" if is_table => self.read_alter(tokens, database),
            "alter" if tokens.take("ignore table") => {
                // Rows that break a new unique key are deleted.
                self.note(tokens.clone().take_table_name(database)?, not_understood("alter ignore"));
                self.read_alter(tokens, database)
            }
            "rename" if is_table => self.read_rename(tokens, database),
            "drop" if is_table => self.read_drop(tokens, database),
            "drop" | "create" if (verb == "drop" || replaces) && tokens.take_any(&["database", "schema"]) => {
                tokens.take("if exists");
                self.note(TableName::new(tokens.take_name()?, EVERY_TABLE), Action::Drop);
                Some(())
            }
            "create" | "alter" if tokens.take_any(&["database", "schema"]) => {
                self.database = DatabaseStatement::read(tokens, database, verb == "create");
                Some(())
            }
            "create" if tokens.take("unique index") => self.read_unique_index(tokens, database),
            "create" if tokens.take_any(&["index", "fulltext index", "spatial index"]) => {
                self.subject = read_indexed_table(&mut tokens, database);
                Some(())
            }
            "drop" if tokens.take("index") => self.read_drop_index(tokens, database),
            "create" | "alter" | "rename" | "drop" => tokens.is_at_any(&HARMLESS_OBJECTS).then_some(()),
            _ => None,
        }
    }

    fn note(&mut self, table: TableName, action: Action) {
        self.effects.push(TableAction { table, action });
    }

    fn doubt_named_tables(&mut self, mut tokens: TokenCursor, database: &str) {
        let verb = tokens.clone().take_keyword().unwrap_or_default();
        while !tokens.is_at_end() {
            if !tokens.take_any(&BEFORE_TABLES) {
                tokens.skip();
                continue;
            }
            tokens.take_any(&["table", "ignore", "if exists", "if not exists"]);
            while let Some(table) = tokens.take_table_name(database) {
                self.note(table, not_understood(&verb));
                if !tokens.take(",") {
                    break;
                }
            }
        }
    }

    /// Reads the rest of `TRUNCATE [TABLE] name`.
    fn read_truncate(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        self.note(tokens.take_table_name(database)?, Action::Truncate);
        Some(())
    }

    /// Reads the rest of `RENAME TABLE old TO new, ...`.
    fn read_rename(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        tokens.take("if exists");
        for mut rename in tokens.split_at(",") {
            let old = rename.take_table_name(database)?;
            skip_wait(&mut rename);
            rename.require("to")?;
            self.rename_table(old, rename.take_table_name(database)?);
        }
        Some(())
    }

    /// Reads the rest of `DROP TABLE [IF EXISTS] name, ...`.
    fn read_drop(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        tokens.take("if exists");
        for mut name in tokens.split_at(",") {
            self.note(name.take_table_name(database)?, Action::Drop);
        }
        Some(())
    }

    /// Reads the rest of `CREATE UNIQUE INDEX name ON table (columns)`.
    fn read_unique_index(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        tokens.take("if not exists");
        let name = tokens.take_name()?;
        self.subject = Some(read_indexed_table(&mut tokens, database)?);
        let unique_key = read_key_columns(&mut tokens).map(|columns| UniqueKey { name, columns });
        self.clauses.constraints = ConstraintChanges { unique_keys: Vec::from_iter(unique_key), ..Default::default() };
        Some(())
    }

    /// Reads the rest of `DROP INDEX name ON table`.
    fn read_drop_index(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        tokens.take("if exists");
        drop_index(&mut self.clauses.constraints, tokens.take_name()?);
        self.subject = Some(read_indexed_table(&mut tokens, database)?);
        Some(())
    }

    /// Reads the rest of `CREATE TABLE name ...`.
    fn read_create(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        self.is_creation = true;
        self.is_conditional = tokens.take("if not exists");
        let table = tokens.take_table_name(database)?;
        self.clauses = Clauses::of_create(tokens, Scope { session: database, table: &table.database });
        if let Some(word) = &self.clauses.not_understood {
            self.note(table.clone(), not_understood(&format!("create table ... {word}")));
        }
        self.subject = Some(table);
        Some(())
    }

    /// Reads the rest of `ALTER TABLE name clause, ...`.
    fn read_alter(&mut self, mut tokens: TokenCursor, database: &str) -> Option<()> {
        tokens.take("if exists");
        let old = tokens.take_table_name(database)?;
        skip_wait(&mut tokens);
        self.clauses = Clauses::of_alter(tokens, Scope { session: database, table: &old.database });
        let table = self.clauses.new_name.clone().unwrap_or_else(|| old.clone());
        if table != old {
            let earlier = std::mem::take(&mut self.effects);
            self.rename_table(old, table.clone());
            self.effects.extend(earlier.into_iter().map(|effect| TableAction { table: table.clone(), ..effect }));
        }
        for named in std::mem::take(&mut self.clauses.other_tables).into_iter().chain([table.clone()]) {
            if self.clauses.moves_rows {
                self.note(named.clone(), Action::Replace(None));
            }
            if let Some(word) = &self.clauses.not_understood {
                self.note(named, not_understood(&format!("alter table ... {word}")));
            }
        }
        self.subject = Some(table);
        Some(())
    }

    fn rename_table(&mut self, old: TableName, new: TableName) {
        // One statement can pass a table through several names. The last name then takes over what the earlier one had.
        let taken = self.effects.iter().position(|effect| effect.table == old && effect.action != Action::Drop);
        let action = match taken {
            Some(index) => self.effects.remove(index).action,
            None => Action::RenamedFrom(old.clone(), None),
        };
        if taken.is_none() {
            self.note(old, Action::Drop);
        }
        self.note(new, action);
    }
}

/// Puts each definition into the effect that gave its table other rows, or else among the effects.
pub fn merge_definitions(mut actions: Vec<TableAction>, described: Vec<TableAction>) -> Vec<TableAction> {
    for described in described {
        let slot = replacing_effect(&actions, &described.table).map(|index| &mut actions[index].action);
        if let Action::Create(definition) | Action::Alter(definition) = &described.action
            && let Some(Action::Replace(slot) | Action::RenamedFrom(_, slot)) = slot
        {
            *slot = Some(definition.clone());
        } else if !actions.contains(&described) {
            actions.push(described);
        }
    }
    // A table's first action should be the one that made it.
    actions.sort_by_key(|effect| matches!(effect.action, Action::NotUnderstood(_)));
    actions
}

/// The index of the effect by which a statement gave a table other rows, if it did.
///
/// Where the server folds names, the statement may spell the table in another letter case than its description does.
fn replacing_effect(effects: &[TableAction], table: &TableName) -> Option<usize> {
    let replaces = |effect: &TableAction| matches!(effect.action, Action::Replace(_) | Action::RenamedFrom(..));
    let exact = effects.iter().position(|effect| replaces(effect) && effect.table == *table);
    exact.or_else(|| {
        effects.iter().position(|effect| replaces(effect) && same_name(&effect.table.to_string(), &table.to_string()))
    })
}

fn not_understood(words: &str) -> Action {
    Action::NotUnderstood(words.trim().to_ascii_uppercase())
}

fn read_indexed_table(tokens: &mut TokenCursor, database: &str) -> Option<TableName> {
    tokens.skip_to(&["on"]);
    tokens.require("on")?;
    tokens.take_table_name(database)
}

/// Skips MariaDB's limit on the wait for a lock.
fn skip_wait(tokens: &mut TokenCursor) {
    if !tokens.take("nowait") && tokens.take("wait") {
        tokens.skip();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str) -> TableName {
        TableName::new("db", name)
    }

    fn read(ddl: &str) -> Statement {
        Statement::read(TokenCursor::new(ddl), "db")
    }

    #[track_caller]
    fn check_effects(ddl: &str, expected: &[(&str, Action)]) {
        let expected: Vec<_> =
            expected.iter().map(|(name, action)| TableAction { table: table(name), action: action.clone() }).collect();
        assert_eq!(read(ddl).effects, expected, "{ddl}");
    }

    #[test]
    fn rows_that_move_without_events_are_noticed() {
        check_effects("truncate table db.t", &[("t", Action::Truncate)]);
        check_effects("ALTER TABLE t /*!50100 DROP PARTITION p1, p2", &[("t", Action::Replace(None))]);
        let both = [("u", Action::Replace(None)), ("t", Action::Replace(None))];
        check_effects("ALTER TABLE t EXCHANGE PARTITION p WITH TABLE u WITHOUT VALIDATION", &both);
        check_effects("DROP SCHEMA IF EXISTS db", &[(EVERY_TABLE, Action::Drop)]);
    }

    #[test]
    fn a_name_that_a_table_only_passes_through_is_left_out() {
        let from = |name| Action::RenamedFrom(table(name), None);
        let swapped = [("a", Action::Drop), ("b", Action::Drop), ("a", from("b")), ("b", from("a"))];
        check_effects("RENAME TABLE a TO tmp, b TO a, tmp TO b", &swapped);
    }

    #[test]
    fn comments_and_quotes_do_not_hide_a_statement() {
        let both_dropped = [("a", Action::Drop), ("_b", Action::Drop)];
        check_effects("DROP TABLE IF EXISTS `a`,\"db\"._b /* generated by server */", &both_dropped);
        check_effects("# why\n-- it's old\nDROP TABLE a, _b;", &both_dropped);
        check_effects("DROP /*!40005 TEMPORARY */ TABLE t", &[]);
        check_effects("TRUNCATE t /* cut off", &[("t", Action::Truncate)]);
    }

    #[test]
    fn a_quoted_keyword_is_a_column() {
        let statement = read("ALTER TABLE t DROP `key`, DROP \"partition\", ADD `as` int");
        assert_eq!(statement.clauses.dropped, ["key", "partition"]);
        assert!(statement.effects.is_empty() && statement.clauses.constraints.is_empty());
    }

    #[test]
    fn the_clauses_around_one_that_is_not_understood_count() {
        let statement = read("ALTER TABLE t DROP a, DROP SYSTEM VERSIONING, DROP b");
        assert_eq!(statement.clauses.dropped, ["a", "b"]);
        assert_eq!(statement.effects[0].action, Action::NotUnderstood("ALTER TABLE ... DROP".into()));
    }
}
