//! What a stream has not yet seen of one table.
//!
//! An offset is a version of the log as well as a moment. An event that arrives late is therefore not behind it, and
//! the standard changes always lead from the snapshot that was consumed to the present one.

use std::collections::HashSet;
use std::sync::Arc;

use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use snapflight_core::key::KeySet;
use snapflight_core::order::Op;
use snapflight_core::position::{Position, ReadBound, Sequence};
use snapflight_core::version_map::RowAddress;
use snapflight_core::{ErrorKind, Instant, Result, TableName};

use super::changes::{PairStream, Reader};
use super::events::Shown;
use super::plan::{OutputSchema, SchemaEpoch};
use super::{Answer, ChangesQuery, Receipt, Session};
use crate::context::{Context, Digest};
use crate::export::CHUNK_ROWS;
use crate::file_slice::FileSlice;
use crate::log::LogStore;
use crate::request::ChangeMode;
use crate::table::{PositionedSegment, Table};

/// How far one table has been read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offset {
    pub source: String,
    pub table: TableName,
    pub version: Sequence,
    #[serde(rename = "moment")]
    pub bound: ReadBound,
}

/// Which rows to give for the way from one offset to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delta {
    Net,
    Inserts,
    /// Every row at the later offset, as an insert.
    Whole,
}

impl Offset {
    pub fn is_of(&self, table: &Table) -> bool {
        self.source == table.source_name() && self.table == table.name
    }

    /// Whether a segment may have events that lie beyond this offset.
    fn may_precede(&self, positioned: &PositionedSegment) -> bool {
        positioned.segment.arrived > self.version || positioned.latest > self.bound.settled()
    }
}

impl Session {
    /// The offset of a table at this session's version, as far as its changes have arrived.
    pub fn offset(&self, table: &Table) -> Offset {
        // Past the watermark, a new export would be read without some of the changes that are replayed on it.
        let arrived = table.state.watermark.filter(|watermark| table.timeline.base_at(*watermark).is_some());
        Offset {
            source: table.source_name().to_owned(),
            table: table.name.clone(),
            version: table.state.sequence,
            bound: arrived.unwrap_or_else(|| table.latest()).into(),
        }
    }

    /// The offset that reading on from another would reach now.
    pub fn ahead(&self, offset: &Offset) -> Result<Offset> {
        let table = self.table_of(offset, self.catalog(&offset.source))?;
        let mut reached = self.offset(&table);
        if reached.bound.at < offset.bound.at {
            reached.bound = offset.bound;
        }
        if table.source.is_managed
            && table.timeline.base_at(offset.bound.settled()) != table.timeline.base_at(Instant::MAX)
        {
            return Err(ErrorKind::OutOfRange.error(format!("it is stale, as {} was dropped or replaced", table.label)));
        }
        Ok(reached)
    }

    fn table_of(&self, offset: &Offset, catalog: Option<&Arc<crate::catalog::Catalog>>) -> Result<Arc<Table>> {
        if !self.scope().access.sees_table(&offset.source, &offset.table) {
            return Err(ErrorKind::Denied.error("it follows a table that this principal may not read"));
        }
        let gone = || ErrorKind::NotFound.error(format!("source {:?} has no table {}", offset.source, offset.table));
        catalog.and_then(|catalog| catalog.table(&offset.table)).ok_or_else(gone)
    }

    /// The table at an offset's version of the log.
    pub async fn table_at(&self, offset: &Offset) -> Result<Arc<Table>> {
        let catalog = match self.engine().logs().find(|log| log.catalog().source.settings.name == offset.source) {
            Some(log) => Some(log.at(self.context(), offset.version).await?),
            None => None,
        };
        self.table_of(offset, catalog.as_ref())
    }

    /// Fails if cleanup may have passed an offset's version of the log.
    pub async fn check_kept(&self, offset: &Offset) -> Result<()> {
        let log = self.table_at(offset).await?.source.log.clone();
        let is_held = self.engine().held_by_streams(&offset.source)?.contains(&offset.version);
        if !is_held && offset.version < LogStore(log).floor().await? {
            return Err(
                ErrorKind::NotFound.error(format!("log version {} has been cleaned up; read again", offset.version))
            );
        }
        Ok(())
    }

    /// From the log's summaries alone. It may be true where there are no changes, and is never false where there are.
    pub async fn has_changes(&self, offset: &Offset) -> Result<bool> {
        let (table, reached) = (self.table_of(offset, self.catalog(&offset.source))?, self.ahead(offset)?);
        let has_moved = reached.bound != offset.bound;
        let is_new = |positioned: &PositionedSegment| {
            positioned.segment.arrived > offset.version || (has_moved && offset.may_precede(positioned))
        };
        if table.segments.iter().any(is_new) {
            return Ok(true);
        }
        if table.source.is_managed {
            return Ok(false);
        }
        Ok(snapshot_identity(&table, reached.bound) != snapshot_identity(&*self.table_at(offset).await?, offset.bound))
    }

    /// The rows of a stream between two offsets of one table.
    pub async fn delta(&self, from: &Offset, to: &Offset, delta: Delta) -> Result<Answer> {
        let (earlier, table) = (self.table_at(from).await?, self.table_at(to).await?);
        let mut receipt = Receipt::of_table(self, &table);
        let new = self.epochs(&table, &[to.bound], Some(&mut receipt)).await?.remove(0);
        receipt.enforce(self)?;
        let old = match delta {
            Delta::Net => self.epochs(&earlier, &[from.bound], None).await?.remove(0),
            _ => new.clone(),
        };
        // The columns are the table's present ones, each as wide as it is at either offset.
        let mut output_schema = OutputSchema::of(&table, [&new, &old])?;
        output_schema.columns.truncate(new.columns.len());
        let (columns, filters, changed) = Default::default();
        let query = ChangesQuery { from: from.bound, to: to.bound, mode: ChangeMode::Net, columns, filters, changed };
        let from = from.clone();
        Reader::answer(self, &table, output_schema, &query, receipt, |reader| match delta {
            Delta::Net => reader.net_since(earlier, from, old, new),
            Delta::Inserts => reader.inserts_since(earlier, from),
            Delta::Whole => reader.whole(),
        })
    }
}

/// What the state at a moment rests on, besides row events. Where two differ, any row may.
fn snapshot_identity(table: &Table, bound: ReadBound) -> Option<Digest> {
    let (table, base) = table.resolve(table.timeline.base_at(bound.settled())?);
    let base = &table.timeline.bases()[base];
    let export = table.export_of(base).map(|table| (&table.export.folder, table.export.version));
    let changes: Vec<_> = table.ddl.iter().filter(|(position, ddl)| bound.includes(ddl.time, *position)).collect();
    Some(Digest::of((base.replay_from, base.usable_from, export, changes, &table.generations)))
}

/// An insert, however often it was delivered, and where one delivery of it lies.
struct Insert {
    identity: Digest,
    shown: Shown,
}

/// The inserts up to `bound` in some of a table's segments, a segment at a time. One may come more than once.
fn inserts(
    context: Context,
    table: Arc<Table>,
    bound: ReadBound,
    is_wanted: impl Fn(&PositionedSegment) -> bool + Send + Sync + 'static,
) -> BoxStream<'static, Result<(Arc<FileSlice>, Vec<Insert>)>> {
    let found = try_stream! {
        let since = table.segments.iter().filter(|positioned| is_wanted(positioned)).map(|positioned| positioned.earliest).min();
        for base in 0..table.timeline.bases().len() {
            let (first, last) = (table.timeline.bases()[base].replay_from, table.timeline.last_instant(base));
            if since.is_none_or(|since| last < since) || bound.at < table.timeline.bases()[base].usable_from {
                continue;
            }
            let file_slice = FileSlice::open(&context, &table, base).await?;
            let admission = file_slice.segment_admission(&context);
            for index in (0..file_slice.manifest.segments.len()).filter(|index| is_wanted(&file_slice.manifest.segments[*index])) {
                let rows = file_slice.segment_rows(&context, index, admission).await?;
                let insert = |(row, position): (usize, Position)| {
                    let (time, key) = (Instant(rows.headers.time[row]), rows.after_keys.get(row)?);
                    let is_due = (first..=last).contains(&time) && bound.includes(time, position);
                    let is_sound = rows.defects(row as u32).iter().all(|defect| !defect.fatal);
                    (rows.headers.op[row] == Op::Create && is_due && is_sound).then(|| Insert {
                        identity: Digest::of((position.coordinate, time, key.hash())),
                        shown: Shown { place: RowAddress { segment: index as u32, row: row as u32 }, op: Op::Create, time },
                    })
                };
                yield (Arc::clone(&file_slice), file_slice.own_rows(index, &rows).filter_map(insert).collect());
            }
        }
    };
    found.boxed()
}

impl Reader {
    fn whole(self: Arc<Self>) -> PairStream {
        let pairs = try_stream! {
            let mut rows = self.snapshot(&self.table, self.to).await?;
            while let Some(rows) = rows.try_next().await? {
                yield self.inserted(rows);
            }
        };
        pairs.boxed()
    }

    /// One event for each key that may have changed since an offset. `None` if a truncate may have changed them all.
    async fn touched_since(&self, from: &Offset, file_slice: &FileSlice) -> Result<Option<Vec<(RowAddress, bool)>>> {
        let (context, segments) = (self.session.context(), &file_slice.manifest.segments);
        // A new event can delay those behind it, so all that follow the first one count.
        let start =
            segments.iter().filter(|positioned| from.may_precede(positioned)).map(|positioned| positioned.first).min();
        let (mut keys, mut events, admission) = (KeySet::default(), Vec::new(), file_slice.segment_admission(context));
        for index in (0..segments.len()).filter(|index| start.is_some_and(|start| segments[*index].last >= start)) {
            let rows = file_slice.segment_rows(context, index, admission).await?;
            if rows.headers.op.contains(&Op::Truncate) {
                return Ok(None);
            }
            for row in 0..rows.headers.op.len() {
                let ((removes, sets), place) =
                    (rows.effect(row), RowAddress { segment: index as u32, row: row as u32 });
                for (key, sets) in [(removes, false), (sets, true)] {
                    if key.is_some_and(|key| keys.insert(key) as usize == events.len()) {
                        events.push((place, sets));
                    }
                }
            }
        }
        Ok(Some(events))
    }

    fn net_since(self: Arc<Self>, earlier: Arc<Table>, from: Offset, old: SchemaEpoch, new: SchemaEpoch) -> PairStream {
        let pairs = try_stream! {
            self.check_key([&old, &new])?;
            let is_alike = snapshot_identity(&earlier, self.from) == snapshot_identity(&self.table, self.to) && old.columns == new.columns;
            match if is_alike { self.touched_since(&from, &new.file_slice).await? } else { None } {
                Some(touched) => {
                    for events in touched.chunks(CHUNK_ROWS) {
                        yield self.of_touched(&old, &new, events).await?;
                    }
                }
                None => {
                    let mut pairs = Arc::clone(&self).of_all_rows(earlier, old, new);
                    while let Some(pairs) = pairs.try_next().await? {
                        yield pairs;
                    }
                }
            }
        };
        pairs.boxed()
    }

    /// The inserts that the new offset covers and the old one did not.
    fn inserts_since(self: Arc<Self>, earlier: Arc<Table>, from: Offset) -> PairStream {
        let pairs = try_stream! {
            let (context, mut seen) = (self.session.context(), HashSet::new());
            let new = self.table.segments.iter().filter(|positioned| from.may_precede(positioned));
            let times: Vec<_> = new.map(|positioned| (positioned.earliest, positioned.latest)).collect();
            let overlaps = move |positioned: &PositionedSegment| times.iter().any(|(first, last)| *first <= positioned.latest && positioned.earliest <= *last);
            let mut olds = inserts(context.clone(), earlier, self.from, overlaps);
            while let Some((_, found)) = olds.try_next().await? {
                seen.extend(found.into_iter().map(|insert| insert.identity));
            }
            let mut news = inserts(context.clone(), Arc::clone(&self.table), self.to, move |positioned| from.may_precede(positioned));
            while let Some((file_slice, mut found)) = news.try_next().await? {
                found.retain(|insert| seen.insert(insert.identity));
                if !found.is_empty() {
                    yield self.inserted(self.after_images(&file_slice, &found).await?);
                }
            }
        };
        pairs.boxed()
    }

    /// Under the names that the columns have at the new offset, or in an earlier window at its end.
    async fn after_images(&self, file_slice: &Arc<FileSlice>, inserts: &[Insert]) -> Result<super::lookup::Rows> {
        let version = file_slice.levels(self.session.context()).await?.version_at(file_slice, self.to);
        let columns = file_slice.schema().columns_at(version, self.to.at).cloned().collect();
        let epoch = self.session.epoch(&self.table, file_slice, columns, Vec::new()).await?;
        let shown: Vec<Shown> = inserts.iter().map(|insert| insert.shown).collect();
        Ok(self.session.images(&epoch, &self.projection, &shown).await?.after)
    }
}
