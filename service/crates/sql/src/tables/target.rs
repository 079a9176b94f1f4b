//! The table that a statement writes: gives values their types, fills in defaults and checks NOT NULL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, new_null_array};
use datafusion::sql::sqlparser::parser::Parser;
use futures::TryStreamExt;
use jiff::tz::TimeZone;
use snapflight_core::ddl::Column;
use snapflight_core::name::{position_of, unknown};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::managed::{Counts, ROW_NUMBER, Writer, convert};
use snapflight_engine::read::{Answer, Session, Table};

use super::columns::Rules;
use crate::cursor::Snippet;
use crate::objects::{Name, key};
use crate::resolver::Formula;
use crate::work::Work;

pub struct Target {
    pub table: Arc<Table>,
    /// The row number, if the table has one, is last.
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub writer: Writer,
    rules: Rules,
    has_counted: bool,
    /// By column.
    defaults: Vec<Option<Formula>>,
    zone: TimeZone,
}

impl Target {
    pub fn find(session: &Session, name: &Name) -> Result<Arc<Table>> {
        let full = name.full(session);
        session.managed_table(&full).ok_or_else(|| match session.table(&name.to_string()) {
            Ok(table) if table.managed_definition().is_none() && session.is_source_table(&full) => {
                Error::invalid(format!("{} follows its source, and cannot be changed here", table.label))
            }
            _ => {
                let all = session.tables();
                let managed = all.iter().filter(|table| table.managed_definition().is_some());
                unknown(
                    ErrorKind::NotFound,
                    "managed table",
                    &full.to_string(),
                    managed.map(|table| table.label.as_str()),
                )
            }
        })
    }

    pub async fn open(work: &mut Work<'_>, name: &Name) -> Result<Self> {
        let resolver = work.resolver()?;
        let table = Self::find(&resolver.session, name)?;
        let definition =
            table.managed_definition().cloned().ok_or_else(|| Error::internal("a table has no columns"))?;
        let rules: Rules = work.transaction.get(&key(&table.name))?.unwrap_or_default();
        let default = |column: &Column| {
            let compile = |text: &String| resolver.formula(&Snippet::stored(text)?.parsed(Parser::parse_expr)?);
            rules
                .defaults
                .get(&column.name)
                .map(compile)
                .transpose()
                .map_err(|error| error.within(format_args!("the default of {:?}", column.name)))
        };
        Ok(Self {
            defaults: definition.columns.iter().map(default).collect::<Result<_>>()?,
            zone: resolver.session.scope().zone.clone(),
            writer: Writer::new(&mut work.transaction, &table.name).await?,
            table,
            columns: definition.columns,
            key: definition.key,
            rules,
            has_counted: false,
        })
    }

    /// The columns that a statement can name.
    pub fn declared(&self) -> &[Column] {
        &self.columns[..self.columns.len() - usize::from(self.key == [ROW_NUMBER])]
    }

    /// The indexes of some columns, or of all, for which `values` are given.
    pub fn places(&self, names: Option<&[String]>, values: usize) -> Result<Vec<usize>> {
        let (label, known) = (&self.table.label, self.declared().iter().map(|column| column.name.as_str()));
        let place = |name: &String| {
            position_of(name, known.clone())
                .ok_or_else(|| unknown(ErrorKind::NotFound, "column", name, known.clone()).within(label))
        };
        let places: Vec<usize> =
            names.map_or_else(|| Ok((0..known.len()).collect()), |names| names.iter().map(place).collect())?;
        if let Some(index) = (1..places.len()).find(|index| places[..*index].contains(&places[*index])) {
            return Err(Error::invalid(format!(
                "{label}: column {:?} is given twice",
                self.columns[places[index]].name
            )));
        }
        if places.len() != values {
            return Err(Error::invalid(format!(
                "{label}: there are {} columns to fill, and {values} values",
                places.len()
            )));
        }
        Ok(places)
    }

    fn typed(&self, place: usize, values: &ArrayRef) -> Result<ArrayRef> {
        let column = &self.columns[place];
        let typed = convert(values, column.column_type, &self.zone).and_then(|typed| match typed.null_count() {
            1.. if self.rules.required.contains(&column.name) => {
                Err(Error::invalid("it is NOT NULL, and a value is null"))
            }
            _ => Ok(typed),
        });
        typed.map_err(|error| error.within(format_args!("{}: column {:?}", self.table.label, column.name)))
    }

    fn default(&mut self, place: usize, rows: usize) -> Result<ArrayRef> {
        let column = &self.columns[place];
        match (self.rules.counters.get_mut(&column.name), &self.defaults[place]) {
            (Some((next, step)), _) => {
                let after = step.checked_mul(rows as i64).and_then(|used| next.checked_add(used));
                let after = after
                    .ok_or_else(|| Error::invalid(format!("the counter of column {:?} has run out", column.name)))?;
                let first = std::mem::replace(next, after);
                self.has_counted = true;
                Ok(Arc::new(Int64Array::from_iter_values((0..rows as i64).map(|row| first + row * *step))))
            }
            (None, Some(formula)) => formula.values(rows),
            (None, None) => Ok(new_null_array(&column.column_type.data_type(), rows)),
        }
    }

    pub async fn insert(&mut self, places: &[usize], values: &[ArrayRef], rows: usize) -> Result<()> {
        let mut columns = Vec::new();
        for place in 0..self.declared().len() {
            let given = places.iter().position(|own| *own == place).map(|index| Arc::clone(&values[index]));
            let values = given.map_or_else(|| self.default(place, rows), Ok)?;
            columns.push(self.typed(place, &values)?);
        }
        self.writer.insert(columns).await
    }

    pub async fn insert_all(&mut self, names: Option<&[String]>, mut rows: Answer) -> Result<()> {
        let places = self.places(names, rows.schema.fields().len())?;
        while let Some(batch) = rows.batches.try_next().await? {
            self.insert(&places, batch.columns(), batch.num_rows()).await?;
        }
        Ok(())
    }

    pub async fn update(&mut self, before: Vec<ArrayRef>, places: &[usize], values: &[ArrayRef]) -> Result<()> {
        let mut after = before.clone();
        for (place, values) in places.iter().zip(values) {
            after[*place] = self.typed(*place, values)?;
        }
        self.writer.update(before, after).await
    }

    /// `is_blind` says that the statement did not look at the table's rows.
    pub async fn finish(self, work: &mut Work<'_>, is_blind: bool) -> Result<Counts> {
        if self.has_counted {
            work.transaction.put(&key(&self.table.name), &self.rules)?;
        }
        self.writer.finish(&mut work.transaction, is_blind).await
    }
}
