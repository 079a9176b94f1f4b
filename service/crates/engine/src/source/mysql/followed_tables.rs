//! The tables that are followed, each with its shape and its pending read. They are stored in the log as documents.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, Result, TableName};

use super::cursor::{Anchor, Place};
use super::shape::Shape;
use crate::log::{Document, DocumentChanges, Documents, PartialBase, State};

/// The watermark waits this long for a read, so that a caller who waits for it finds a small table mended.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub struct FollowedTable {
    pub name: TableName,
    /// While it is not known, the table's events are passed over, and a read is pending.
    pub shape: Option<Shape>,
    pub read: Option<PendingRead>,
}

impl Document for FollowedTable {
    const KIND: &'static str = "followed_table";
}

pub fn has_pending_read(state: &State, table: &TableName) -> Result<bool> {
    Ok(Documents::of(state).get::<FollowedTable>(&table.backticked())?.is_some_and(|table| table.read.is_some()))
}

/// A check of a table's definition against the server's, and then a read of its rows if they are in doubt.
#[derive(Debug, Serialize, Deserialize)]
pub struct PendingRead {
    pub anchor: Anchor,
    /// Whether the rows are to be read even if the catalog sees no need.
    pub needs_rows: bool,
    pub progress: Option<ReadProgress>,
    /// It is `None` if the table has had no event since the anchor.
    #[serde(skip)]
    pub changes: Option<ChangesSinceAnchor>,
}

#[derive(Clone, Copy, Debug)]
pub struct ChangesSinceAnchor {
    /// Where the first transaction starts.
    pub first: Place,
    pub last_time: Instant,
}

/// How far the rows in the table's partial base go.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadProgress {
    /// The key of the last row, as literals of SQL.
    pub last_key: Vec<String>,
    pub rows: u32,
}

#[derive(Serialize, Deserialize)]
struct FollowedDatabase {
    name: String,
    /// The default collation, or the character set whose default that is.
    collation: String,
}

impl Document for FollowedDatabase {
    const KIND: &'static str = "followed_database";
}

struct Hold {
    table: TableName,
    anchor: Anchor,
    since: std::time::Instant,
}

#[derive(Default)]
pub struct FollowedTables {
    tables: BTreeMap<TableName, FollowedTable>,
    databases: BTreeMap<String, FollowedDatabase>,
    changed_tables: BTreeSet<TableName>,
    changed_databases: BTreeSet<String>,
    /// The tables of which the log has, or is about to have, a partial base.
    pub with_partial_base: BTreeSet<TableName>,
    /// The tables whose pending reads have not been begun.
    pub unchecked: BTreeSet<TableName>,
    /// The reads that were asked for a moment ago, oldest first.
    holds: VecDeque<Hold>,
    /// The time of the last update or delete in any table. It may have cascaded into others.
    pub last_rewrite: Instant,
    /// How often any table's shape has changed.
    pub shape_changes: u64,
}

impl FollowedTables {
    /// `now` is the cursor's time. Any table may have changed up to then.
    pub fn stored_in(state: &State, now: Instant) -> Result<Self> {
        let mut followed = Self { last_rewrite: now, ..Self::default() };
        for database in Documents::of(state).list::<FollowedDatabase>("")? {
            followed.databases.insert(database.name.clone(), database);
        }
        for mut table in Documents::of(state).list::<FollowedTable>("")? {
            if let Some(read) = &mut table.read {
                read.changes = Some(ChangesSinceAnchor { first: Place::default(), last_time: now });
                followed.unchecked.insert(table.name.clone());
                followed.with_partial_base.extend(read.progress.as_ref().map(|_| table.name.clone()));
            }
            followed.tables.insert(table.name.clone(), table);
        }
        Ok(followed)
    }

    pub fn get(&self, name: &TableName) -> Option<&FollowedTable> {
        self.tables.get(name)
    }

    pub fn shape(&self, name: &TableName) -> Option<&Shape> {
        self.get(name)?.shape.as_ref()
    }

    pub fn names(&self) -> Vec<TableName> {
        self.tables.keys().cloned().collect()
    }

    /// The table's pending read, if that is still tied to `anchor`.
    pub fn read_at(&self, name: &TableName, anchor: Anchor) -> Option<&PendingRead> {
        self.get(name)?.read.as_ref().filter(|read| read.anchor == anchor)
    }

    /// A table for changing. One that is new has no known shape.
    pub fn edit(&mut self, name: &TableName) -> &mut FollowedTable {
        self.changed_tables.insert(name.clone());
        self.tables.entry(name.clone()).or_insert_with(|| FollowedTable { name: name.clone(), shape: None, read: None })
    }

    pub fn set_shape(&mut self, name: &TableName, shape: Option<Shape>) {
        self.shape_changes += 1;
        self.edit(name).shape = shape;
    }

    pub fn remove(&mut self, name: &TableName) -> Option<FollowedTable> {
        let removed = self.tables.remove(name)?;
        self.shape_changes += 1;
        self.changed_tables.insert(name.clone());
        Some(removed)
    }

    /// Ties a new read to `anchor`. One that was pending is void, as the events since its own anchor are no longer
    /// enough to make it exact.
    pub fn ask_for_read(&mut self, name: &TableName, anchor: Anchor, needs_rows: bool) {
        let table = self.edit(name);
        let needed_rows = table.shape.is_none() || table.read.as_ref().is_some_and(|earlier| earlier.needs_rows);
        let is_first = table.read.is_none();
        table.read = Some(PendingRead { anchor, needs_rows: needs_rows || needed_rows, progress: None, changes: None });
        self.unchecked.insert(name.clone());
        // A table that is put in doubt again and again must not hold the watermark for good.
        if is_first {
            self.holds.push_back(Hold { table: name.clone(), anchor, since: std::time::Instant::now() });
        }
    }

    /// Notes that a transaction, which starts at `place`, has changed rows of a table.
    pub fn note_change(&mut self, name: &TableName, place: Place, time: Instant) {
        if let Some(read) = self.tables.get_mut(name).and_then(|table| table.read.as_mut()) {
            read.changes.get_or_insert(ChangesSinceAnchor { first: place, last_time: time }).last_time = time;
        }
    }

    /// The time that the watermark is not to reach yet, as a read may be about to mend the answers from then on.
    pub fn held_from(&mut self) -> Option<Instant> {
        while let Some(hold) = self.holds.front() {
            let is_pending = self.get(&hold.table).is_some_and(|table| table.read.is_some());
            if is_pending && hold.since.elapsed() < LONGEST_HOLD {
                return Some(hold.anchor.time);
            }
            self.holds.pop_front();
        }
        None
    }

    pub fn collation_of(&self, database: &str) -> Option<&str> {
        Some(&self.databases.get(database)?.collation)
    }

    /// `None` stands for a database that is gone, or whose default is not known.
    pub fn set_collation(&mut self, database: &str, collation: Option<String>) {
        let name = database.to_owned();
        self.changed_databases.insert(name.clone());
        match collation {
            Some(collation) => self.databases.insert(name.clone(), FollowedDatabase { name, collation }),
            None => self.databases.remove(&name),
        };
    }

    pub fn has_changes(&self) -> bool {
        !self.changed_tables.is_empty() || !self.changed_databases.is_empty()
    }

    /// Hands over what has changed since the last call, and gives up the partial bases of the reads that have ended.
    pub fn take_changes(
        &mut self,
        documents: &mut DocumentChanges,
        partial_bases: &mut Vec<PartialBase>,
    ) -> Result<()> {
        for name in std::mem::take(&mut self.changed_databases) {
            documents.set(&name, self.databases.get(&name))?;
        }
        for name in std::mem::take(&mut self.changed_tables) {
            let table = self.tables.get(&name);
            documents.set(&name.backticked(), table)?;
            let is_under_way = table.and_then(|table| table.read.as_ref()).is_some_and(|read| read.progress.is_some());
            if !is_under_way && self.with_partial_base.remove(&name) {
                partial_bases.push(PartialBase { table: name, continues: false, segments: Vec::new() });
            }
        }
        Ok(())
    }
}
