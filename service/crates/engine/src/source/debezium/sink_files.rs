//! Finds missing change files by the offsets in the names that sinks give them.
//!
//! A file starts at the offset at which the one before it ended. Not every offset is a record in a file, though: sinks
//! can leave out tombstones, and with exactly-once delivery Kafka's own markers take offsets too.

use std::collections::{BTreeSet, HashMap, HashSet};

use snapflight_core::Instant;
use snapflight_core::position::Sequence;

use crate::log::{Commit, FileRecord, Log, SinkRecords, TimeRange};
use crate::runtime::Digest;

/// The parts of `<topic>+<partition>+<offset>.<extension>`. Aiven's sink has `-` for `+`.
pub struct SinkName<'a> {
    pub topic: &'a str,
    pub partition: &'a str,
    pub offset: u64,
    /// Whether the parts are joined by `-`, as those of a date are too.
    pub has_dashes: bool,
}

impl<'a> SinkName<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        let has_dashes = !name.contains('+');
        let mut parts = name.rsplitn(3, if has_dashes { '-' } else { '+' });
        let offset = parts.next()?.split('.').next()?.parse().ok()?;
        let partition = parts.next().filter(|partition| partition.parse::<u32>().is_ok())?;
        Some(Self { topic: parts.next()?, partition, offset, has_dashes })
    }
}

/// The sink's files that a log has, by partition. It is kept from commit to commit, so that each costs only its own files.
#[derive(Default)]
pub struct SinkPartitions {
    /// The partitions by `<topic>+<partition>`.
    by_origin: HashMap<String, Partition>,
    /// The log's `files_changed_at` that they agree with. `None` while they have the files of a commit that may fail.
    agree_with: Option<Sequence>,
}

impl SinkPartitions {
    /// Adds to `commit` which files are missing, in each partition that it brings files of. Returns whether that is
    /// more than before in any.
    pub fn note_missing_files(&mut self, log: &Log, commit: &mut Commit) -> bool {
        if self.agree_with.take() != Some(log.files_changed_at) {
            self.by_origin.clear();
            self.add(log.files.values());
        }
        let mut are_more_missing = false;
        for origin in self.add(commit.files.iter()) {
            let missing = self.by_origin.get(&origin).map(Partition::missing_times).unwrap_or_default();
            let known = log.state.arrival.missing_files.get(&origin).map_or(&[][..], Vec::as_slice);
            are_more_missing |= missing.len() > known.len();
            if missing != known {
                commit.arrival.missing_files.insert(origin, missing);
            }
        }
        are_more_missing
    }

    /// Says that the commit that was last passed to [`Self::note_missing_files`] is the last one of `log`.
    pub fn note_committed(&mut self, log: &Log) {
        self.agree_with = Some(log.files_changed_at);
    }

    /// Returns the partitions of the files.
    fn add<'a>(&mut self, records: impl Iterator<Item = &'a FileRecord>) -> BTreeSet<String> {
        let mut by_origin: HashMap<String, Vec<SinkFile>> = HashMap::new();
        for FileRecord { path, records, .. } in records {
            if let Some(SinkName { topic, partition, offset, has_dashes }) = SinkName::parse(path) {
                let file = SinkFile { offset, path: Digest::of(path), records: *records, has_dashes };
                by_origin.entry(format!("{topic}+{partition}")).or_default().push(file);
            }
        }
        let origins = by_origin.keys().cloned().collect();
        for (origin, files) in by_origin {
            self.by_origin.entry(origin).or_default().add(files);
        }
        origins
    }
}

#[derive(Clone, Copy)]
struct SinkFile {
    offset: u64,
    path: Digest,
    /// `None` if they were not counted, as in a file with a reject.
    records: Option<SinkRecords>,
    has_dashes: bool,
}

/// A file, with what it and all before it show.
#[derive(Clone, Copy)]
struct PlacedFile {
    file: SinkFile,
    /// How many records of earlier files may lie beyond this one's first offset. A sink that sorts records into
    /// folders has several files open at once, whose records then add up.
    carried: u64,
    has_events: bool,
    has_table_topic: bool,
    /// Whether any file starts exactly where the one before it ends.
    has_exact_sequel: bool,
}

#[derive(Default)]
struct Partition {
    /// The files in the order of their offsets.
    files: Vec<PlacedFile>,
    /// The offsets that no file accounts for, each as the index of the file after them. A hole is small if one of
    /// Kafka's markers after each record of the file before it would explain it.
    small_holes: Vec<usize>,
    large_holes: Vec<usize>,
}

impl Partition {
    /// Adds files, or replaces those of the same paths. Only the files from the lowest of them on are looked at.
    fn add(&mut self, mut files: Vec<SinkFile>) {
        let lowest = files.iter().map(|file| file.offset).min().unwrap_or(u64::MAX);
        let kept = self.files.partition_point(|placed| placed.file.offset < lowest);
        let added: HashSet<Digest> = files.iter().map(|file| file.path).collect();
        files.extend(self.files.drain(kept..).map(|placed| placed.file).filter(|file| !added.contains(&file.path)));
        // Of files with one offset the longest comes last, as it is the one that the next file follows.
        files.sort_by_key(|file| (file.offset, file.records.map(|records| (records.count, records.bare_deletes))));
        for holes in [&mut self.small_holes, &mut self.large_holes] {
            holes.truncate(holes.partition_point(|next| *next < kept));
        }
        files.into_iter().for_each(|file| self.push(file));
    }

    fn push(&mut self, file: SinkFile) {
        let previous = self.files.last().copied();
        let mut placed = PlacedFile {
            file,
            carried: 0,
            has_events: file.records.is_some_and(|records| records.earliest.is_some()),
            has_table_topic: file.records.is_some_and(|records| records.is_table_topic),
            has_exact_sequel: false,
        };
        if let Some(previous) = previous {
            placed.has_events |= previous.has_events;
            placed.has_table_topic |= previous.has_table_topic;
            placed.has_exact_sequel = previous.has_exact_sequel;
        }
        if let Some(previous) = previous
            && let Some(records) = previous.file.records
        {
            let distance = file.offset - previous.file.offset;
            let explained = previous.carried + records.count + records.bare_deletes;
            if distance > 2 * explained {
                self.large_holes.push(self.files.len());
            } else if distance > explained {
                self.small_holes.push(self.files.len());
            }
            let overlaps_previous = distance < previous.carried + records.count && distance != records.count;
            placed.carried = if overlaps_previous { explained - distance } else { 0 };
            placed.has_exact_sequel |= records.count > 1 && distance == records.count;
        }
        self.files.push(placed);
    }

    /// The times that the missing files may hold.
    fn missing_times(&self) -> Vec<TimeRange> {
        if !self.has_events_and_offsets() {
            return Vec::new();
        }
        let is_the_rule = |count: usize| count > 1 && 2 * count > self.files.len();
        let mut holes = if is_the_rule(self.small_holes.len()) {
            // Kafka's markers take offsets here.
            self.large_holes.clone()
        } else if is_the_rule(self.small_holes.len() + self.large_holes.len()) {
            // The numbers are something else, such as times or binlog positions.
            return Vec::new();
        } else {
            [&self.small_holes[..], &self.large_holes].concat()
        };
        holes.sort_unstable();
        let times = holes.into_iter().map(|next| {
            let (earlier, later) = self.files.split_at(next);
            let first = earlier.iter().rev().find_map(|placed| placed.file.records?.latest).unwrap_or(Instant::MIN);
            let last = later.iter().find_map(|placed| placed.file.records?.earliest).unwrap_or(Instant::MAX);
            TimeRange { first, last: last.max(first) }
        });
        times.collect()
    }

    /// Whether there are events, and the numbers in the names are Kafka's offsets. Another tool may just count its
    /// files, or name them by date.
    fn has_events_and_offsets(&self) -> bool {
        let (Some(first), Some(last)) = (self.files.first(), self.files.last()) else { return false };
        let counts_like_kafka = !first.file.has_dashes && (first.file.offset == 0 || last.has_exact_sequel);
        last.has_events && (last.has_table_topic || counts_like_kafka)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes files as (offset, records, deletes with no tombstone). A record's time is its offset.
    fn missing(files: &[(u64, u64, u64)]) -> Vec<(i64, i64)> {
        let file = |&(offset, count, bare_deletes): &(u64, u64, u64)| {
            let [earliest, latest] = [offset, offset + count - 1].map(|time| Some(Instant(time as i64)));
            let records = SinkRecords { count, bare_deletes, earliest, latest, is_table_topic: true };
            SinkFile { offset, path: Digest::of(offset), records: Some(records), has_dashes: false }
        };
        let mut at_once = Partition::default();
        at_once.add(files.iter().map(file).collect());
        // The order of arrival does not matter, and nor does a file that is read twice.
        let mut one_by_one = Partition::default();
        files.iter().rev().chain(files).for_each(|own| one_by_one.add(vec![file(own)]));
        assert_eq!(one_by_one.missing_times(), at_once.missing_times());
        at_once.missing_times().iter().map(|own| (own.first.0, own.last.0)).collect()
    }

    #[test]
    fn a_file_that_starts_beyond_the_last_one_shows_a_loss() {
        assert_eq!(missing(&[(0, 10, 0), (10, 10, 0), (30, 10, 0)]), [(19, 30)]);
    }

    #[test]
    fn left_out_tombstones_and_files_that_interleave_are_no_loss() {
        assert_eq!(missing(&[(0, 10, 3), (13, 10, 0), (23, 1, 0)]), []);
        assert_eq!(missing(&[(0, 5, 0), (1, 5, 0), (10, 5, 0)]), []);
    }

    #[test]
    fn numbers_that_never_follow_on_are_no_offsets() {
        assert_eq!(missing(&[(100, 10, 0), (900, 10, 0), (2000, 10, 0)]), []);
    }

    #[test]
    fn where_most_files_skip_offsets_only_a_large_hole_is_a_loss() {
        assert_eq!(missing(&[(0, 10, 0), (13, 10, 0), (28, 10, 0), (40, 10, 0), (70, 10, 0)]), [(49, 70)]);
    }
}
