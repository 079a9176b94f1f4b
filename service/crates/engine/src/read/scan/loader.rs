//! Loads and filters the parts of a file slice in order, working ahead of the reader as far as memory is free.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use async_stream::try_stream;
use futures::StreamExt;
use futures::stream::BoxStream;
use snapflight_cache::{Admission, Reservation};
use snapflight_core::Result;
use snapflight_core::visibility::ReadPoint;

use super::chunk::ScanChunk;
use super::epoch_scan::EpochScan;
use crate::index::{IndexHandle, PartVisibility, ReadField, ScanIndex, Values, bytes_to_load, load_values};
use crate::request::Partition;
use crate::runtime::{Context, Task, count};
use crate::source::CHUNK_ROWS;

/// This many parts are loaded at once, which keeps the cores busy while requests to S3 are on their way.
const PARTS_AHEAD: usize = 6;

/// Gives the chunks that may have a visible row at one of `read_points`. `selected` is the scan's fields, to which the
/// key's may be added.
pub(super) fn load_chunks(
    scan: &Arc<EpochScan>,
    selected: &[ReadField],
    index: &IndexHandle,
    read_points: &[ReadPoint],
    partition: Partition,
) -> BoxStream<'static, Result<ScanChunk>> {
    let scan = Arc::clone(scan);
    let index = index.clone();
    let read_points = read_points.into();
    let selected = selected.into();
    let chunks = try_stream! {
        let mut queue = PartQueue::new(scan, selected, index, read_points, partition);
        while let Some(chunks) = queue.next_part().await? {
            for chunk in chunks {
                yield chunk;
            }
        }
    };
    chunks.boxed()
}

struct PartQueue {
    scan: Arc<EpochScan>,
    selected: Arc<[ReadField]>,
    index: IndexHandle,
    read_points: Arc<[ReadPoint]>,
    fields: Vec<ReadField>,
    admission: Admission,
    waiting: VecDeque<usize>,
    loading: VecDeque<Task<Vec<ScanChunk>>>,
}

impl PartQueue {
    /// Queues the parts of `partition` whose statistics admit the filter.
    fn new(
        scan: Arc<EpochScan>,
        selected: Arc<[ReadField]>,
        index: IndexHandle,
        read_points: Arc<[ReadPoint]>,
        partition: Partition,
    ) -> Self {
        let file_slice = scan.file_slice();
        let own_parts = (partition.index..file_slice.parts()).step_by(partition.count);
        let waiting: VecDeque<usize> = own_parts.clone().filter(|part| scan.filter.admits(file_slice, *part)).collect();
        let statistics = &scan.context.statistics;
        count(&statistics.row_groups_skipped, own_parts.len() - waiting.len());
        count(&statistics.row_groups_read, waiting.iter().filter(|part| **part < file_slice.row_groups()).count());

        let fields = scan.all_fields();
        let own_bytes: u64 = waiting.iter().map(|part| file_slice.decoded_bytes(*part, &fields)).sum();
        let admission = scan.context.admission(own_bytes * partition.count as u64);
        Self { scan, selected, index, read_points, fields, admission, waiting, loading: VecDeque::new() }
    }

    async fn next_part(&mut self) -> Result<Option<Vec<ScanChunk>>> {
        self.start_loads().await?;
        match self.loading.pop_front() {
            Some(task) => task.await.map(Some),
            None => Ok(None),
        }
    }

    /// A scan waits for memory only while it holds none, or two scans could wait for each other. Building the index
    /// again waits for memory too.
    async fn start_loads(&mut self) -> Result<()> {
        let context = &self.scan.context;
        while self.loading.len() < PARTS_AHEAD
            && let Some(&part) = self.waiting.front()
        {
            let may_wait = self.loading.is_empty();
            let change_index = match self.index.get(context) {
                Some(change_index) => change_index,
                None if may_wait => self.index.get_or_build(&context.for_scan()).await?,
                None => break,
            };
            let memory = match bytes_to_load(context, self.scan.file_slice(), part, &self.fields) {
                0 => None,
                bytes if may_wait => Some(context.resources.loads.reserve(bytes).await),
                bytes if let Some(memory) = context.resources.loads.try_reserve(bytes) => Some(memory),
                _ => break,
            };
            let load = PartLoad {
                context: context.for_scan(),
                scan: Arc::clone(&self.scan),
                selected: Arc::clone(&self.selected),
                change_index,
                read_points: Arc::clone(&self.read_points),
                part,
                admission: self.admission,
                memory: memory.map(Arc::new),
            };
            self.waiting.pop_front();
            self.loading.push_back(Task::spawn(load.run()));
        }
        Ok(())
    }
}

/// Some fields of a part, with the visibility of its rows.
struct LoadedPart {
    values: Vec<Values>,
    visibility: Arc<PartVisibility>,
}

impl LoadedPart {
    fn columns(&self, rows: &Range<usize>) -> Result<Vec<ArrayRef>> {
        self.values.iter().map(|values| values.chunk(rows)).collect()
    }
}

struct PartLoad {
    context: Context,
    scan: Arc<EpochScan>,
    selected: Arc<[ReadField]>,
    change_index: ScanIndex,
    read_points: Arc<[ReadPoint]>,
    part: usize,
    admission: Admission,
    memory: Option<Arc<Reservation>>,
}

impl PartLoad {
    async fn run(self) -> Result<Vec<ScanChunk>> {
        let filter = &self.scan.filter;
        // With a filter, the selected fields are loaded only if a row passes it.
        let first_fields = if filter.is_empty() { &self.selected[..] } else { &filter.fields };
        let Some(loaded) = self.load_with_visibility(first_fields).await? else { return Ok(Vec::new()) };
        if filter.is_empty() {
            return self.all_rows(&loaded);
        }
        let passing_rows = self.passing_rows(&loaded)?;
        if passing_rows.is_empty() {
            return Ok(Vec::new());
        }
        let selected = self.load(&self.selected).await?;
        passing_rows.chunks(CHUNK_ROWS).map(|rows| self.chunk_of(rows, &selected, &loaded.visibility)).collect()
    }

    async fn load(&self, fields: &[ReadField]) -> Result<Vec<Values>> {
        load_values(&self.context, self.scan.file_slice(), self.part, fields, self.admission).await
    }

    /// A row group's visibility needs its key column, which is fetched beside the others. A segment's visibility is
    /// in the index, so a segment that has no visible row is not fetched, and gives `None`.
    async fn load_with_visibility(&self, fields: &[ReadField]) -> Result<Option<LoadedPart>> {
        let file_slice = self.scan.file_slice();
        let visibility = self.change_index.visibility(&self.context, file_slice, self.part, self.admission);
        let is_row_group = self.part < file_slice.row_groups();
        if is_row_group {
            let (visibility, values) = futures::try_join!(visibility, self.load(fields))?;
            return Ok(Some(LoadedPart { values, visibility }));
        }
        let visibility = visibility.await?;
        if !visibility.0.may_show(&self.read_points) {
            return Ok(None);
        }
        Ok(Some(LoadedPart { values: self.load(fields).await?, visibility }))
    }

    fn all_rows(&self, loaded: &LoadedPart) -> Result<Vec<ScanChunk>> {
        let mut chunks = Vec::new();
        for rows in self.scan.file_slice().chunks(self.part) {
            let visibility = Arc::clone(&loaded.visibility);
            chunks.push(ScanChunk { columns: loaded.columns(&rows)?, visibility, rows, memory: self.memory.clone() });
        }
        Ok(chunks)
    }

    /// Lists the rows that pass the filter, whose fields `loaded` holds.
    fn passing_rows(&self, loaded: &LoadedPart) -> Result<Vec<u32>> {
        let filter = &self.scan.filter;
        let mut passing = Vec::new();
        for rows in self.scan.file_slice().chunks(self.part) {
            let columns = loaded.columns(&rows)?;
            let mut keep = filter.matches(&columns, rows.len())?;
            if filter.has_row_test() {
                let ever_visible = loaded.visibility.0.ever_visible(rows.clone(), &self.read_points);
                keep = filter.apply_row_test(&columns, &keep & &ever_visible)?;
            }
            passing.extend(keep.set_indices().map(|row| (rows.start + row) as u32));
        }
        Ok(passing)
    }

    fn chunk_of(&self, rows: &[u32], selected: &[Values], visibility: &PartVisibility) -> Result<ScanChunk> {
        let ranges = visibility.0.select(rows.iter().map(|row| *row as usize));
        let rows = UInt32Array::from(rows.to_vec());
        let columns = selected.iter().map(|values| values.take(&rows)).collect::<Result<_>>()?;
        Ok(ScanChunk::dense(columns, ranges, self.memory.clone()))
    }
}
