//! Reads a DDL statement for what Debezium's `tableChanges` leave out: renames, truncates, and rows that come or go
//! with no events. A statement or a clause that is not understood has no effect.

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, ColumnRename};
use strum::EnumString;

use super::ddl_tokens::TokenCursor;

/// After the verb of an `ALTER TABLE` clause, these words show that the clause is not about a column.
const NON_COLUMN_TARGETS: [&str; 6] = ["index", "key", "primary", "foreign", "constraint", "check"];
/// A default that starts with one of these is an expression or the current time.
const COMPUTED_DEFAULTS: [&str; 5] = ["(", "current_timestamp", "now", "localtime", "localtimestamp"];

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
    pub renamed_columns: Vec<ColumnRename>,
    pub dropped_columns: Vec<String>,
    /// The added columns whose values MySQL computes for the rows that are there.
    pub computed_columns: Vec<String>,
}

/// The first word of an `ALTER TABLE` clause that can bear on rows.
#[derive(Clone, Copy, PartialEq, Eq, EnumString)]
#[strum(ascii_case_insensitive)]
enum AlterVerb {
    Add,
    Change,
    Drop,
    Exchange,
    Import,
    Rename,
    Truncate,
}

impl Statement {
    /// Reads a statement that was run with `database` as the default one.
    pub fn read(ddl: &str, database: &str) -> Self {
        let mut statement = Self::default();
        let mut tokens = TokenCursor::new(ddl);
        if tokens.take("truncate") {
            statement.read_truncate(tokens, database);
        } else if tokens.take("rename") {
            statement.read_rename(tokens, database);
        } else if tokens.take("drop") {
            statement.read_drop(tokens, database);
        } else if tokens.take("alter") {
            statement.read_alter(tokens, database);
        }
        statement
    }

    /// Reads the rest of `TRUNCATE [TABLE] name`.
    fn read_truncate(&mut self, mut tokens: TokenCursor, database: &str) {
        tokens.take("table");
        if let Some(table) = tokens.take_table_name(database) {
            self.effects.push(TableAction { table, action: Action::Truncate });
        }
    }

    /// Reads the rest of `RENAME TABLE old TO new, ...`.
    fn read_rename(&mut self, mut tokens: TokenCursor, database: &str) {
        if !tokens.take_any(&["table", "tables"]) {
            return;
        }
        while let Some(old) = tokens.take_table_name(database)
            && tokens.take("to")
            && let Some(new) = tokens.take_table_name(database)
        {
            self.rename_table(old, new);
            tokens.take(",");
        }
    }

    /// Reads the rest of `DROP TABLE [IF EXISTS] name, ...`.
    fn read_drop(&mut self, mut tokens: TokenCursor, database: &str) {
        if !tokens.take_any(&["table", "tables"]) {
            return;
        }
        if tokens.take("if") {
            tokens.take("exists");
        }
        while let Some(table) = tokens.take_table_name(database) {
            self.effects.push(TableAction { table, action: Action::Drop });
            if !tokens.take(",") {
                break;
            }
        }
    }

    /// Reads the rest of `ALTER TABLE name clause, ...`.
    fn read_alter(&mut self, mut tokens: TokenCursor, database: &str) {
        if !tokens.take("table") {
            return;
        }
        let Some(table) = tokens.take_table_name(database) else { return };
        for clause in tokens.split_at_commas() {
            self.read_alter_clause(clause, &table, database);
        }
    }

    fn read_alter_clause(&mut self, mut clause: TokenCursor, table: &TableName, database: &str) {
        let Some(verb) = clause.take_text().and_then(|word| word.parse::<AlterVerb>().ok()) else { return };
        let can_move_rows =
            matches!(verb, AlterVerb::Drop | AlterVerb::Truncate | AlterVerb::Exchange | AlterVerb::Import);
        if can_move_rows && clause.take_any(&["partition", "tablespace"]) {
            self.effects.push(TableAction { table: table.clone(), action: Action::Replace(None) });
            return;
        }
        let says_column = clause.take("column");
        if !says_column && clause.take_any(&NON_COLUMN_TARGETS) {
            return;
        }
        match verb {
            AlterVerb::Rename if !says_column => {
                clause.take_any(&["to", "as"]);
                if let Some(new) = clause.take_table_name(database) {
                    self.rename_table(table.clone(), new);
                }
            }
            AlterVerb::Rename | AlterVerb::Change => self.read_column_rename(clause),
            AlterVerb::Drop => self.dropped_columns.extend(clause.take_text()),
            AlterVerb::Add => self.read_added_column(clause),
            AlterVerb::Exchange | AlterVerb::Import | AlterVerb::Truncate => {}
        }
    }

    /// Reads `old TO new` after `RENAME COLUMN`, or `old new ...` after `CHANGE`.
    fn read_column_rename(&mut self, mut clause: TokenCursor) {
        let Some(old) = clause.take_text() else { return };
        clause.take("to");
        let Some(new) = clause.take_text() else { return };
        self.renamed_columns.push(ColumnRename { old, new });
    }

    /// Reads a column's name and definition after `ADD`.
    fn read_added_column(&mut self, mut clause: TokenCursor) {
        let Some(name) = clause.take_text() else { return };
        while !clause.is_at_end() {
            let is_generated = clause.take("as");
            if is_generated || (clause.take("default") && clause.take_any(&COMPUTED_DEFAULTS)) {
                self.computed_columns.push(name);
                return;
            }
            clause.skip();
        }
    }

    fn rename_table(&mut self, old: TableName, new: TableName) {
        // One statement can pass a table through several names. The last name then takes over what the earlier one had.
        let action = match self.effects.iter().find(|effect| effect.table == old) {
            Some(earlier) => earlier.action.clone(),
            None => Action::RenamedFrom(old.clone(), None),
        };
        self.effects.retain(|effect| effect.table != old && effect.table != new);
        self.effects.push(TableAction { table: old, action: Action::Drop });
        self.effects.push(TableAction { table: new, action });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str) -> TableName {
        TableName::new("db", name)
    }

    #[track_caller]
    fn check_effects(ddl: &str, expected: &[(&str, Action)]) {
        let expected: Vec<_> =
            expected.iter().map(|(name, action)| TableAction { table: table(name), action: action.clone() }).collect();
        assert_eq!(Statement::read(ddl, "db").effects, expected, "{ddl}");
    }

    #[test]
    fn a_statement_tells_what_table_changes_leave_out() {
        let ddl = "/* tool */ ALTER TABLE `a``b` CHANGE old new decimal(9,2), DROP KEY k, drop gone, \
                   RENAME COLUMN `x` TO y, ADD made datetime DEFAULT CURRENT_TIMESTAMP, ADD c text DEFAULT 'as, ('";
        let statement = Statement::read(ddl, "db");
        let rename = |old: &str, new: &str| ColumnRename { old: old.into(), new: new.into() };
        assert_eq!(statement.renamed_columns, [rename("old", "new"), rename("x", "y")]);
        assert_eq!(statement.dropped_columns, ["gone"]);
        assert_eq!(statement.computed_columns, ["made"]);
    }

    #[test]
    fn rows_that_move_without_events_are_noticed() {
        check_effects("truncate table db.t", &[("t", Action::Truncate)]);
        check_effects("ALTER TABLE t DROP PARTITION p1", &[("t", Action::Replace(None))]);
        check_effects(
            "RENAME TABLE t TO _t_old, _t_new TO t",
            &[
                ("_t_old", Action::RenamedFrom(table("t"), None)),
                ("_t_new", Action::Drop),
                ("t", Action::RenamedFrom(table("_t_new"), None)),
            ],
        );
    }

    #[test]
    fn comments_and_quotes_do_not_hide_a_statement() {
        let both_dropped = [("a", Action::Drop), ("_b", Action::Drop)];
        check_effects("DROP TABLE IF EXISTS `a`,\"db\"._b /* generated by server */", &both_dropped);
        check_effects("# why\n-- it's old\nDROP /*!40005 TEMPORARY */ TABLE a, _b;", &both_dropped);
        check_effects("/*!40000 ALTER TABLE t DROP PARTITION p */", &[]);
        check_effects("DROP TEMPORARY TABLE t", &[]);
    }

    #[test]
    fn a_quoted_keyword_is_a_column() {
        let statement = Statement::read("ALTER TABLE t DROP `key`, DROP \"partition\", ADD `as` int", "db");
        assert_eq!(statement.dropped_columns, ["key", "partition"]);
        assert!(statement.effects.is_empty() && statement.computed_columns.is_empty());
    }

    #[test]
    fn the_clauses_before_text_that_does_not_tokenize_count() {
        let statement = Statement::read(r"ALTER TABLE t DROP a, ADD b int AS (1), ADD c text DEFAULT 'C:\'", "db");
        assert_eq!(statement.dropped_columns, ["a"]);
        assert_eq!(statement.computed_columns, ["b"]);
        check_effects("TRUNCATE t /* cut off", &[("t", Action::Truncate)]);
    }
}
