//! Builds the runs, the sorted copies and the orders of the version store that reads have lacked.
//!
//! It keeps no plan. Each round works out anew what a block of bases should have, and takes the next steps towards that.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time;

use snapflight_core::{Error, ErrorKind, Instant, Result, TableName};

use super::comparison::{Outcomes, Round};
use super::pace::QUIET_ROUND;
use super::run_choice::{bases_in_use, bases_of_members, lies_in_block};
use crate::catalog::{BASES_PER_BLOCK, SHORTEST_RUN, Table};
use crate::index::versions::{
    ErasedRows, Fingerprint, Layout, Run, RunDescription, RunInputs, TableVersions, VersionStore, has_only_row_changes,
    write_by_column, write_by_key,
};
use crate::index::{FileSlice, open_file_slice};
use crate::read::ErasedKeys;
use crate::source::Source;

/// A run is sorted by at most this many columns besides the key, as each takes as much storage again.
const MOST_COLUMNS: usize = 4;
/// A table keeps this many sorted copies of exports, the ones that were built last.
const MOST_SORTED_COPIES: usize = 2;
/// A round may work on this much without waiting for a pause in the reads.
const SMALL_WORK_BYTES: u64 = 4 << 20;

/// A base on which reads have lacked something. The newest sorts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Missed {
    takeover: Reverse<Instant>,
    table: TableName,
}

/// Why the work on a table stops before it is done.
enum Stop {
    RoundIsOver,
    WaitsForPause,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Default)]
pub struct RunBuilder {
    missed: BTreeSet<Missed>,
    /// Whether file slices have only row changes, and which builds have failed.
    outcomes: Outcomes,
}

impl RunBuilder {
    /// Takes over what reads have lacked since the last round, and says whether there is any work.
    pub fn take_news(&mut self, store: &VersionStore, source: &Source) -> bool {
        for (table, versions) in store.known_tables(source) {
            let takeovers = versions.demand().take_missed().into_iter();
            self.missed.extend(takeovers.map(|takeover| Missed { takeover: Reverse(takeover), table: table.clone() }));
        }
        !self.missed.is_empty()
    }

    /// Work that fails holds up no other, and is taken up again when a read next lacks it.
    pub async fn work_off(&mut self, round: &mut Round<'_>) -> Result<()> {
        let mut spent = Spent { since: time::Instant::now(), bytes: 0 };
        let mut outcome = Ok(());
        let mut waiting = BTreeSet::new();
        let mut is_round_over = false;
        while !is_round_over && let Some(first) = self.missed.pop_first() {
            let Some(table) = round.catalog.table(&first.table) else { continue };
            let Some(base) = table.base_taking_over_at(first.takeover.0) else { continue };
            let block = base / BASES_PER_BLOCK;
            let block_begins = table.timeline.bases()[block * BASES_PER_BLOCK].usable_from;
            let is_of_block = |other: &Missed| other.table == first.table && other.takeover.0 >= block_begins;
            let mut missed: Vec<Missed> = self.missed.extract_if(.., is_of_block).collect();
            missed.insert(0, first);

            let versions = round.session.version_store().table(&table.source, &table.name)?;
            let mut work = BlockWork { round, outcomes: &mut self.outcomes, table, versions, block, spent: &mut spent };
            match work.bring_up_to_date(&missed).await {
                Ok(()) => {}
                Err(Stop::Failed(error)) => outcome = Err(error),
                Err(Stop::WaitsForPause) => waiting.extend(missed),
                Err(Stop::RoundIsOver) => {
                    self.missed.extend(missed);
                    is_round_over = true;
                }
            }
        }
        if waiting.is_empty() {
            round.pace.note_work_on_runs();
        }
        self.missed.append(&mut waiting);
        outcome
    }
}

/// What a round has taken so far: its time, and the decoded size of the rows that it has worked on.
struct Spent {
    since: time::Instant,
    bytes: u64,
}

/// The work of one round on one block of a table's bases.
struct BlockWork<'a, 'round> {
    round: &'a mut Round<'round>,
    outcomes: &'a mut Outcomes,
    table: Arc<Table>,
    versions: Arc<TableVersions>,
    block: usize,
    spent: &'a mut Spent,
}

impl BlockWork<'_, '_> {
    async fn bring_up_to_date(&mut self, missed: &[Missed]) -> Result<(), Stop> {
        let stored: Vec<RunDescription> = self.versions.runs().iter().map(|run| run.description.clone()).collect();
        for run in &stored {
            let names = run.by_column.iter().filter_map(|column| run.layout.name_of(column.field_id));
            names.for_each(|name| self.versions.demand().keep_column(name));
        }
        for inputs in self.possible_runs(bases_in_use(&self.table, self.block, &stored), &stored).await? {
            self.build(&inputs).await?;
        }
        for Missed { takeover: Reverse(takeover), .. } in missed {
            if self.versions.demand().wants_sorted_copy(*takeover) {
                self.build_sorted_copy(*takeover).await?;
                self.versions.demand().forget_costly(*takeover);
            }
        }
        let columns = self.versions.demand().wanted_columns();
        for run in self.versions.runs().iter() {
            if self.serves_block(&run.description) {
                self.add_orders(&run.description.folder, &columns).await?;
            }
        }
        Ok(())
    }

    /// Whether a run has one of the block's bases as a member, or stands in for one.
    fn serves_block(&self, run: &RunDescription) -> bool {
        let mut bases = bases_of_members(&self.table, run).chain(self.table.base_taking_over_at(run.end));
        bases.any(|base| base / BASES_PER_BLOCK == self.block)
    }

    /// Fails unless a step of this size may be taken now.
    fn take_turn(&mut self, bytes: u64) -> Result<(), Stop> {
        if self.spent.since.elapsed() > QUIET_ROUND {
            return Err(Stop::RoundIsOver);
        }
        self.round.pace.take_note_of_reads(&self.table.source);
        if self.spent.bytes + bytes > SMALL_WORK_BYTES && !self.round.pace.allows_large_work_on_runs() {
            return Err(Stop::WaitsForPause);
        }
        self.spent.bytes += bytes;
        Ok(())
    }

    /// `None` if the file slice has a lasting fault, which is for the reads of it to report.
    async fn open(&self, base: usize) -> Result<Option<Arc<FileSlice>>> {
        unless_lasting_fault(open_file_slice(self.round.session.context(), &self.table, base).await)
    }

    /// Verifies the bases as far as is needed to divide them into runs, which it gives newest first.
    async fn possible_runs(&mut self, bases: Vec<usize>, stored: &[RunDescription]) -> Result<Vec<RunInputs>, Stop> {
        let mut runs: Vec<RunInputs> = Vec::new();
        for base in bases.into_iter().rev() {
            let Some(alone) = self.run_of_one(base, stored).await? else { continue };
            match runs.last_mut() {
                Some(later) if alone.is_continued_by(later) => drop(later.members.splice(..0, alone.members)),
                _ => runs.push(alone),
            }
        }
        runs.retain(|run| run.members.len() >= SHORTEST_RUN);
        Ok(runs)
    }

    /// `None` unless the file slice on `base` can be a member of one of the block's runs.
    async fn run_of_one(&mut self, base: usize, stored: &[RunDescription]) -> Result<Option<RunInputs>, Stop> {
        let (Some(member), Some(next)) = (self.open(base).await?, self.open(base + 1).await?) else { return Ok(None) };
        let Some(layout) = Layout::of(&member) else { return Ok(None) };
        let takeover = Fingerprint::of_takeover(&member, &next);
        let alone = RunInputs { layout, members: vec![Arc::clone(&member)], next };
        if alone.end() > self.round.session.scope().ceiling {
            return Ok(None);
        }
        let has_it = |run: &&RunDescription| run.members.iter().any(|known| known.takeover == takeover);
        if let Some(run) = stored.iter().find(has_it) {
            // To take a member from a run that reaches into the next block would have that block built anew too.
            let is_free = lies_in_block(&self.table, run, self.block) || !self.is_usable(&run.folder);
            return Ok(is_free.then_some(alone));
        }
        let follows = match self.round.takeovers.has_passed(takeover) {
            Some(follows) => follows,
            None => {
                self.take_turn(alone.decoded_bytes())?;
                self.round.compare(&self.table, base + 1).await?
            }
        };
        Ok((follows && self.has_only_row_changes(&member, alone.decoded_bytes()).await?).then_some(alone))
    }

    async fn has_only_row_changes(&mut self, file_slice: &Arc<FileSlice>, bytes: u64) -> Result<bool, Stop> {
        let inputs = Fingerprint::of_slice(file_slice);
        if let Some(known) = self.outcomes.has_passed(inputs) {
            return Ok(known);
        }
        self.take_turn(bytes)?;
        let checked = has_only_row_changes(self.round.session.context(), file_slice).await;
        let has_passed = unless_lasting_fault(checked)? == Some(true);
        self.outcomes.note(inputs, has_passed);
        Ok(has_passed)
    }

    fn usable_run(&self, folder: &str) -> Option<Arc<Run>> {
        self.versions.runs().iter().find(|run| run.description.folder == folder && !run.is_broken()).cloned()
    }

    fn is_usable(&self, folder: &str) -> bool {
        self.usable_run(folder).is_some()
    }

    async fn build_sorted_copy(&mut self, takeover: Instant) -> Result<(), Stop> {
        let Some(base) = self.table.base_taking_over_at(takeover) else { return Ok(()) };
        let Some(next) = self.open(base).await? else { return Ok(()) };
        let Some(layout) = Layout::of(&next) else { return Ok(()) };
        let earlier = if base > 0 { self.open(base - 1).await? } else { None };
        let own_takeover = earlier.map(|earlier| Fingerprint::of_takeover(&earlier, &next));
        let has_its_rows = |run: &RunDescription| {
            let is_member =
                run.member_from(takeover).is_some_and(|member| member.slice == Fingerprint::of_slice(&next));
            is_member || (own_takeover.is_some() && run.next_base == own_takeover)
        };
        if self.versions.runs().iter().any(|run| !run.is_broken() && has_its_rows(&run.description)) {
            return Ok(());
        }
        self.build(&RunInputs { layout, members: Vec::new(), next }).await
    }

    /// Builds a run unless it is stored, and drops those whose place it takes.
    async fn build(&mut self, inputs: &RunInputs) -> Result<(), Stop> {
        let members = inputs.described_members();
        let next_base = inputs.next_base();
        let is_same =
            |run: &RunDescription| run.members == members && (next_base.is_none() || run.next_base == next_base);
        let attempt = Fingerprint::of((&members, next_base));
        let is_stored = self.versions.runs().iter().any(|run| is_same(&run.description) && !run.is_broken());
        if is_stored || self.outcomes.has_passed(attempt) == Some(false) {
            return Ok(());
        }
        self.take_turn(inputs.decoded_bytes())?;
        let session = self.round.session;
        let versions = Arc::clone(&self.versions);
        // The erased keys are taken once the purge is kept out, so that it drops any run that has one of them.
        let store = versions.writer().await?;
        let written = async {
            let erased = ErasedKeys::of(session.context(), session.live_logs(), &self.table, inputs.first()).await?;
            let erased = erased.map(|erased| erased_rows(erased, &inputs.layout)).transpose()?;
            write_by_key(session.context(), &store, inputs, erased).await
        };
        let written = written.await;
        let mut runs = store.descriptions();
        if let Some(new) = self.unless_refused(attempt, written)? {
            runs = with_new_run(&self.table, runs, new);
        }
        Ok(store.publish(runs).await?)
    }

    async fn add_orders(&mut self, folder: &str, columns: &[String]) -> Result<(), Stop> {
        for column in columns {
            let Some(run) = self.usable_run(folder) else { break };
            let Some(field_id) = run.description.layout.field_id(column) else { continue };
            let attempt = Fingerprint::of((folder, field_id));
            let is_full = run.description.by_column.len() >= MOST_COLUMNS;
            if is_full || run.is_sorted_by_column(field_id) || self.outcomes.has_passed(attempt) == Some(false) {
                continue;
            }
            self.take_turn(run.description.by_key.decoded_bytes)?;
            let versions = Arc::clone(&self.versions);
            let store = versions.writer().await?;
            // The purge may have dropped the run meanwhile.
            let mut runs = store.descriptions();
            let Some(described) = runs.iter_mut().find(|described| **described == run.description) else { break };
            let written = write_by_column(self.round.session.context(), &run, field_id).await;
            if let Some(with_order) = self.unless_refused(attempt, written)? {
                *described = with_order;
            }
            store.publish(runs).await?;
        }
        Ok(())
    }

    /// A build that has failed is not tried again for a while, unless storage was unavailable.
    fn unless_refused<T>(&mut self, attempt: Fingerprint, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(error) if error.kind != ErrorKind::Unavailable => {
                tracing::warn!("{}: its version store was not extended: {error}", self.table.label);
                self.outcomes.note(attempt, false);
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

fn unless_lasting_fault<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if !matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Internal) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Fails if keys were erased by other columns than the run's key, as a key would then lose only some of its versions.
fn erased_rows(erased: Arc<ErasedKeys>, layout: &Layout) -> Result<ErasedRows> {
    let field_ids: Vec<usize> = erased.field_ids().collect();
    if !field_ids.iter().all(|field_id| layout.key.contains(field_id)) {
        return Err(Error::invalid("keys of it were erased by columns that were not its key at the time"));
    }
    Ok(Arc::new(move |batch| erased.matches(batch.project(&field_ids)?.columns(), batch.num_rows())))
}

/// Adds a run to a table's list, which then has no two runs for one instant and none whose exports are all gone.
fn with_new_run(table: &Table, mut runs: Vec<RunDescription>, new: RunDescription) -> Vec<RunDescription> {
    let instants = new.instants();
    runs.retain(|run| {
        if run.is_sorted_copy() {
            let is_replaced = run.end == new.end || new.member_from(run.end).is_some();
            return !is_replaced && table.base_taking_over_at(run.end).is_some();
        }
        let overlaps = !new.is_sorted_copy() && run.instants().start < instants.end && instants.start < run.end;
        !overlaps && bases_of_members(table, run).next().is_some()
    });
    runs.push(new);
    if runs.iter().filter(|run| run.is_sorted_copy()).count() > MOST_SORTED_COPIES
        && let Some(oldest) = runs.iter().position(RunDescription::is_sorted_copy)
    {
        runs.remove(oldest);
    }
    runs
}
