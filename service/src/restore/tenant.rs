//! Finds one tenant's rows by following foreign keys.
//!
//! The search first goes down, from the named rows to all that refer to them. It then goes up, to what those refer to,
//! and not down again: a product that the tenant has ordered does not bring other tenants' orders.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::str::FromStr;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use snapflight_core::TableName;
use snapflight_core::name::same_name;
use snapflight_core::render::Renderer;
use snapflight_engine::read::system_tables::TableDefinition;
use snapflight_engine::request::{Conditions, to_json};

use super::inserts::column_of;
use super::past::Past;

const KEYS_PER_REQUEST: usize = 10_000;

/// The values of some columns of a row, as a filter takes them.
type Values = Vec<Option<String>>;

#[derive(Clone)]
pub struct Tenant {
    table: String,
    column: String,
    value: String,
}

impl FromStr for Tenant {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write it as DB.TABLE.COLUMN=VALUE";
        let (column, value) = text.split_once('=').context(FORM)?;
        let (table, column) = column.trim().rsplit_once('.').context(FORM)?;
        Ok(Self { table: table.to_owned(), column: column.to_owned(), value: value.to_owned() })
    }
}

#[derive(Default)]
pub struct TenantRows(BTreeMap<TableName, FoundRows>);

#[derive(Default)]
struct FoundRows {
    batches: Vec<RecordBatch>,
    seen: HashSet<Values>,
}

impl TenantRows {
    pub fn of(&self, table: &TableName) -> &[RecordBatch] {
        self.0.get(table).map_or(&[], |found| &found.batches)
    }
}

/// The rows of a table that have one of some values in some columns.
struct Wanted<'a> {
    table: &'a TableDefinition,
    columns: &'a [String],
    keys: BTreeSet<Values>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    ToChildren,
    ToParents,
}

struct Search<'a> {
    past: &'a Past,
    rows: TenantRows,
    waiting: VecDeque<Wanted<'a>>,
}

impl Tenant {
    pub async fn collect(&self, past: &Past) -> Result<TenantRows> {
        let is_named = |table: &&TableDefinition| {
            same_name(&table.label, &self.table) || same_name(&table.name.table, &self.table)
        };
        let root = past.tables.iter().find(is_named);
        let root =
            root.with_context(|| format!("--tenant names {:?}, which is not among the restored tables", self.table))?;
        let mut search = Search { past, rows: TenantRows::default(), waiting: VecDeque::new() };
        let filter = Conditions::from_iter([(self.column.clone(), to_json(&self.value)?)]);
        let named = past.rows(root, Some(filter)).await?.rest().await?;
        anyhow::ensure!(named.num_rows() > 0, "{} had no row with {} = {:?} then", root.label, self.column, self.value);
        search.add(root, &named, Direction::ToChildren)?;
        search.run(Direction::ToChildren).await?;
        for table in &past.tables {
            for batch in search.rows.of(&table.name).to_vec() {
                search.follow_keys(table, &batch, Direction::ToParents)?;
            }
        }
        search.run(Direction::ToParents).await?;
        Ok(search.rows)
    }
}

impl<'a> Search<'a> {
    async fn run(&mut self, direction: Direction) -> Result<()> {
        while let Some(wanted) = self.waiting.pop_front() {
            for keys in Vec::from_iter(&wanted.keys).chunks(KEYS_PER_REQUEST) {
                let mut filter = Conditions::default();
                for (index, column) in wanted.columns.iter().enumerate() {
                    let values: BTreeSet<_> = keys.iter().map(|key| &key[index]).collect();
                    filter.insert(column.clone(), to_json(&values)?);
                }
                let found = self.past.rows(wanted.table, Some(filter)).await?.rest().await?;
                // A filter on several columns also gives their other combinations.
                let found_keys = values_of(&columns_of(&found, wanted.columns)?)?;
                let is_wanted: BooleanArray = found_keys.iter().map(|key| Some(wanted.keys.contains(key))).collect();
                self.add(wanted.table, &filter_record_batch(&found, &is_wanted)?, direction)?;
            }
        }
        Ok(())
    }

    /// Keeps the rows that have not been found before. Equal rows of a table with no key are always found together.
    fn add(&mut self, table: &'a TableDefinition, batch: &RecordBatch, direction: Direction) -> Result<()> {
        let found = self.rows.0.entry(table.name.clone()).or_default();
        let rows = values_of(batch.columns())?;
        let is_new: BooleanArray = rows.iter().map(|row| Some(!found.seen.contains(row))).collect();
        found.seen.extend(rows);
        let new_rows = filter_record_batch(batch, &is_new)?;
        found.batches.push(new_rows.clone());
        self.follow_keys(table, &new_rows, direction)
    }

    fn follow_keys(&mut self, table: &TableDefinition, batch: &RecordBatch, direction: Direction) -> Result<()> {
        for child in &self.past.tables {
            for key in &child.foreign_keys {
                let Some(parent) = self.past.tables.iter().find(|parent| parent.name == key.parent) else { continue };
                let (from, own_columns, to, columns) = match direction {
                    Direction::ToChildren => (parent, &key.parent_columns, child, &key.columns),
                    Direction::ToParents => (child, &key.columns, parent, &key.parent_columns),
                };
                if from.name != table.name {
                    continue;
                }
                let keys = values_of(&columns_of(batch, own_columns)?)?.into_iter();
                let keys: BTreeSet<Values> = keys.filter(|values| !values.contains(&None)).collect();
                if !keys.is_empty() {
                    self.waiting.push_back(Wanted { table: to, columns, keys });
                }
            }
        }
        Ok(())
    }
}

/// A foreign key may spell its columns in another letter case.
fn columns_of(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>> {
    let fields = batch.schema_ref().fields();
    let column = |name: &String| {
        let spelled = fields.iter().map(|field| field.name()).rfind(|own| same_name(own, name)).unwrap_or(name);
        column_of(batch, spelled).cloned()
    };
    names.iter().map(column).collect()
}

fn values_of(columns: &[ArrayRef]) -> Result<Vec<Values>> {
    let renderers = Renderer::all(columns)?;
    let rows = columns.first().map_or(0, |column| column.len());
    Ok((0..rows).map(|row| renderers.iter().map(|renderer| renderer.text(row)).collect()).collect())
}
