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
use snapflight_core::kind::timestamp_type;
use snapflight_core::position::Moment;
use snapflight_core::render::Renderer;
use snapflight_core::{Error, Result};

use super::filter::{Filter, Test, ValueSet};
use super::lookup::Rows;
use super::plan::{Outline, Plan, Step, When};
use super::projection::{Projection, Selection, batch};
use super::scan::join_small;
use super::{Answer, Receipt, Session};
use crate::export::CHUNK_ROWS;
use crate::request::ChangeMode;
use crate::table::Table;

/// The changes after `from`, up to and including `to`.
#[derive(Clone)]
pub struct ChangesQuery {
    pub from: Moment,
    pub to: Moment,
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
    pub outline: Outline,
    pub projection: Projection,
    pub from: Moment,
    pub to: Moment,
}

impl Session {
    pub async fn changes(&self, table: &Arc<Table>, query: ChangesQuery) -> Result<Answer> {
        let (from, to) = (query.from, query.to);
        if to.at < from.at {
            return Err(Error::invalid(format!("to ({}) is before from ({}); swap them", to.at, from.at)));
        }
        let mut receipt = Receipt::of_table(self, table);
        let moments = match query.mode {
            ChangeMode::Net => vec![from, to],
            _ => [vec![from, to], self.landmarks(table, from.settled(), to.settled())].concat(),
        };
        let steps = self.steps(table, &moments, Some(&mut receipt)).await?;
        receipt.enforce(self)?;
        let outline = match query.mode {
            ChangeMode::Net => Outline::of(table, &steps)?,
            _ => self.outline(table, from.settled(), to.at).await?,
        };
        outline.require_key(table)?;
        let writer = Writer::new(self, table, &outline, &query)?;
        let schema = Arc::clone(&writer.schema);
        let projection = Projection::all(&outline);
        let reader =
            Arc::new(Reader { session: self.clone(), table: Arc::clone(table), outline, projection, from, to });
        let pairs = match query.mode {
            ChangeMode::Net => reader.net(steps),
            mode => reader.events(mode == ChangeMode::AppendOnly),
        };
        let batches = join_small(pairs.and_then(move |pairs| std::future::ready(writer.write(&pairs))).boxed());
        Ok(Answer::new(&schema, receipt, batches))
    }
}

impl Reader {
    /// A whole snapshot, in the reader's columns.
    pub async fn snapshot(&self, moment: Moment) -> Result<BoxStream<'static, Result<Rows>>> {
        let plan = Plan { outline: self.outline.clone(), ..self.session.plan(&self.table, When::One(moment)).await? };
        let rows = |batch: RecordBatch| Rows {
            exists: BooleanBuffer::new_set(batch.num_rows()),
            columns: batch.into_parts().1,
        };
        Ok(plan.scan(&Selection::default())?.batches().map_ok(rows).boxed())
    }

    fn key_of(&self, rows: &Rows) -> Vec<ArrayRef> {
        self.outline
            .key
            .iter()
            .filter_map(|name| Some(Arc::clone(&rows.columns[self.outline.position(name)?])))
            .collect()
    }

    async fn rows_at(&self, step: &Step, moment: Moment, key: &[ArrayRef]) -> Result<Rows> {
        let rows = key.first().map_or(0, |column| column.len());
        let step = Step { members: (0..rows as u32).collect(), ..step.clone() };
        self.session.rows_by_key(&[step], key, &vec![moment; rows], &self.projection).await
    }

    /// The difference between the two snapshots. Within one window only the keys that events touched can differ.
    /// Across exports, a truncate or a schema change, any row can, and each snapshot is looked up in the other.
    fn net(self: Arc<Self>, steps: Vec<Step>) -> PairStream {
        let pairs = try_stream! {
            let step_of = |member| steps.iter().find(|step| step.members.contains(&member)).ok_or_else(|| Error::internal("no step"));
            let (old, new, context) = (step_of(0)?, step_of(1)?, self.session.context());
            if [old, new].iter().any(|step| step.key_names() != self.outline.key) {
                Err(Error::invalid(format!("{}: its key's columns change within the range; split the range", self.table.label)))?;
            }
            let replay = old.window.replay(context).await?;
            let mut by_events = steps.len() == 1;
            for share in 0..if by_events { replay.shares() } else { 0 } {
                let share = replay.share(context, share).await?;
                // A truncate is in every share, so this fails at the first or not at all.
                let Some(touched) = share.overlay.touched(share.overlay.cut(self.from), share.overlay.cut(self.to)) else {
                    by_events = false;
                    break;
                };
                for entries in touched.chunks(CHUNK_ROWS) {
                    let key = self.keys_of_entries(old, entries).await?;
                    let (before, after) = (self.rows_at(old, self.from, &key).await?, self.rows_at(new, self.to, &key).await?);
                    yield Pairs { before, after, about: Vec::new() };
                }
            }
            if !by_events {
                let mut olds = self.snapshot(self.from).await?;
                while let Some(before) = olds.try_next().await? {
                    let after = self.rows_at(new, self.to, &self.key_of(&before)).await?;
                    yield Pairs { before, after, about: Vec::new() };
                }
                let mut news = self.snapshot(self.to).await?;
                while let Some(after) = news.try_next().await? {
                    let existed = self.rows_at(old, self.from, &self.key_of(&after)).await?.exists;
                    let before = Rows::none(&self.projection, existed.len());
                    yield Pairs { before, after: Rows { exists: !&existed, ..after }, about: Vec::new() };
                }
            }
        };
        pairs.boxed()
    }

    async fn keys_of_entries(&self, step: &Step, entries: &[snapflight_core::overlay::Entry]) -> Result<Vec<ArrayRef>> {
        let (window, context, fields) = (&step.window, self.session.context(), step.window.key_fields());
        let places = |sets: bool| {
            entries
                .iter()
                .zip(0..)
                .filter(|(entry, _)| entry.sets == sets)
                .map(|(entry, row)| (row, entry.place))
                .collect()
        };
        let mut found = window.gather_changes(context, places(true), &fields).await?;
        found.extend(window.gather_befores(context, places(false), &fields).await?.0);
        Ok(super::lookup::assemble(entries.len(), found)?.map(|(columns, _)| columns).unwrap_or_default())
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
    fn new(session: &Session, table: &Table, outline: &Outline, query: &ChangesQuery) -> Result<Self> {
        let indexes =
            |names: &[String]| names.iter().map(|name| outline.require(table, name)).collect::<Result<Vec<_>>>();
        let shown = query.columns.as_deref().map_or_else(|| Ok((0..outline.columns.len()).collect()), indexes)?;
        let mut filters = Vec::new();
        for filter in &query.filters {
            let mut sets = Vec::new();
            for condition in &filter.conditions {
                let (index, Test::OneOf(values)) = (outline.require(table, &condition.column)?, &condition.test) else {
                    continue;
                };
                let set = ValueSet::new(values, outline.columns[index].1, &session.scope().zone);
                sets.push((index, set.map_err(|error| error.within(format_args!("column {:?}", condition.column)))?));
            }
            filters.push(sets);
        }
        let column =
            |index: &usize| ArrowField::new(&outline.columns[*index].0, outline.columns[*index].1.data_type(), true);
        let mut fields: Vec<ArrowField> = shown.iter().map(column).collect();
        fields.push(ArrowField::new("METADATA$ACTION", DataType::Utf8, false));
        fields.push(ArrowField::new("METADATA$ISUPDATE", DataType::Boolean, false));
        fields.push(ArrowField::new("METADATA$ROW_ID", DataType::Utf8, false));
        if query.mode != ChangeMode::Net {
            fields.push(ArrowField::new("_changed_at", timestamp_type(), false));
            fields.push(ArrowField::new("_transaction", DataType::Utf8, true));
            fields.push(ArrowField::new("_operation", DataType::Utf8, false));
        }
        let (key, changed, drops_equal) =
            (indexes(&outline.key)?, indexes(&query.changed)?, query.mode == ChangeMode::Net);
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
