//! Finds the states from which a table's log can be replayed.

use snapflight_core::Instant;
use snapflight_core::ddl::Action;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Provenance};

use super::snapshots::{WholeSnapshot, log_opens_with_snapshot};
use super::summaries::TableSummaries;

/// A base that is known to hold at exactly one instant, and so has no window.
pub fn base_at(instant: Instant, provenance: Provenance) -> Base {
    Base { replay_from: instant, usable_from: instant, provenance }
}

/// All of a table's bases, in no order. `renamed` has those that it took over from other tables.
pub fn bases(table: TableSummaries<'_>, snapshots: &[WholeSnapshot], renamed: impl Iterator<Item = Base>) -> Vec<Base> {
    let stored = table.stored_bases.iter().enumerate().map(|(index, stored)| Base {
        replay_from: stored.replay_from(),
        usable_from: stored.usable_from(),
        provenance: Provenance::Export(index),
    });
    let mut bases: Vec<Base> = stored.collect();
    apply_schema_changes(table, &mut bases);
    bases.extend(renamed);
    bases.extend(snapshots.iter().enumerate().map(|(index, snapshot)| Base {
        replay_from: snapshot.began,
        usable_from: snapshot.usable_from,
        provenance: Provenance::Snapshot(index),
    }));

    if !log_opens_with_creation(table)
        && let Some(start) = start_of_log(table)
        && start.usable_from < first_usable(&bases)
    {
        bases.push(start);
    }
    bases
}

/// A time within which something happened that a replay by key does not make up for. Both ends are included.
#[derive(Clone, Copy)]
pub struct Disturbance {
    pub at: Instant,
    pub until: Instant,
}

impl Disturbance {
    /// Whether it lies wholly before `instant`, and still bears on a replay on `base`.
    fn lingers_on(self, base: &Base, instant: Instant) -> bool {
        self.at <= instant && base.exposed_from() <= self.until && self.until < instant
    }
}

/// Removes each export whose window holds a disturbance and then a whole snapshot, which is clear of it.
pub fn prefer_clear_snapshots(bases: &mut Vec<Base>, disturbances: &[Disturbance]) {
    let snapshots: Vec<Base> =
        bases.iter().filter(|base| matches!(base.provenance, Provenance::Snapshot(_))).copied().collect();
    for snapshot in snapshots {
        bases.retain(|base| {
            let displaces_it =
                matches!(base.provenance, Provenance::Export(_)) && snapshot.usable_from <= base.usable_from;
            let is_disturbed = || disturbances.iter().any(|other| other.lingers_on(base, snapshot.exposed_from()));
            !(displaces_it && is_disturbed())
        });
    }
}

/// Adds an empty base at each `TRUNCATE` statement that ends a time in which the table's rows were not known.
pub fn recover_at_truncates(table: TableSummaries<'_>, bases: &mut Vec<Base>, disturbances: &[Disturbance]) {
    if disturbances.is_empty() {
        return;
    }
    for truncate in table.ddl.iter().filter(|change| change.ddl.action == Action::Truncate) {
        let time = truncate.ddl.time;
        let in_force = bases.iter().filter(|base| base.usable_from <= time).max_by_key(|base| base.usable_from);
        if in_force.is_some_and(|base| disturbances.iter().any(|other| other.lingers_on(base, time))) {
            bases.push(base_at(time, Provenance::Empty));
        }
    }
}

fn first_usable(bases: &[Base]) -> Instant {
    bases.iter().map(|base| base.usable_from).min().unwrap_or(Instant::MAX)
}

fn window_contains(base: &Base, instant: Instant) -> bool {
    base.replay_from <= instant && instant <= base.usable_from
}

/// Adds an empty base wherever the table was created, and removes the stored bases that may show another table.
fn apply_schema_changes(table: TableSummaries<'_>, bases: &mut Vec<Base>) {
    let first_stored = first_usable(bases);
    let first_event = table.segments.first().map_or(Position::MAX, |segment| segment.first);
    let mut dropped_at = None;
    for (index, change) in table.ddl.iter().enumerate() {
        let time = change.ddl.time;
        match change.ddl.action {
            Action::Drop => dropped_at = Some(time),
            Action::Create(_) => {
                // MySQL also logs `CREATE TABLE IF NOT EXISTS` for a table that exists.
                let is_first_sign = index == 0 && time < first_stored && change.position <= first_event;
                if dropped_at.is_none() && !is_first_sign {
                    continue;
                }
                // A base that may show the table from before the drop is of no use after it.
                let dropped_at = dropped_at.take().unwrap_or(Instant::MIN);
                bases.retain(|base| !window_contains(base, dropped_at));
                bases.push(base_at(time, Provenance::Empty));
            }
            Action::Replace(_) => dropped_at = None,
            Action::RenamedFrom(..) => {
                // A base that was read around the rename may show either table.
                bases.retain(|base| base.provenance == Provenance::Empty || !window_contains(base, time));
                dropped_at = None;
            }
            _ => {}
        }
    }
}

/// Whether the table's first schema change created it, or gave it its name ahead of all its events.
fn log_opens_with_creation(table: TableSummaries<'_>) -> bool {
    let Some(first) = table.ddl.first() else { return false };
    match first.ddl.action {
        Action::Create(_) => true,
        Action::RenamedFrom(..) => table.segments.first().is_none_or(|segment| segment.first > first.position),
        _ => false,
    }
}

/// The base on which a table's whole log is replayed, until its first stored base. `None` if the table may have had
/// rows before its log began.
fn start_of_log(table: TableSummaries<'_>) -> Option<Base> {
    if table.source.follows_binlog {
        // Each table that the binlog does not show being created is read.
        return None;
    }
    if log_opens_with_snapshot(table) {
        let usable_from = table.first_event()?;
        return Some(Base { replay_from: Instant::MIN, usable_from, provenance: Provenance::Empty });
    }
    let source_has_no_export = !table.source.has_stored_bases() || table.state.exports.is_empty();
    let usable_from = if source_has_no_export { Instant::MIN } else { last_known_absent(table)? };
    Some(Base { replay_from: Instant::MIN, usable_from, provenance: Provenance::PresumedEmpty })
}

/// When the last export began that does not mention the table and precedes every sign of it. The table was likely
/// created since.
fn last_known_absent(table: TableSummaries<'_>) -> Option<Instant> {
    // Without events there is nothing to replay on an empty start.
    let first_event = table.first_event()?;
    let mentioning = table.log.exports.iter().map(|exported| &exported.export).chain(&table.log.unfinished);
    let first_sign = mentioning.map(|export| export.started).fold(first_event, Instant::min);

    // A connector that came across the table shows that it existed already, with rows that are not known.
    let was_found_existing =
        table.ddl.iter().any(|change| matches!(change.ddl.action, Action::Found(_)) && change.ddl.time <= first_sign);
    if was_found_existing {
        return None;
    }
    table.state.exports.values().map(|export| export.started).filter(|started| *started < first_sign).max()
}
