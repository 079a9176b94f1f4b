//! Finds missing change files by the offsets in the names that sinks give them.
//!
//! A file starts at the offset at which the one before it ended. Not every offset is a record in a file, though: sinks
//! can leave out tombstones, and with exactly-once delivery Kafka's own markers take offsets too.

use std::collections::{BTreeMap, HashMap};

use snapflight_core::Instant;

use crate::log::{Commit, FileRecord, Log, SinkRecords, TimeRange};

/// The parts of `<topic>+<partition>+<offset>.<extension>`. Aiven's sink has `-` for `+`.
pub struct SinkName<'a> {
    pub topic: &'a str,
    partition: &'a str,
    offset: u64,
    /// Whether the parts are joined by `-`, as those of a date are too.
    has_dashes: bool,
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

#[derive(Clone, Copy)]
struct SinkFile {
    offset: u64,
    /// `None` if they were not counted, as in a file with a reject.
    records: Option<SinkRecords>,
    has_dashes: bool,
}

/// Adds to `commit` which files are missing, in each partition that it brings files of.
pub fn note_missing_files(log: &Log, commit: &mut Commit) {
    let mut partitions: HashMap<(&str, &str), BTreeMap<&str, SinkFile>> = HashMap::new();
    for name in commit.files.iter().filter_map(|file| SinkName::parse(&file.path)) {
        partitions.entry((name.topic, name.partition)).or_default();
    }
    if partitions.is_empty() {
        return;
    }
    for FileRecord { path, records, .. } in log.files.values().chain(&commit.files) {
        if let Some(SinkName { topic, partition, offset, has_dashes }) = SinkName::parse(path)
            && let Some(files) = partitions.get_mut(&(topic, partition))
        {
            files.insert(path, SinkFile { offset, records: *records, has_dashes });
        }
    }
    for ((topic, partition), files) in partitions {
        let origin = format!("{topic}+{partition}");
        let mut files: Vec<SinkFile> = files.into_values().collect();
        files.sort_by_key(|file| file.offset);
        let missing = missing_times(&files);
        if missing != log.state.arrival.missing_files.get(&origin).map_or(&[][..], Vec::as_slice) {
            commit.arrival.missing_files.insert(origin, missing);
        }
    }
}

/// Offsets that no file accounts for.
struct Hole {
    /// The index of the file after it.
    next: usize,
    /// Whether one of Kafka's markers after each record of the file before it would explain it.
    is_small: bool,
}

/// The times that the missing files of a partition may hold. `files` are in the order of their offsets.
fn missing_times(files: &[SinkFile]) -> Vec<TimeRange> {
    let has_events = files.iter().any(|file| file.records.is_some_and(|records| records.earliest.is_some()));
    if !has_events || !are_named_by_offset(files) {
        return Vec::new();
    }
    let mut holes = holes(files);
    let is_the_rule = |count: usize| count > 1 && 2 * count > files.len();
    let small_holes = holes.iter().filter(|hole| hole.is_small).count();
    if is_the_rule(small_holes) {
        // Kafka's markers take offsets here.
        holes.retain(|hole| !hole.is_small);
    } else if is_the_rule(holes.len()) {
        // The numbers are something else, such as times or binlog positions.
        return Vec::new();
    }
    let times = holes.iter().map(|hole| {
        let (earlier, later) = files.split_at(hole.next);
        let first = earlier.iter().rev().find_map(|file| file.records?.latest).unwrap_or(Instant::MIN);
        let last = later.iter().find_map(|file| file.records?.earliest).unwrap_or(Instant::MAX);
        TimeRange { first, last: last.max(first) }
    });
    times.collect()
}

/// Whether the numbers in the names are Kafka's offsets. Another tool may just count its files, or name them by date.
fn are_named_by_offset(files: &[SinkFile]) -> bool {
    if files.iter().any(|file| file.records.is_some_and(|records| records.is_table_topic)) {
        return true;
    }
    let continues_exactly = |pair: &[SinkFile]| {
        pair[0].records.is_some_and(|records| records.count > 1 && pair[1].offset - pair[0].offset == records.count)
    };
    !files[0].has_dashes && (files[0].offset == 0 || files.windows(2).any(continues_exactly))
}

fn holes(files: &[SinkFile]) -> Vec<Hole> {
    let mut holes = Vec::new();
    // A sink that sorts records into folders has several files open at once, whose records then add up.
    let mut carried = 0;
    for (index, pair) in files.windows(2).enumerate() {
        let Some(records) = pair[0].records else {
            carried = 0;
            continue;
        };
        let distance = pair[1].offset - pair[0].offset;
        let explained = carried + records.count + records.bare_deletes;
        if distance > explained {
            holes.push(Hole { next: index + 1, is_small: distance <= 2 * explained });
        }
        let overlaps_next = distance < carried + records.count && distance != records.count;
        carried = if overlaps_next { explained - distance } else { 0 };
    }
    holes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes files as (offset, records, deletes with no tombstone). A record's time is its offset.
    fn missing(files: &[(u64, u64, u64)]) -> Vec<(i64, i64)> {
        let file = |&(offset, count, bare_deletes): &(u64, u64, u64)| {
            let [earliest, latest] = [offset, offset + count - 1].map(|time| Some(Instant(time as i64)));
            let records = SinkRecords { count, bare_deletes, earliest, latest, is_table_topic: true };
            SinkFile { offset, records: Some(records), has_dashes: false }
        };
        missing_times(&Vec::from_iter(files.iter().map(file))).iter().map(|own| (own.first.0, own.last.0)).collect()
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
