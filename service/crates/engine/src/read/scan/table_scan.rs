//! A plan with its rows and columns chosen.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, stream};
use snapflight_core::Result;

use super::epoch_scan::EpochScan;
use super::versions::{self, COPIES, EqualRows, VISIBLE};
use super::{by_key, by_parts, by_values};
use crate::read::batches::{Batches, join_small};
use crate::read::bound_filter::BoundFilter;
use crate::read::plan::Plan;
use crate::read::projection::{Projection, Selection, snapshot_timestamp_field};
use crate::request::Partition;

/// A scan can be run any number of times.
pub struct Scan {
    pub schema: SchemaRef,
    with_timestamp: bool,
    epochs: Vec<Arc<EpochScan>>,
}

impl Scan {
    pub fn new(plan: &Plan, selection: &Selection) -> Result<Self> {
        let mut projection = Projection::new(&plan.table, &plan.output_schema, selection.columns.as_deref())?;
        if selection.provenance {
            projection.add_provenance(&plan.table, &plan.output_schema)?;
        }
        let projection = Arc::new(projection);
        let timestamp = selection.with_timestamp.then(snapshot_timestamp_field);
        let schema = Arc::new(Schema::new(timestamp.into_iter().chain(projection.arrow_fields()).collect::<Vec<_>>()));
        let zone = &plan.session.scope().zone;
        let mut epochs = Vec::with_capacity(plan.epochs.len());
        for epoch in &plan.epochs {
            epochs.push(Arc::new(EpochScan {
                context: plan.session.context().clone(),
                epoch: epoch.clone(),
                bounds: epoch.members.iter().map(|member| plan.bounds[*member as usize]).collect(),
                schema: Arc::clone(&schema),
                with_timestamp: selection.with_timestamp,
                projection: Arc::clone(&projection),
                fields: projection.fields(epoch)?,
                filter: BoundFilter::new(&selection.filter, &plan.table, &plan.output_schema, epoch, zone)?,
                partition: plan.part_partition,
            }));
        }
        Ok(Self { schema, with_timestamp: selection.with_timestamp, epochs })
    }

    /// Gives the snapshots, one after another.
    pub fn batches(&self) -> Batches {
        let batches = stream::iter(self.epochs.clone()).flat_map(|scan| match scan.keys_to_look_up() {
            // Lookups are not divided by part, so the first partition does them all.
            Some(_) if scan.partition.index > 0 => stream::empty().boxed(),
            Some(key_count) => by_key::batches(scan, key_count),
            None if let Some(bound) = scan.bound_to_search() => by_values::batches(scan, bound),
            None => by_parts::batches(scan),
        });
        join_small(batches.boxed())
    }

    /// About how many rows [`Self::batches`] gives, from the sizes of the parts alone.
    pub fn estimated_rows(&self) -> usize {
        self.epochs.iter().map(|scan| scan.estimated_rows()).fold(0, usize::saturating_add)
    }

    /// Gives one line for each schema epoch, which says what is read and how.
    pub fn explain(&self) -> Vec<String> {
        self.epochs.iter().map(|scan| scan.explain()).collect()
    }

    /// Whether [`Self::versions`] applies, and is faster than [`Self::batches`].
    pub fn has_versions(&self) -> bool {
        let is_ascending = self.epochs.iter().flat_map(|scan| &scan.bounds).is_sorted_by_key(|bound| bound.at);
        is_ascending && !self.with_timestamp && self.epochs.iter().all(|scan| scan.keys_to_look_up().is_none())
    }

    pub fn versions_schema(&self) -> SchemaRef {
        let added = [VISIBLE, COPIES].map(|name| Arc::new(Field::new(name, DataType::Int64, false)));
        Arc::new(Schema::new(self.schema.fields().iter().cloned().chain(added).collect::<Vec<_>>()))
    }

    /// Gives each version of a row in one partition of the parts once, with the columns [`VISIBLE`] and [`COPIES`].
    pub fn versions(&self, equal_rows: EqualRows, partition: Partition) -> Batches {
        let schema = self.versions_schema();
        let epochs = stream::iter(self.epochs.clone());
        let batches = epochs.flat_map(move |scan| versions::batches(scan, Arc::clone(&schema), equal_rows, partition));
        join_small(batches.boxed())
    }
}
