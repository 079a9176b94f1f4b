//! Erased keys. They are hidden from every answer at once, and [`purge`] then blanks their events.
//!
//! Each read takes them from the latest log and not from its own version, so that they hold under pins and tickets too.

mod purge;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::access::Right;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::Literal;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use crate::Engine;
use crate::context::{CacheKey, Context, Digest};
use crate::export::unpacked;
use crate::file_slice::FileSlice;
use crate::log::format::RawDocument;
use crate::managed::{Document, ROW_NUMBER, Transaction};
use crate::read::{GivenKey, Session, flags, listing, texts, timestamps};
use crate::table::{RenameLineage, Table};

/// Those of one table. The list only grows.
#[derive(Serialize, Deserialize)]
struct Erasures {
    source: String,
    table: TableName,
    keys: Vec<Erasure>,
}

#[derive(Serialize, Deserialize)]
struct Erasure {
    /// Each column's value as text.
    key: BTreeMap<String, String>,
    at: Instant,
}

impl Document for Erasures {
    const KIND: &'static str = "erasures of table";
}

fn stored_name(source: &str, table: &TableName) -> String {
    format!("{source}.{table}")
}

/// The erased keys as one window holds them: for each list of slots, their values.
pub struct Erased(Vec<(Vec<usize>, KeySet)>, usize);

impl Weigh for Erased {
    fn bytes(&self) -> usize {
        self.1
    }
}

impl Erased {
    fn new(documents: &[RawDocument], rename_lineage: &RenameLineage, file_slice: &FileSlice) -> Result<Self> {
        let (schema, mut rows) = (file_slice.schema(), BTreeMap::<Vec<usize>, Vec<Vec<Literal>>>::new());
        let field_id = |name: &String| {
            let field_id =
                |name: &String| Some(schema.versions.iter().find_map(|version| version.find(name))?.field_id);
            rename_lineage.names_of(name).iter().find_map(field_id)
        };
        for document in documents {
            for Erasure { key, .. } in serde_json::from_str::<Erasures>(document.get()).map_err(Error::internal)?.keys {
                if let Some(field_ids) = key.keys().map(field_id).collect() {
                    rows.entry(field_ids).or_default().push(key.into_values().map(Literal::Text).collect());
                }
            }
        }
        let mut sets = Vec::new();
        for (field_ids, rows) in rows {
            let column = |(index, field_id): (usize, &usize)| {
                let column_type = schema.fields[*field_id].column_type;
                let cell = |row| Literal::cell(row, column_type, &TimeZone::UTC).ok().flatten().unwrap_or(Cell::Null);
                ColumnBuilder::collect(column_type, rows.iter().map(|row| cell(&row[index])))
            };
            let (keys, mut set) =
                (Keys::new(&field_ids.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?)?, KeySet::default());
            for (_, key) in keys.iter() {
                set.insert(key);
            }
            sets.push((field_ids, set));
        }
        Ok(Self(sets, documents.iter().map(|document| document.get().len()).sum()))
    }

    pub fn field_ids(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().flat_map(|(field_ids, _)| field_ids.iter().copied())
    }

    /// Which rows of [`Self::field_ids`] are erased.
    pub fn matches(&self, mut columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let mut found = BooleanBuffer::new_unset(rows);
        for (field_ids, set) in &self.0 {
            let own = columns.split_off(..field_ids.len()).unwrap_or_default().iter().cloned().map(unpacked);
            let keys = Keys::new(&own.collect::<Result<Vec<_>, _>>()?)?;
            found = &found
                | &BooleanBuffer::collect_bool(rows, |row| keys.get(row).is_some_and(|key| set.find(key).is_some()));
        }
        Ok(found)
    }
}

impl Engine {
    pub(crate) async fn erased(
        &self,
        context: &Context,
        table: &Table,
        file_slice: &Arc<FileSlice>,
    ) -> Result<Option<Arc<Erased>>> {
        let managed = self.managed.log.catalog();
        let Some(all) = managed.state.objects.get(Erasures::KIND) else { return Ok(None) };
        let rename_lineage = self.rename_lineage(table);
        let document = |name| all.get(stored_name(table.source_name(), name).as_str()).cloned();
        let documents: Vec<RawDocument> = rename_lineage.tables.iter().filter_map(document).collect();
        if documents.is_empty() {
            return Ok(None);
        }
        let lengths: Vec<usize> = documents.iter().map(|document| document.get().len()).collect();
        let key =
            CacheKey::Erased(Digest::of((table.source_name(), &rename_lineage.tables, lengths, file_slice.schema())));
        let file_slice = Arc::clone(file_slice);
        let build = |context: Context| async move {
            context.compute(move || Erased::new(&documents, &rename_lineage, &file_slice)).await
        };
        context.cached(key, Admission::Keep, build).await.map(Some)
    }
}

impl Session {
    /// Returns once no new read on this server shows the key. Doing it again changes nothing.
    pub async fn erase(&self, table: &str, key: &GivenKey) -> Result<()> {
        self.scope().access.require(Right::Admin, "erase a key")?;
        let dropped = || self.managed().candidates(table).first().and_then(|(_, name)| self.managed().table(name));
        let table =
            self.table(table).or_else(|error| dropped().filter(|_| error.kind == ErrorKind::NotFound).ok_or(error))?;
        let last = table.timeline.ranges(table.latest()).last().map_or(table.latest(), |(_, last)| *last);
        let output_schema = self.output_schema(&table, last, last).await?;
        output_schema.require_key(&table)?;
        if output_schema.key == [ROW_NUMBER] {
            return Err(Error::invalid(format!("{} has no primary key to erase by", table.label)));
        }
        let text = |(name, value): (&String, Literal)| {
            let column_type = output_schema.columns[output_schema.require(&table, name)?].1;
            let column = ColumnBuilder::collect(
                column_type,
                [value.cell(column_type, &self.scope().zone)?.unwrap_or(Cell::Null)],
            )?;
            let text = Renderer::new(&column)?.text(0);
            Ok((
                name.clone(),
                text.ok_or_else(|| Error::invalid(format!("key column {name:?} cannot have that value")))?,
            ))
        };
        let key: BTreeMap<_, _> = output_schema
            .key
            .iter()
            .zip(key.in_order(&table.label, &output_schema.key)?)
            .map(text)
            .collect::<Result<_>>()?;
        let (source, name) = (table.source_name().to_owned(), stored_name(table.source_name(), &table.name));
        loop {
            let mut transaction = Transaction::begin(self.renewed())?;
            let none = || Erasures { source: source.clone(), table: table.name.clone(), keys: Vec::new() };
            let mut erasures = transaction.get(&name)?.unwrap_or_else(none);
            if erasures.keys.iter().all(|erasure| erasure.key != key) {
                erasures.keys.push(Erasure { key: key.clone(), at: self.engine().clock().now() });
                transaction.put(&name, &erasures)?;
            }
            match transaction.commit().await {
                Err(error) if error.kind == ErrorKind::Conflict => {}
                committed => return committed,
            }
        }
    }

    pub(crate) async fn erasures(&self) -> Result<RecordBatch> {
        self.scope().require_admin("list erasures")?;
        let (all, progress) = (self.objects::<Erasures>("")?, self.engine().purge_progress().await?);
        let rows: Vec<_> =
            all.iter().flat_map(|of| of.keys.iter().enumerate().map(move |(index, own)| (of, index, own))).collect();
        let purged = |of: &Erasures| progress.get(&stored_name(&of.source, &of.table)).map_or(0, |done| done.keys);
        listing([
            ("table", texts(rows.iter().map(|(of, ..)| Some(self.catalog(&of.source)?.source.label(&of.table))))),
            ("key", texts(rows.iter().map(|(.., own)| serde_json::to_string(&own.key).ok()))),
            ("erased_at", timestamps(rows.iter().map(|(.., own)| Some(own.at)))),
            ("purged", flags(rows.iter().map(|(of, index, _)| *index < purged(of)))),
        ])
    }
}
