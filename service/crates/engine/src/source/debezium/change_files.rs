//! Reads the new and the changed files of a folder of change events into the log.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use snapflight_core::name::natural_key;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Instant, Result};

use super::collect::collect_files;
use super::collected::{CommitPart, join_parts};
use super::collector::FetchedFile;
use super::reject_limits::shorten_file_rejects;
use super::sink_files::SinkPartitions;
use crate::log::{Commit, Log, MAX_SEGMENT_IMAGE_BYTES, Prefix};
use crate::runtime::{Context, Progress, Task};
use crate::storage::{Folder, file_version};

/// Small files are read together, up to these limits, so that they do not each become a segment.
const MAX_GROUP_BYTES: u64 = 1 << 20;
const MAX_GROUP_FILES: usize = 256;
const GROUPS_PER_COMMIT: usize = 64;
const CONCURRENT_FETCHES_PER_GROUP: usize = 16;
/// Reading a group takes about this many times its files' size in memory, besides the segment that is being built.
const MEMORY_PER_FILE_BYTE: u64 = 3;

/// Files whose names end so hold no events.
const IGNORED_SUFFIXES: [&str; 7] = [".tmp", ".part", ".crc", ".md", "_SUCCESS", "_$folder$", "Thumbs.db"];

/// One pass over the new and the changed files of a folder. It needs the log only to begin and to commit, so that
/// other writers can go on while files are read.
pub struct FileReading {
    context: Context,
    changes: Folder,
    batches: BoxStream<'static, Vec<Result<CommitPart>>>,
    unread_groups: usize,
    /// The newest source time in the files that have been committed.
    newest: Option<Instant>,
    /// The version of the log before any segment was written.
    begun_at: Sequence,
    /// Whether the offsets of the files that were read show others to be missing, which they did not before.
    pub has_found_hole: bool,
}

/// Files whose segments are stored, and that wait for their commit.
pub struct ReadFiles(Vec<CommitPart>);

impl FileReading {
    /// Begins on the `listed` files that the log does not hold yet, and on those whose paths are in `again`.
    pub fn begin(
        context: &Context,
        changes: &Folder,
        mut listed: Vec<ObjectMeta>,
        log: &Log,
        progress: &Progress,
        again: &[String],
    ) -> Self {
        listed.retain(|file| needs_reading(file, changes, log, again));
        listed.sort_by_cached_key(|file| natural_key(file.location.as_ref()));
        progress.expect(listed.iter().map(|file| file.size).sum());
        let groups = group_files(listed, changes, log);
        let unread_groups = groups.len();

        let reader = Arc::new(GroupReader {
            context: context.clone(),
            changes: changes.clone(),
            log_folder: log.folder().clone(),
            progress: progress.clone(),
        });
        let reading = stream::iter(groups).map(move |group| Task::spawn(Arc::clone(&reader).read(group)));
        // With more groups under way than cores, some are being fetched or stored while the others are parsed.
        let concurrent_groups = 2 * context.resources.cores + 2;
        Self {
            context: context.clone(),
            changes: changes.clone(),
            batches: reading.buffered(concurrent_groups).chunks(GROUPS_PER_COMMIT).boxed(),
            unread_groups,
            newest: None,
            begun_at: log.state.sequence,
            has_found_hole: false,
        }
    }

    /// Reads the files of the next commit. Returns `None` when there are no more.
    pub async fn read_next(&mut self) -> Result<Option<ReadFiles>> {
        let Some(batch) = self.batches.next().await else { return Ok(None) };
        self.unread_groups -= batch.len();
        Ok(Some(ReadFiles(batch.into_iter().collect::<Result<_>>()?)))
    }

    /// Returns false if another server has written to the log meanwhile. The pass must then end.
    pub async fn commit(
        &mut self,
        log: &mut Log,
        partitions: &Mutex<SinkPartitions>,
        ReadFiles(parts): ReadFiles,
    ) -> Result<bool> {
        let mut commit = join_parts(&self.context, log, parts).await?;
        for reject in &commit.rejects {
            tracing::warn!("{}/{}, line {}: {}", self.changes.url(), reject.file, reject.line, reject.reason);
        }
        self.newest = self.newest.max(commit.newest());
        commit.watermark = self.watermark(log);
        if commit.files.is_empty() && commit.watermark <= log.state.watermark {
            return Ok(true);
        }
        // This server writes no checkpoint while it reads, but another may have, and cleaned up the new segments.
        if log.state.sequence > self.begun_at && log.store.floor().await? > self.begun_at {
            return Ok(false);
        }
        add_earlier_records(log, &mut commit);
        self.has_found_hole |= partitions.lock().note_missing_files(log, &mut commit);
        shorten_file_rejects(log, &mut commit);
        let has_won = log.commit(commit).await?;
        if has_won {
            partitions.lock().note_committed(log);
        }
        Ok(has_won)
    }

    /// Files are read topic by topic, so only the last commit of a pass moves the watermark. That one also stands for
    /// the commits of a pass that broke off, unless Kafka may have brought the newest events.
    fn watermark(&self, log: &Log) -> Option<Instant> {
        if self.unread_groups > 0 {
            return None;
        }
        if log.state.offsets.is_empty() { self.newest.max(log.state.newest) } else { self.newest }
    }
}

/// A file that has grown is read on from where it ended, so its records add to those that the log knows of.
fn add_earlier_records(log: &Log, commit: &mut Commit) {
    for file in &mut commit.files {
        if let Some(known) = log.files.get(&file.path).filter(|known| known.read.bytes > 0) {
            file.records = known.records.zip(file.records).map(|(earlier, more)| earlier.followed_by(more));
        }
    }
}

/// Counts the events and the rejects of a change file, and returns them in that order. Nothing is stored.
pub fn count_events(file: Bytes) -> Result<(u64, usize)> {
    let file =
        FetchedFile { path: String::new(), version: String::new(), already_read: Prefix::default(), content: Ok(file) };
    let commit = collect_files(vec![file])?.part.commit;
    let events = commit.files.iter().map(|file| file.events).sum();
    Ok((events, commit.rejects.len()))
}

/// Whether a relative path may be that of a file of events. Sinks and tools leave other files beside those.
pub fn holds_events(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_hidden = path.split('/').any(|part| part.starts_with('.') || matches!(part, "_temporary" | "+tmp"));
    // Confluent's S3 sink can write the records' keys and headers to files of their own.
    let is_sidecar =
        name.split_once('+').is_some_and(|(_, rest)| rest.contains(".keys.") || rest.contains(".headers."));
    let is_ignored = name.starts_with("README") || IGNORED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    !(is_hidden || is_sidecar || is_ignored)
}

fn needs_reading(file: &ObjectMeta, changes: &Folder, log: &Log, again: &[String]) -> bool {
    let path = changes.relative(&file.location);
    if !holds_events(path) {
        return false;
    }
    match log.files.get(path) {
        Some(known) => known.version != file_version(file) || again.contains(&known.path),
        None => true,
    }
}

struct PendingFile {
    object: ObjectMeta,
    /// The start of the file, whose events the log already has.
    already_read: Prefix,
}

/// Files that are read together, and whose events may go into the same segments.
struct FileGroup {
    files: Vec<PendingFile>,
    bytes: u64,
}

/// Divides files into groups of neighbours. A large file is a group of its own.
fn group_files(objects: Vec<ObjectMeta>, changes: &Folder, log: &Log) -> Vec<FileGroup> {
    let mut groups: Vec<FileGroup> = Vec::new();
    for object in objects {
        let known = log.files.get(changes.relative(&object.location));
        let bytes = object.size;
        let file = PendingFile { object, already_read: known.map(|known| known.read).unwrap_or_default() };
        match groups.last_mut() {
            Some(group) if group.files.len() < MAX_GROUP_FILES && group.bytes + bytes <= MAX_GROUP_BYTES => {
                group.files.push(file);
                group.bytes += bytes;
            }
            _ => groups.push(FileGroup { files: vec![file], bytes }),
        }
    }
    groups
}

/// What the tasks that read the groups have in common.
struct GroupReader {
    context: Context,
    changes: Folder,
    log_folder: Folder,
    progress: Progress,
}

impl GroupReader {
    /// Writes the group's segments, and returns its part of a commit.
    async fn read(self: Arc<Self>, group: FileGroup) -> Result<CommitPart> {
        let needed_memory = MEMORY_PER_FILE_BYTE * group.bytes + MAX_SEGMENT_IMAGE_BYTES as u64;
        let _reservation = self.context.resources.loads.reserve(needed_memory).await;
        let fetching = stream::iter(group.files).map(|file| self.fetch(file)).buffered(CONCURRENT_FETCHES_PER_GROUP);
        let fetched: Vec<Option<FetchedFile>> = fetching.boxed().try_collect().await?;
        let collected = self.context.compute(move || collect_files(fetched.into_iter().flatten().collect())).await?;
        let part = collected.store(&self.log_folder).await?;
        self.progress.advance(group.bytes);
        Ok(part)
    }

    /// Returns `None` for a file that has gone since it was listed.
    async fn fetch(&self, file: PendingFile) -> Result<Option<FetchedFile>> {
        let (version, content) = match self.changes.read(&file.object.location).await {
            Ok(bytes) => (file_version(&file.object), Ok(bytes)),
            Err(error) if error.kind == ErrorKind::NotFound => return Ok(None),
            // An archived file is a known loss. With no version on record, the next poll tries it again.
            Err(error) if error.kind == ErrorKind::Damaged => (String::new(), Err(error.message)),
            Err(error) => return Err(error),
        };
        let path = self.changes.relative(&file.object.location).to_owned();
        Ok(Some(FetchedFile { path, version, already_read: file.already_read, content }))
    }
}
