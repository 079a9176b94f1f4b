//! Encodes the changed rows of a managed table as events, and stores them as segments.

use std::sync::Arc;

use arrow::array::ArrayRef;
use snapflight_core::order::Op;
use snapflight_core::position::Coordinate;
use snapflight_core::{Instant, Result, TableName};

use super::images::images;
use super::transaction::managed_span;
use crate::catalog::MANAGED_SOURCE;
use crate::log::{Event, Hints, Segment, SegmentBuilder, fits_in_pack, store_segments};
use crate::runtime::Context;
use crate::storage::Folder;

/// What all events of one statement have in common.
pub(super) struct EventLayout {
    pub table: TableName,
    pub column_names: Vec<String>,
    pub hints: Hints,
    /// The transaction's id, as the column `_transaction` spells it.
    pub transaction: String,
    /// The folder of the managed log.
    pub folder: Folder,
    /// Whether small segments stay in memory until the commit, which then stores those of all statements together.
    pub defers_small_segments: bool,
}

/// Changed rows, each list with all of the table's columns.
pub(super) enum RowChanges {
    Inserted(Vec<ArrayRef>),
    Updated { before: Vec<ArrayRef>, after: Vec<ArrayRef> },
    Deleted(Vec<ArrayRef>),
}

/// Events in order: those in finished segments, and those in the one that is not full yet.
pub(super) struct EventQueue {
    context: Context,
    layout: Arc<EventLayout>,
    finished: Vec<Arc<Segment>>,
    open: Option<SegmentBuilder>,
}

impl EventQueue {
    pub fn new(context: Context, layout: Arc<EventLayout>) -> Self {
        Self { context, layout, finished: Vec::new(), open: None }
    }

    pub async fn push(&mut self, changes: RowChanges) -> Result<()> {
        let layout = Arc::clone(&self.layout);
        let open = self.open.take();
        for builder in self.context.compute(move || encode(&layout, open, changes)).await? {
            if builder.is_full() {
                self.store(builder).await?;
            } else {
                self.open = Some(builder);
            }
        }
        Ok(())
    }

    async fn store(&mut self, builder: SegmentBuilder) -> Result<()> {
        let is_last = !builder.is_full();
        let mut segment = Arc::new(self.context.compute(move || builder.finish()).await?);
        let is_deferred = is_last && self.layout.defers_small_segments && fits_in_pack(&segment);
        if !is_deferred {
            store_segments(&self.layout.folder, std::slice::from_mut(&mut segment)).await?;
        }
        self.finished.push(segment);
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Arc<Segment>>> {
        if let Some(builder) = self.open.take() {
            self.store(builder).await?;
        }
        Ok(self.finished)
    }
}

/// Adds events to the open segment and to as many new ones as they need. All but the last of them are full.
fn encode(layout: &EventLayout, mut open: Option<SegmentBuilder>, changes: RowChanges) -> Result<Vec<SegmentBuilder>> {
    let names = &layout.column_names;
    let (op, before_images, after_images) = match changes {
        RowChanges::Inserted(rows) => (Op::Create, Vec::new(), images(names, &rows)?),
        RowChanges::Updated { before, after } => (Op::Update, images(names, &before)?, images(names, &after)?),
        RowChanges::Deleted(rows) => (Op::Delete, images(names, &rows)?, Vec::new()),
    };
    let mut builders = Vec::new();
    for row in 0..before_images.len().max(after_images.len()) {
        // The commit gives the events their coordinates and their time.
        let event = Event {
            statement: None,
            op,
            coordinate: Coordinate::default(),
            time: Instant::default(),
            offset: 0,
            line: 0,
            transaction: Some(&layout.transaction),
            before: before_images.get(row).map(String::as_str),
            after: after_images.get(row).map(String::as_str),
        };
        let builder = open.get_or_insert_with(|| SegmentBuilder::new(layout.table.clone(), Arc::clone(&layout.hints)));
        builder.push(&event, managed_span(event.coordinate, event.time), MANAGED_SOURCE);
        builders.extend(open.take_if(|builder| builder.is_full()));
    }
    builders.extend(open);
    Ok(builders)
}
