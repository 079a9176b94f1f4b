//! Changes between two instants. Every mode yields pairs of before and after images, which are filtered and then
//! written as Snowflake writes them: an update is a DELETE and an INSERT, both flagged.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field as ArrowField, Schema, SchemaRef};
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::column_type::timestamp_type;
use snapflight_core::position::ReadBound;
use snapflight_core::render::Renderer;
use snapflight_core::version_map::RowAddress;
use snapflight_core::{Error, Result};

use super::filter::{Filter, Test, ValueSet};
use super::lookup::Rows;
use super::plan::{OutputSchema, Plan, SchemaEpoch, When};
use super::projection::{Projection, Selection, batch};
use super::scan::join_small;
use super::{Answer, Receipt, Session};
use crate::export::CHUNK_ROWS;
use crate::file_slice::IndexHandle;
use crate::request::ChangeMode;
use crate::table::Table;

pub const ACTION: &str = "METADATA$ACTION";
pub const IS_UPDATE: &str = "METADATA$ISUPDATE";
pub const ROW_ID: &str = "METADATA$ROW_ID";

/// The changes after `from`, up to and including `to`.
#[derive(Clone)]
pub struct ChangesQuery {
    pub from: ReadBound,
    pub to: ReadBound,
    pub mode: ChangeMode,
    pub columns: Option<Vec<String>>,
    /// On either image, on the before image, and on the after image.
    pub filters: [Filter; 3],
    /// Keeps the changes in which one of these columns differs.
    pub changed: Vec<String>,
}

/// Changes, with all of the table's columns.
pub(crate) struct Pairs {
    pub before: Rows,
    pub after: Rows,
    /// For events: their time, transaction and operation.
    pub about: Vec<ArrayRef>,
}

pub(crate) type PairStream = BoxStream<'static, Result<Pairs>>;

/// What a stream of changes needs to read them.
pub(crate) struct Reader {
    pub session: Session,
    pub table: Arc<Table>,
    pub output_schema: OutputSchema,
    pub projection: Projection,
    pub from: ReadBound,
    pub to: ReadBound,
}

impl Session {
    pub async fn changes(&self, table: &Arc<Table>, query: ChangesQuery) -> Result<Answer> {
        let (from, to) = (query.from, query.to);
        if to.at < from.at {
            return Err(Error::invalid(format!("to ({}) is before from ({}); swap them", to.at, from.at)));
        }
        let mut receipt = Receipt::of_table(self, table);
        let bounds = match query.mode {
            ChangeMode::Net => vec![from, to],
            _ => [vec![from, to], self.landmarks(table, from.settled(), to.settled())].concat(),
        };
        let epochs = self.epochs(table, &bounds, Some(&mut receipt)).await?;
        receipt.enforce(self)?;
        let output_schema = match query.mode {
            ChangeMode::Net => OutputSchema::of(table, &epochs)?,
            _ => self.output_schema(table, from.settled(), to.at).await?,
        };
        let mode = query.mode;
        Reader::answer(self, table, output_schema, &query, receipt, |reader| match mode {
            ChangeMode::Net => reader.net(epochs),
            _ => reader.events(mode == ChangeMode::AppendOnly),
        })
    }
}

impl Reader {
    /// Writes the pairs that `read` gives.
    pub fn answer(
        session: &Session,
        table: &Arc<Table>,
        output_schema: OutputSchema,
        query: &ChangesQuery,
        receipt: Receipt,
        read: impl FnOnce(Arc<Self>) -> PairStream,
    ) -> Result<Answer> {
        output_schema.require_key(table)?;
        let (writer, projection) =
            (Writer::new(session, table, &output_schema, query)?, Projection::all(&output_schema));
        let (schema, session, table) = (Arc::clone(&writer.schema), session.clone(), Arc::clone(table));
        let pairs = read(Arc::new(Self { session, table, output_schema, projection, from: query.from, to: query.to }));
        let batches = join_small(pairs.and_then(move |pairs| std::future::ready(writer.write(&pairs))).boxed());
        Ok(Answer::new(&schema, receipt, batches))
    }

    /// A whole snapshot, in the reader's columns. `table` is the reader's, at any version of the log.
    pub async fn snapshot(&self, table: &Arc<Table>, bound: ReadBound) -> Result<BoxStream<'static, Result<Rows>>> {
        let plan =
            Plan { output_schema: self.output_schema.clone(), ..self.session.plan(table, When::One(bound)).await? };
        let rows = |batch: RecordBatch| Rows {
            exists: BooleanBuffer::new_set(batch.num_rows()),
            columns: batch.into_parts().1,
        };
        let columns = Some(self.output_schema.columns.iter().map(|(name, _)| name.clone()).collect());
        Ok(plan.scan(&Selection { columns, ..Selection::default() })?.batches().map_ok(rows).boxed())
    }

    fn key_of(&self, rows: &Rows) -> Vec<ArrayRef> {
        self.output_schema
            .key
            .iter()
            .filter_map(|name| Some(Arc::clone(&rows.columns[self.output_schema.position(name)?])))
            .collect()
    }

    async fn rows_at(&self, epoch: &SchemaEpoch, bound: ReadBound, key: &[ArrayRef]) -> Result<Rows> {
        let rows = key.first().map_or(0, |column| column.len());
        let epoch = SchemaEpoch { members: (0..rows as u32).collect(), ..epoch.clone() };
        self.session.rows_by_key(&[epoch], key, &vec![bound; rows], &self.projection).await
    }

    pub fn check_key(&self, epochs: [&SchemaEpoch; 2]) -> Result<()> {
        if epochs.iter().any(|epoch| epoch.key_names() != self.output_schema.key) {
            let label = &self.table.label;
            return Err(Error::invalid(format!("{label}: its key's columns change within the range; split the range")));
        }
        Ok(())
    }

    /// The difference between the two snapshots. Within one window only the keys that events touched can differ.
    /// Across exports, a truncate or a schema change, any row can.
    fn net(self: Arc<Self>, epochs: Vec<SchemaEpoch>) -> PairStream {
        let pairs = try_stream! {
            let epoch_of = |member| epochs.iter().find(|epoch| epoch.members.contains(&member)).ok_or_else(|| Error::internal("no step"));
            let (old, new, context) = (epoch_of(0)?, epoch_of(1)?, self.session.context());
            self.check_key([old, new])?;
            let change_index = old.file_slice.change_index(context).await?;
            let (shares, hold, mut by_events) = (change_index.shares(), IndexHandle::new(context, &old.file_slice, change_index), epochs.len() == 1);
            for share in 0..if by_events { shares } else { 0 } {
                // A truncate is in every share, so this fails at the first or not at all.
                let Some(touched) = self.touched(old, &hold, share).await? else {
                    by_events = false;
                    break;
                };
                for events in touched.chunks(CHUNK_ROWS) {
                    yield self.of_touched(old, new, events).await?;
                }
            }
            if !by_events {
                let mut pairs = Arc::clone(&self).of_all_rows(Arc::clone(&self.table), old.clone(), new.clone());
                while let Some(pairs) = pairs.try_next().await? {
                    yield pairs;
                }
            }
        };
        pairs.boxed()
    }

    /// An event for each key of one share that the range touches. `None` if it has a truncate.
    async fn touched(
        &self,
        epoch: &SchemaEpoch,
        hold: &IndexHandle,
        share: u32,
    ) -> Result<Option<Vec<(RowAddress, bool)>>> {
        let context = self.session.context();
        let change_index = match hold.get(context) {
            Some(change_index) => change_index,
            None => epoch.file_slice.change_index(context).await?,
        };
        let version_map = &change_index.share(context, share).await?.version_map;
        let touched = version_map.touched(version_map.read_point(self.from), version_map.read_point(self.to));
        Ok(touched.map(|entries| entries.iter().map(|entry| (entry.place, entry.sets)).collect()))
    }

    /// Both rows of some keys. Each key is given as an event of the new window, and whether it is in its after image.
    pub async fn of_touched(
        &self,
        old: &SchemaEpoch,
        new: &SchemaEpoch,
        events: &[(RowAddress, bool)],
    ) -> Result<Pairs> {
        let (file_slice, context, fields) = (&new.file_slice, self.session.context(), new.file_slice.key_fields());
        let places = |wanted: bool| {
            (0..).zip(events).filter(|(_, (_, sets))| *sets == wanted).map(|(row, (place, _))| (row, *place)).collect()
        };
        let mut found = file_slice.gather_changes(context, places(true), &fields).await?;
        found.extend(file_slice.gather_befores(context, places(false), &fields).await?.0);
        let key = super::lookup::assemble(events.len(), found)?.map(|(columns, _)| columns).unwrap_or_default();
        let (before, after) = (self.rows_at(old, self.from, &key).await?, self.rows_at(new, self.to, &key).await?);
        Ok(Pairs { before, after, about: Vec::new() })
    }

    /// Looks each snapshot up in the other. `earlier` is the table that `old` is a step of.
    pub fn of_all_rows(self: Arc<Self>, earlier: Arc<Table>, old: SchemaEpoch, new: SchemaEpoch) -> PairStream {
        let pairs = try_stream! {
            let mut olds = self.snapshot(&earlier, self.from).await?;
            while let Some(before) = olds.try_next().await? {
                let after = self.rows_at(&new, self.to, &self.key_of(&before)).await?;
                yield Pairs { before, after, about: Vec::new() };
            }
            let mut news = self.snapshot(&self.table, self.to).await?;
            while let Some(after) = news.try_next().await? {
                let existed = self.rows_at(&old, self.from, &self.key_of(&after)).await?.exists;
                yield self.inserted(Rows { exists: !&existed, ..after });
            }
        };
        pairs.boxed()
    }

    pub fn inserted(&self, after: Rows) -> Pairs {
        Pairs { before: Rows::none(&self.projection, after.exists.len()), after, about: Vec::new() }
    }
}

/// Filters pairs and writes them as rows.
struct Writer {
    schema: SchemaRef,
    /// Indexes into the outline's columns, as are those below.
    shown: Vec<usize>,
    key: Vec<usize>,
    changed: Vec<usize>,
    filters: Vec<Vec<(usize, ValueSet)>>,
    drops_equal: bool,
}

impl Writer {
    fn new(session: &Session, table: &Table, output_schema: &OutputSchema, query: &ChangesQuery) -> Result<Self> {
        let indexes =
            |names: &[String]| names.iter().map(|name| output_schema.require(table, name)).collect::<Result<Vec<_>>>();
        let shown = query.columns.as_deref().map_or_else(|| Ok(output_schema.shown().collect()), indexes)?;
        let mut filters = Vec::new();
        for filter in &query.filters {
            let mut sets = Vec::new();
            for condition in &filter.conditions {
                let (index, Test::OneOf(values)) = (output_schema.require(table, &condition.column)?, &condition.test)
                else {
                    continue;
                };
                let set = ValueSet::new(values, output_schema.columns[index].1, &session.scope().zone);
                sets.push((index, set.map_err(|error| error.within(format_args!("column {:?}", condition.column)))?));
            }
            filters.push(sets);
        }
        let column = |index: &usize| {
            ArrowField::new(&output_schema.columns[*index].0, output_schema.columns[*index].1.data_type(), true)
        };
        let mut fields: Vec<ArrowField> = shown.iter().map(column).collect();
        fields.push(ArrowField::new(ACTION, DataType::Utf8, false));
        fields.push(ArrowField::new(IS_UPDATE, DataType::Boolean, false));
        fields.push(ArrowField::new(ROW_ID, DataType::Utf8, false));
        if query.mode != ChangeMode::Net {
            fields.push(ArrowField::new("_changed_at", timestamp_type(), false));
            fields.push(ArrowField::new("_transaction", DataType::Utf8, true));
            fields.push(ArrowField::new("_operation", DataType::Utf8, false));
        }
        let (key, changed, drops_equal) =
            (indexes(&output_schema.key)?, indexes(&query.changed)?, query.mode == ChangeMode::Net);
        Ok(Self { schema: Arc::new(Schema::new(fields)), shown, key, changed, filters, drops_equal })
    }

    fn write(&self, pairs: &Pairs) -> Result<RecordBatch> {
        let Pairs { before, after, about } = pairs;
        let both = &before.exists & &after.exists;
        let differs = |columns: &[usize]| -> Result<BooleanBuffer> {
            columns.iter().try_fold(BooleanBuffer::new_unset(both.len()), |any, index| {
                Ok(&any | distinct(&before.columns[*index], &after.columns[*index])?.values())
            })
        };
        let matches = |filter: usize, side: &Rows| -> Result<BooleanBuffer> {
            self.filters[filter]
                .iter()
                .try_fold(side.exists.clone(), |all, (index, set)| Ok(&all & &set.matches(&side.columns[*index])?))
        };
        let mut keep = &matches(0, before)? | &matches(0, after)?;
        for (filter, side) in
            [(1, before), (2, after)].into_iter().filter(|(filter, _)| !self.filters[*filter].is_empty())
        {
            keep = &keep & &matches(filter, side)?;
        }
        if self.drops_equal {
            keep = &keep & &(&!&both | &differs(&Vec::from_iter(0..before.columns.len()))?);
        }
        if !self.changed.is_empty() {
            keep = &keep & &differs(&self.changed)?;
        }
        let is_update = &both & &!&differs(&self.key)?;

        let sides = |pair: usize| {
            [(0, pair), (1, pair)].into_iter().filter(move |(side, _)| [before, after][*side].exists.value(pair))
        };
        let rows: Vec<(usize, usize)> = keep.set_indices().flat_map(sides).collect();
        let column = |index: &usize| interleave(&[&before.columns[*index], &after.columns[*index]], &rows);
        let mut columns = self.shown.iter().map(column).collect::<Result<Vec<_>, _>>()?;
        columns.push(Arc::new(StringArray::from_iter_values(rows.iter().map(|(side, _)| ["DELETE", "INSERT"][*side]))));
        columns.push(Arc::new(rows.iter().map(|(_, pair)| Some(is_update.value(*pair))).collect::<BooleanArray>()));
        columns.push(row_ids(&self.key.iter().map(column).collect::<Result<Vec<_>, _>>()?, rows.len())?);
        let pair_of_row = UInt32Array::from_iter_values(rows.iter().map(|(_, pair)| *pair as u32));
        columns.extend(about.iter().map(|column| take(column, &pair_of_row, None)).collect::<Result<Vec<_>, _>>()?);
        batch(&self.schema, columns, rows.len())
    }
}

/// A row's identity is its key, as a JSON array.
fn row_ids(key: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
    let key = Renderer::all(key)?;
    let id = |row| format!("[{}]", key.iter().map(|column| column.json(row)).collect::<Vec<_>>().join(","));
    Ok(Arc::new(StringArray::from_iter_values((0..rows).map(id))))
}
