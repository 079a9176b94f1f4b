//! Reads rows by key, each at its own instant.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::literal::Literal;
use snapflight_core::name::position_of;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result, literal};

use super::batches::{Columns, timestamps};
use super::late_commit::past_outlived_bases;
use super::output_schema::OutputSchema;
use super::projection::{Projection, snapshot_timestamp_field};
use super::receipt::Receipt;
use super::resolve::{epochs_with_receipt, output_schema_ever, output_schema_now};
use super::rows::few_rows_by_key;
use super::session::Session;
use super::transaction::find_transactions;
use crate::catalog::Table;
use crate::request::{GivenKey, LookupRequest};
use crate::runtime::count;

const AS_OF: &str = "as_of";
const BEFORE: &str = "before";
const BEFORE_TRANSACTION: &str = "before_transaction";
const FOUND: &str = "_found";

/// The answer to one batch of probes: a row for each, in their order.
pub struct LookupRows {
    pub batch: RecordBatch,
    pub receipt: Receipt,
}

/// Lookups in one table, prepared for any number of probes.
pub struct Lookup {
    /// The instant of each probe comes first, then the selected columns, and last whether the row was found.
    pub schema: SchemaRef,
    /// The names of the key's columns.
    pub key: Vec<String>,
    key_types: Vec<ColumnType>,
    session: Session,
    table: Arc<Table>,
    projection: Projection,
}

impl Lookup {
    /// The probes may be at any instant, so the columns are all that the table has had up to the ceiling.
    pub async fn new(session: &Session, request: &LookupRequest) -> Result<Self> {
        let table = session.table(&request.table)?;
        let output_schema = output_schema_ever(session, &table).await?;
        output_schema.require_key(&table)?;
        let mut projection = Projection::new(&table, &output_schema, request.columns.as_deref())?;
        if request.provenance {
            projection.add_provenance(&table, &output_schema)?;
        }
        Self::with_projection(session, table, output_schema, projection)
    }

    /// Prepares lookups in the columns that the table has at the session's instant.
    pub async fn in_present_columns(session: &Session, table: &Arc<Table>, columns: &[String]) -> Result<Self> {
        let output_schema = output_schema_now(session, table).await?;
        output_schema.require_key(table)?;
        let projection = Projection::new(table, &output_schema, Some(columns))?;
        Self::with_projection(&session.reading_latest(), Arc::clone(table), output_schema, projection)
    }

    fn with_projection(
        session: &Session,
        table: Arc<Table>,
        output_schema: OutputSchema,
        projection: Projection,
    ) -> Result<Self> {
        let mut fields = vec![snapshot_timestamp_field()];
        fields.extend(projection.arrow_fields());
        fields.push(Field::new(FOUND, DataType::Boolean, false));
        Ok(Self {
            schema: Arc::new(Schema::new(fields)),
            key_types: output_schema.key_types(&table)?,
            key: output_schema.key,
            session: session.clone(),
            table,
            projection,
        })
    }

    /// `probes` has the key's columns, and a column `as_of`, `before` or `before_transaction` unless the session has an instant.
    pub async fn answer(&self, probes: &RecordBatch) -> Result<LookupRows> {
        let mut key = Vec::with_capacity(self.key.len());
        for name in &self.key {
            key.push(Arc::clone(column_named(probes, name).ok_or_else(|| self.missing_column(probes, name))?));
        }
        let bounds = match column_named(probes, BEFORE_TRANSACTION) {
            Some(ids) => self.bounds_before(probes, ids).await?,
            None => self.bounds_of(probes)?,
        };
        self.answer_within(&key, bounds).await
    }

    async fn bounds_before(&self, probes: &RecordBatch, ids: &ArrayRef) -> Result<Vec<ReadBound>> {
        if column_named(probes, AS_OF).is_some() {
            return Err(Error::invalid(format!("the probes have both {AS_OF} and {BEFORE_TRANSACTION}; send one")));
        }
        let ids = cast(ids, &DataType::Utf8)?;
        let ids: Option<Vec<&str>> = ids.as_string::<i32>().iter().collect();
        let ids = ids.ok_or_else(|| Error::invalid(format!("{BEFORE_TRANSACTION}: an id is missing")))?;
        Ok(Box::pin(find_transactions(&self.session, &ids)).await?.iter().map(|bounds| bounds.before).collect())
    }

    fn bounds_of(&self, probes: &RecordBatch) -> Result<Vec<ReadBound>> {
        let scope = self.session.scope();
        let parse = |column, name: &str| literal::instants(column, &scope.zone).map_err(|error| error.within(name));
        let is_before_a_key_column = position_of(BEFORE, self.key.iter().map(String::as_str)).is_some();
        let before = if is_before_a_key_column { None } else { column_named(probes, BEFORE) };
        match (column_named(probes, AS_OF), before) {
            (Some(_), Some(_)) => Err(Error::invalid(format!("the probes have both {AS_OF} and {BEFORE}; send one"))),
            (Some(as_of), None) => Ok(parse(as_of, AS_OF)?.into_iter().map(ReadBound::from).collect()),
            (None, Some(before)) => Ok(parse(before, BEFORE)?.into_iter().map(|at| at.plus(-1).into()).collect()),
            (None, None) if scope.as_of.is_some() || scope.frozen_before.is_some() => {
                Ok(vec![self.present(); probes.num_rows()])
            }
            (None, None) => Err(self.missing_column(probes, AS_OF)),
        }
    }

    fn missing_column(&self, probes: &RecordBatch, name: &str) -> Error {
        let given = column_names(probes).collect::<Vec<_>>().join(", ");
        let remedy = format!("send the key ({}) and {AS_OF}", self.key.join(", "));
        Error::invalid(format!("{}: the probes ({given}) lack column {name:?}; {remedy}", self.table.label))
    }

    /// Finds the row of each key at its own instant. `key` has one array for each of the key's columns.
    pub async fn answer_at(&self, key: &[ArrayRef], instants: &[Instant]) -> Result<LookupRows> {
        self.answer_within(key, instants.iter().copied().map(ReadBound::from).collect()).await
    }

    /// As [`Self::answer_at`], where some of the reads may stop at a transaction.
    pub async fn answer_within(&self, key: &[ArrayRef], mut bounds: Vec<ReadBound>) -> Result<LookupRows> {
        let session = &self.session;
        for bound in bounds.iter_mut().filter(|bound| bound.before.is_some()) {
            *bound = Box::pin(past_outlived_bases(session, &self.table, *bound)).await?;
        }
        let mut receipt = Receipt::of_table(session, &self.table);
        let epochs = epochs_with_receipt(session, &self.table, &bounds, &mut receipt).await?;
        receipt.enforce(session)?;
        let rows = few_rows_by_key(session, &epochs, key, &bounds, &self.projection).await?;
        count(&session.statistics().rows_returned, bounds.len());

        let mut arrays = Vec::with_capacity(self.schema.fields().len());
        arrays.push(timestamps(bounds.iter().map(|bound| Some(bound.at))));
        arrays.extend(rows.columns);
        arrays.push(Arc::new(BooleanArray::new(rows.exists, None)));
        let batch = Columns { arrays, rows: bounds.len() }.into_batch(&self.schema)?;
        Ok(LookupRows { batch, receipt })
    }

    /// Turns keys, each given as its values in order, into the columns that [`Self::answer_at`] takes.
    pub fn key_columns(&self, keys: &[Vec<Literal>]) -> Result<Vec<ArrayRef>> {
        if let Some(wrong_length) = keys.iter().find(|key| key.len() != self.key.len()) {
            GivenKey::InOrder(wrong_length.clone()).in_order(&self.table.label, &self.key)?;
        }
        let mut columns = Vec::with_capacity(self.key.len());
        for (index, column_type) in self.key_types.iter().enumerate() {
            let mut cells = Vec::with_capacity(keys.len());
            for key in keys {
                let cell = key[index].cell(*column_type, &self.session.scope().zone);
                let cell = cell.map_err(|error| error.within(format_args!("key column {:?}", self.key[index])))?;
                cells.push(cell.unwrap_or(Cell::Null));
            }
            columns.push(ColumnBuilder::collect(*column_type, cells)?);
        }
        Ok(columns)
    }

    /// Where the read of a probe stops that names no instant.
    pub fn present(&self) -> ReadBound {
        self.session.present(&self.table)
    }

    /// The instant of a probe that names none.
    pub fn now(&self) -> Instant {
        self.session.now(&self.table)
    }
}

fn column_names(batch: &RecordBatch) -> impl Iterator<Item = &str> + Clone {
    batch.schema_ref().fields().iter().map(|field| field.name().as_str())
}

fn column_named<'a>(batch: &'a RecordBatch, name: &str) -> Option<&'a ArrayRef> {
    position_of(name, column_names(batch)).map(|position| batch.column(position))
}
