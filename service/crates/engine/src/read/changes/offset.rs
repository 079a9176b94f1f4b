//! How far a stream has read one table.
//!
//! An offset is a version of the log as well as a read bound. An event that arrives late is therefore not behind it,
//! and the net changes always lead from the snapshot that was consumed to the present one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::position::{ReadBound, Sequence};
use snapflight_core::{ErrorKind, Result, TableName};

use crate::catalog::{Catalog, PositionedSegment, Table};
use crate::index::{FileSlice, has_acting_foreign_keys, open_file_slice};
use crate::read::session::Session;
use crate::runtime::{Context, Digest};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offset {
    pub source: String,
    pub table: TableName,
    pub version: Sequence,
    #[serde(rename = "moment")]
    pub bound: ReadBound,
}

impl Offset {
    /// The offset at the table's version of the log, as far as its changes have arrived.
    pub fn latest(table: &Table) -> Self {
        // The latest state leaves out a transaction that is known to be partial, and so does a stream.
        let watermark = table.state.watermark.map(|watermark| watermark.min(table.latest()));
        // Past the watermark, a new base would be read without some of the changes that are replayed on it.
        let served_watermark = watermark.filter(|watermark| table.timeline.base_at(*watermark).is_some());
        Self {
            source: table.source_name().to_owned(),
            table: table.name.clone(),
            version: table.state.sequence,
            bound: served_watermark.unwrap_or_else(|| table.latest()).into(),
        }
    }

    pub fn is_of(&self, table: &Table) -> bool {
        self.source == table.source_name() && self.table == table.name
    }

    /// Whether a segment may have events that lie beyond this offset.
    pub(super) fn may_precede(&self, positioned: &PositionedSegment) -> bool {
        positioned.segment.arrived > self.version || positioned.latest > self.bound.base_instant()
    }

    /// Gives the offset that reading on from this one would reach in `session`. It never moves back in time.
    pub fn advanced(&self, session: &Session) -> Result<Self> {
        let table = self.table_in(session, session.catalog(&self.source))?;
        if table.source.is_managed && !table.has_lasted_since(self.bound.base_instant()) {
            return Err(ErrorKind::OutOfRange.error(format!("it is stale, as {} was dropped or replaced", table.label)));
        }
        let mut reached = Self::latest(&table);
        if reached.bound.at < self.bound.at {
            reached.bound = self.bound;
        }
        Ok(reached)
    }

    fn table_in(&self, session: &Session, catalog: Option<&Arc<Catalog>>) -> Result<Arc<Table>> {
        if !session.scope().access.sees_table(&self.source, &self.table) {
            return Err(ErrorKind::Denied.error("it follows a table that this principal may not read"));
        }
        let table = catalog.and_then(|catalog| catalog.table(&self.table));
        table.ok_or_else(|| ErrorKind::NotFound.error(format!("source {:?} has no table {}", self.source, self.table)))
    }

    /// Gives the table as it is at this offset's version of the log.
    pub async fn table_at_version(&self, session: &Session) -> Result<Arc<Table>> {
        // The log does not have the versions that a dry run makes up, and no row of them is read.
        if session.is_dry_run() {
            return self.table_in(session, session.catalog(&self.source));
        }
        let catalog = match session.live_logs().named(&self.source) {
            Some(log) => Some(log.at(session.context(), self.version).await?),
            None => None,
        };
        self.table_in(session, catalog.as_ref())
    }

    /// Opens the file slice that serves the offset in `table`. `None` if there is none.
    pub(super) async fn file_slice(&self, context: &Context, table: &Arc<Table>) -> Result<Option<Arc<FileSlice>>> {
        let Some(base) = table.timeline.base_at(self.bound.base_instant()) else { return Ok(None) };
        open_file_slice(context, table, base).await.map(Some)
    }

    async fn derived_identity(&self, context: &Context, table: &Arc<Table>) -> Result<Option<Digest>> {
        Ok(self.file_slice(context, table).await?.and_then(|file_slice| file_slice.derived_identity(self.bound)))
    }

    /// Answers from the log's summaries alone, unless foreign keys act on the table. It may say yes where there are no
    /// changes, and never no where there are.
    pub async fn has_changes(&self, session: &Session) -> Result<bool> {
        let table = self.table_in(session, session.catalog(&self.source))?;
        let reached = self.advanced(session)?;
        let has_new_segment = table.log.segments.last_arrival() > self.version;
        let has_moved_in_time = reached.bound != self.bound;
        if has_new_segment || (has_moved_in_time && table.segments.latest() > Some(self.bound.base_instant())) {
            return Ok(true);
        }
        if table.source.is_managed {
            // A column that is added with a default changes each row.
            return Ok(table.ddl.last().is_some_and(|change| change.ddl.time > self.bound.at));
        }
        // A new base or a schema change can alter rows without any event.
        let consumed_table = self.table_at_version(session).await?;
        if table.snapshot_identity(reached.bound) != consumed_table.snapshot_identity(self.bound) {
            return Ok(true);
        }
        if !has_acting_foreign_keys(&table) {
            return Ok(false);
        }
        let context = session.context();
        Ok(reached.derived_identity(context, &table).await? != self.derived_identity(context, &consumed_table).await?)
    }
}
