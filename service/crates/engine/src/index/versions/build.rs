//! Sorts the versions of a run and writes its files.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use snapflight_cache::{Pin, Weigh};
use snapflight_core::{Error, ErrorKind, Instant, Result};

use super::description::{ColumnDescription, Fingerprint, Member, RunDescription, SortedDescription};
use super::layout::{Added, Layout};
use super::run::{Run, SortedBy};
use super::sorter::{PIECES_IN_MEMORY, Sorter};
use super::store::StoreWriter;
use super::validity::{times, with_validity};
use super::versions_of_slice::VersionMaker;
use super::writer::{SortedBatches, SortedWriter};
use crate::index::file_slice::FileSlice;
use crate::runtime::{CacheKey, Context, Digest};
use crate::storage::Folder;

/// A sort holds rows of up to this fraction of the memory for indexes, and a row group up to this fraction of that.
const SORT_FRACTION_OF_INDEXES: u64 = 3;
const GROUP_FRACTION_OF_SORT: usize = 4;

/// Says which rows of a batch of versions have an erased key.
pub type ErasedRows = Arc<dyn Fn(&RecordBatch) -> Result<BooleanBuffer> + Send + Sync>;

/// What a run is made from.
pub struct RunInputs {
    pub layout: Layout,
    /// Consecutive file slices with that layout and only row changes, each verified to lead to the next base.
    pub members: Vec<Arc<FileSlice>>,
    /// The file slice after the last member. With no members, the run is a sorted copy of its base.
    pub next: Arc<FileSlice>,
}

impl RunInputs {
    /// The file slice whose base the run starts from.
    pub fn first(&self) -> &Arc<FileSlice> {
        self.members.first().unwrap_or(&self.next)
    }

    pub fn end(&self) -> Instant {
        self.next.manifest.base.usable_from
    }

    pub fn is_continued_by(&self, later: &Self) -> bool {
        later.first().manifest.base.usable_from == self.end() && later.layout == self.layout
    }

    pub fn described_members(&self) -> Vec<Member> {
        let following = self.members.iter().skip(1).chain([&self.next]);
        let describe = |(member, following): (&Arc<FileSlice>, &Arc<FileSlice>)| Member {
            from: member.manifest.base.usable_from,
            slice: Fingerprint::of_slice(member),
            takeover: Fingerprint::of_takeover(member, following),
        };
        self.members.iter().zip(following).map(describe).collect()
    }

    pub fn next_base(&self) -> Option<Fingerprint> {
        if Layout::of(&self.next).as_ref() != Some(&self.layout) {
            return None;
        }
        Some(match self.members.last() {
            Some(last) => Fingerprint::of_takeover(last, &self.next),
            None => Fingerprint::of_base(&self.next),
        })
    }

    /// About how much memory all versions would take.
    pub fn decoded_bytes(&self) -> u64 {
        let fields = self.layout.fields();
        let first = self.first();
        let of_base = (0..first.row_groups()).map(|group| first.decoded_bytes(group, &fields));
        let of_events = (self.members.iter())
            .flat_map(|member| (member.row_groups()..member.parts()).map(|part| member.decoded_bytes(part, &fields)));
        of_base.chain(of_events).sum()
    }
}

/// Writes the files of a new run, sorted by key. Reads use it once `store` has published the description.
pub async fn write_by_key(
    context: &Context,
    store: &StoreWriter<'_>,
    inputs: &RunInputs,
    erased: Option<ErasedRows>,
) -> Result<RunDescription> {
    let kind = if inputs.members.is_empty() { "export" } else { "run" };
    let mut run = RunDescription {
        folder: format!("{kind}-{}", uuid::Uuid::new_v4().simple()),
        layout: inputs.layout.clone(),
        members: inputs.described_members(),
        end: inputs.end(),
        next_base: inputs.next_base(),
        by_key: SortedDescription::default(),
        by_column: Vec::new(),
    };
    let schema = run.layout.file_schema();
    let maker = VersionMaker { context, layout: &inputs.layout, schema: Arc::clone(&schema), instants: run.instants() };
    let folder = SortedBy::Key.folder(&store.folder().child(&run.folder)?)?;
    let mut sort = Sort::new(context, folder, schema, run.layout.key.clone(), inputs.decoded_bytes())?;

    sort.push_all(maker.base_rows(inputs.first()), erased.as_ref()).await?;
    for (index, member) in inputs.members.iter().enumerate() {
        // The events in a later base's window have come with the file slice before it.
        let window = member.manifest.base;
        let since = if index == 0 { window.replay_from } else { window.usable_from };
        sort.push_all(maker.changes(member, since), erased.as_ref()).await?;
    }
    let key = run.layout.key.clone();
    let start = run.instants().start;
    run.by_key = sort.write(move |sorted| Box::new(with_validity(sorted, key, start))).await?;
    Ok(run)
}

/// Writes a run's versions again, sorted by one column, and gives its description with them.
pub async fn write_by_column(context: &Context, run: &Run, field_id: usize) -> Result<RunDescription> {
    let mut described = run.description.clone();
    let folder = SortedBy::Column(field_id).folder(&run.folder)?;
    let schema = described.layout.file_schema();
    let mut sort = Sort::new(context, folder, schema, vec![field_id], described.by_key.decoded_bytes)?;
    for file in 0..described.by_key.files.len() {
        let groups = run.by_key.fetch_file(context, file).await.inspect_err(|error| run.note_failure(error))?;
        for group in groups {
            let group = context.compute(|| group.decode()).await.inspect_err(|error| run.note_failure(error))?;
            sort.push(move || findable_by_value(&group.batch, field_id)).await?;
        }
    }
    described.by_column.push(ColumnDescription { field_id, sorted: sort.write(|sorted| sorted).await? });
    Ok(described)
}

/// Leaves out the versions that hold at no instant, and those in which the field is null.
fn findable_by_value(batch: &RecordBatch, field_id: usize) -> Result<RecordBatch> {
    let [valid_from, valid_to] = [Added::ValidFrom, Added::ValidTo].map(|column| times(batch, column));
    let values = batch.column(field_id);
    let is_findable = |row| valid_from[row] < valid_to[row] && values.is_valid(row);
    Ok(filter_record_batch(batch, &BooleanBuffer::collect_bool(batch.num_rows(), is_findable).into())?)
}

/// Stands in the cache for the rows that a sort holds.
struct SortMemory(usize);

impl Weigh for SortMemory {
    fn bytes(&self) -> usize {
        self.0
    }
}

/// One order of a run on its way to storage. All of its work is done off the I/O threads.
struct Sort<'a> {
    context: &'a Context,
    folder: Folder,
    schema: SchemaRef,
    sort_columns: Vec<usize>,
    memory_bytes: usize,
    /// `None` while another thread has the sorter.
    sorter: Option<Sorter>,
    /// A sort can take minutes. It takes its memory from the cache, and not from a pool that reads would wait for.
    _memory: Option<Pin>,
}

impl<'a> Sort<'a> {
    fn new(
        context: &'a Context,
        folder: Folder,
        schema: SchemaRef,
        sort_columns: Vec<usize>,
        expected_bytes: u64,
    ) -> Result<Self> {
        let resources = &context.resources;
        let memory_bytes = (resources.memory.indexes / SORT_FRACTION_OF_INDEXES) as usize;
        if expected_bytes > (memory_bytes * PIECES_IN_MEMORY) as u64 {
            let mebibytes = expected_bytes >> 20;
            return Err(ErrorKind::TooLarge.error(format!("{mebibytes} MiB are too many to sort; raise --memory")));
        }
        let held = Arc::new(SortMemory(memory_bytes.min(2 * expected_bytes as usize)));
        Ok(Self {
            context,
            _memory: resources.cache.pin(CacheKey::Run(Digest::of(folder.url())), held, u64::MAX),
            folder,
            schema,
            sorter: Some(Sorter::new(sort_columns.clone(), memory_bytes, resources.scratch.clone())),
            sort_columns,
            memory_bytes,
        })
    }

    fn take_sorter(&mut self) -> Result<Sorter> {
        self.sorter.take().ok_or_else(|| Error::internal("a sort went on after it had failed"))
    }

    async fn push(&mut self, make_batch: impl FnOnce() -> Result<RecordBatch> + Send + 'static) -> Result<()> {
        let mut sorter = self.take_sorter()?;
        self.sorter = Some(self.context.compute(move || sorter.push(make_batch()?).map(|()| sorter)).await?);
        Ok(())
    }

    async fn push_all(
        &mut self,
        mut batches: BoxStream<'_, Result<RecordBatch>>,
        erased: Option<&ErasedRows>,
    ) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            let erased = erased.cloned();
            let without_erased = move || match erased {
                Some(erased) => Ok(filter_record_batch(&batch, &BooleanArray::from(!&erased(&batch)?))?),
                None => Ok(batch),
            };
            self.push(without_erased).await?;
        }
        Ok(())
    }

    /// `finish` may change the sorted rows, but not their order.
    async fn write(mut self, finish: impl FnOnce(SortedBatches) -> SortedBatches) -> Result<SortedDescription> {
        let sorter = self.take_sorter()?;
        let sorted = finish(self.context.compute(|| sorter.finish()).await?);
        let most_group_bytes = self.memory_bytes / GROUP_FRACTION_OF_SORT;
        let writer = SortedWriter::new(sorted, Arc::clone(&self.schema), &self.sort_columns, most_group_bytes);
        writer.write_to(self.context, &self.folder).await
    }
}
