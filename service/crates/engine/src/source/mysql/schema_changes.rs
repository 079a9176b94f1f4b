//! Applies a statement of the binlog to the followed tables, and logs what it did to each.

use std::collections::BTreeMap;

use snapflight_core::TableName;
use snapflight_core::ddl::{Action, Definition, EVERY_TABLE};
use snapflight_core::position::Coordinate;

use super::cursor::Anchor;
use super::followed_tables::{FollowedTable, FollowedTables};
use super::pending_commit::PendingCommit;
use super::server::ServerFacts;
use super::shape::Shape;
use super::statements::LoggedStatement;
use crate::settings::MysqlSettings;
use crate::source::ddl::{DatabaseStatement, TableAction, merge_definitions};

/// Changes the followed tables at one point of a transaction.
pub struct SchemaChanges<'a> {
    pub tables: &'a mut FollowedTables,
    pub pending: &'a mut PendingCommit,
    pub settings: &'a MysqlSettings,
    pub facts: &'a ServerFacts,
    pub coordinate: Coordinate,
    /// The point just after the transaction.
    pub anchor: Anchor,
}

impl SchemaChanges<'_> {
    /// Flags a table from here on, until it has been read again. `cause` is what may have changed its rows.
    pub fn doubt(&mut self, table: &TableName, cause: &str) {
        self.log(table, Action::NotUnderstood(cause.to_owned()));
        self.tables.ask_for_read(table, self.anchor, true);
    }

    pub fn doubt_every_table(&mut self, cause: &str) {
        for table in self.tables.names() {
            self.doubt(&table, cause);
        }
    }

    /// For a write that was logged as a statement. Through triggers, it may have changed tables that it does not name.
    pub fn doubt_databases_of(&mut self, logged: &LoggedStatement) {
        let named = logged.statement.effects.iter().map(|effect| self.facts.folded(&effect.table.database));
        let databases: Vec<String> = named.collect();
        for table in self.tables.names() {
            if databases.is_empty() || databases.contains(&table.database) {
                self.doubt(&table, "a write with binlog_format=STATEMENT");
            }
        }
    }

    fn log(&mut self, table: &TableName, action: Action) {
        self.pending.log_schema_change(table, action, self.coordinate, self.anchor.time);
    }

    pub fn apply(&mut self, logged: &LoggedStatement) {
        let statement = &logged.statement;
        if statement.is_temporary {
            return;
        }
        if let Some(database) = &statement.database {
            return self.set_database_default(database, logged);
        }
        let subject = statement.subject.as_ref().map(|name| self.facts.folded_table(name));
        let subject = subject.filter(|name| self.settings.follows(name));
        // MySQL also logs `CREATE TABLE IF NOT EXISTS` for a table that exists.
        if statement.is_conditional && subject.as_ref().is_some_and(|name| self.tables.get(name).is_some()) {
            return;
        }
        let mut effects = self.move_tables(&statement.effects);
        let mut described = Vec::new();
        for TableAction { table, action } in &effects {
            let is_only_renamed = matches!(action, Action::RenamedFrom(..)) && subject.as_ref() != Some(table);
            if is_only_renamed && let Some(shape) = self.tables.shape(table) {
                let action = Action::Alter(shape.definition(statement, logged.text.clone()));
                described.push(TableAction { table: table.clone(), action });
            }
        }
        if let Some(table) = subject {
            let action = if statement.is_creation { self.create(&table, logged) } else { self.alter(&table, logged) };
            match action {
                Some(action) => described.push(TableAction { table, action }),
                None => {
                    let action = Action::NotUnderstood("a statement that is not understood".to_owned());
                    effects.push(TableAction { table, action });
                }
            }
        }
        for TableAction { table, action } in merge_definitions(effects, described) {
            if action != Action::Drop {
                self.tables.ask_for_read(&table, self.anchor, false);
            }
            self.log(&table, action);
        }
    }

    fn set_database_default(&mut self, database: &DatabaseStatement, logged: &LoggedStatement) {
        let name = self.facts.folded(&database.name);
        if database.is_conditional && self.tables.collation_of(&name).is_some() {
            return;
        }
        if database.collation.is_some() {
            self.tables.set_collation(&name, database.collation.clone());
        } else if database.is_creation {
            self.tables.set_collation(&name, logged.server_collation.clone());
        }
    }

    /// Drops and renames the tables that the effects say. Returns the effects on those that are followed.
    fn move_tables(&mut self, effects: &[TableAction]) -> Vec<TableAction> {
        let mut kept = Vec::new();
        // In a swap, each name is given up before any is taken.
        let mut dropped: BTreeMap<TableName, FollowedTable> = BTreeMap::new();
        for effect in effects.iter().filter(|effect| effect.action == Action::Drop) {
            for table in self.tables_named(&self.facts.folded_table(&effect.table)) {
                dropped.extend(self.tables.remove(&table).map(|removed| (table.clone(), removed)));
                kept.push(TableAction { table, action: Action::Drop });
            }
        }
        for effect in effects.iter().filter(|effect| effect.action != Action::Drop) {
            let table = self.facts.folded_table(&effect.table);
            match &effect.action {
                _ if !self.settings.follows(&table) => {}
                // A statement that is not understood may name things that are no tables.
                Action::NotUnderstood(_) if self.tables.get(&table).is_none() => {}
                Action::RenamedFrom(old_name, _) => {
                    let old_name = self.facts.folded_table(old_name);
                    let old = dropped.remove(&old_name);
                    let needs_rows = old.as_ref().and_then(|old| old.read.as_ref()).is_some_and(|read| read.needs_rows);
                    self.tables.set_shape(&table, old.and_then(|old| old.shape));
                    self.tables.ask_for_read(&table, self.anchor, needs_rows);
                    kept.push(TableAction { table, action: Action::RenamedFrom(old_name, None) });
                }
                action => kept.push(TableAction { table, action: action.clone() }),
            }
        }
        kept
    }

    /// The followed tables that a drop of this name removes. A whole database is forgotten with them.
    fn tables_named(&mut self, name: &TableName) -> Vec<TableName> {
        if name.table != EVERY_TABLE {
            return Vec::from_iter(self.tables.get(name).map(|_| name.clone()));
        }
        self.tables.set_collation(&name.database, None);
        self.tables.names().into_iter().filter(|table| table.database == name.database).collect()
    }

    /// `None` if the new table's shape is not known.
    fn create(&mut self, table: &TableName, logged: &LoggedStatement) -> Option<Action> {
        let statement = &logged.statement;
        let database_collation = self.tables.collation_of(&table.database).map(str::to_owned);
        let model = statement.clauses.constraints.like.as_ref().map(|model| self.facts.folded_table(model));
        let shape = match &model {
            Some(model) => self.tables.shape(model).cloned(),
            None => Shape::created(&statement.clauses, database_collation.as_deref()),
        };
        self.tables.remove(table);
        let mut definition = self.adopt(table, shape, logged)?;
        if model.is_none() {
            definition.collation = definition.collation.or(database_collation);
        }
        definition.constraints.like = model;
        // The table may have been there, out of the account's sight.
        self.tables.ask_for_read(table, self.anchor, statement.is_conditional);
        Some(Action::Create(definition))
    }

    /// `None` if the table's new shape is not known.
    fn alter(&mut self, table: &TableName, logged: &LoggedStatement) -> Option<Action> {
        let old = self.tables.shape(table).cloned();
        let shape = old.as_ref().and_then(|old| old.altered(&logged.statement));
        let definition = self.adopt(table, shape, logged)?;
        // In a bag, an event finds its row by all values, so it finds none that is older than the statement.
        let may_be_changed_bag = definition.is_keyless && logged.statement.clauses.changes_columns();
        self.tables.ask_for_read(table, self.anchor, may_be_changed_bag || old?.leaves_values_open(&definition));
        Some(Action::Alter(definition))
    }

    fn adopt(&mut self, table: &TableName, shape: Option<Shape>, logged: &LoggedStatement) -> Option<Definition> {
        let shape = shape.filter(|_| !logged.means_other_columns);
        let definition = shape.as_ref().map(|shape| shape.definition(&logged.statement, logged.text.clone()));
        self.tables.set_shape(table, shape);
        definition
    }
}
