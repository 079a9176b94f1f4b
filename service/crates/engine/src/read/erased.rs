//! Erased keys, which every read hides.
//!
//! A read takes them from the latest log and not from its own version, so that they hold under pins and tickets too.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::literal::Literal;
use snapflight_core::schema::SliceSchema;
use snapflight_core::{Error, Instant, Result, TableName};

use crate::catalog::{Logs, RenameLineage, Table};
use crate::index::FileSlice;
use crate::log::{Document, Documents, RawDocument};
use crate::runtime::{CacheKey, Context, Digest};
use crate::source::unpacked;

/// The stored list of one table's erased keys. The list only grows.
#[derive(Serialize, Deserialize)]
pub(crate) struct Erasures {
    pub source: String,
    pub table: TableName,
    pub keys: Vec<Erasure>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Erasure {
    /// The value of each key column as text, by the column's name.
    pub key: BTreeMap<String, String>,
    pub at: Instant,
}

impl Document for Erasures {
    const KIND: &'static str = "erasures of table";
}

impl Erasures {
    pub fn document_name(source: &str, table: &TableName) -> String {
        format!("{source}.{table}")
    }
}

/// The erased keys that have one list of columns. A table has several lists if its primary key has changed.
struct KeysOfColumns {
    field_ids: Vec<usize>,
    keys: KeySet,
}

impl KeysOfColumns {
    fn new(schema: &SliceSchema, field_ids: Vec<usize>, rows: &[Vec<Literal>]) -> Result<Self> {
        let mut columns = Vec::new();
        for (index, field_id) in field_ids.iter().enumerate() {
            let column_type = schema.fields[*field_id].column_type;
            // A value that does not fit the column's type in this file slice matches no row of it.
            let cells = rows.iter().map(|row| row[index].cell(column_type, &TimeZone::UTC).ok().flatten());
            columns.push(ColumnBuilder::collect(column_type, cells.map(|cell| cell.unwrap_or(Cell::Null)))?);
        }
        let mut keys = KeySet::default();
        for (_, key) in Keys::new(&columns)?.iter() {
            keys.insert(key);
        }
        Ok(Self { field_ids, keys })
    }
}

/// A table's erased keys, in the fields and types of one file slice.
pub(crate) struct ErasedKeys {
    by_columns: Vec<KeysOfColumns>,
    bytes: usize,
}

impl Weigh for ErasedKeys {
    fn bytes(&self) -> usize {
        self.bytes
    }
}

impl ErasedKeys {
    /// Gives the keys that were erased under any name that the table has had, or `None` if there are none.
    pub async fn of(
        context: &Context,
        logs: &Logs,
        table: &Table,
        file_slice: &Arc<FileSlice>,
    ) -> Result<Option<Arc<Self>>> {
        let managed = logs.managed.catalog();
        let stored = Documents::of(&managed.state);
        if !stored.has_kind::<Erasures>() {
            return Ok(None);
        }
        let lineage = logs.rename_lineage(table);
        let names = lineage.tables.iter().map(|name| Erasures::document_name(table.source_name(), name));
        let documents: Vec<RawDocument> = names.filter_map(|name| stored.raw(Erasures::KIND, &name).cloned()).collect();
        if documents.is_empty() {
            return Ok(None);
        }
        // The lists only grow, so their lengths name their content.
        let lengths: Vec<usize> = documents.iter().map(|document| document.get().len()).collect();
        let key = CacheKey::Erased(Digest::of((table.source_name(), &lineage.tables, lengths, file_slice.schema())));
        let file_slice = Arc::clone(file_slice);
        let build = |context: Context| async move {
            context.compute(move || Self::new(&documents, &lineage, file_slice.schema())).await
        };
        context.cached(key, Admission::Keep, build).await.map(Some)
    }

    fn new(documents: &[RawDocument], lineage: &RenameLineage, schema: &SliceSchema) -> Result<Self> {
        let mut rows_by_fields: BTreeMap<Vec<usize>, Vec<Vec<Literal>>> = BTreeMap::new();
        for document in documents {
            let erasures: Erasures = serde_json::from_str(document.get()).map_err(Error::internal)?;
            for Erasure { key, .. } in erasures.keys {
                let field_ids = key.keys().map(|column| field_under_any_name(column, lineage, schema)).collect();
                if let Some(field_ids) = field_ids {
                    rows_by_fields.entry(field_ids).or_default().push(key.into_values().map(Literal::Text).collect());
                }
            }
        }
        let by_columns =
            rows_by_fields.into_iter().map(|(field_ids, rows)| KeysOfColumns::new(schema, field_ids, &rows));
        Ok(Self {
            by_columns: by_columns.collect::<Result<_>>()?,
            bytes: documents.iter().map(|document| document.get().len()).sum(),
        })
    }

    /// The fields that [`Self::matches`] needs, in its order.
    pub fn field_ids(&self) -> impl Iterator<Item = usize> + '_ {
        self.by_columns.iter().flat_map(|erased| erased.field_ids.iter().copied())
    }

    /// Says which rows are erased. `columns` holds the values of [`Self::field_ids`].
    pub fn matches(&self, mut columns: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        let mut any_match = BooleanBuffer::new_unset(rows);
        for erased in &self.by_columns {
            let own_columns = columns.split_off(..erased.field_ids.len()).unwrap_or_default();
            let keys = Keys::new(&own_columns.iter().cloned().map(unpacked).collect::<Result<Vec<_>, _>>()?)?;
            let is_erased = |row| keys.get(row).is_some_and(|key| erased.keys.find(key).is_some());
            any_match = &any_match | &BooleanBuffer::collect_bool(rows, is_erased);
        }
        Ok(any_match)
    }
}

fn field_under_any_name(column: &str, lineage: &RenameLineage, schema: &SliceSchema) -> Option<usize> {
    let names = lineage.names_of(column);
    let found = names.iter().find_map(|name| schema.versions.iter().find_map(|version| version.find(name)))?;
    Some(found.field_id)
}
