//! Lists a folder of change files for a poll, in a number of requests that does not depend on the history.
//!
//! A *sweep* lists every file. The polls until the next sweep list only the `key_ranges` in which new files are
//! expected, so a file that comes late to an old place waits for a sweep.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::quality::FixedState;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use snapflight_core::Result;

use super::change_files::holds_events;
use super::key_ranges::{KeyRange, KnownFile, MARGIN, PollRanges, poll_ranges};
use crate::log::State;
use crate::runtime::Context;
use crate::storage::{Folder, file_version};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const CONCURRENT_LISTINGS: usize = 16;
/// Every poll looks at this many of the files that have rejects, in case they are repaired.
const WATCHED_REJECTS: usize = 16;

/// Says of each poll of one folder of change files how much it lists.
#[derive(Default)]
pub struct ChangeSweeps {
    /// The last sweep, once all of its files are in the log. Without one, every poll is a sweep.
    last_sweep: Mutex<Option<Arc<Sweep>>>,
}

/// The files that a poll has found.
pub struct ChangeListing {
    pub files: Vec<ObjectMeta>,
    /// If the poll was a sweep, this is for [`ChangeSweeps::note_read`].
    pub sweep: Option<Sweep>,
}

impl ChangeSweeps {
    pub async fn list(&self, context: &Context, changes: &Folder, state: &State) -> Result<ChangeListing> {
        // Listing a local folder costs no requests.
        if !changes.can_list_from_a_key() {
            return Ok(ChangeListing { files: changes.list("").await?, sweep: None });
        }
        let last_sweep = self.last_sweep.lock().clone().filter(|sweep| sweep.began.elapsed() < SWEEP_INTERVAL);
        // After a failure it is a sweep that says what is wrong. That can also get past keys which are no valid paths.
        if let Some(sweep) = last_sweep
            && let Ok(Some(files)) = sweep.poll(changes, |after, keys| changes.list_pages(after, keys)).await
        {
            return Ok(ChangeListing { files, sweep: None });
        }
        self.forget();
        let began = Instant::now();
        let files = changes.list("").await?;
        let rejected = state.rejects.iter().rev().filter(|reject| !reject.stored);
        let watched = rejected.take(WATCHED_REJECTS).map(|reject| reject.file.clone()).collect();
        let changes = changes.clone();
        let plan = move || Ok(ChangeListing { sweep: Some(Sweep::new(began, &changes, &files, &watched)), files });
        context.compute(plan).await
    }

    /// Lets polls jump over the files of `sweep`. The log must have all of them, or a poll would move the watermark
    /// past events that were there and have not been read.
    pub fn note_read(&self, sweep: Sweep) {
        *self.last_sweep.lock() = Some(Arc::new(sweep));
    }

    /// Makes the next poll a sweep.
    pub fn forget(&self) {
        *self.last_sweep.lock() = None;
    }
}

/// What a listing of every file has shown.
pub struct Sweep {
    began: Instant,
    to_poll: PollRanges,
    /// A hash of each file's path and version, in order.
    fingerprints: Vec<u64>,
}

fn fingerprint(file: &ObjectMeta) -> u64 {
    FixedState::default().hash_one((&file.location, file_version(file)))
}

type Pages<'a> = BoxStream<'a, Result<Vec<ObjectMeta>>>;

impl Sweep {
    fn new(began: Instant, changes: &Folder, files: &[ObjectMeta], watched: &HashSet<String>) -> Self {
        let known = files
            .iter()
            .map(|file| KnownFile { path: changes.relative(&file.location), written: file.last_modified.into() });
        let mut known: Vec<KnownFile<'_>> = known.filter(|file| holds_events(file.path)).collect();
        known.sort_unstable_by_key(|file| file.path);
        let mut fingerprints: Vec<u64> = files.iter().map(fingerprint).collect();
        fingerprints.sort_unstable();
        Self { began, to_poll: poll_ranges(&known, watched), fingerprints }
    }

    fn has_seen(&self, file: &ObjectMeta) -> bool {
        self.fingerprints.binary_search(&fingerprint(file)).is_ok()
    }

    /// Lists the ranges. `list_pages` takes the path after which to begin, and how many keys its first page should have.
    ///
    /// Returns `None` if it takes a sweep to be sure that all files have been found which are as new as some that were.
    async fn poll<'a>(
        &'a self,
        changes: &'a Folder,
        list_pages: impl Fn(Option<&'a str>, usize) -> Pages<'a>,
    ) -> Result<Option<Vec<ObjectMeta>>> {
        let listings: Vec<_> = (self.to_poll.ranges.iter())
            .map(|range| {
                self.list_range(changes, range, list_pages(range.after.as_deref(), range.files + 2 * MARGIN)).boxed()
            })
            .collect();
        let mut files = stream::iter(listings).buffered(CONCURRENT_LISTINGS).boxed().try_concat().await?;
        files.sort_by(|left, right| left.location.cmp(&right.location));
        files.dedup_by(|next, kept| next.location == kept.location);
        let is_new = |file: &ObjectMeta| !self.has_seen(file) && holds_events(changes.relative(&file.location));
        let needs_sweep = self.to_poll.rests_on_guess && files.iter().any(is_new);
        Ok((!needs_sweep).then_some(files))
    }

    /// Goes on beyond the range for as long as new files turn up, since numbers that are not padded lie among older ones.
    async fn list_range(&self, changes: &Folder, range: &KeyRange, mut pages: Pages<'_>) -> Result<Vec<ObjectMeta>> {
        let is_beyond =
            |file: &ObjectMeta| range.until.as_deref().is_some_and(|until| changes.relative(&file.location) > until);
        let mut files = Vec::new();
        while let Some(page) = pages.try_next().await? {
            files.extend(page);
            if files.iter().rev().take_while(|file| is_beyond(file) && self.has_seen(file)).nth(MARGIN).is_some() {
                break;
            }
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use object_store::memory::InMemory;

    use super::*;

    const TOPICS: [&str; 3] = ["main", "main.shop.items", "main.shop.orders"];
    const RECORDS_PER_FILE: u64 = 7;

    /// Gives the key of a file from its topic, its partition and its number among the partition's files.
    type Naming = fn(&str, u64, u64) -> String;

    /// Ten files an hour, in a calendar whose months have 28 days.
    fn calendar(file: u64) -> [u64; 4] {
        let hours = 8000 + file / 10;
        [2024 + hours / (24 * 28 * 12), 1 + hours / (24 * 28) % 12, 1 + hours / 24 % 28, hours % 24]
    }

    fn confluent(topic: &str, partition: u64, file: u64) -> String {
        format!("{topic}+{partition}+{:010}.json.gz", file * RECORDS_PER_FILE)
    }

    fn aiven(topic: &str, partition: u64, file: u64) -> String {
        format!("{topic}-{partition}-{}", file * RECORDS_PER_FILE)
    }

    fn scrambled(topic: &str, partition: u64, file: u64) -> String {
        format!("{:016x}", FixedState::default().hash_one((topic, partition, file)))
    }

    const SINKS: [Naming; 7] = [
        |topic, partition, file| format!("topics/{topic}/partition={partition}/{}", confluent(topic, partition, file)),
        |topic, partition, file| {
            let [year, month, day, _] = calendar(file);
            format!("topics/{topic}/year={year}/month={month:02}/day={day:02}/{}", confluent(topic, partition, file))
        },
        |topic, partition, file| {
            let [year, month, day, hour] = calendar(file);
            format!("{topic}/{year}-{month:02}-{day:02}/{hour:02}/{}", confluent(topic, partition, file))
        },
        confluent,
        aiven,
        |topic, partition, file| {
            let [year, month, day, _] = calendar(file);
            format!("dt={year}{month:02}{day:02}/{topic}/{}", aiven(topic, partition, file))
        },
        |topic, partition, file| {
            let [year, month, day, hour] = calendar(file);
            format!("{year}/{month:02}/{day:02}/{hour:02}/data_{}_0_0_0.json.gz", scrambled(topic, partition, file))
        },
    ];

    struct Bucket {
        folder: Folder,
        files: BTreeMap<String, ObjectMeta>,
    }

    struct Poll {
        requests: usize,
        /// `None` if the poll asks for a sweep.
        paths: Option<HashSet<String>>,
    }

    impl Bucket {
        fn with_history(naming: Naming, files: u64) -> Self {
            let mut bucket =
                Self { folder: Folder::of_store(Arc::new(InMemory::new()), "s3://lake"), files: BTreeMap::new() };
            bucket.write(naming, 0..files);
            bucket
        }

        /// Writes the files of these numbers in two partitions of each topic, and returns their paths.
        fn write(&mut self, naming: Naming, files: std::ops::Range<u64>) -> Vec<String> {
            let in_partitions =
                |file| TOPICS.into_iter().flat_map(move |topic| [0, 1].map(|partition| naming(topic, partition, file)));
            files.flat_map(in_partitions).map(|path| self.put(path)).collect()
        }

        fn put(&mut self, path: String) -> String {
            let location = self.folder.path(&path).unwrap();
            let last_modified = (std::time::UNIX_EPOCH + Duration::from_secs(self.files.len() as u64)).into();
            self.files.insert(
                path.clone(),
                ObjectMeta { location, last_modified, size: 1, e_tag: Some("1".into()), version: None },
            );
            path
        }

        fn sweep(&self, watched: &[String]) -> Sweep {
            let files: Vec<ObjectMeta> = self.files.values().cloned().collect();
            Sweep::new(Instant::now(), &self.folder, &files, &watched.iter().cloned().collect())
        }

        async fn poll(&self, sweep: &Sweep) -> Poll {
            let requests = AtomicUsize::new(0);
            let list_pages = |after: Option<&str>, first_page: usize| {
                let later = self.files.iter().filter(|(path, _)| Some(path.as_str()) > after);
                let files: Vec<&ObjectMeta> = later.map(|(_, file)| file).collect();
                let (first, rest) = files.split_at(first_page.min(1000).min(files.len()));
                let pages: Vec<Vec<&ObjectMeta>> =
                    [first].into_iter().chain(rest.chunks(1000)).map(<[_]>::to_vec).collect();
                let request = |page: Vec<&ObjectMeta>| {
                    requests.fetch_add(1, Ordering::Relaxed);
                    Ok(page.into_iter().cloned().collect())
                };
                stream::iter(pages).map(request).boxed()
            };
            let files = sweep.poll(&self.folder, list_pages).await.unwrap();
            let paths = files.map(|files| files.iter().map(|file| file.location.to_string()).collect());
            Poll { requests: requests.into_inner(), paths }
        }
    }

    #[tokio::test]
    async fn an_idle_poll_makes_no_more_requests_with_a_longer_history() {
        for naming in SINKS {
            for files in [2_500, 9_000] {
                let bucket = Bucket::with_history(naming, files);
                let Poll { requests, .. } = bucket.poll(&bucket.sweep(&[])).await;
                // Six partitions end at one place each, or at two if their offsets are not padded.
                assert!(requests <= 13, "{requests} requests for {files} files such as {}", naming("t", 0, 0));
            }
        }
    }

    #[tokio::test]
    async fn polls_find_every_file_that_a_sink_writes_next() {
        for naming in SINKS {
            // The offsets gain a digit after file 1,428, and a year ends before that.
            let mut bucket = Bucket::with_history(naming, 1_400);
            let sweep = bucket.sweep(&[]);
            for files in [1_400..1_401, 1_401..1_450, 1_450..2_600] {
                let mut written = bucket.write(naming, files.clone());
                for new_topic in ["a", "main.shop.lines", "z"] {
                    written.push(bucket.put(naming(new_topic, 0, files.start)));
                }
                written.push(bucket.put(naming("main.shop.items", 2, files.start)));
                let found = bucket.poll(&sweep).await.paths.unwrap();
                assert_eq!(written.iter().find(|path| !found.contains(*path)), None);
            }
        }
    }

    #[tokio::test]
    async fn a_partition_that_was_quiet_for_long_is_found_when_it_writes_again() {
        for naming in SINKS {
            let mut bucket = Bucket::with_history(naming, 3_000);
            bucket.put(naming("main.shop.items", 2, 5));
            bucket.put(naming("main.shop.plans", 0, 5));
            let sweep = bucket.sweep(&[]);
            let written =
                [naming("main.shop.items", 2, 2_999), naming("main.shop.plans", 0, 2_999)].map(|path| bucket.put(path));
            let found = bucket.poll(&sweep).await.paths.unwrap();
            assert_eq!(written.iter().find(|path| !found.contains(*path)), None);
        }
    }

    #[tokio::test]
    async fn a_writer_may_lag_by_many_folders_that_are_named_by_the_minute() {
        let by_minute: Naming = |topic, partition, file| {
            format!("2025/10/28/{:02}/{:02}/{}.json", file / 60, file % 60, scrambled(topic, partition, file))
        };
        let mut bucket = Bucket::with_history(by_minute, 1_400);
        let sweep = bucket.sweep(&[]);
        let lagging = bucket.put(by_minute("main.shop.plans", 0, 1_350));
        let found = bucket.poll(&sweep).await.paths.unwrap();
        assert!(found.contains(&lagging) && found.len() < 2_000);
    }

    #[tokio::test]
    async fn an_old_file_is_polled_only_if_it_is_watched() {
        let bucket = Bucket::with_history(confluent, 5_000);
        let old = confluent("main.shop.items", 0, 2_500);
        assert!(!bucket.poll(&bucket.sweep(&[])).await.paths.unwrap().contains(&old));
        assert!(bucket.poll(&bucket.sweep(std::slice::from_ref(&old))).await.paths.unwrap().contains(&old));
    }

    #[tokio::test]
    async fn files_that_are_only_counted_are_polled_cheaply_and_swept_before_any_is_read() {
        let counted: Naming = |topic, partition, file| format!("{topic}/{partition}/dump{file}.json");
        let mut bucket = Bucket::with_history(counted, 5_000);
        let sweep = bucket.sweep(&[]);
        let idle = bucket.poll(&sweep).await;
        assert!(idle.requests <= 13 && idle.paths.is_some());
        bucket.put(counted("main", 0, 5_000));
        assert!(bucket.poll(&sweep).await.paths.is_none());
    }

    #[tokio::test]
    async fn names_in_no_order_are_listed_whole() {
        let bucket = Bucket::with_history(|topic, partition, file| scrambled(topic, partition, file) + ".json", 1_000);
        assert_eq!(bucket.poll(&bucket.sweep(&[])).await.paths.unwrap().len(), bucket.files.len());
    }
}
