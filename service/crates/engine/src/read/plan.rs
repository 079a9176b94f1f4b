//! Snapshots of one table, resolved and ready to scan. The columns and the receipt are known before any row is read.

use std::sync::Arc;

use arrow::datatypes::Schema;
use snapflight_core::column_type::ColumnType;
use snapflight_core::name::same_name;
use snapflight_core::position::ReadBound;
use snapflight_core::spelling::Spelling;
use snapflight_core::{Error, Instant, Result};

use super::epoch::SchemaEpoch;
use super::late_commit::past_outlived_bases;
use super::output_schema::OutputSchema;
use super::projection::{Projection, is_added};
use super::receipt::Receipt;
use super::resolve::{epochs_with_receipt, output_schema_ever, output_schema_now};
use super::session::Session;
use super::when::When;
use crate::catalog::Table;
use crate::request::Partition;

const MAX_PARTITIONS: usize = 4096;

pub struct Plan {
    pub(super) session: Session,
    pub(super) table: Arc<Table>,
    pub(super) bounds: Vec<ReadBound>,
    /// The epochs are in the order of `bounds`, and the members of each are consecutive.
    pub(super) epochs: Vec<SchemaEpoch>,
    pub(super) output_schema: OutputSchema,
    /// The partition of each file slice's parts that is scanned.
    pub(super) part_partition: Partition,
    pub receipt: Receipt,
}

impl Plan {
    pub async fn new(session: &Session, table: &Arc<Table>, when: When) -> Result<Self> {
        let when = match (when, session.scope().frozen_present()) {
            (When::Now, Some(frozen)) => When::One(frozen.before),
            (when, _) => when,
        };
        let session = if matches!(when, When::Now) { &session.reading_latest() } else { session };
        let mut receipt = Receipt::of_table(session, table);
        let bounds = match when {
            When::Now => vec![session.now(table).into()],
            When::One(bound) if bound.before.is_some() => {
                vec![Box::pin(past_outlived_bases(session, table, bound)).await?]
            }
            When::One(bound) => vec![bound],
            When::Several(instants) => servable_bounds(session, table, instants, &mut receipt)?,
        };
        let epochs = epochs_with_receipt(session, table, &bounds, &mut receipt).await?;
        receipt.enforce(session)?;
        let output_schema = if epochs.is_empty() {
            output_schema_now(session, table).await?
        } else {
            OutputSchema::of(table, &epochs)?
        };
        Ok(Self {
            session: session.clone(),
            table: Arc::clone(table),
            bounds,
            epochs: in_order_of_bounds(&epochs),
            output_schema,
            part_partition: Partition::WHOLE,
            receipt,
        })
    }

    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    pub fn label(&self) -> &str {
        &self.table.label
    }

    pub fn instants(&self) -> impl Iterator<Item = Instant> + '_ {
        self.bounds.iter().map(|bound| bound.at)
    }

    /// The table's columns, at all of the plan's instants together.
    pub fn schema(&self) -> Schema {
        Projection::default_of(&self.output_schema).arrow_schema()
    }

    /// The name and the type of each of those columns.
    pub(crate) fn column_types(&self) -> impl Iterator<Item = (String, ColumnType)> {
        let columns = self.output_schema.default_positions().map(|position| &self.output_schema.columns[position]);
        columns.map(|column| (column.name.clone(), column.column_type))
    }

    /// The same columns, with the row number of a managed table that has no primary key.
    pub fn whole_schema(&self) -> Schema {
        Projection::all(&self.output_schema).arrow_schema()
    }

    /// How a column's texts are spelled, at all of the plan's instants together. The first call may read the column.
    pub async fn spelling_of(&self, column: &str) -> Result<Spelling> {
        let mut spelling = Spelling::default();
        for epoch in &self.epochs {
            spelling = spelling.with(epoch.spelling_of(self.session.context(), column, &self.bounds).await?);
        }
        Ok(spelling)
    }

    /// Adds the named columns that the table has only at other instants, up to the ceiling. They read as null, so
    /// that one request works on both sides of a schema change.
    pub(super) async fn include_columns(&mut self, names: impl Iterator<Item = &String>) -> Result<()> {
        let missing: Vec<_> =
            names.filter(|name| self.output_schema.position(name).is_none() && !is_added(name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let mut ever = output_schema_ever(&self.session, &self.table).await?;
        ever.columns.retain(|column| missing.iter().any(|name| same_name(name, &column.name)));
        self.output_schema.columns.extend(ever.columns);
        Ok(())
    }

    /// Says into how many partitions to divide the read, where `wanted` are asked for. Every server divides one
    /// version of the log alike.
    pub(super) fn partition_count(&self, wanted: usize) -> Result<usize> {
        if !(1..=MAX_PARTITIONS).contains(&wanted) {
            return Err(Error::invalid(format!("split is from 1 to {MAX_PARTITIONS}")));
        }
        let parts_read: usize =
            self.epochs.iter().map(|epoch| epoch.members.len() * epoch.file_slice.parts().max(1)).sum();
        Ok(parts_read.clamp(1, wanted))
    }

    /// Keeps a range of the instants or, where there are fewer instants than partitions, some parts of one instant.
    pub(super) fn keep_partition(&mut self, Partition { index, count }: Partition) -> Result<()> {
        if index >= count || count > MAX_PARTITIONS {
            return Err(Error::invalid("share is [index, count], as GetFlightInfo gives it for a request with split"));
        }
        let instants = self.bounds.len();
        let first_instant = index * instants / count;
        let kept_instants = if instants >= count || instants == 0 {
            first_instant..(index + 1) * instants / count
        } else {
            // The partitions from `start` up to `end` all fall on this instant, and divide its parts among them.
            let start = (first_instant * count).div_ceil(instants);
            let end = ((first_instant + 1) * count).div_ceil(instants);
            self.part_partition = Partition { index: index - start, count: end - start };
            first_instant..first_instant + 1
        };
        for epoch in &mut self.epochs {
            epoch.members.retain(|member| kept_instants.contains(&(*member as usize)));
        }
        self.epochs.retain(|epoch| !epoch.members.is_empty());
        Ok(())
    }
}

/// Leaves out the instants that no base serves, and lists them in `receipt`. It is an error if that leaves none, or if
/// any instant is after the ceiling.
fn servable_bounds(
    session: &Session,
    table: &Table,
    instants: Vec<Instant>,
    receipt: &mut Receipt,
) -> Result<Vec<ReadBound>> {
    for instant in &instants {
        session.scope().check(*instant)?;
    }
    let (served, skipped): (Vec<_>, Vec<_>) =
        instants.into_iter().partition(|instant| table.timeline.base_at(*instant).is_some());
    if let Some(first_skipped) = skipped.first()
        && let Err(refusal) = session.choose_base(table, (*first_skipped).into())
    {
        if served.is_empty() {
            return Err(refusal);
        }
        receipt.skip(&skipped, &refusal.message);
    }
    Ok(served.into_iter().map(ReadBound::from).collect())
}

/// Divides epochs so that reading them in turn gives the instants in the order in which they were asked for.
fn in_order_of_bounds(epochs: &[SchemaEpoch]) -> Vec<SchemaEpoch> {
    let mut ordered = Vec::new();
    for epoch in epochs {
        for consecutive in epoch.members.chunk_by(|member, next| member + 1 == *next) {
            ordered.push(epoch.with_members(consecutive.to_vec()));
        }
    }
    ordered.sort_by_key(|epoch| epoch.members[0]);
    ordered
}
