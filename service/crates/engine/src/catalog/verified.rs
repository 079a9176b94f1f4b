//! Decides what the comparisons of a table's stored bases, and their origins, mean beyond the ranges compared.

use std::sync::Arc;

use snapflight_core::Instant;
use snapflight_core::timeline::{Provenance, Timeline};

use super::caveats::Caveat;
use super::premises::Premise;
use super::summaries::TableSummaries;
use crate::log::{TableLog, Verification};
use crate::source::StoredBase;

const CHANGES_WITHOUT_EVENTS: &str = "it changes between exports with no events, so the connector may leave it out; \
    check table.include.list, and run snapflight verify";

/// A table's stored bases, by their places in its timeline.
#[derive(Clone, Copy)]
pub struct StoredBases<'a> {
    pub timeline: &'a Timeline,
    pub stored: &'a [Arc<dyn StoredBase>],
    pub log: &'a TableLog,
}

impl<'a> StoredBases<'a> {
    pub fn get(self, base: usize) -> Option<&'a Arc<dyn StoredBase>> {
        match self.timeline.bases().get(base)?.provenance {
            Provenance::Export(index) => self.stored.get(index),
            Provenance::Empty | Provenance::PresumedEmpty | Provenance::Renamed(_) | Provenance::Snapshot(_) => None,
        }
    }

    /// A comparison with another base than the one that precedes it does not count.
    pub fn verification(self, base: usize) -> Option<&'a Verification> {
        let verification = self.log.verifications.get(self.get(base)?.identity().id)?;
        let earlier = self.timeline.bases()[base.checked_sub(1)?];
        verification.since.is_none_or(|since| since == earlier.usable_from).then_some(verification)
    }

    /// The first base that is of another cluster than the one before it, and not known to follow from that one.
    pub fn unconfirmed_change_of_cluster(self) -> Option<usize> {
        let mut previous = None;
        for base in 0..self.timeline.bases().len() {
            let Some(cluster) = self.get(base).and_then(|stored| stored.cluster()) else { continue };
            let has_changed = previous.replace(cluster).is_some_and(|previous| previous != cluster);
            if has_changed && self.verification(base).is_none_or(|verification| verification.differences > 0) {
                return Some(base);
            }
        }
        None
    }
}

/// `others` are the table's caveats of every other kind.
pub fn caveats(table: TableSummaries<'_>, timeline: &Timeline, others: &[Caveat]) -> Vec<Caveat> {
    let bases = StoredBases { timeline, stored: table.stored_bases, log: table.log };
    let mut caveats = changes_without_events(table, bases, others);
    if let Some(cluster) = doubtful_cluster(table, bases) {
        let reason = format!(
            "the exports are of several clusters, and nothing shows that the events are of {cluster}; \
             name the right ones with --export-cluster, or give each cluster a source of its own"
        );
        caveats.push(Caveat { at: Instant::MIN, until: Instant::MAX, premise: Premise::Verification, reason });
    }
    caveats
}

/// A table that has changed with no event at all is not trusted until its events come, and then a base.
fn changes_without_events(table: TableSummaries<'_>, bases: StoredBases<'_>, others: &[Caveat]) -> Vec<Caveat> {
    let is_silent_change = |verification: &Verification| verification.differences > 0 && verification.events == 0;
    if !table.log.verifications.values().any(is_silent_change) {
        return Vec::new();
    }
    let mut caveats = Vec::new();
    for (pair, base) in bases.timeline.bases().windows(2).zip(1..) {
        // The cause of a difference may have come to light since it was found.
        let is_explained = || others.iter().any(|caveat| caveat.concerns(&pair[0], pair[1].usable_from));
        if bases.verification(base).is_some_and(is_silent_change) && !is_explained() {
            let later = table.segments.iter().filter(|segment| segment.latest >= pair[1].usable_from);
            let events_resume = later.map(|segment| segment.earliest.max(pair[1].usable_from)).min();
            caveats.push(Caveat {
                at: pair[0].usable_from,
                until: events_resume.unwrap_or(Instant::MAX),
                premise: Premise::Verification,
                reason: CHANGES_WITHOUT_EVENTS.to_owned(),
            });
        }
    }
    caveats
}

/// A cluster of which the table has an export, and of which the source's events may not be.
fn doubtful_cluster<'a>(table: TableSummaries<'a>, bases: StoredBases<'a>) -> Option<&'a str> {
    let operator_names_clusters = !table.source.settings.export_clusters.is_empty();
    if operator_names_clusters {
        return None;
    }
    if let Some(base) = bases.unconfirmed_change_of_cluster() {
        return bases.get(base)?.cluster();
    }
    if !table.segments.is_empty() || !table.ddl.is_empty() {
        return None;
    }
    // No event ties the table to the source, and all of its exports are of one cluster among several.
    let mut own_clusters = table.stored_bases.iter().filter_map(|stored| stored.cluster());
    let own = own_clusters.next()?;
    if own_clusters.any(|cluster| cluster != own) {
        return None;
    }
    let mut all_clusters = table.state.exports.values().filter_map(|export| export.cluster.as_deref());
    all_clusters.any(|cluster| cluster != own).then_some(own)
}
