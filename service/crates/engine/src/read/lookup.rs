//! Rows by key, each at its own instant.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::Admission;
use snapflight_core::cell::{Cell, ColumnBuilder};
use snapflight_core::column_type::ColumnType;
use snapflight_core::literal::Literal;
use snapflight_core::name::position_of;
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Instant, Result, literal};

use super::plan::{OutputSchema, SchemaEpoch};
use super::projection::{Projection, batch, stamp_field, timestamps};
use super::{GivenKey, Receipt, Session};
use crate::context::count;
use crate::file_slice::{FoundRows, Probe};
use crate::table::Table;

const AS_OF: &str = "as_of";
const BEFORE: &str = "before";

/// Puts found rows in the order asked for, with nulls for the others, and says which were found. `None` if none were.
pub(crate) fn assemble(asked: usize, mut found: Vec<FoundRows>) -> Result<Option<(Vec<ArrayRef>, BooleanBuffer)>> {
    match &mut found[..] {
        [] => return Ok(None),
        [only] if only.answers.iter().copied().eq(0..asked as u32) => {
            return Ok(Some((std::mem::take(&mut only.columns), BooleanBuffer::new_set(asked))));
        }
        _ => {}
    }
    let mut places = vec![(found.len(), 0); asked];
    for (part, gathered) in found.iter().enumerate() {
        gathered.answers.iter().enumerate().for_each(|(row, answer)| places[*answer as usize] = (part, row));
    }
    let column = |index: usize| {
        let null = new_null_array(found[0].columns[index].data_type(), 1);
        let parts: Vec<&dyn Array> =
            found.iter().map(|part| part.columns[index].as_ref()).chain([null.as_ref()]).collect();
        interleave(&parts, &places)
    };
    let columns = (0..found[0].columns.len()).map(column).collect::<Result<_, _>>()?;
    Ok(Some((columns, BooleanBuffer::collect_bool(asked, |row| places[row].0 < found.len()))))
}

/// Some keys' rows in the columns of a projection.
pub(crate) struct Rows {
    pub columns: Vec<ArrayRef>,
    pub exists: BooleanBuffer,
}

impl Rows {
    pub fn none(projection: &Projection, rows: usize) -> Self {
        let columns = projection.arrow_fields().map(|field| new_null_array(field.data_type(), rows)).collect();
        Self { columns, exists: BooleanBuffer::new_unset(rows) }
    }

    pub fn of(projection: &Projection, rows: usize, found: Vec<FoundRows>) -> Result<Self> {
        Ok(assemble(rows, found)?
            .map_or_else(|| Self::none(projection, rows), |(columns, exists)| Self { columns, exists }))
    }
}

impl Session {
    /// The row of each key at its moment. The steps' members are indexes into both.
    pub(crate) async fn rows_by_key(
        &self,
        epochs: &[SchemaEpoch],
        key: &[ArrayRef],
        bounds: &[ReadBound],
        projection: &Projection,
    ) -> Result<Rows> {
        let in_epoch = async |epoch: &SchemaEpoch| -> Result<Vec<FoundRows>> {
            let (file_slice, context, fields) =
                (&epoch.file_slice, self.context(), [projection.fields(epoch)?, epoch.policy.fields.clone()].concat());
            if file_slice.key().len() != key.len() {
                return Err(Error::invalid(format!(
                    "{}: its primary key was another at some of the instants",
                    file_slice.label
                )));
            }
            let typed = |(column, field_id): (&ArrayRef, &usize)| {
                let field_id = &file_slice.schema().fields[*field_id];
                literal::coerce(column, field_id.column_type, &self.scope().zone)
                    .map_err(|error| error.within(format_args!("key column {:?}", field_id.name)))
            };
            let key = key.iter().zip(file_slice.key()).map(typed).collect::<Result<Vec<_>>>()?;
            let probes: Vec<Probe> =
                epoch.members.iter().map(|member| Probe { key: *member, bound: bounds[*member as usize] }).collect();
            let latest = probes.iter().map(|probe| probe.bound.at).max().unwrap_or(Instant::MAX);
            let levels = file_slice.levels(context).await?;
            let found = file_slice.find(context, &levels, (&key, &probes), &fields, Admission::Keep).await?;
            let finish = |part: FoundRows| {
                let part = epoch.policy.narrow(part)?;
                let columns = projection.finish(epoch, part.columns, part.answers.len(), latest)?;
                Ok(FoundRows {
                    answers: part.answers.iter().map(|probe| epoch.members[*probe as usize]).collect(),
                    columns,
                })
            };
            found.into_iter().map(finish).collect()
        };
        let found = stream::iter(0..epochs.len())
            .map(|index| in_epoch(&epochs[index]))
            .buffered(2)
            .boxed()
            .try_concat()
            .await?;
        Rows::of(projection, bounds.len(), found)
    }

    /// Prepares lookups. Their columns are all that the table has ever had, up to the ceiling.
    pub async fn lookup(&self, table: &Arc<Table>, columns: Option<&[String]>, provenance: bool) -> Result<Lookup> {
        self.lookup_in(table, self.output_schema_ever(table).await?, columns, provenance)
    }

    /// Prepares lookups in the columns that the table has now.
    pub async fn present_lookup(&self, table: &Arc<Table>, columns: Option<&[String]>) -> Result<Lookup> {
        self.lookup_in(table, self.output_schema(table, self.now(table), self.now(table)).await?, columns, false)
    }

    fn lookup_in(
        &self,
        table: &Arc<Table>,
        output_schema: OutputSchema,
        columns: Option<&[String]>,
        provenance: bool,
    ) -> Result<Lookup> {
        output_schema.require_key(table)?;
        let projection = Projection::new(table, &output_schema, columns, provenance)?;
        let found = ArrowField::new("_found", DataType::Boolean, false);
        let fields: Vec<_> = [stamp_field()].into_iter().chain(projection.arrow_fields()).chain([found]).collect();
        Ok(Lookup {
            schema: Arc::new(Schema::new(fields)),
            key_types: output_schema
                .key
                .iter()
                .map(|name| Ok(output_schema.columns[output_schema.require(table, name)?].1))
                .collect::<Result<_>>()?,
            key: output_schema.key,
            session: self.clone(),
            table: Arc::clone(table),
            projection,
        })
    }
}

pub struct Lookup {
    pub schema: SchemaRef,
    /// The names of the key's columns.
    pub key: Vec<String>,
    key_types: Vec<ColumnType>,
    session: Session,
    table: Arc<Table>,
    projection: Projection,
}

impl Lookup {
    /// One row for each probe, in order. `probes` has the key's columns, and `as_of` or `before` unless the session has one.
    pub async fn answer(&self, probes: &RecordBatch) -> Result<(RecordBatch, Receipt)> {
        let (session, rows) = (&self.session, probes.num_rows());
        let names = || probes.schema_ref().fields().iter().map(|field| field.name().as_str());
        let column = |name: &str| position_of(name, names()).map(|index| probes.column(index));
        let missing = |name: &str| {
            let (label, given, key) = (&self.table.label, names().collect::<Vec<_>>().join(", "), self.key.join(", "));
            Error::invalid(format!(
                "{label}: the probes ({given}) lack column {name:?}; send the key ({key}) and {AS_OF}"
            ))
        };
        let key = self
            .key
            .iter()
            .map(|name| column(name).cloned().ok_or_else(|| missing(name)))
            .collect::<Result<Vec<_>>>()?;
        let read = |column: &ArrayRef, name: &str| {
            literal::instants(column, &session.scope().zone).map_err(|error| error.within(name))
        };
        let before = column(BEFORE).filter(|_| position_of(BEFORE, self.key.iter().map(String::as_str)).is_none());
        let instants = match (column(AS_OF), before, session.scope().as_of) {
            (Some(_), Some(_), _) => {
                return Err(Error::invalid(format!("the probes have both {AS_OF} and {BEFORE}; send one")));
            }
            (None, Some(column), _) => read(column, BEFORE)?.into_iter().map(|instant| instant.plus(-1)).collect(),
            (Some(column), ..) => read(column, AS_OF)?,
            (.., Some(instant)) => vec![instant; rows],
            (.., None) => return Err(missing(AS_OF)),
        };
        self.answer_at(&key, &instants).await
    }

    pub async fn answer_at(&self, key: &[ArrayRef], instants: &[Instant]) -> Result<(RecordBatch, Receipt)> {
        let session = &self.session;
        let bounds: Vec<ReadBound> = instants.iter().copied().map(ReadBound::from).collect();
        let mut receipt = Receipt::of_table(session, &self.table);
        let epochs = session.epochs(&self.table, &bounds, Some(&mut receipt)).await?;
        receipt.enforce(session)?;
        let Rows { columns, exists } = session.rows_by_key(&epochs, key, &bounds, &self.projection).await?;
        count(&session.statistics().rows_returned, bounds.len());
        let (stamps, found) =
            (timestamps(instants.iter().copied().map(Some)), Arc::new(BooleanArray::new(exists, None)) as ArrayRef);
        Ok((batch(&self.schema, [stamps].into_iter().chain(columns).chain([found]).collect(), bounds.len())?, receipt))
    }

    /// Keys, each given as its values in order, as columns for [`Self::answer_at`].
    pub fn key_columns(&self, keys: &[Vec<Literal>]) -> Result<Vec<ArrayRef>> {
        if let Some(key) = keys.iter().find(|key| key.len() != self.key.len()) {
            GivenKey::InOrder(key.clone()).in_order(&self.table.label, &self.key)?;
        }
        let column = |(index, column_type): (usize, &ColumnType)| {
            let cells = keys
                .iter()
                .map(|key| Ok(key[index].cell(*column_type, &self.session.scope().zone)?.unwrap_or(Cell::Null)));
            let cells = cells
                .collect::<Result<Vec<_>>>()
                .map_err(|error| error.within(format_args!("key column {:?}", self.key[index])))?;
            ColumnBuilder::collect(*column_type, cells)
        };
        self.key_types.iter().enumerate().map(column).collect()
    }

    /// The instant of a probe that names none.
    pub fn now(&self) -> Instant {
        self.session.now(&self.table)
    }
}
