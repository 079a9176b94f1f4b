//! Takes one statement's changes to one managed table, and keeps its primary key unique.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use snapflight_core::key::{Key, KeySet, Keys};
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Result, TableName};

use super::event_queue::{EventLayout, EventQueue, RowChanges};
use super::images::hint;
use super::transaction::{Transaction, WriteKind};
use crate::catalog::{ROW_NUMBER, Table};
use crate::read::{Lookup, Session};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// What becomes of a row that one statement deletes twice, as when two rows of a MERGE's source match it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepeatedRows {
    Refuse,
    Ignore,
}

/// Whether a statement looked at the rows of the table that it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementReads {
    /// It did not, as a plain INSERT does not.
    OnlyOtherTables,
    TargetTable,
}

/// Rows are given with all of the table's columns, in their types. Only inserted rows come without their row number.
pub struct Writer {
    session: Session,
    table: Arc<Table>,
    key_positions: Vec<usize>,
    /// Whether the table has no primary key, and so has a row number as its last column.
    is_numbered: bool,
    lookup: Lookup,
    /// Updates and deletes go into the log before inserts, so that a row can take a key that another gives up.
    updates_and_deletes: EventQueue,
    inserts: EventQueue,
    /// The keys of the rows that were there and have been updated or deleted.
    changed_keys: KeySet,
    /// The keys that deleted or re-keyed rows have given up.
    vacated_keys: KeySet,
    /// The keys that inserted or re-keyed rows have taken.
    taken_keys: KeySet,
    /// The columns of keys that new rows take and old rows had. All of them must be given up by the end.
    contested_keys: Vec<Vec<ArrayRef>>,
    counts: Counts,
}

impl Writer {
    pub async fn new(transaction: &mut Transaction, name: &TableName) -> Result<Self> {
        let session = transaction.view()?;
        let table = session.managed_table(name).ok_or_else(|| Error::internal("a write has no table"))?;
        let definition = table.managed_definition().ok_or_else(|| Error::internal("a table has no columns"))?;
        let layout = Arc::new(EventLayout {
            table: table.name.clone(),
            column_names: definition.columns.iter().map(|column| column.name.clone()).collect(),
            hints: definition.columns.iter().map(|column| (column.name.clone(), hint(column.column_type))).collect(),
            transaction: format!("managed:{}", transaction.id()),
            folder: table.source.log.clone(),
            defers_small_segments: transaction.has_room_for_unstored_segments(),
        });
        let names = &layout.column_names;
        Ok(Self {
            key_positions: definition.key.iter().filter_map(|key| names.iter().position(|name| name == key)).collect(),
            is_numbered: names.last().is_some_and(|name| name == ROW_NUMBER),
            lookup: Lookup::in_present_columns(&session, &table, &[]).await?,
            updates_and_deletes: EventQueue::new(session.context().clone(), Arc::clone(&layout)),
            inserts: EventQueue::new(session.context().clone(), Arc::clone(&layout)),
            changed_keys: KeySet::default(),
            vacated_keys: KeySet::default(),
            taken_keys: KeySet::default(),
            contested_keys: Vec::new(),
            counts: Counts::default(),
            session,
            table,
        })
    }

    pub async fn insert(&mut self, mut rows: Vec<ArrayRef>) -> Result<()> {
        let count = rows.first().map_or(0, |column| column.len());
        self.counts.inserted += count as u64;
        if self.is_numbered {
            let first = self.session.live_logs().managed_numbers.take(self.session.clock().now(), count);
            rows.push(Arc::new(Int64Array::from_iter_values(first..first + count as i64)));
        } else {
            self.take_keys(&rows).await?;
        }
        self.inserts.push(RowChanges::Inserted(rows)).await
    }

    pub async fn delete(&mut self, rows: Vec<ArrayRef>, repeated: RepeatedRows) -> Result<()> {
        let is_first_change = self.note_changed(&rows, repeated)?;
        self.counts.deleted += is_first_change.count_set_bits() as u64;
        self.remove(filtered(&rows, is_first_change)?).await
    }

    /// A row whose key changes is deleted and inserted, as in the binlog.
    pub async fn update(&mut self, before: Vec<ArrayRef>, after: Vec<ArrayRef>) -> Result<()> {
        self.counts.updated += self.note_changed(&before, RepeatedRows::Refuse)?.len() as u64;
        let old_keys = Keys::new(&self.key_of(&before))?;
        let new_keys = Keys::new(&self.key_of(&after))?;
        let keeps_key = BooleanBuffer::collect_bool(old_keys.rows(), |row| old_keys.get(row) == new_keys.get(row));
        if keeps_key.count_set_bits() < keeps_key.len() {
            let rekeyed = filtered(&after, !&keeps_key)?;
            self.remove(filtered(&before, !&keeps_key)?).await?;
            self.take_keys(&rekeyed).await?;
            self.inserts.push(RowChanges::Inserted(rekeyed)).await?;
        }
        let before = filtered(&before, keeps_key.clone())?;
        let after = filtered(&after, keeps_key)?;
        self.updates_and_deletes.push(RowChanges::Updated { before, after }).await
    }

    /// Adds the changes to the transaction, unless they would leave a key in the table twice.
    pub async fn finish(self, transaction: &mut Transaction, reads: StatementReads) -> Result<Counts> {
        for key in &self.contested_keys {
            if let Some((row, _)) = Keys::new(key)?.iter().find(|(_, key)| self.vacated_keys.find(*key).is_none()) {
                return self.refuse(key, row, "is in the table already");
            }
        }
        // An insert into a table with a primary key depends on the keys that the table has.
        let is_independent = reads == StatementReads::OnlyOtherTables && self.is_numbered;
        let mut segments = self.updates_and_deletes.finish().await?;
        segments.extend(self.inserts.finish().await?);
        let kind = if is_independent { WriteKind::Append } else { WriteKind::Rewrite };
        transaction.add_segments(&self.table.name, segments, kind)?;
        Ok(self.counts)
    }

    fn key_of(&self, rows: &[ArrayRef]) -> Vec<ArrayRef> {
        self.key_positions.iter().map(|position| Arc::clone(&rows[*position])).collect()
    }

    fn refuse<T>(&self, key: &[ArrayRef], row: usize, problem: &str) -> Result<T> {
        let values: Vec<String> = Renderer::all(key)?.iter().map(|column| column.json(row)).collect();
        let subject = if self.is_numbered { "a row".to_owned() } else { format!("key ({})", values.join(", ")) };
        Err(Error::invalid(format!("{}: {subject} {problem}; nothing was changed", self.table.label)))
    }

    /// Notes the keys of new rows, and which of them the table has already.
    async fn take_keys(&mut self, rows: &[ArrayRef]) -> Result<()> {
        let key = self.key_of(rows);
        let keys = Keys::new(&key)?;
        for row in 0..keys.rows() {
            let Some(own_key) = keys.get(row) else { return self.refuse(&key, row, "has a null") };
            if !insert_if_new(&mut self.taken_keys, own_key) {
                return self.refuse(&key, row, "would be in the table twice");
            }
        }
        let existing = self.lookup.answer_at(&key, &vec![self.lookup.now(); keys.rows()]).await?.batch;
        let exists = existing.column(existing.num_columns() - 1).as_boolean().values().clone();
        if exists.count_set_bits() > 0 {
            self.contested_keys.push(filtered(&key, exists)?);
        }
        Ok(())
    }

    /// Notes that the statement changes some rows, and says of each whether this is the first time.
    fn note_changed(&mut self, rows: &[ArrayRef], repeated: RepeatedRows) -> Result<BooleanBuffer> {
        let key = self.key_of(rows);
        let keys = Keys::new(&key)?;
        let is_first_change = BooleanBuffer::collect_bool(keys.rows(), |row| {
            keys.get(row).is_some_and(|key| insert_if_new(&mut self.changed_keys, key))
        });
        if repeated == RepeatedRows::Refuse
            && let Some(row) = (!&is_first_change).set_indices().next()
        {
            return self.refuse(&key, row, "is matched by more than one row of the source");
        }
        Ok(is_first_change)
    }

    async fn remove(&mut self, rows: Vec<ArrayRef>) -> Result<()> {
        // A row number is never taken again.
        if !self.is_numbered {
            for (_, key) in Keys::new(&self.key_of(&rows))?.iter() {
                self.vacated_keys.insert(key);
            }
        }
        self.updates_and_deletes.push(RowChanges::Deleted(rows)).await
    }
}

/// Returns whether `set` lacked the key.
fn insert_if_new(set: &mut KeySet, key: Key<'_>) -> bool {
    let next_number = set.count() as u32;
    set.insert(key) == next_number
}

fn filtered(columns: &[ArrayRef], keep: BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let keep = BooleanArray::new(keep, None);
    Ok(columns.iter().map(|column| filter(column, &keep)).collect::<Result<_, _>>()?)
}
