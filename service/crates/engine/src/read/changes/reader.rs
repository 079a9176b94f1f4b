//! Reads a table at both ends of a range, in one set of columns, and pairs its rows by key.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::position::ReadBound;
use snapflight_core::{Error, Result};

use super::pairs::{PairStream, Pairs};
use super::query::ChangesQuery;
use super::renames::Renames;
use crate::catalog::Table;
use crate::index::{ChangedKey, load_changed_keys};
use crate::read::epoch::SchemaEpoch;
use crate::read::output_schema::OutputSchema;
use crate::read::plan::Plan;
use crate::read::projection::{Projection, Selection};
use crate::read::rows::{Rows, rows_by_key};
use crate::read::scan::Scan;
use crate::read::session::Session;
use crate::read::when::When;
use crate::request::ChangeMode;

/// The two states that a net change leads between.
pub(super) struct Endpoints {
    /// The table at the version of the log that `old` is read from. For a stream that is an earlier version.
    pub old_table: Arc<Table>,
    pub old: SchemaEpoch,
    pub new: SchemaEpoch,
    /// They have been applied to `old`.
    pub renames: Renames,
}

pub(super) struct PairReader {
    pub session: Session,
    pub table: Arc<Table>,
    pub output_schema: OutputSchema,
    pub projection: Projection,
    pub from: ReadBound,
    pub to: ReadBound,
    key_positions: Vec<usize>,
}

impl PairReader {
    pub fn new(
        session: &Session,
        table: &Arc<Table>,
        output_schema: OutputSchema,
        query: &ChangesQuery,
    ) -> Result<Arc<Self>> {
        // The binlog tells each change of a table with no key, but not which rows of two snapshots are the same.
        if query.mode == ChangeMode::Net || !table.source.follows_binlog {
            output_schema.require_key(table)?;
        }
        Ok(Arc::new(Self {
            session: session.clone(),
            table: Arc::clone(table),
            projection: Projection::all(&output_schema),
            key_positions: output_schema.require_all(table, &output_schema.key)?,
            output_schema,
            from: query.from,
            to: query.to,
        }))
    }

    /// Reads a whole snapshot in the reader's columns. `table` is the reader's table at any version of the log.
    pub async fn snapshot(&self, table: &Arc<Table>, bound: ReadBound) -> Result<BoxStream<'static, Result<Rows>>> {
        self.rows_of(Plan::new(&self.session, table, When::One(bound)).await?)
    }

    async fn old_snapshot(&self, ends: &Endpoints) -> Result<BoxStream<'static, Result<Rows>>> {
        let mut plan = Plan::new(&self.session, &ends.old_table, When::One(self.from)).await?;
        plan.epochs = plan.epochs.into_iter().map(|epoch| ends.renames.applied_to(epoch)).collect();
        self.rows_of(plan)
    }

    fn rows_of(&self, mut plan: Plan) -> Result<BoxStream<'static, Result<Rows>>> {
        plan.output_schema = self.output_schema.clone();
        let names = self.output_schema.columns.iter().map(|column| column.name.clone()).collect();
        let scan = Scan::new(&plan, &Selection { columns: Some(names), ..Selection::default() })?;
        Ok(scan.batches().map_ok(existing_rows).boxed())
    }

    async fn rows_at(&self, epoch: &SchemaEpoch, bound: ReadBound, key: &[ArrayRef]) -> Result<Rows> {
        self.projected_rows_at(epoch, bound, key, &self.projection).await
    }

    async fn projected_rows_at(
        &self,
        epoch: &SchemaEpoch,
        bound: ReadBound,
        key: &[ArrayRef],
        projection: &Projection,
    ) -> Result<Rows> {
        let count = key.first().map_or(0, |column| column.len());
        let epoch = epoch.with_members((0..count as u32).collect());
        rows_by_key(&self.session, &[epoch], key, &vec![bound; count], projection).await
    }

    /// Rows can be paired only if the key has the same columns at both ends.
    pub fn check_same_key(&self, ends: &Endpoints) -> Result<()> {
        if ends.old.key_names() != self.output_schema.key || ends.new.key_names() != self.output_schema.key {
            let label = &self.table.label;
            return Err(Error::invalid(format!("{label}: its key's columns change within the range; split the range")));
        }
        Ok(())
    }

    /// Pairs the old and the new row of some keys, which are given as events of the new file slice.
    pub async fn pair_changed_keys(&self, ends: &Endpoints, changed: &[ChangedKey]) -> Result<Pairs> {
        let found = load_changed_keys(self.session.context(), &ends.new.file_slice, changed).await?;
        let key = Rows::assemble(changed.len(), found)?.map(|rows| rows.columns).unwrap_or_default();
        let before = self.rows_at(&ends.old, self.from, &key).await?;
        let after = self.rows_at(&ends.new, self.to, &key).await?;
        Ok(Pairs::net(before, after))
    }

    /// Pairs every row, changed or not, by looking each snapshot up in the other.
    pub fn pair_all_rows(self: Arc<Self>, ends: Endpoints) -> PairStream {
        let pairs = try_stream! {
            let mut old_rows = self.old_snapshot(&ends).await?;
            while let Some(before) = old_rows.try_next().await? {
                let after = self.rows_at(&ends.new, self.to, &before.columns_at(&self.key_positions)).await?;
                yield Pairs::net(before, after);
            }
            let no_columns = Projection::new(&self.table, &self.output_schema, Some(&[]))?;
            let mut new_rows = self.snapshot(&self.table, self.to).await?;
            while let Some(after) = new_rows.try_next().await? {
                let key = after.columns_at(&self.key_positions);
                let before = self.projected_rows_at(&ends.old, self.from, &key, &no_columns).await?;
                // The rows that existed before have been paired already.
                let exists = !&before.exists;
                if exists.count_set_bits() > 0 {
                    yield self.inserted(Rows { exists, ..after });
                }
            }
        };
        pairs.boxed()
    }

    pub fn inserted(&self, after: Rows) -> Pairs {
        Pairs::net(Rows::absent(&self.projection, after.count()), after)
    }
}

fn existing_rows(batch: RecordBatch) -> Rows {
    let (_schema, columns, count) = batch.into_parts();
    Rows { columns, exists: BooleanBuffer::new_set(count) }
}
