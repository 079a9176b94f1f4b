//! Turns one statement's changes to one table into segments, and keeps its key unique.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter;
use snapflight_core::ddl::Definition;
use snapflight_core::generation::Span;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::order::Op;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Instant, Result, TableName};

use super::{ROW_NUMBER, Transaction, images};
use crate::catalog::NameMatch;
use crate::ingest::segments::{Hints, SegmentBuilder};
use crate::log::format::Segment;
use crate::log::segment::Event;
use crate::read::{Lookup, Session, Table};

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// Events of one kind, in the segments that are written and the one that is not full yet.
#[derive(Default)]
struct Queue {
    open: Option<SegmentBuilder>,
    written: Vec<Segment>,
}

/// Its rows have all of the table's columns, in their types. Only those that are inserted have no row number.
pub struct Writer {
    session: Session,
    table: Arc<Table>,
    transaction: String,
    names: Arc<[String]>,
    hints: Hints,
    key: Vec<usize>,
    lookup: Lookup,
    /// Updates and deletes, and then inserts, so that a row can take a key that another gives up.
    queues: [Queue; 2],
    changed: KeySet,
    vacated: KeySet,
    taken: KeySet,
    /// The keys that new rows take and old rows had. All of them must be given up by the end.
    contested: Vec<Vec<ArrayRef>>,
    counts: Counts,
}

impl Session {
    pub fn is_source_table(&self, name: &TableName) -> bool {
        let mut sources = self.engine().sources.iter().map(|source| source.catalog());
        sources.any(|catalog| catalog.candidates(&name.to_string()).iter().any(|(fit, _)| *fit <= NameMatch::OtherCase))
    }

    /// A managed table that exists, by its exact name in any letter case.
    pub fn managed_table(&self, name: &TableName) -> Option<Arc<Table>> {
        let catalog = self.managed();
        let alike = catalog.candidates(&name.to_string()).into_iter().filter(|(fit, _)| *fit <= NameMatch::OtherCase);
        alike.filter_map(|(_, name)| catalog.table(name)).find(|table| table.timeline.base_at(Instant::MAX).is_some())
    }
}

impl Table {
    /// The present columns and key of a managed table.
    pub fn managed_definition(&self) -> Option<&Definition> {
        self.ddl.last().filter(|_| self.source.is_managed)?.1.definition()
    }
}

fn chosen(columns: &[ArrayRef], rows: BooleanBuffer) -> Result<Vec<ArrayRef>> {
    let rows = BooleanArray::new(rows, None);
    Ok(columns.iter().map(|column| filter(column, &rows)).collect::<Result<_, _>>()?)
}

impl Writer {
    pub async fn new(transaction: &mut Transaction, table: &TableName) -> Result<Self> {
        let session = transaction.view()?;
        let table = session.managed_table(table).ok_or_else(|| Error::internal("a write has no table"))?;
        let definition = table.managed_definition().ok_or_else(|| Error::internal("a table has no columns"))?;
        let names: Arc<[String]> = definition.columns.iter().map(|column| column.name.clone()).collect();
        let (queues, changed, vacated, taken, contested, counts) = Default::default();
        Ok(Self {
            transaction: format!("managed:{}", transaction.id()),
            hints: definition
                .columns
                .iter()
                .map(|column| (column.name.clone(), images::hint(column.column_type)))
                .collect(),
            key: definition.key.iter().filter_map(|key| names.iter().position(|name| name == key)).collect(),
            lookup: session.present_lookup(&table, Some(&[])).await?,
            names,
            session,
            table,
            queues,
            changed,
            vacated,
            taken,
            contested,
            counts,
        })
    }

    fn is_numbered(&self) -> bool {
        self.names.last().is_some_and(|name| name == ROW_NUMBER)
    }

    fn key_of(&self, rows: &[ArrayRef]) -> Vec<ArrayRef> {
        self.key.iter().map(|index| Arc::clone(&rows[*index])).collect()
    }

    fn refusal(&self, key: &[ArrayRef], row: usize, problem: &str) -> Result<()> {
        let values: Vec<String> = Renderer::all(key)?.iter().map(|column| column.json(row)).collect();
        let which = if self.is_numbered() { "a row".to_owned() } else { format!("key ({})", values.join(", ")) };
        Err(Error::invalid(format!("{}: {which} {problem}; nothing was changed", self.table.label)))
    }

    pub async fn insert(&mut self, mut rows: Vec<ArrayRef>) -> Result<()> {
        let count = rows.first().map_or(0, |column| column.len());
        self.counts.inserted += count as u64;
        if self.is_numbered() {
            let engine = self.session.engine();
            let first = engine.managed.numbers(engine.clock().now(), count);
            rows.push(Arc::new(Int64Array::from_iter_values(first..first + count as i64)));
        } else {
            self.take_keys(&rows).await?;
        }
        self.write(Op::Create, None, Some(rows)).await
    }

    async fn take_keys(&mut self, rows: &[ArrayRef]) -> Result<()> {
        let key = self.key_of(rows);
        let keys = Keys::new(&key)?;
        for row in 0..keys.rows() {
            match keys.get(row) {
                None => return self.refusal(&key, row, "has a null"),
                Some(own) if self.taken.count() as u32 != self.taken.insert(own) => {
                    return self.refusal(&key, row, "would be in the table twice");
                }
                Some(_) => {}
            }
        }
        let (found, _): (RecordBatch, _) = self.lookup.answer_at(&key, &vec![self.lookup.now(); keys.rows()]).await?;
        let found = found.column(found.num_columns() - 1).as_boolean().values().clone();
        if found.count_set_bits() > 0 {
            self.contested.push(chosen(&key, found)?);
        }
        Ok(())
    }

    /// Says which of the rows this statement has not changed yet. With `once`, all of them must be so.
    fn claim(&mut self, rows: &[ArrayRef], once: bool) -> Result<BooleanBuffer> {
        let key = self.key_of(rows);
        let keys = Keys::new(&key)?;
        let is_new = BooleanBuffer::collect_bool(keys.rows(), |row| {
            keys.get(row).is_some_and(|key| self.changed.count() as u32 == self.changed.insert(key))
        });
        if let Some(row) = (!&is_new).set_indices().next().filter(|_| once) {
            self.refusal(&key, row, "is matched by more than one row of the source")?;
        }
        Ok(is_new)
    }

    async fn vacate(&mut self, rows: Vec<ArrayRef>) -> Result<()> {
        for (_, key) in
            Keys::new(&self.key_of(&rows))?.iter().filter(|_| self.names.last().is_none_or(|name| name != ROW_NUMBER))
        {
            self.vacated.insert(key);
        }
        self.write(Op::Delete, Some(rows), None).await
    }

    /// With `once`, a row that is given twice is an error.
    pub async fn delete(&mut self, rows: Vec<ArrayRef>, once: bool) -> Result<()> {
        let is_new = self.claim(&rows, once)?;
        self.counts.deleted += is_new.count_set_bits() as u64;
        self.vacate(chosen(&rows, is_new)?).await
    }

    /// A row whose key changes is deleted and inserted, as in the binlog.
    pub async fn update(&mut self, before: Vec<ArrayRef>, after: Vec<ArrayRef>) -> Result<()> {
        self.counts.updated += self.claim(&before, true)?.len() as u64;
        let (old, new) = (Keys::new(&self.key_of(&before))?, Keys::new(&self.key_of(&after))?);
        let stays = BooleanBuffer::collect_bool(old.rows(), |row| old.get(row) == new.get(row));
        if stays.count_set_bits() < stays.len() {
            let moved = chosen(&after, !&stays)?;
            self.vacate(chosen(&before, !&stays)?).await?;
            self.take_keys(&moved).await?;
            self.write(Op::Create, None, Some(moved)).await?;
        }
        self.write(Op::Update, Some(chosen(&before, stays.clone())?), Some(chosen(&after, stays)?)).await
    }

    async fn write(&mut self, op: Op, before: Option<Vec<ArrayRef>>, after: Option<Vec<ArrayRef>>) -> Result<()> {
        let queue = usize::from(op == Op::Create);
        let (mut open, names, transaction) =
            (self.queues[queue].open.take(), Arc::clone(&self.names), self.transaction.clone());
        let (table, hints) = (self.table.name.clone(), Arc::clone(&self.hints));
        let encode = move || {
            let spelled =
                |rows: Option<Vec<ArrayRef>>| rows.map_or(Ok(Vec::new()), |rows| images::images(&names, &rows));
            let (before, after, mut full) = (spelled(before)?, spelled(after)?, Vec::new());
            let (coordinate, time, transaction) = (Default::default(), Instant::default(), Some(transaction.as_str()));
            for row in 0..before.len().max(after.len()) {
                let [before, after] = [&before, &after].map(|images| images.get(row).map(String::as_str));
                let segment = open.get_or_insert_with(|| SegmentBuilder::new(table.clone(), Arc::clone(&hints)));
                let event = Event { op, coordinate, time, offset: 0, line: 0, transaction, before, after };
                segment.push(&event, Span::of_event(0, coordinate, time, None, true), super::SOURCE);
                full.extend(open.take_if(|segment| segment.is_full()));
            }
            Ok((open, full))
        };
        let (open, full) = self.session.context().compute(encode).await?;
        self.queues[queue].open = open;
        self.store(queue, full).await
    }

    async fn store(&mut self, queue: usize, builders: Vec<SegmentBuilder>) -> Result<()> {
        for builder in builders {
            let (segment, file) = self.session.context().compute(move || builder.finish()).await?;
            self.table.source.log.write(&segment.path(), file).await?;
            self.queues[queue].written.push(segment);
        }
        Ok(())
    }

    /// Adds the changes to the transaction. `is_blind` says that the statement did not look at the table's rows.
    pub async fn finish(mut self, transaction: &mut Transaction, is_blind: bool) -> Result<Counts> {
        for key in &self.contested {
            if let Some((row, _)) = Keys::new(key)?.iter().find(|(_, key)| self.vacated.find(*key).is_none()) {
                self.refusal(key, row, "is in the table already")?;
            }
        }
        for queue in 0..self.queues.len() {
            let open = Vec::from_iter(self.queues[queue].open.take());
            self.store(queue, open).await?;
        }
        let rewrites = !(is_blind && self.is_numbered());
        transaction.add(
            &self.table.name,
            self.queues.into_iter().flat_map(|queue| queue.written).collect(),
            rewrites,
        )?;
        Ok(self.counts)
    }
}
