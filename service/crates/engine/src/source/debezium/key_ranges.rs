//! Tells, from the names of the change files that a bucket has, between which keys a sink will write its next ones.
//!
//! S3 lists keys in the order of their bytes, from any key on. A poll can therefore jump over each long stretch of files
//! that follow one another, as long as it looks at the places where such a sequence goes on:
//!
//! - Numbered files go on after the highest number. If numbers are not padded, they may also go on ahead of the lowest.
//! - Folders that are named after dates go on in and after the newest ones.
//!
//! Names of any other kind say nothing, and are never jumped over.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::LazyLock;
use std::time::SystemTime;

use regex::Regex;

use super::sink_files::SinkName;

/// A stretch with fewer keys than a page of a listing is not worth a request of its own.
const SHORTEST_JUMP: usize = 1000;
/// A poll lists this many known files on either side of each place at which new ones are expected.
pub const MARGIN: usize = 100;
/// A partition that lags may write to this many dated folders after its last one.
const FOLDERS_AHEAD: usize = 3;
/// A run of this many digits is taken for a time, which orders files whatever follows it in their names.
const DIGITS_OF_A_TIME: usize = 8;
const DIGITS_UP_TO_THE_HOUR: usize = "YYYYMMDDhh".len();

/// A year and a month, with the day, hour and minute where they follow. All have their full width, so dates sort in order.
static DATE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let separator = "(?:[-/_T ]|/(?i:month|day|hour|minute|mm|dd|hh)=)?";
    let date = format!("(?:19|20)[0-9]{{2}}{separator}(?:0[1-9]|1[0-2])(?:{separator}[0-9]{{2}}){{0,3}}");
    Regex::new(&format!("(?:^|[^0-9])({date})(?:[^0-9]|$)")).ok()
});

fn find_date(text: &str) -> Option<Range<usize>> {
    Some(DATE.as_ref()?.captures(text)?.get(1)?.range())
}

/// A file that a listing of the whole folder has found.
pub struct KnownFile<'a> {
    /// The path within the folder of changes.
    pub path: &'a str,
    pub written: SystemTime,
}

/// Consecutive keys that a poll lists.
#[derive(Debug, PartialEq, Eq)]
pub struct KeyRange {
    /// The key after which the range begins, or `None` at the start of the folder.
    pub after: Option<String>,
    /// The key with which the range ends, or `None` at the end of the folder.
    pub until: Option<String>,
    /// How many files the range had.
    pub files: usize,
}

/// What a poll lists.
pub struct PollRanges {
    pub ranges: Vec<KeyRange>,
    /// Whether any files that are jumped over have neither a Kafka offset in their names nor a dated folder. That
    /// their numbers rise with time is only a guess.
    pub rests_on_guess: bool,
}

/// `files` are in the order of their keys. The paths in `watched` are listed wherever they lie.
pub fn poll_ranges(files: &[KnownFile<'_>], watched: &HashSet<String>) -> PollRanges {
    let layout = Layout::of(files);
    let mut ranges = Vec::new();
    let mut rests_on_guess = false;
    let mut listed_from: usize = 0;
    let mut stretch_start = 0;
    let after = |start: usize| Some(files[start.checked_sub(1)?].path.to_owned());
    for (index, file) in files.iter().enumerate() {
        if layout.is_followed_at_once(index) && !watched.contains(file.path) {
            continue;
        }
        let stretch = stretch_start..=index;
        if index - stretch_start >= SHORTEST_JUMP {
            let until = Some(files[stretch_start].path.to_owned());
            ranges.push(KeyRange { after: after(listed_from), until, files: stretch_start + 1 - listed_from });
            listed_from = index - MARGIN;
            rests_on_guess |= layout.names[stretch].iter().any(|name| layout.is_guess(name));
        }
        stretch_start = index + 1;
    }
    ranges.push(KeyRange { after: after(listed_from), until: None, files: files.len() - listed_from });
    PollRanges { ranges, rests_on_guess }
}

/// A folder's path, divided around the date in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct DatedFolder<'a> {
    above: &'a str,
    date: &'a str,
    below: &'a str,
}

impl<'a> DatedFolder<'a> {
    fn parse(folder: &'a str) -> Option<Self> {
        let date = find_date(folder)?;
        Some(Self { above: &folder[..date.start], below: &folder[date.end..], date: &folder[date] })
    }
}

/// What the names of files have in common that are numbered one after the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Series<'a> {
    Partition {
        topic: &'a str,
        partition: &'a str,
        has_dashes: bool,
    },
    /// The names have this text, and then a count or a time.
    Counted {
        stem: &'a str,
    },
}

/// What a file's path says.
struct Name<'a> {
    folder: &'a str,
    dated: Option<DatedFolder<'a>>,
    /// `None` if the order of the files in the folder is not known.
    series: Option<Series<'a>>,
    /// The file's offset or count.
    number: u64,
}

impl<'a> Name<'a> {
    fn parse(path: &'a str, previous: Option<&Self>) -> Self {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let dated = match previous {
            Some(previous) if previous.folder == folder => previous.dated,
            _ => DatedFolder::parse(folder),
        };
        if let Some(SinkName { topic, partition, offset, has_dashes }) = SinkName::parse(name) {
            return Self {
                folder,
                dated,
                series: Some(Series::Partition { topic, partition, has_dashes }),
                number: offset,
            };
        }
        // A dated folder that is still written to is listed whole, which needs no guess.
        let Some(count) = find_count(name).filter(|_| dated.is_none()) else {
            return Self { folder, dated, series: None, number: 0 };
        };
        let digits: String = name[count.clone()].chars().filter(char::is_ascii_digit).collect();
        let series = Some(Series::Counted { stem: &name[..count.start] });
        Self { folder, dated, series, number: digits.parse().unwrap_or(u64::MAX) }
    }

    fn date_and_number(&self) -> impl Ord {
        (self.dated.map(|folder| folder.date), self.number)
    }
}

/// Finds the time in a file's name, or else its last number.
fn find_count(name: &str) -> Option<Range<usize>> {
    let mut numbers = Vec::new();
    let mut start = 0;
    for run in name.as_bytes().chunk_by(|left, right| left.is_ascii_digit() == right.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            numbers.push(start..start + run.len());
        }
        start += run.len();
    }
    let time = find_date(name).or_else(|| numbers.iter().find(|number| number.len() >= DIGITS_OF_A_TIME).cloned());
    time.or(numbers.pop())
}

/// The files that one writer adds to, across dated folders.
#[derive(PartialEq, Eq, Hash)]
struct Sequence<'a> {
    /// The folder, or the parts around its date.
    above: &'a str,
    below: &'a str,
    series: Option<Series<'a>>,
}

/// The indexes of the files after which a sequence may go on. They are one file unless something was out of order.
struct SequenceEnds {
    last_by_date: usize,
    highest: usize,
    last_written: usize,
}

/// The names of a folder's files, and where new ones are expected among them.
struct Layout<'a> {
    names: Vec<Name<'a>>,
    /// The indexes of the files after which a sequence may go on.
    ends: HashSet<usize>,
    /// The dated folders that may still be written to.
    open_folders: HashSet<DatedFolder<'a>>,
    /// Whether names such as `<topic>-<partition>-<offset>` have Debezium's topics, and so are a sink's.
    are_dashed_names_a_sinks: bool,
}

impl<'a> Layout<'a> {
    fn of(files: &[KnownFile<'a>]) -> Self {
        let mut names: Vec<Name<'a>> = Vec::with_capacity(files.len());
        for file in files {
            names.push(Name::parse(file.path, names.last()));
        }
        let ends = sequence_ends(files, &names);
        let is_dashed_table_topic = |name: &Name<'_>| matches!(name.series, Some(Series::Partition { topic, has_dashes: true, .. }) if topic.contains('.'));
        let are_dashed_names_a_sinks = names.iter().any(is_dashed_table_topic);
        Self { open_folders: open_folders(&names, &ends), names, ends, are_dashed_names_a_sinks }
    }

    /// Whether no new file is expected between the file at `index` and the next one.
    fn is_followed_at_once(&self, index: usize) -> bool {
        let (name, Some(next)) = (&self.names[index], self.names.get(index + 1)) else { return false };
        let settled = |name: &Name<'a>| name.dated.filter(|folder| !self.open_folders.contains(folder));
        if let (Some(folder), Some(next_folder)) = (settled(name), settled(next)) {
            return folder.above == next_folder.above;
        }
        name.series.is_some() && name.series == next.series && name.folder == next.folder && !self.ends.contains(&index)
    }

    fn is_guess(&self, name: &Name<'_>) -> bool {
        match name.series {
            Some(Series::Partition { has_dashes, .. }) => has_dashes && !self.are_dashed_names_a_sinks,
            Some(Series::Counted { .. }) => true,
            None => false,
        }
    }
}

fn sequence_ends(files: &[KnownFile<'_>], names: &[Name<'_>]) -> HashSet<usize> {
    let mut by_sequence: HashMap<Sequence<'_>, SequenceEnds> = HashMap::new();
    for (index, name) in names.iter().enumerate() {
        let (above, below) = name.dated.map_or((name.folder, ""), |folder| (folder.above, folder.below));
        let ends = by_sequence.entry(Sequence { above, below, series: name.series });
        let ends = ends.or_insert(SequenceEnds { last_by_date: index, highest: index, last_written: index });
        if name.date_and_number() >= names[ends.last_by_date].date_and_number() {
            ends.last_by_date = index;
        }
        if name.number >= names[ends.highest].number {
            ends.highest = index;
        }
        if files[index].written >= files[ends.last_written].written {
            ends.last_written = index;
        }
    }
    by_sequence.into_values().flat_map(|ends| [ends.last_by_date, ends.highest, ends.last_written]).collect()
}

/// The folders around the one in which any sequence ends, and those of the two newest dates.
fn open_folders<'a>(names: &[Name<'a>], ends: &HashSet<usize>) -> HashSet<DatedFolder<'a>> {
    let folders: HashSet<DatedFolder<'a>> = names.iter().filter_map(|name| name.dated).collect();
    let mut dates_below: HashMap<&str, BTreeSet<&str>> = HashMap::new();
    for folder in &folders {
        dates_below.entry(folder.above).or_default().insert(folder.date);
    }
    let first_new_dates: HashMap<&str, &str> =
        dates_below.iter().map(|(above, dates)| (*above, first_new_date(dates))).collect();
    let is_among_newest = |folder: &DatedFolder<'_>| folder.date >= first_new_dates[folder.above];
    let mut open: HashSet<DatedFolder<'a>> = folders.iter().copied().filter(is_among_newest).collect();
    for end in ends.iter().filter_map(|index| names[*index].dated) {
        let dates = &dates_below[end.above];
        let around =
            dates.range(..end.date).next_back().into_iter().chain(dates.range(end.date..).take(1 + FOLDERS_AHEAD));
        open.extend(around.map(|date| DatedFolder { date, ..end }));
    }
    open
}

/// The second newest date. Where dates have minutes, it is the first one of the second newest hour.
fn first_new_date<'a>(dates: &BTreeSet<&'a str>) -> &'a str {
    let hour = |date: &str| String::from_iter(date.chars().filter(char::is_ascii_digit).take(DIGITS_UP_TO_THE_HOUR));
    let mut hours = HashSet::new();
    let new_dates = dates.iter().rev().take_while(|date| {
        hours.insert(hour(date));
        hours.len() <= 2
    });
    new_dates.last().copied().unwrap_or_default()
}
