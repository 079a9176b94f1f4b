//! Decides which rejected inputs and missing files may have cost a table some events, and from when.

use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::generation::mixed_servers;
use snapflight_core::name::natural_key;

use super::caveats::Caveat;
use super::input_owner::{Owner, owner_of};
use super::premises::Premise;
use super::summaries::TableSummaries;
use crate::log::{Reject, TimeRange};

const MISSING_EVENTS: &str =
    "a transaction's END marker counts more of its events than have arrived; its topic is late, or has lost some";
const NOT_FOLLOWED: &str = "its changes are not followed; add it to --mysql-tables";
const MIXED_SERVERS: &str =
    "it has events of two servers or connectors that ran side by side; give each of them a source of its own";
const UNORDERED_EVENTS: &str =
    "a transaction took its binlog file beyond 4 GiB, where positions repeat, so the order of its events is not known";

/// The rejected input that holds back a table's watermark.
#[derive(Clone)]
pub struct BlockingReject {
    pub reject: Arc<Reject>,
    /// The last instant that its loss cannot affect.
    pub safe_until: Instant,
}

/// The signs that some of the table's events are missing or are not its own.
pub fn caveats(table: TableSummaries<'_>) -> Vec<Caveat> {
    let mut caveats = Vec::new();
    let mut add = |times: TimeRange, reason: &str| {
        caveats.push(Caveat {
            at: times.first,
            until: times.last,
            premise: Premise::UnbrokenLog,
            reason: reason.into(),
        });
    };
    if table.source.settings.mysql.as_ref().is_some_and(|mysql| !mysql.follows(table.name)) {
        // While it was followed, its rows were known.
        let first = table.ddl.last().map_or(Instant::MIN, |change| change.ddl.time);
        add(TimeRange { first, last: Instant::MAX }, NOT_FOLLOWED);
    }
    for (_, shortfall) in table.state.arrival.shortfalls_of(table.name) {
        add(shortfall.times, MISSING_EVENTS);
    }
    for (origin, missing) in &table.state.arrival.missing_files {
        let is_read_from_kafka = table.state.offsets.contains_key(origin);
        if !is_read_from_kafka && owner_of(origin, table.name, table.state) != Owner::AnotherTable {
            let reason = format!("a change file of {origin} is missing, going by the offsets in the files' names");
            missing.iter().for_each(|times| add(*times, &reason));
        }
    }
    // Servers whose lifetimes do not overlap have no spans that do, which spares going through all of those.
    let writers = table.log.segments.lifetimes();
    if !mixed_servers(writers.iter(), table.state.spans.lifetimes()).is_empty() {
        for times in mixed_servers(writers.iter(), &Vec::from_iter(table.state.spans.iter().copied())) {
            add(times.into_inner().into(), MIXED_SERVERS);
        }
    }
    for times in table.generations.unordered_times() {
        let times = TimeRange::from(times.clone().into_inner());
        if table.segments.reaching_time(times.first).any(|own| own.earliest <= times.last) {
            add(times, UNORDERED_EVENTS);
        }
    }
    caveats
}

/// Of the rejects that may have held events of the table, the one that affects it soonest.
pub fn blocking_reject(table: TableSummaries<'_>) -> Option<BlockingReject> {
    let rejects = table.state.rejects.iter().filter(|reject| may_concern(reject, table));
    rejects
        .map(|reject| BlockingReject { reject: Arc::clone(reject), safe_until: safe_until(reject, table) })
        .min_by_key(|blocking| blocking.safe_until)
}

/// A reject that names no table belongs to the one that its path names, or whose files lie beside it, or to all.
fn may_concern(reject: &Reject, table: TableSummaries<'_>) -> bool {
    if let Some(named) = &reject.table {
        return named == table.name;
    }
    let owner = owner_of(&reject.file, table.name, table.state);
    if owner != Owner::Unknown {
        return owner == Owner::ThisTable;
    }
    if table.log.segments.has_origin_beside(&reject.file) {
        return true;
    }
    let lies_beside_another_table = table.state.tables.values().any(|log| log.segments.has_origin_beside(&reject.file));
    !lies_beside_another_table
}

/// Where the reject itself does not say, the loss is taken to follow the files whose names sort before its own.
fn safe_until(reject: &Reject, table: TableSummaries<'_>) -> Instant {
    if let Some(stated) = reject.safe_until {
        return stated;
    }
    let rejected_name = natural_key(&reject.file);
    let mut end_of_earlier_files = Instant::MIN;
    let mut start_of_other_files = Instant::MAX;
    for positioned in table.segments {
        if positioned.segment.origins.iter().all(|origin| natural_key(origin) < rejected_name) {
            end_of_earlier_files = end_of_earlier_files.max(positioned.latest);
        } else {
            start_of_other_files = start_of_other_files.min(positioned.earliest);
        }
    }
    // With files of several topics or partitions, the order of names is not that of time.
    end_of_earlier_files.min(start_of_other_files)
}
