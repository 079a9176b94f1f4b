//! Holds the comparisons that are left to make: of the bases that reads rest on, and of the newest ones of small tables.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time;

use snapflight_core::position::Sequence;
use snapflight_core::{Instant, Result, TableName};

use super::comparison::{RETRY_INTERVAL, Round};
use super::pace::{BUSY_ROUND, QUIET_ROUND};
use crate::catalog::{Catalog, Table};
use crate::log::TableLog;
use crate::read::Session;
use crate::source::BaseRead;

/// A comparison is small if neither base has more bytes in storage, and no more events lie between them.
const SMALL_BASE_BYTES: u64 = 1 << 20;
const SMALL_RANGE_EVENTS: u64 = 50_000;
/// This many of a small table's newest bases are compared even if nobody reads it.
const UNREAD_BASES: usize = 3;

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

#[derive(Default)]
pub struct Queue {
    jobs: BTreeMap<Candidate, Job>,
    /// Whether some job has not had its turn since anything last changed.
    has_work: bool,
    seen: Option<Seen>,
    exports_seen: HashMap<TableName, ExportsSeen>,
    read_tables: HashSet<TableName>,
}

impl Queue {
    /// Adds the jobs that new reads and new exports call for, and says whether there is any work.
    pub fn take_news(&mut self, catalog: &Catalog) -> bool {
        let usage = &catalog.source.usage;
        for read in usage.reads.take_bases() {
            self.add_read(catalog, &read);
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

    /// Adds the bases that check a read.
    fn add_read(&mut self, catalog: &Catalog, read: &BaseRead) {
        let Some(table) = catalog.table(&read.table) else { return };
        let Some(read_base) = table.base_taking_over_at(read.usable_from) else { return };
        for base in table.bases_that_check(read_base).filter(|base| !table.is_confirmed_with_all_events(*base)) {
            self.add(&table.name, table.timeline.bases()[base].usable_from).is_needed = true;
        }
        self.read_tables.insert(read.table.clone());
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

    /// A job that fails is tried again like one that could not be compared, so that it holds up no other.
    pub async fn work_off(&mut self, round: &mut Round<'_>) -> Result<()> {
        self.has_work = false;
        let began = time::Instant::now();
        let mut outcome = Ok(());
        for (candidate, mut job) in self.jobs.clone() {
            round.pace.take_note_of_reads(&round.catalog.source);
            let allowed = if round.pace.reads_have_paused() { QUIET_ROUND } else { BUSY_ROUND };
            if began.elapsed() > allowed {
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
            let turn = take_turn(round, &candidate, &mut job).await.unwrap_or_else(|error| {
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
}

async fn take_turn(round: &mut Round<'_>, candidate: &Candidate, job: &mut Job) -> Result<Turn> {
    let Some(table) = round.catalog.table(&candidate.table) else { return Ok(Turn::Done) };
    let Some(base) = unconfirmed_base(round.session, &table, candidate.takeover.0) else { return Ok(Turn::Done) };
    let is_small = match job.is_small {
        Some(is_small) => is_small,
        None => *job.is_small.insert(is_small(&table, base).await?),
    };
    if !is_small && !job.is_needed {
        return Ok(Turn::Done);
    }
    if !is_small && !round.pace.allows_large_comparison() {
        return Ok(Turn::Postponed);
    }
    let began = time::Instant::now();
    let follows = round.compare(&table, base).await;
    if !is_small {
        round.pace.note_large_comparison(began.elapsed());
    }
    Ok(if follows? { Turn::Done } else { Turn::Attempted })
}

/// The stored base that takes over from another at `takeover`, unless it is known to follow from that one.
fn unconfirmed_base(session: &Session, table: &Table, takeover: Instant) -> Option<usize> {
    let base = table.base_taking_over_at(takeover)?;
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
