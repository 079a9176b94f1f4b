//! Decides what the server's tables, definitions and rows mean for the log.
//!
//! Each finding is handed in only once the binlog has been recorded up to the moment when it was made. If the table's
//! anchor is then still the same, no statement has come between, and the finding holds from the anchor on.

use std::sync::Arc;

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::{Instant, TableName};

use super::cursor::{Anchor, Cursor, Place};
use super::followed_tables::{FollowedTables, ReadProgress};
use super::pending_commit::{ORIGIN, PendingCommit, span_at};
use super::server::{Listing, ServerFacts};
use super::shown_table::ShownTable;
use super::table_read::TableRead;
use crate::log::{Gap, PartialBase, Segment, WrittenBase};
use crate::settings::MysqlSettings;

/// A table's definition, as the server showed it for a pending read.
pub struct CheckedTable {
    pub name: TableName,
    pub anchor: Anchor,
    /// It is `None` if the server has no such table.
    pub shown: Option<ShownTable>,
    /// Whether the log has anything of the table.
    pub is_in_log: bool,
    /// Whether the catalog cannot give the table's latest rows.
    pub needs_new_base: bool,
}

/// Changes the followed tables between two transactions.
pub struct PendingReads<'a> {
    pub(super) settings: &'a MysqlSettings,
    pub(super) facts: &'a ServerFacts,
    pub(super) cursor: &'a mut Cursor,
    pub(super) tables: &'a mut FollowedTables,
    pub(super) pending: &'a mut PendingCommit,
}

impl PendingReads<'_> {
    /// Begins at the cursor with nothing known of any table. The changes since `lost_from` are recorded as a gap.
    pub(super) fn begin_anew(&mut self, lost_from: Option<Instant>) {
        let anchor = self.cursor.anchor();
        self.pending.commit.ddl_spans.push(span_at(anchor.coordinate, anchor.time));
        if lost_from.is_some() {
            self.pending.commit.gaps.push(Gap { origin: ORIGIN.to_owned(), from: lost_from, to: anchor.time });
        }
        for table in self.tables.names() {
            self.tables.set_shape(&table, None);
            self.tables.ask_for_read(&table, anchor, true);
        }
    }

    /// Stops following the tables that the settings no longer name.
    pub(super) fn apply_selection(&mut self) {
        self.cursor.selection = self.settings.selection();
        for table in self.tables.names().into_iter().filter(|table| !self.settings.follows(table)) {
            self.log_doubt(&table, "a write while it was not followed", self.cursor.anchor());
            self.tables.remove(&table);
        }
    }

    /// Follows the listed tables that are not followed yet.
    pub fn add_listed(&mut self, listing: &Listing, replaces_defaults: bool) {
        for (database, collation) in &listing.databases {
            let database = self.facts.folded(database);
            if replaces_defaults || self.tables.collation_of(&database).is_none() {
                self.tables.set_collation(&database, Some(collation.clone()));
            }
        }
        for table in listing.tables.keys() {
            if self.settings.follows(table) && self.tables.get(table).is_none() {
                self.tables.ask_for_read(table, self.cursor.anchor(), true);
            }
        }
    }

    fn log_doubt(&mut self, table: &TableName, cause: &str, at: Anchor) {
        self.pending.log_schema_change(table, Action::NotUnderstood(cause.to_owned()), at.coordinate, at.time);
    }

    pub(super) fn doubt(&mut self, table: &TableName, cause: &str) {
        self.log_doubt(table, cause, self.cursor.anchor());
        self.tables.ask_for_read(table, self.cursor.anchor(), true);
    }

    /// Has a followed table read again, unless that is under way.
    pub fn read_again(&mut self, table: &TableName) {
        if self.tables.get(table).is_some_and(|followed| followed.read.is_none()) {
            self.tables.ask_for_read(table, self.cursor.anchor(), true);
        }
    }

    /// Puts a pending read back among those that have not been begun.
    pub fn retry(&mut self, table: &TableName) {
        self.tables.unchecked.insert(table.clone());
    }

    pub fn has_unchecked(&self) -> bool {
        !self.tables.unchecked.is_empty()
    }

    /// The pending reads that have not been begun.
    pub fn take_unchecked(&mut self) -> Vec<(TableName, Anchor)> {
        let names = std::mem::take(&mut self.tables.unchecked).into_iter();
        names.filter_map(|name| Some((name.clone(), self.tables.get(&name)?.read.as_ref()?.anchor))).collect()
    }

    /// Whether the table's read is still tied to this anchor.
    pub fn is_pending(&self, table: &TableName, anchor: Anchor) -> bool {
        self.tables.read_at(table, anchor).is_some()
    }

    /// Takes the server's definitions, and gives the reads of the tables whose rows are needed.
    pub fn check_definitions(&mut self, mut checked: Vec<CheckedTable>) -> Vec<TableRead> {
        checked.retain(|table| self.is_pending(&table.name, table.anchor));
        // A child's cascades can be derived only if its parents are recorded from its own anchor on, so the tables that
        // become known together get the same one.
        let needs_later_anchor = checked.iter().any(|table| self.has_passed_over_events(&table.name, table.anchor));
        checked.into_iter().filter_map(|table| self.check_definition(table, needs_later_anchor)).collect()
    }

    fn has_passed_over_events(&self, table: &TableName, anchor: Anchor) -> bool {
        self.tables.shape(table).is_none()
            && self.tables.read_at(table, anchor).is_some_and(|read| read.changes.is_some())
    }

    fn check_definition(&mut self, checked: CheckedTable, needs_later_anchor: bool) -> Option<TableRead> {
        let CheckedTable { name, mut anchor, shown, is_in_log, needs_new_base } = checked;
        let Some(shown) = shown else {
            if is_in_log {
                self.pending.log_schema_change(&name, Action::Drop, anchor.coordinate, anchor.time.plus(1));
            }
            self.tables.remove(&name);
            return None;
        };
        match self.tables.shape(&name).map(|own| own.agrees_with(&shown.shape)) {
            Some(true) if !needs_new_base && !self.tables.read_at(&name, anchor)?.needs_rows => {
                self.tables.edit(&name).read = None;
                return None;
            }
            Some(true) => return Some(TableRead::new(name, anchor, shown)),
            Some(false) => {
                self.log_doubt(&name, "a change of its definition that was not understood", anchor);
                anchor = self.move_anchor(&name);
            }
            None if needs_later_anchor => {
                if is_in_log && self.has_passed_over_events(&name, anchor) {
                    self.log_doubt(&name, "a write while its columns were not known", self.cursor.anchor());
                }
                anchor = self.move_anchor(&name);
            }
            None => {}
        }
        self.tables.set_shape(&name, Some(shown.shape.clone()));
        Some(TableRead::new(name, anchor, shown))
    }

    /// Ties the read of a table whose definition has been checked to the cursor.
    fn move_anchor(&mut self, table: &TableName) -> Anchor {
        self.tables.ask_for_read(table, self.cursor.anchor(), true);
        self.tables.unchecked.remove(table);
        self.cursor.anchor()
    }

    /// Readies a read that is about to start. `stored` is the table's partial base.
    pub fn start(&mut self, read: &mut TableRead, stored: &[Arc<Segment>]) {
        let Some(pending) = self.tables.read_at(&read.table, read.anchor) else { return };
        let stored_rows: u32 = stored.iter().map(|segment| segment.rows).sum();
        if read.shown.is_bag() && pending.changes.is_some() {
            read.anchor = self.move_anchor(&read.table);
        } else if let Some(progress) = pending.progress.clone().filter(|progress| progress.rows == stored_rows) {
            read.go_on_from(progress, stored.to_vec());
        }
    }

    /// Whether a bag whose rows were taken ahead of `taken_before` is as it was at the anchor. Events cannot be replayed
    /// on a bag that may have them already.
    pub fn is_bag_exact(&self, table: &TableName, anchor: Anchor, taken_before: Place) -> bool {
        let changes = self.tables.read_at(table, anchor).and_then(|read| read.changes);
        changes.is_none_or(|changes| changes.first >= taken_before)
    }

    pub fn keep_part(&mut self, table: &TableName, segment: Arc<Segment>, progress: ReadProgress) {
        let continues = progress.rows > segment.rows;
        self.pending.commit.partial_bases.push(PartialBase {
            table: table.clone(),
            continues,
            segments: vec![segment],
        });
        self.tables.with_partial_base.insert(table.clone());
        if let Some(read) = &mut self.tables.edit(table).read {
            read.progress = Some(progress);
        }
    }

    /// Makes a base of all of a table's rows. It is clear of whatever was in doubt up to its anchor.
    pub fn finish(&mut self, name: &TableName, shown: &ShownTable, segments: Vec<Arc<Segment>>) {
        let Some(read) = self.tables.edit(name).read.take() else { return };
        let Anchor { coordinate, time } = read.anchor;
        let found = Ddl {
            table: name.clone(),
            coordinate,
            time: time.plus(1),
            action: Action::Found(shown.definition.clone()),
        };
        let read_from = time.plus(2);
        // The rows may show any change so far, and so are right only once the last of those has been replayed.
        let mut usable_from = read_from;
        if !shown.is_bag() {
            usable_from = usable_from.max(read.changes.map_or(Instant::MIN, |changes| changes.last_time));
        }
        if shown.follows_parents() {
            usable_from = usable_from.max(self.tables.last_rewrite);
        }
        self.cursor.time = self.cursor.time.max(usable_from);
        let base =
            WrittenBase { table: name.clone(), read_from: Some(read_from), usable_from, end: coordinate, segments };
        self.pending.commit.ddl.push(Arc::new(found));
        self.pending.commit.written_bases.push(Arc::new(base));
    }
}
