//! Streams snapshots: each part is filtered once, and masked for each instant.

mod versions;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, concat, concat_batches, take};
use arrow::datatypes::{Schema, SchemaRef};
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Reservation};
use snapflight_core::position::ReadBound;
use snapflight_core::visibility::{ReadPoint, VisibilityRanges};
use snapflight_core::{Instant, Result};

pub use self::versions::{COPIES, VISIBLE};
use super::filter::BoundFilter;
use super::lookup::assemble;
use super::plan::{Plan, SchemaEpoch, When};
use super::projection::{Projection, Selection, batch, stamp_field, timestamps};
use super::{Batches, Session};
use crate::context::{Context, Task, count};
use crate::export::{CHUNK_ROWS, unpacked};
use crate::file_slice::{ChangeIndex, FileSlice, IndexHandle, PartVisibility, Probe, ReadField, repeat};
use crate::table::Table;

/// Parts in flight. Enough to keep the cores busy while requests to S3 are on their way.
const PARTS_AHEAD: usize = 6;
/// A series keeps what its filter lets through, up to this much, and does not scan again for each instant.
const KEPT_BYTES: usize = 8 << 20;
/// Smaller batches are joined before they are sent.
const FEWEST_ROWS: usize = 4096;
/// A filter that names up to this many keys is answered by lookups.
const MOST_KEYS: usize = 50_000;

/// Rows that passed the filter, with their lifetimes.
struct ScanChunk {
    columns: Vec<ArrayRef>,
    ranges: Arc<PartVisibility>,
    /// Where the rows are in `ranges`.
    rows: Range<usize>,
    /// Shared by the pieces of a part.
    memory: Option<Arc<Reservation>>,
}

impl ScanChunk {
    fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>()
            + 8 * self.rows.len()
    }

    fn join(pieces: &[Self]) -> Result<Self> {
        let column =
            |index: usize| concat(&pieces.iter().map(|piece| piece.columns[index].as_ref()).collect::<Vec<_>>());
        let columns =
            (0..pieces.first().map_or(0, |piece| piece.columns.len())).map(column).collect::<Result<_, _>>()?;
        let ranges: Vec<_> = pieces.iter().flat_map(|piece| piece.ranges.0.select(piece.rows.clone())).collect();
        Ok(Self {
            columns,
            rows: 0..ranges.len(),
            ranges: Arc::new(PartVisibility(VisibilityRanges::Dense(ranges))),
            memory: None,
        })
    }
}

pub(crate) fn filtered(columns: &[ArrayRef], keep: BooleanBuffer) -> Result<(Vec<ArrayRef>, usize)> {
    let mut builder = FilterBuilder::new(&BooleanArray::new(keep, None));
    if columns.len() > 1 {
        builder = builder.optimize();
    }
    let filter = builder.build();
    Ok((columns.iter().map(|column| filter.filter(column)).collect::<Result<_, _>>()?, filter.count()))
}

/// One step of a scan.
struct EpochScan {
    context: Context,
    epoch: SchemaEpoch,
    bounds: Vec<ReadBound>,
    projection: Arc<Projection>,
    fields: Vec<ReadField>,
    filter: BoundFilter,
    /// Which share of the window's parts is scanned, and of how many.
    parts: (usize, usize),
}

/// A plan with its rows and columns chosen. It can be run any number of times.
pub struct Scan {
    pub schema: SchemaRef,
    stamped: bool,
    epochs: Vec<Arc<EpochScan>>,
}

impl Plan {
    pub fn scan(&self, selection: &Selection) -> Result<Scan> {
        let projection =
            Projection::new(&self.table, &self.output_schema, selection.columns.as_deref(), selection.provenance)?;
        let fields: Vec<_> = selection.stamped.then(stamp_field).into_iter().chain(projection.arrow_fields()).collect();
        let (projection, zone) = (Arc::new(projection), &self.session.scope().zone);
        let bind = |epoch: &SchemaEpoch| {
            Ok(Arc::new(EpochScan {
                context: self.session.context().clone(),
                epoch: epoch.clone(),
                bounds: epoch.members.iter().map(|member| self.bounds[*member as usize]).collect(),
                projection: Arc::clone(&projection),
                fields: projection.fields(epoch)?,
                filter: BoundFilter::new(&selection.filter, &self.table, &self.output_schema, epoch, zone)?,
                parts: self.parts,
            }))
        };
        let epochs = self.epochs.iter().map(bind).collect::<Result<_>>()?;
        Ok(Scan { schema: Arc::new(Schema::new(fields)), stamped: selection.stamped, epochs })
    }

    /// The table's columns, at all of the plan's instants together.
    pub fn schema(&self) -> Schema {
        Schema::new(Projection::shown(&self.output_schema).arrow_fields().collect::<Vec<_>>())
    }

    /// The same, with the row number of a managed table that has no primary key.
    pub fn whole_schema(&self) -> Schema {
        Schema::new(Projection::all(&self.output_schema).arrow_fields().collect::<Vec<_>>())
    }
}

impl Scan {
    /// The snapshots, one after another.
    pub fn batches(&self) -> Batches {
        let (schema, stamped) = (Arc::clone(&self.schema), self.stamped);
        let epochs = stream::iter(self.epochs.clone()).flat_map(move |epoch| match epoch.keys_asked() {
            Some(_) if epoch.parts.0 > 0 => stream::empty().boxed(),
            Some(_) => epoch.by_key(Arc::clone(&schema), stamped),
            None => epoch.by_parts(Arc::clone(&schema), stamped),
        });
        join_small(epochs.boxed())
    }

    /// One line for each step: what it reads, and how.
    pub fn explain(&self) -> Vec<String> {
        let line = |scan: &Arc<EpochScan>| {
            let file_slice = &scan.epoch.file_slice;
            let base = file_slice
                .manifest
                .export
                .as_ref()
                .map_or("an empty table".into(), |table| format!("export {}", table.export.task));
            let groups = (0..file_slice.row_groups()).filter(|group| scan.filter.admits(file_slice, *group));
            let to_load: u64 =
                groups.clone().map(|group| file_slice.bytes_to_load(&scan.context, group, &scan.all_fields())).sum();
            let method = scan.keys_asked().map_or("scan".to_owned(), |keys| format!("lookup of {keys} keys"));
            let (first, instants) = (scan.bounds[0].at, scan.bounds.len());
            format!(
                "{instants} instants from {first}: {method} on {base}, {} of {} row groups, {} fields, up to {} KiB not cached",
                groups.count(),
                file_slice.row_groups(),
                scan.all_fields().len(),
                to_load.div_ceil(1024),
            )
        };
        self.epochs.iter().map(line).collect()
    }
}

impl EpochScan {
    fn file_slice(&self) -> &Arc<FileSlice> {
        &self.epoch.file_slice
    }

    /// All that is loaded, each once.
    fn all_fields(&self) -> Vec<ReadField> {
        let mut all = self.fields.clone();
        for field in self.filter.fields.iter().chain(&self.file_slice().key_fields()) {
            if !all.contains(field) {
                all.push(*field);
            }
        }
        all
    }

    fn keys_asked(&self) -> Option<usize> {
        let values = self.filter.key_values(self.file_slice())?;
        values.iter().try_fold(1_usize, |keys, values| keys.checked_mul(values.len())).filter(|keys| *keys <= MOST_KEYS)
    }

    fn output(
        &self,
        schema: &SchemaRef,
        stamps: Option<ArrayRef>,
        loaded: Vec<ArrayRef>,
        rows: usize,
        latest: Instant,
    ) -> Result<RecordBatch> {
        count(&self.context.statistics.rows_returned, rows);
        let columns = stamps.into_iter().chain(self.projection.finish(&self.epoch, loaded, rows, latest)?).collect();
        batch(schema, columns, rows)
    }

    /// Looks up every combination of the key values at every instant.
    fn by_key(self: Arc<Self>, schema: SchemaRef, stamped: bool) -> Batches {
        let batches = try_stream! {
            let (context, file_slice) = (&self.context, self.file_slice());
            let (keys, mut stride, mut key) = (self.keys_asked().unwrap_or(0), 1, Vec::new());
            for values in self.filter.key_values(file_slice).unwrap_or_default() {
                let picks = UInt32Array::from_iter_values((0..keys).map(|index| (index / stride % values.len()) as u32));
                key.push(take(values, &picks, None)?);
                stride *= values.len();
            }
            let (levels, fields) = (file_slice.levels(context).await?, [&self.fields[..], &self.filter.fields].concat());
            for bounds in self.bounds.chunks((CHUNK_ROWS / keys.max(1)).max(1)) {
                let probes: Vec<Probe> = bounds.iter().flat_map(|bound| (0..keys as u32).map(|key| Probe { key, bound: *bound })).collect();
                let found = file_slice.find(context, &levels, (&key, &probes), &fields, Admission::Keep).await?;
                let Some((mut columns, exists)) = assemble(probes.len(), found)? else { continue };
                let tested = columns.split_off(self.fields.len());
                let keep = self.filter.tested(&tested, &exists & &self.filter.matches(&tested, probes.len())?)?;
                let stamps = stamped.then(|| timestamps(keep.set_indices().map(|row| Some(probes[row].bound.at))));
                let (columns, rows) = filtered(&columns, keep)?;
                let latest = bounds.iter().map(|bound| bound.at).max().unwrap_or(Instant::MAX);
                yield self.output(&schema, stamps, columns, rows, latest)?;
            }
        };
        batches.boxed()
    }

    /// Where each of the moments cuts the window's events.
    async fn read_points(&self) -> Result<(IndexHandle, Vec<ReadPoint>)> {
        let change_index = self.file_slice().change_index(&self.context).await?;
        let read_points = self.bounds.iter().map(|bound| change_index.read_point(*bound)).collect::<Result<_>>()?;
        change_index.prepare_scan(&self.context, self.file_slice()).await?;
        Ok((IndexHandle::new(&self.context, self.file_slice(), change_index), read_points))
    }

    fn by_parts(self: Arc<Self>, schema: SchemaRef, stamped: bool) -> Batches {
        let batches = try_stream! {
            let (hold, read_points) = self.read_points().await?;
            let mut kept: Option<Vec<ScanChunk>> = None;
            if read_points.len() > 1 {
                kept = self.keep(&hold, &read_points).await?;
            }
            for (bound, read_point) in self.bounds.iter().zip(read_points) {
                let mut stamps = timestamps([Some(bound.at)]);
                let mut show = |piece: &ScanChunk| -> Result<RecordBatch> {
                    let (columns, rows) = match piece.ranges.0.mask(piece.rows.clone(), read_point) {
                        Some(visible) => filtered(&piece.columns, visible)?,
                        None => (piece.columns.clone(), piece.rows.len()),
                    };
                    if stamped && stamps.len() < rows {
                        stamps = repeat(&stamps, piece.rows.len())?;
                    }
                    count(&self.context.statistics.rows_masked, piece.rows.len() - rows);
                    piece.memory.iter().for_each(|memory| memory.progress());
                    self.output(&schema, stamped.then(|| stamps.slice(0, rows)), columns, rows, bound.at)
                };
                if let Some(kept) = &kept {
                    for piece in kept {
                        yield show(piece)?;
                    }
                    continue;
                }
                let mut pieces = self.pieces(&hold, &[read_point], self.parts);
                while let Some(piece) = pieces.try_next().await? {
                    yield show(&piece)?;
                    tokio::task::coop::consume_budget().await;
                }
            }
        };
        batches.boxed()
    }

    /// All pieces for all cuts, if they are few enough.
    async fn keep(self: &Arc<Self>, hold: &IndexHandle, read_points: &[ReadPoint]) -> Result<Option<Vec<ScanChunk>>> {
        let file_slice = self.file_slice();
        let unfiltered =
            || (0..file_slice.parts()).map(|part| file_slice.decoded_bytes(part, &self.fields)).sum::<u64>();
        let most = KEPT_BYTES.max(self.context.resources.memory.loads as usize / 32);
        if self.filter.is_empty() && unfiltered() > most as u64 {
            return Ok(None);
        }
        let (mut pieces, mut bytes) = (self.pieces(hold, read_points, self.parts), 0);
        let (mut kept, mut small, mut small_rows) = (Vec::new(), Vec::new(), 0);
        while let Some(piece) = pieces.try_next().await? {
            let columns = piece.columns.into_iter().map(unpacked).collect::<Result<_, _>>()?;
            let piece = ScanChunk { columns, memory: None, ..piece };
            bytes += piece.bytes();
            if bytes > most {
                return Ok(None);
            }
            small_rows += piece.rows.len();
            small.push(piece);
            if small_rows >= CHUNK_ROWS / 2 {
                kept.push(ScanChunk::join(&std::mem::take(&mut small))?);
                small_rows = 0;
            }
        }
        kept.extend((!small.is_empty()).then(|| ScanChunk::join(&small)).transpose()?);
        Ok(Some(kept))
    }

    /// The pieces that may show at one of `read_points`, loaded ahead as far as memory is free.
    fn pieces(
        self: &Arc<Self>,
        hold: &IndexHandle,
        read_points: &[ReadPoint],
        (index, shares): (usize, usize),
    ) -> BoxStream<'static, Result<ScanChunk>> {
        let (scan, mut hold, read_points): (_, _, Arc<[ReadPoint]>) =
            (Arc::clone(self), hold.clone(), read_points.into());
        let pieces = try_stream! {
            let (context, file_slice, fields) = (&scan.context, scan.file_slice(), scan.all_fields());
            let own = (index..file_slice.parts()).step_by(shares);
            let (mut parts, skipped): (VecDeque<_>, VecDeque<_>) = own.partition(|part| scan.filter.admits(file_slice, *part));
            count(&context.statistics.row_groups_skipped, skipped.len());
            count(&context.statistics.row_groups_read, parts.iter().filter(|part| **part < file_slice.row_groups()).count());
            let admission = context.admission(parts.iter().map(|part| file_slice.decoded_bytes(*part, &fields)).sum::<u64>() * shares as u64);
            let mut loading = VecDeque::new();
            loop {
                while let Some(part) = parts.front().copied().filter(|_| loading.len() < PARTS_AHEAD) {
                    // Building the index waits for memory, so the scan must hold none by then.
                    let change_index = match hold.get(context) {
                        Some(change_index) => change_index,
                        None if loading.is_empty() => {
                            let change_index = file_slice.change_index(context).await?;
                            hold = IndexHandle::new(context, file_slice, Arc::clone(&change_index));
                            change_index
                        }
                        None => break,
                    };
                    let memory = match file_slice.bytes_to_load(context, part, &fields) {
                        0 => None,
                        bytes if loading.is_empty() => Some(context.resources.loads.reserve(bytes).await),
                        bytes if let Some(memory) = context.resources.loads.try_reserve(bytes) => Some(memory),
                        _ => break,
                    };
                    parts.pop_front();
                    loading.push_back(Task::spawn(Arc::clone(&scan).load(change_index, Arc::clone(&read_points), part, admission, memory)));
                }
                let Some(next) = loading.pop_front() else { break };
                for piece in next.await? {
                    yield piece;
                }
            }
        };
        pieces.boxed()
    }

    async fn load(
        self: Arc<Self>,
        change_index: Arc<ChangeIndex>,
        read_points: Arc<[ReadPoint]>,
        part: usize,
        admission: Admission,
        memory: Option<Reservation>,
    ) -> Result<Vec<ScanChunk>> {
        let (context, file_slice, memory) = (&self.context, self.file_slice(), memory.map(Arc::new));
        let visibility = change_index.visibility(context, file_slice, part, admission);
        let values = |fields| file_slice.values(context, part, fields, admission);
        let chunk = |values: &[crate::file_slice::Values], rows: &Range<usize>| {
            values.iter().map(|values| values.chunk(rows)).collect::<Result<Vec<_>>>()
        };
        // A row group's key column is fetched beside the others. A segment is not fetched unless it can show a row.
        let first = if self.filter.is_empty() { &self.fields } else { &self.filter.fields };
        let (ranges, first) = match part < file_slice.row_groups() {
            true => futures::try_join!(visibility, values(first))?,
            false => match visibility.await? {
                ranges if ranges.0.may_show(&read_points) => (ranges, values(first).await?),
                _ => return Ok(Vec::new()),
            },
        };
        if self.filter.is_empty() {
            let piece = |rows: Range<usize>| {
                Ok(ScanChunk {
                    columns: chunk(&first, &rows)?,
                    ranges: Arc::clone(&ranges),
                    rows,
                    memory: memory.clone(),
                })
            };
            return file_slice.chunks(part).map(piece).collect();
        }
        let mut chosen: Vec<u32> = Vec::new();
        for rows in file_slice.chunks(part) {
            let columns = chunk(&first, &rows)?;
            let mut keep = self.filter.matches(&columns, rows.len())?;
            if self.filter.has_row_test() {
                keep = self.filter.tested(&columns, &keep & &ranges.0.ever_visible(rows.clone(), &read_points))?;
            }
            chosen.extend(keep.set_indices().map(|row| (rows.start + row) as u32));
        }
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let values = values(&self.fields).await?;
        let piece = |rows: &[u32]| {
            let ranges = Arc::new(PartVisibility(VisibilityRanges::Dense(
                ranges.0.select(rows.iter().map(|row| *row as usize)),
            )));
            let chosen = UInt32Array::from(rows.to_vec());
            let columns = values.iter().map(|values| values.take(&chosen)).collect::<Result<_>>()?;
            Ok(ScanChunk { columns, ranges, rows: 0..rows.len(), memory: memory.clone() })
        };
        chosen.chunks(CHUNK_ROWS).map(piece).collect()
    }
}

/// Joins small batches, and drops empty ones.
pub(crate) fn join_small(mut batches: Batches) -> Batches {
    let join = |held: &mut Vec<RecordBatch>| match &std::mem::take(held)[..] {
        [] => None,
        [only] => Some(Ok(only.clone())),
        all @ [first, ..] => Some(concat_batches(first.schema_ref(), all)),
    };
    let joined = try_stream! {
        let (mut held, mut rows) = (Vec::new(), 0);
        while let Some(batch) = batches.try_next().await? {
            if batch.num_rows() >= FEWEST_ROWS || rows >= FEWEST_ROWS {
                if let Some(joined) = join(&mut held) {
                    yield joined?;
                }
                rows = 0;
            }
            match batch.num_rows() {
                0 => {}
                FEWEST_ROWS.. => yield batch,
                few => {
                    rows += few;
                    held.push(batch);
                }
            }
        }
        if let Some(joined) = join(&mut held) {
            yield joined?;
        }
    };
    joined.boxed()
}

impl Session {
    /// Loads what a snapshot on a base needs.
    pub(crate) async fn warm(&self, table: &Arc<Table>, base: usize) -> Result<()> {
        let at = table.timeline.bases()[base].usable_from;
        let plan = self.plan(table, When::One(at.into())).await?;
        plan.scan(&Selection::default())?.batches().try_for_each(async |_| Ok(())).await
    }
}
