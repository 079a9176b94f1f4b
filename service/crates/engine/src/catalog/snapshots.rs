//! Decides which of a connector's snapshots show a table's whole state, and what the others leave unknown.

use snapflight_core::ddl::Action;
use snapflight_core::position::Position;
use snapflight_core::{Instant, TableName};

use super::caveats::Caveat;
use super::connector::snapshot_reads_all_rows;
use super::connector_starts::{ConnectorStart, Outage, connector_starts, is_start, position_of};
use super::positioned::PositionedSegment;
use super::premises::Premise;
use super::summaries::TableSummaries;
use crate::log::{Snapshot, SnapshotSignal, WrittenBase};

const SELECT_OVERRIDES: &str = "snapshot.select.statement.overrides";
const OUTAGE: &str = "the connector lost its place in the binlog and began anew, so changes may be missing \
    until the next export or whole snapshot";
const UNKNOWN_START: &str = "it may have had rows before its first event, and no export or whole snapshot shows them; \
    add an export, or let a snapshot with snapshot.mode=initial finish";

/// A snapshot that read every row of a table. The table's log is replayed on an empty table from its position on.
#[derive(Clone, Copy, Debug)]
pub struct WholeSnapshot {
    pub position: Position,
    /// The rows show every change before this instant.
    pub began: Instant,
    /// The rows have all taken effect by this instant.
    pub usable_from: Instant,
    /// When the snapshot stated the table's definition, if it did.
    pub found_at: Option<Instant>,
    /// Whether it sent no row of the table, as it also does if it leaves the table out.
    pub is_empty: bool,
}

/// What a source's snapshots mean for one table.
#[derive(Clone, Default)]
pub struct TableSnapshots {
    pub whole: Vec<WholeSnapshot>,
    pub outages: Vec<Outage>,
    /// Whether the table was there before its log began.
    is_older_than_log: bool,
}

impl TableSnapshots {
    pub fn of(table: TableSummaries<'_>) -> Self {
        if table.source.is_managed || table.source.follows_binlog {
            return Self {
                whole: table.log.written_bases.iter().map(|base| whole_of_written(base)).collect(),
                ..Self::default()
            };
        }
        if table.state.snapshots.is_empty() {
            return Self::default();
        }
        let starts = connector_starts(table.state, table.generations);
        let mut snapshots = Self { is_older_than_log: is_older_than_log(table, &starts), ..Self::default() };
        for (index, start) in starts.iter().enumerate() {
            snapshots.whole.extend(whole_at_start(table, start, starts.get(index + 1)));
            if !is_followed_by_another_connector(table, start) {
                snapshots.outages.extend(start.outage(starts[..index].last(), table.state, table.generations));
            }
        }
        snapshots.whole.extend(blocking_snapshots(table).filter_map(|snapshot| whole_on_signal(table, snapshot)));
        snapshots
    }

    pub fn caveats(&self) -> Vec<Caveat> {
        let of_outage = |outage: &Outage| Caveat {
            at: outage.from,
            until: outage.until,
            premise: Premise::UnbrokenLog,
            reason: OUTAGE.to_owned(),
        };
        let mut caveats: Vec<Caveat> = self.outages.iter().map(of_outage).collect();
        if self.is_older_than_log {
            // This concerns only a base that replays the log from its very start.
            let until = Instant::MIN.plus(1);
            caveats.push(Caveat { at: Instant::MIN, until, premise: Premise::Base, reason: UNKNOWN_START.to_owned() });
        }
        caveats
    }

    /// When a schema change happened that is dated `stated`. What a whole snapshot found had happened before it.
    pub fn time_of_schema_change(&self, stated: Instant) -> Instant {
        let finder = self.whole.iter().find(|snapshot| snapshot.found_at == Some(stated));
        finder.map_or(stated, |snapshot| snapshot.began.plus(-1))
    }
}

/// A table's written bases count as whole snapshots, under the same indexes.
fn whole_of_written(base: &WrittenBase) -> WholeSnapshot {
    WholeSnapshot {
        position: Position { generation: 0, coordinate: base.end },
        began: base.read_from.unwrap_or(base.usable_from),
        usable_from: base.usable_from,
        found_at: None,
        is_empty: false,
    }
}

fn found_at(table: TableSummaries<'_>, position: Position) -> Option<Instant> {
    let mut at_position = table.ddl.iter().filter(|change| change.position == position);
    at_position.find(|change| matches!(change.ddl.action, Action::Found(_))).map(|change| change.ddl.time)
}

fn precedes_all_events(table: TableSummaries<'_>, position: Position) -> bool {
    table.segments.first().is_none_or(|segment| position <= segment.first)
}

/// Whether the table's very first events are the rows of a consistent snapshot.
pub fn log_opens_with_snapshot(table: TableSummaries<'_>) -> bool {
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

/// Whether the connector reads the table with a statement of the user's own, which may leave rows out.
fn is_filtered_by_settings(table: TableSummaries<'_>) -> bool {
    let connector = table.source.settings.connector.as_ref();
    connector.and_then(|connector| connector.snapshot_limited_by(table.name)) == Some(SELECT_OVERRIDES)
}

fn whole_at_start(
    table: TableSummaries<'_>,
    start: &ConnectorStart<'_>,
    next: Option<&ConnectorStart<'_>>,
) -> Option<WholeSnapshot> {
    let ConnectorStart { snapshot, position } = *start;
    if is_filtered_by_settings(table) || start.last_misplaced_event(table.state, table.generations).is_some() {
        return None;
    }
    let has_ended = || snapshot.has_last_row || start.led_to_streaming(next, table.state, table.generations);
    let found_at = found_at(table, position);
    let began = snapshot.began;

    let Some(rows) = snapshot.rows_of(table.name) else {
        // Where all tables are empty, only the settings tell that the snapshot looked for rows.
        let looked_for_rows = snapshot_reads_all_rows(table).unwrap_or(!start.read_no_rows());
        // A connector also describes the tables that it leaves out, so an export is better evidence.
        let was_found_empty = looked_for_rows && found_at.is_some() && table.stored_bases.is_empty() && has_ended();
        let empty = WholeSnapshot { position, began, usable_from: began, found_at, is_empty: true };
        return was_found_empty.then_some(empty);
    };
    if start.read_no_rows() {
        return None;
    }
    let has_all_rows = rows.markers.last_of_table || (!rows.markers.promise_a_last_row() && has_ended());
    if !has_all_rows {
        return None;
    }
    // A change that was made while other tables were being read is older than the rows, which then take its time.
    let first_event = if precedes_all_events(table, position) { table.first_event() } else { None };
    let usable_from = first_event.unwrap_or(rows.earliest);
    Some(WholeSnapshot { position, began, usable_from, found_at, is_empty: false })
}

/// The blocking snapshots that sent rows of the table.
fn blocking_snapshots(table: TableSummaries<'_>) -> impl Iterator<Item = &Snapshot> {
    let taken = table.state.snapshots.taken.iter();
    taken.filter(move |snapshot| snapshot.rows_of(table.name).is_some() && !is_start(snapshot, table.state))
}

/// The signals that may have asked for a blocking snapshot: those since the snapshot before it.
fn signals_for<'a>(table: TableSummaries<'a>, snapshot: &Snapshot) -> Vec<&'a SnapshotSignal> {
    let end = position_of(snapshot, table.generations);
    let with_rows = table.state.snapshots.taken.iter().filter(|other| !other.tables.is_empty());
    let previous = with_rows.map(|other| position_of(other, table.generations)).filter(|other| *other < end).max();
    let is_between = |signal: &&SnapshotSignal| {
        let position = table.generations.position(signal.coordinate, signal.time);
        previous < Some(position) && position <= end
    };
    table.state.snapshots.signals.iter().filter(is_between).collect()
}

/// A blocking snapshot's rows do not say whether they were filtered. Only its signal does.
fn whole_on_signal(table: TableSummaries<'_>, snapshot: &Snapshot) -> Option<WholeSnapshot> {
    let rows = snapshot.rows_of(table.name)?;
    let signals = signals_for(table, snapshot);
    if is_filtered_by_settings(table) || signals.iter().any(|signal| signal.is_filtered) {
        return None;
    }
    let names_table = |signal: &&SnapshotSignal| signal.data_collections.iter().any(|text| names(text, table.name));
    let signal = signals.into_iter().find(names_table)?;
    let has_all_rows = rows.markers.last_of_table || (!rows.markers.promise_a_last_row() && snapshot.has_last_row);
    // The rows are read while the stream is paused, and may be ahead of it. Replaying it on them makes up for that.
    has_all_rows.then(|| WholeSnapshot {
        position: position_of(snapshot, table.generations),
        began: signal.time.min(rows.earliest),
        usable_from: rows.earliest,
        found_at: None,
        is_empty: false,
    })
}

/// Whether a signal's regular expression names a table. Only a plain name and a prefix with `.*` are understood.
fn names(pattern: &str, table: &TableName) -> bool {
    let plain = pattern.replace(['\\', '"', '`', '^', '$'], "").to_lowercase();
    let name = table.to_string().to_lowercase();
    match plain.strip_suffix(".*") {
        Some(prefix) => name.starts_with(prefix),
        None => name == plain,
    }
}

/// Whether a snapshot shows that the table had, or may have had, rows ahead of its first event.
fn is_older_than_log(table: TableSummaries<'_>, starts: &[ConnectorStart<'_>]) -> bool {
    let came_across_it = |start: &ConnectorStart<'_>| {
        let mentions_it = start.snapshot.rows_of(table.name).is_some() || found_at(table, start.position).is_some();
        mentions_it && precedes_all_events(table, start.position)
    };
    if starts.iter().any(came_across_it) {
        return true;
    }
    if log_opens_with_snapshot(table) {
        // Such rows are taken for the whole table unless their signal has a condition.
        let opening = blocking_snapshots(table).min_by_key(|snapshot| position_of(snapshot, table.generations));
        return opening.is_some_and(|snapshot| signals_for(table, snapshot).iter().any(|signal| signal.is_filtered));
    }
    table.state.snapshots.read_incrementally.contains(table.name) || blocking_snapshots(table).next().is_some()
}

/// Two connectors may each follow some databases of one server. The start of one costs the other's tables nothing.
fn is_followed_by_another_connector(table: TableSummaries<'_>, start: &ConnectorStart<'_>) -> bool {
    let databases = &start.snapshot.databases;
    let leaves_database_out = start.snapshot.has_definitions && !databases.contains(&table.name.database);
    leaves_database_out && table.segments.last_position() > Some(start.position)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_names_a_table_plainly_or_by_a_prefix() {
        let table = TableName::new("shop", "Orders");
        let patterns = ["shop.orders", r"^shop\.Orders$", r"shop\..*", "shop.order", "shop.(orders|lines)"];
        assert_eq!(patterns.map(|pattern| names(pattern, &table)), [true, true, true, false, false]);
    }
}
