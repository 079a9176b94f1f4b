//! Finds the states from which a table's log can be replayed.

use snapflight_core::Instant;
use snapflight_core::ddl::Action;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Provenance};

use super::positioned::PositionedSegment;
use super::summaries::TableSummaries;

/// A base that is known to hold at exactly one instant, and so has no window.
pub fn base_at(instant: Instant, provenance: Provenance) -> Base {
    Base { replay_from: instant, usable_from: instant, provenance }
}

/// All of a table's bases, in no order. `renamed` has those that it took over from other tables.
pub fn bases(table: TableSummaries<'_>, renamed: impl Iterator<Item = Base>) -> Vec<Base> {
    let stored = table.stored_bases.iter().enumerate().map(|(index, stored)| Base {
        replay_from: stored.replay_from(),
        usable_from: stored.usable_from(),
        provenance: Provenance::Export(index),
    });
    let mut bases: Vec<Base> = stored.collect();
    apply_schema_changes(table, &mut bases);
    bases.extend(renamed);

    if !log_opens_with_creation(table)
        && let Some(start) = start_of_log(table)
        && start.usable_from < first_usable(&bases)
    {
        bases.push(start);
    }
    bases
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
        Action::RenamedFrom(..) => table.segments.iter().all(|segment| segment.first > first.position),
        _ => false,
    }
}

/// The base on which a table's whole log is replayed, until its first stored base. `None` if the table may have had
/// rows before its log began.
fn start_of_log(table: TableSummaries<'_>) -> Option<Base> {
    if log_opens_with_snapshot(table) {
        let usable_from = table.first_event()?;
        return Some(Base { replay_from: Instant::MIN, usable_from, provenance: Provenance::Empty });
    }
    let source_has_no_export = !table.source.has_stored_bases() || table.state.exports.is_empty();
    let usable_from = if source_has_no_export { Instant::MIN } else { last_known_absent(table)? };
    Some(Base { replay_from: Instant::MIN, usable_from, provenance: Provenance::PresumedEmpty })
}

/// Whether the table's very first events are the rows of a consistent snapshot.
fn log_opens_with_snapshot(table: TableSummaries<'_>) -> bool {
    let Some(first) = table.segments.first() else { return false };
    let mut opening = table.segments.iter().take_while(|segment| segment.first == first.first);
    opening.any(|segment| segment_opens_with_snapshot(table, segment))
}

fn segment_opens_with_snapshot(table: TableSummaries<'_>, positioned: &PositionedSegment) -> bool {
    let segment = &positioned.segment;
    // Where a snapshot and a streamed event share a position, the snapshot comes first.
    let first_span = segment.spans.iter().min_by_key(|span| (*table.generations.bounds(span).start(), span.streamed));
    segment.has_snapshot && first_span.is_some_and(|span| !span.streamed)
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
