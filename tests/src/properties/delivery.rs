//! Hands a database to a server as badly as a real pipeline might: late, twice and out of order.

use std::collections::VecDeque;
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use flate2::write::GzEncoder;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use tempfile::TempDir;

use crate::harness::{Options, Server};
use crate::inputs::{aurora, debezium};
use crate::model::Database;

/// No cache, one that keeps evicting, and one that holds everything.
const CACHE_BYTES: [u64; 3] = [0, 60 << 10, 64 << 20];
/// So little that a change index is built in passes on disk, and enough to build it in memory.
const INDEX_BYTES: [u64; 2] = [8 << 10, 32 << 20];
/// Pushes are this small so that they leave segments for compaction to join.
const EVENTS_PER_PUSH: usize = 4;

/// What arrives at once.
enum Parcel {
    /// The events of the entries with these indexes.
    Entries(Range<usize>),
    /// The export with this index.
    Export(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    /// The binlog's order, except that some parcels of row changes are late.
    Binlog,
    Shuffled,
}

/// A server, its inputs, and what has yet to arrive.
pub struct Pipeline<'a> {
    database: &'a Database,
    folder: TempDir,
    server: Server,
    order: Order,
    waiting: VecDeque<Parcel>,
    /// For each entry, whether its events have been handed over.
    is_delivered: Vec<bool>,
}

impl<'a> Pipeline<'a> {
    pub async fn new(database: &'a Database, random: &mut StdRng) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for input in ["exports", "changes"] {
            fs::create_dir(folder.path().join(input)).unwrap();
        }
        let order = if random.random_bool(0.6) { Order::Binlog } else { Order::Shuffled };
        let waiting = plan_parcels(database, order, random).into();
        let server = open_server(database, folder.path(), random).await;
        Self { database, folder, server, order, waiting, is_delivered: vec![false; database.entries.len()] }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Whether every statement arrives after all statements before it.
    pub fn keeps_statements_in_order(&self) -> bool {
        self.order == Order::Binlog
    }

    /// How many entries have been handed over, unless one is missing among them. With no END markers, nothing shows that.
    pub fn delivered_prefix(&self) -> Option<usize> {
        let length = self.is_delivered.iter().take_while(|is_delivered| **is_delivered).count();
        let has_hole = self.is_delivered[length..].contains(&true);
        if has_hole { None } else { Some(length) }
    }

    /// The index of the first entry that changes no single row and has not been handed over, or else the end.
    pub fn next_statement(&self) -> usize {
        let entries = &self.database.entries;
        let is_awaited = |index: &usize| !self.is_delivered[*index] && !entries[*index].change.is_row_change();
        (0..entries.len()).find(is_awaited).unwrap_or(entries.len())
    }

    /// Shows that the last entry's transaction is whole.
    pub async fn deliver_later_event(&self) {
        let time = self.database.last().effective_time.plus(1);
        self.server.push(&[debezium::event_of_another_table(self.database.entries.len(), time)]).await.unwrap();
    }

    /// Opens a new server on the same state, with other memory settings.
    pub async fn restart(&mut self, random: &mut StdRng) {
        self.server = open_server(self.database, self.folder.path(), random).await;
    }

    /// Opens a new server whose cache holds everything. With little memory for indexes, a run is sorted on disk and has
    /// many row groups.
    pub async fn restart_with_ample_cache(&mut self, random: &mut StdRng) {
        let index_bytes = [48 << 10, 32 << 20].choose(random).copied();
        self.server =
            Server::open(Options { index_bytes, ..options(self.database, self.folder.path()) }).await.unwrap();
    }

    /// A round that follows reads is short, and may compare only one export.
    pub async fn verify(&self) {
        for _ in &self.database.exports {
            self.server.verify().await.unwrap();
        }
    }

    /// Makes the server read all files that have arrived, and do its maintenance.
    pub async fn catch_up(&self) {
        self.server.sync().await.unwrap();
        self.server.maintain().await.unwrap();
    }

    /// Hands over one parcel, and says whether there was one.
    pub async fn deliver_next(&mut self, random: &mut StdRng) -> bool {
        match self.waiting.pop_front() {
            None => return false,
            Some(Parcel::Entries(indexes)) => self.deliver_entries(indexes, random).await,
            Some(Parcel::Export(index)) => {
                let export = &self.database.exports[index];
                aurora::write_export(&self.folder.path().join("exports"), self.database, export, random);
            }
        }
        true
    }

    async fn deliver_entries(&mut self, indexes: Range<usize>, random: &mut StdRng) {
        self.is_delivered[indexes.clone()].fill(true);
        let mut events: Vec<String> =
            indexes.flat_map(|index| debezium::events(index, &self.database.entries[index])).collect();
        if random.random_bool(0.3) {
            events.shuffle(random);
        }
        if random.random_bool(0.3) {
            for events in events.chunks(EVENTS_PER_PUSH) {
                self.server.push(events).await.unwrap();
            }
            return;
        }
        let path = self.folder.path().join(format!("changes/{}.json", self.waiting.len()));
        let text = events.join("\n") + "\n";
        if random.random_bool(0.5) {
            fs::write(path, text).unwrap();
        } else {
            fs::write(path.with_extension("json.gz"), gzipped(&text)).unwrap();
        }
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let arrived = self.is_delivered.iter().filter(|is_delivered| **is_delivered).count();
            eprintln!("{}\n{arrived} of {} entries had arrived.", self.database.outline(), self.is_delivered.len());
        }
    }
}

fn options(database: &Database, folder: &Path) -> Options {
    let has_exports = !database.exports.is_empty();
    Options {
        state: folder.join("state"),
        exports: has_exports.then(|| folder.join("exports")),
        changes: Some(folder.join("changes")),
        ..Options::default()
    }
}

async fn open_server(database: &Database, folder: &Path, random: &mut StdRng) -> Server {
    let cache_bytes = CACHE_BYTES.choose(random).copied();
    let index_bytes = INDEX_BYTES.choose(random).copied();
    Server::open(Options { cache_bytes, index_bytes, ..options(database, folder) }).await.unwrap()
}

fn plan_parcels(database: &Database, order: Order, random: &mut StdRng) -> Vec<Parcel> {
    let mut parcels = Vec::new();
    let mut late = Vec::new();
    for indexes in overlapping_ranges(database.entries.len(), random) {
        let has_only_rows = database.entries[indexes.clone()].iter().all(|entry| entry.change.is_row_change());
        if has_only_rows && random.random_bool(0.2) {
            late.push(Parcel::Entries(indexes));
            continue;
        }
        parcels.push(Parcel::Entries(indexes));
        if random.random_bool(0.5) {
            parcels.append(&mut late);
        }
    }
    parcels.append(&mut late);
    // An export comes at any time up to some parcels after its day, and so may be ahead of the changes.
    for index in 0..database.exports.len() {
        let latest = parcels.len() * (index + 1) / database.exports.len();
        parcels.insert(random.random_range(0..=latest), Parcel::Export(index));
    }
    if order == Order::Shuffled {
        parcels.shuffle(random);
    }
    parcels
}

/// Ranges of any length that cover `0..count` in order. Some start with what an earlier one had.
fn overlapping_ranges(count: usize, random: &mut StdRng) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut next = 0_usize;
    while next < count {
        let repeated = if random.random_bool(0.3) { random.random_range(1..30) } else { 0 };
        let end = count.min(next + random.random_range(1..40));
        ranges.push(next.saturating_sub(repeated)..end);
        next = end;
    }
    ranges
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
