//! The table that a statement writes: gives values their types, fills in defaults and checks NOT NULL.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, new_null_array};
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use snapflight_core::ddl::Column;
use snapflight_core::name::{position_of, unknown};
use snapflight_core::{Error, ErrorKind, Result, TableName};
use snapflight_engine::managed::{Counts, ROW_NUMBER, RepeatedRows, StatementReads, Transaction, Writer, convert};
use snapflight_engine::read::{ColumnLineage, Origins, Session, Table};

use crate::catalog::column_rules::ColumnRules;
use crate::catalog::lookup::{full_name, object_key, possible_names, temporary_name};
use crate::query::constants::Formula;
use crate::query::resolver::TracedAnswer;
use crate::query::scope::QueryScope;
use crate::statements::context::StatementContext;
use crate::syntax::name::Name;
use crate::syntax::snippet::Snippet;

/// The managed table of a name. The error says so if the name is that of a source's table.
pub fn find_managed_table(session: &Session, name: &Name) -> Result<Arc<Table>> {
    let full_name = full_name(session, name);
    let mut names = temporary_name(session, name).into_iter().chain(possible_names(session, name));
    if let Some(table) = names.find_map(|name| session.managed_table(&name)) {
        return Ok(table);
    }
    if let Ok(table) = session.table(&name.to_string())
        && table.managed_definition().is_none()
        && session.is_source_table(&full_name)
    {
        return Err(Error::invalid(format!("{} follows its source, and cannot be changed here", table.label)));
    }
    let tables = session.tables();
    let managed = tables.iter().filter(|table| table.managed_definition().is_some()).map(|table| table.label.as_str());
    Err(unknown(ErrorKind::NotFound, "managed table", &full_name.to_string(), managed))
}

/// A managed table, with the columns that it has now.
pub struct TableLayout {
    pub table: Arc<Table>,
    /// The hidden row number, if the table has one, is last.
    pub columns: Vec<Column>,
    /// The names of the key's columns. There is at least one.
    pub key: Vec<String>,
}

impl TableLayout {
    /// The columns that a statement can name.
    fn declared_columns(&self) -> &[Column] {
        let has_row_number = self.key == [ROW_NUMBER];
        if has_row_number { &self.columns[..self.columns.len() - 1] } else { &self.columns }
    }
}

/// Gathers one statement's writes to one table. They reach the transaction with [`Self::finish`].
pub struct TargetTable {
    layout: TableLayout,
    writer: Writer,
    rules: ColumnRules,
    has_moved_counter: bool,
    /// For each column that a query has filled, by its index, the columns that its values were computed from.
    origins: BTreeMap<usize, Origins>,
    /// The default of each column.
    defaults: Vec<Option<Formula>>,
    zone: TimeZone,
}

impl TargetTable {
    pub async fn open(context: &mut StatementContext<'_>, name: &Name) -> Result<Self> {
        let table = find_managed_table(&context.session()?, name)?;
        Self::open_exactly(context, &table.name).await
    }

    /// Opens the table that has this whole name, even if a temporary one hides it.
    pub async fn open_exactly(context: &mut StatementContext<'_>, name: &TableName) -> Result<Self> {
        let scope = context.query_scope()?;
        let table = scope.session.managed_table(name).ok_or_else(|| Error::internal("a write has no table"))?;
        let definition =
            table.managed_definition().cloned().ok_or_else(|| Error::internal("a table has no columns"))?;
        let rules: ColumnRules = context.transaction.get(&object_key(&table.name))?.unwrap_or_default();
        let defaults = definition.columns.iter().map(|column| compile_default(&scope, &rules, &column.name));
        Ok(Self {
            defaults: defaults.collect::<Result<_>>()?,
            zone: scope.zone().clone(),
            writer: Writer::new(&mut context.transaction, &table.name).await?,
            layout: TableLayout { table, columns: definition.columns, key: definition.key },
            rules,
            has_moved_counter: false,
            origins: BTreeMap::new(),
        })
    }

    pub fn layout(&self) -> &TableLayout {
        &self.layout
    }

    /// Whether a column gets anything but null where a statement leaves it out.
    pub fn has_default(&self, index: usize) -> bool {
        self.defaults[index].is_some() || self.rules.counters.contains_key(&self.layout.columns[index].name)
    }

    /// The indexes of the named columns, or with no names those of all that are declared.
    pub fn column_indexes(&self, names: Option<&[String]>) -> Result<Vec<usize>> {
        let label = &self.layout.table.label;
        let known = self.layout.declared_columns().iter().map(|column| column.name.as_str());
        let Some(names) = names else { return Ok((0..known.len()).collect()) };
        let mut indexes = Vec::new();
        for name in names {
            let Some(index) = position_of(name, known.clone()) else {
                return Err(unknown(ErrorKind::NotFound, "column", name, known).within(label));
            };
            indexes.push(index);
        }
        for (position, index) in indexes.iter().enumerate() {
            if indexes[..position].contains(index) {
                return Err(Error::invalid(format!(
                    "{label}: column {:?} is given twice",
                    self.layout.columns[*index].name
                )));
            }
        }
        Ok(indexes)
    }

    /// The same as [`Self::column_indexes`], where the columns must be as many as the `values` to fill them.
    pub fn indexes_to_fill(&self, names: Option<&[String]>, values: usize) -> Result<Vec<usize>> {
        let indexes = self.column_indexes(names)?;
        if indexes.len() != values {
            let label = &self.layout.table.label;
            let columns = indexes.len();
            return Err(Error::invalid(format!("{label}: there are {columns} columns to fill, and {values} values")));
        }
        Ok(indexes)
    }

    /// Inserts rows that have `values` in the columns of `indexes`, and defaults in the others.
    pub async fn insert(&mut self, indexes: &[usize], values: &[ArrayRef], rows: usize) -> Result<()> {
        let columns = self.whole_rows(indexes, values, rows)?;
        self.insert_whole_rows(columns).await
    }

    /// Inserts rows that [`Self::whole_rows`] has made.
    pub async fn insert_whole_rows(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        self.writer.insert(columns).await
    }

    /// The rows that [`Self::insert`] would insert, in the table's types. It is an error if a value does not fit.
    pub fn whole_rows(&mut self, indexes: &[usize], values: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        for index in 0..self.layout.declared_columns().len() {
            let column_values = match indexes.iter().position(|given| *given == index) {
                Some(position) => Arc::clone(&values[position]),
                None => self.default_values(index, rows)?,
            };
            columns.push(self.checked_values(index, &column_values)?);
        }
        Ok(columns)
    }

    /// Inserts all rows of an answer, whose columns go by position to those that are named.
    pub async fn insert_all(&mut self, names: Option<&[String]>, traced: TracedAnswer) -> Result<()> {
        let mut rows = traced.answer;
        let indexes = self.indexes_to_fill(names, rows.schema.fields().len())?;
        self.note_origins(&indexes, &traced.origins);
        while let Some(batch) = rows.batches.try_next().await? {
            self.insert(&indexes, batch.columns(), batch.num_rows()).await?;
        }
        Ok(())
    }

    /// Notes what the values for the columns of `indexes` are computed from.
    pub fn note_origins(&mut self, indexes: &[usize], origins: &[Origins]) {
        for (index, origins) in indexes.iter().zip(origins) {
            self.origins.entry(*index).or_default().extend(origins.iter().cloned());
        }
    }

    /// The lineage is written only if it grows, so that it makes no two inserts conflict after the first.
    fn store_lineage(&self, transaction: &mut Transaction) -> Result<()> {
        let name = ColumnLineage::document_name(&self.layout.table.name);
        let mut lineage: ColumnLineage = transaction.peek(&name)?.unwrap_or_default();
        let mut has_grown = false;
        for (index, origins) in &self.origins {
            has_grown |= lineage.add(&self.layout.columns[*index].name, origins);
        }
        if has_grown { transaction.put(&name, &lineage) } else { Ok(()) }
    }

    /// Gives whole rows of the table new `values` in the columns of `indexes`.
    pub async fn update(&mut self, before: Vec<ArrayRef>, indexes: &[usize], values: &[ArrayRef]) -> Result<()> {
        let mut after = before.clone();
        for (index, values) in indexes.iter().zip(values) {
            after[*index] = self.checked_values(*index, values)?;
        }
        self.writer.update(before, after).await
    }

    /// Deletes whole rows of the table.
    pub async fn delete(&mut self, rows: Vec<ArrayRef>, repeats: RepeatedRows) -> Result<()> {
        self.writer.delete(rows, repeats).await
    }

    /// Adds the writes to the transaction, with the counters that they have moved.
    pub async fn finish(self, transaction: &mut Transaction, reads: StatementReads) -> Result<Counts> {
        if self.has_moved_counter {
            transaction.put(&object_key(&self.layout.table.name), &self.rules)?;
        }
        self.store_lineage(transaction)?;
        self.writer.finish(transaction, reads).await
    }

    /// Some values in the type of a column. It is an error if the column cannot hold one of them.
    fn checked_values(&self, index: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let column = &self.layout.columns[index];
        let in_column =
            |error: Error| error.within(format_args!("{}: column {:?}", self.layout.table.label, column.name));
        let converted = convert(values, column.column_type, &self.zone).map_err(in_column)?;
        if converted.null_count() > 0 && self.rules.required.contains(&column.name) {
            return Err(in_column(Error::invalid("it is NOT NULL, and a value is null")));
        }
        Ok(converted)
    }

    /// The values of a column that a statement leaves out: those of its counter, else of its default, else null.
    fn default_values(&mut self, index: usize, rows: usize) -> Result<ArrayRef> {
        let column = &self.layout.columns[index];
        if let Some(counter) = self.rules.counters.get_mut(&column.name) {
            let Some(values) = counter.take(rows as i64) else {
                return Err(Error::invalid(format!("the counter of column {:?} has run out", column.name)));
            };
            self.has_moved_counter = true;
            return Ok(Arc::new(Int64Array::from_iter_values(values)));
        }
        match &self.defaults[index] {
            Some(default) => default.values(rows),
            None => Ok(new_null_array(&column.column_type.data_type(), rows)),
        }
    }
}

pub fn compile_default(scope: &QueryScope<'_>, rules: &ColumnRules, column: &str) -> Result<Option<Formula>> {
    let Some(text) = rules.defaults.get(column) else { return Ok(None) };
    let compiled = Snippet::stored(text).and_then(|tokens| Formula::compile(scope, tokens.to_expression()?));
    compiled.map(Some).map_err(|error| error.within(format_args!("the default of {column:?}")))
}
