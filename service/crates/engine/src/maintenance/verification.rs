//! Verifies stored bases in the background. The outcomes go into the log, where a difference flags the range before it.
//!
//! It compares the bases that reads rest on, and the newest ones of small tables, newest first. Readers come first: a
//! large table waits for a pause in the reads, and each comparison keeps to the memory budget as any read does.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{self, Duration};

use snapflight_core::position::Sequence;
use snapflight_core::{Instant, Result, TableName};

use crate::catalog::{BASES_PER_BLOCK, Catalog, SHORTEST_RUN, SourceLog, Table};
use crate::log::{Commit, TableLog, Verification};
use crate::read::{Session, SessionOpener, verify_base};
use crate::request::{Headers, SessionOptions};
use crate::source::BaseRead;

/// A comparison is small if neither base has more bytes in storage, and no more events lie between them.
const SMALL_BASE_BYTES: u64 = 1 << 20;
const SMALL_RANGE_EVENTS: u64 = 50_000;
/// This many of a small table's newest bases are compared even if nobody reads it.
const UNREAD_BASES: usize = 3;
/// Where one base in this many has been read, those between are compared too, so that they make a run.
const BASES_PER_READ_OF_A_RUN: usize = 4;
/// No comparison begins once a round has taken this long, while there are no reads and while there are.
const QUIET_ROUND: Duration = Duration::from_secs(5);
const BUSY_ROUND: Duration = Duration::from_millis(50);
/// A large comparison waits for a pause in the reads that is this long.
const PAUSE_FOR_LARGE: Duration = Duration::from_secs(3);
/// With no such pause, one large comparison runs after a wait of this many times the last one's length, or a minute.
const WAITS_PER_LARGE: u32 = 20;
const LEAST_WAIT_FOR_LARGE: Duration = Duration::from_secs(60);
/// A base that differed or could not be compared is tried again this often, as the cause may lie in another table.
const RETRY_INTERVAL: Duration = Duration::from_secs(3600);

/// Holds what is left to verify of each source, by its name.
#[derive(Default)]
pub(crate) struct Verifier {
    queues: tokio::sync::Mutex<HashMap<String, Queue>>,
}

impl Verifier {
    /// Does one round of work on a source. What is left over waits for the next round.
    pub async fn run(&self, sessions: &SessionOpener, source_log: &SourceLog) -> Result<()> {
        let mut queues = self.queues.lock().await;
        let queue = queues.entry(source_log.source().settings.name.clone()).or_insert_with(Queue::new);
        if !queue.take_news(&source_log.catalog()) {
            return Ok(());
        }
        let headers = Headers { is_background: true, ..Headers::default() };
        let session = sessions.open(&SessionOptions::default(), &headers).await?;
        let Some(catalog) = session.catalog(&source_log.source().settings.name) else { return Ok(()) };

        let mut round = Round { session: &session, catalog, began: time::Instant::now(), verifications: Vec::new() };
        let outcome = queue.work_off(&mut round).await;
        let verifications = round.verifications;
        if !verifications.is_empty() {
            let commit = |_: &_| Some(Commit { verifications: verifications.clone(), ..Commit::default() });
            // Without the commit the outcomes are lost, so the queue starts over.
            source_log.commit(commit).await.inspect_err(|_| *queue = Queue::new())?;
        }
        outcome
    }
}

/// A stored base that is to be compared with the base before it. The newest sorts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    takeover: Reverse<Instant>,
    table: TableName,
}

#[derive(Clone, Copy, Default)]
struct Job {
    /// Whether the base is compared whatever its size.
    is_needed: bool,
    is_small: Option<bool>,
    last_attempt: Option<Attempt>,
}

#[derive(Clone, Copy)]
struct Attempt {
    inputs: Inputs,
    at: time::Instant,
}

/// What a comparison rests on, as far as the log's summaries tell at little cost.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Inputs {
    events: u64,
    schema_changes: usize,
    exports: usize,
    rejects: usize,
    has_arrived: bool,
    changes_of_files: u64,
}

impl Inputs {
    fn of(catalog: &Catalog, log: &TableLog, takeover: Instant) -> Self {
        let earlier = log.segments.iter().filter(|segment| segment.earliest() <= takeover);
        Self {
            events: earlier.map(|segment| u64::from(segment.rows)).sum(),
            schema_changes: log.ddl.len(),
            exports: log.exports.len(),
            rejects: catalog.state.rejects.len(),
            has_arrived: catalog.state.watermark >= Some(takeover),
            changes_of_files: catalog.source.usage.export_parts.changes(),
        }
    }
}

/// What becomes of a job after its turn.
enum Turn {
    Done,
    /// The job is of no use until its inputs change.
    Attempted,
    /// The job is large, and gives way to readers.
    Postponed,
}

/// What a table's list of exports was when it was last looked at.
#[derive(PartialEq, Eq)]
struct ExportsSeen {
    count: usize,
    last_added: Instant,
}

/// What a queue has taken account of.
#[derive(PartialEq, Eq)]
struct Seen {
    version: Sequence,
    changes_of_files: u64,
}

struct Round<'a> {
    session: &'a Session,
    catalog: &'a Catalog,
    began: time::Instant,
    verifications: Vec<Verification>,
}

struct Queue {
    jobs: BTreeMap<Candidate, Job>,
    /// Whether some job has not had its turn since anything last changed.
    has_work: bool,
    seen: Option<Seen>,
    exports_seen: HashMap<TableName, ExportsSeen>,
    read_tables: HashSet<TableName>,
    last_read: Option<time::Instant>,
    /// When a large comparison runs even though reads go on.
    large_is_due: time::Instant,
}

impl Queue {
    fn new() -> Self {
        Self {
            jobs: BTreeMap::new(),
            has_work: false,
            seen: None,
            exports_seen: HashMap::new(),
            read_tables: HashSet::new(),
            last_read: None,
            large_is_due: time::Instant::now() + LEAST_WAIT_FOR_LARGE,
        }
    }

    /// Adds the jobs that new reads and new exports call for, and says whether there is any work.
    fn take_news(&mut self, catalog: &Catalog) -> bool {
        let usage = &catalog.source.usage;
        if usage.reads.take_activity() {
            self.last_read = Some(time::Instant::now());
        }
        let mut blocks_read = HashSet::new();
        for read in usage.reads.take_bases() {
            if let Some(base) = self.add_read(catalog, &read) {
                blocks_read.insert((read.table, base / BASES_PER_BLOCK));
            }
        }
        for (table, block) in blocks_read {
            self.add_block_if_widely_read(catalog, &table, block);
        }
        let seen = Some(Seen { version: catalog.state.sequence, changes_of_files: usage.export_parts.changes() });
        if self.seen != seen {
            self.seen = seen;
            self.has_work = true;
            for (name, log) in &catalog.state.tables {
                self.add_new_exports(name, log);
            }
        }
        self.has_work && !self.jobs.is_empty()
    }

    /// Adds the bases that check a read, and says which base was read.
    fn add_read(&mut self, catalog: &Catalog, read: &BaseRead) -> Option<usize> {
        let table = catalog.table(&read.table)?;
        let read_base = table.timeline.bases().iter().rposition(|base| base.usable_from == read.usable_from)?;
        self.add_needed(&table, table.bases_that_check(read_base));
        self.read_tables.insert(read.table.clone());
        Some(read_base)
    }

    /// Adds the bases between the oldest and the newest that were read of a block, if a backtest seems to go over them.
    fn add_block_if_widely_read(&mut self, catalog: &Catalog, name: &TableName, block: usize) {
        let Some(table) = catalog.table(name) else { return };
        let was_read = |base: &usize| table.bases_read_among(&(*base..*base + 1)) > 0;
        let read: Vec<usize> = table.bases_of_block(block).filter(was_read).collect();
        let [oldest, .., newest] = read[..] else { return };
        if read.len() >= SHORTEST_RUN && read.len() * BASES_PER_READ_OF_A_RUN > newest - oldest {
            self.add_needed(&table, (oldest + 1..=newest).filter(|base| table.stored_base(*base).is_some()));
        }
    }

    fn add_needed(&mut self, table: &Table, bases: impl Iterator<Item = usize>) {
        for base in bases.filter(|base| !table.is_confirmed_with_all_events(*base)) {
            self.add(&table.name, table.timeline.bases()[base].usable_from).is_needed = true;
        }
    }

    /// Adds a table's newest exports, and those that differed.
    fn add_new_exports(&mut self, name: &TableName, log: &TableLog) {
        let Some(last) = log.exports.last() else { return };
        let seen = ExportsSeen { count: log.exports.len(), last_added: last.usable_from };
        if self.exports_seen.get(name) == Some(&seen) {
            return;
        }
        self.exports_seen.insert(name.clone(), seen);

        let mut newest_first: Vec<_> = log.exports.iter().collect();
        newest_first.sort_by_key(|exported| Reverse(exported.usable_from));
        for (rank, exported) in newest_first.into_iter().enumerate() {
            let is_needed = match log.verifications.get(&exported.export.folder) {
                Some(verification) if verification.differences > 0 => true,
                None if rank < UNREAD_BASES => rank == 0 && self.read_tables.contains(name),
                _ => continue,
            };
            self.add(name, exported.usable_from).is_needed |= is_needed;
        }
    }

    fn add(&mut self, table: &TableName, takeover: Instant) -> &mut Job {
        self.has_work = true;
        self.jobs.entry(Candidate { takeover: Reverse(takeover), table: table.clone() }).or_default()
    }

    fn reads_have_paused(&self) -> bool {
        self.last_read.is_none_or(|last_read| last_read.elapsed() >= PAUSE_FOR_LARGE)
    }

    /// A job that fails is tried again like one that could not be compared, so that it holds up no other.
    async fn work_off(&mut self, round: &mut Round<'_>) -> Result<()> {
        self.has_work = false;
        let mut outcome = Ok(());
        for (candidate, mut job) in self.jobs.clone() {
            if round.catalog.source.usage.reads.take_activity() {
                self.last_read = Some(time::Instant::now());
            }
            let allowed = if self.reads_have_paused() { QUIET_ROUND } else { BUSY_ROUND };
            if round.began.elapsed() > allowed {
                self.has_work = true;
                break;
            }
            let Some(log) = round.catalog.state.tables.get(&candidate.table) else {
                self.jobs.remove(&candidate);
                continue;
            };
            let inputs = Inputs::of(round.catalog, log, candidate.takeover.0);
            let is_repeat =
                job.last_attempt.is_some_and(|last| last.inputs == inputs && last.at.elapsed() < RETRY_INTERVAL);
            if is_repeat || !inputs.has_arrived {
                continue;
            }
            let turn = self.take_turn(round, &candidate, &mut job).await.unwrap_or_else(|error| {
                outcome = Err(error);
                Turn::Attempted
            });
            match turn {
                Turn::Done => {
                    self.jobs.remove(&candidate);
                    continue;
                }
                Turn::Attempted => job.last_attempt = Some(Attempt { inputs, at: time::Instant::now() }),
                Turn::Postponed => self.has_work = true,
            }
            self.jobs.insert(candidate, job);
        }
        outcome
    }

    async fn take_turn(&mut self, round: &mut Round<'_>, candidate: &Candidate, job: &mut Job) -> Result<Turn> {
        let Some(table) = round.catalog.table(&candidate.table) else { return Ok(Turn::Done) };
        let Some(base) = unconfirmed_base(round.session, &table, candidate.takeover.0) else { return Ok(Turn::Done) };
        let is_small = match job.is_small {
            Some(is_small) => is_small,
            None => *job.is_small.insert(is_small(&table, base).await?),
        };
        if is_small {
            return compare(round, &table, base).await;
        }
        if !job.is_needed {
            return Ok(Turn::Done);
        }
        let began = time::Instant::now();
        if !self.reads_have_paused() && began < self.large_is_due {
            return Ok(Turn::Postponed);
        }
        let turn = compare(round, &table, base).await;
        self.large_is_due = time::Instant::now() + LEAST_WAIT_FOR_LARGE.max(began.elapsed() * WAITS_PER_LARGE);
        turn
    }
}

/// The stored base that takes over from another at `takeover`, unless it is known to follow from that one.
fn unconfirmed_base(session: &Session, table: &Table, takeover: Instant) -> Option<usize> {
    let base = table.timeline.bases().iter().rposition(|base| base.usable_from == takeover)?;
    let is_verifiable = base > 0 && table.stored_base(base).is_some() && takeover <= session.scope().ceiling;
    (is_verifiable && !table.is_confirmed_with_all_events(base)).then_some(base)
}

async fn is_small(table: &Table, base: usize) -> Result<bool> {
    let earlier = table.manifest(base - 1);
    if earlier.events() > SMALL_RANGE_EVENTS {
        return Ok(false);
    }
    for stored in earlier.stored_base.iter().chain(table.stored_base(base)) {
        if stored.stored_bytes().await? > SMALL_BASE_BYTES {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn compare(round: &mut Round<'_>, table: &Arc<Table>, base: usize) -> Result<Turn> {
    let Some(stored_base) = table.stored_base(base) else { return Ok(Turn::Done) };
    let verified = verify_base(round.session, table, base).await?;
    let differences = verified.difference_count;
    // A range that is flagged already is expected to differ, and says nothing of the table's other ranges.
    if !verified.is_compared || (differences > 0 && verified.was_incomplete) {
        return Ok(Turn::Attempted);
    }
    let events = table.manifest(base - 1).events();
    let is_known = table.verification(base).is_some_and(|known| {
        known.differences == differences && known.events == events && known.lacks_parts == verified.lacks_parts
    });
    if !is_known {
        if let Some(cause) = &verified.remark {
            tracing::warn!("{}: {differences} rows differ in export {}; likely {cause}", table.label, verified.base);
        }
        round.verifications.push(Verification {
            table: table.name.clone(),
            export: stored_base.identity().id.to_owned(),
            events,
            differences,
            since: Some(table.timeline.bases()[base - 1].usable_from),
            lacks_parts: verified.lacks_parts,
        });
    }
    Ok(if differences == 0 { Turn::Done } else { Turn::Attempted })
}
