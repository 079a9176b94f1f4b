//! How far a table's answers can be trusted: rejects, gaps, verdicts and the watermark.

use snapflight_core::name::natural_key;
use snapflight_core::timeline::Provenance;
use snapflight_core::{Instant, TableName};

use super::{PositionedSegment, Table};
use crate::Clock;
use crate::log::TableLog;
use crate::log::format::{Gap, Reject};
use crate::read::Scope;

/// In place of a doubt that would quote an input.
pub const UNTOLD: &str = "an event could not be applied in full; an admin can see why";

impl Table {
    /// Whether a path or a topic names this table. `None` if it names no table at all.
    fn is_named_by(&self, path: &str) -> Option<bool> {
        let is_named = |name: &TableName| {
            let (name, is_word) = (name.to_string(), |c: char| c.is_alphanumeric() || c == '_');
            path.match_indices(&name)
                .any(|(at, _)| !path[..at].ends_with(is_word) && !path[at + name.len()..].starts_with(is_word))
        };
        self.state.tables.keys().any(is_named).then(|| is_named(&self.name))
    }

    /// Those of its own topic, and of any that is no table's, such as that of schema changes.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.state.gaps.iter().filter(|gap| self.is_named_by(&gap.origin).unwrap_or(true))
    }

    /// A reject that names no table belongs to the one that its path names, or whose files lie beside it, or to all.
    pub(super) fn may_have_lost(&self, reject: &Reject) -> bool {
        if let Some(is_own) =
            reject.table.as_ref().map(|table| *table == self.name).or_else(|| self.is_named_by(&reject.file))
        {
            return is_own;
        }
        let folder = |path: &'_ str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let lies_beside = |log: &TableLog| {
            let mut origins = log.segments.iter().flat_map(|segment| &segment.origins);
            folder(&reject.file)
                .is_some_and(|own| origins.any(|origin| folder(origin).is_some_and(|other| other == own)))
        };
        lies_beside(&self.log) || !self.state.tables.values().any(|log| lies_beside(log))
    }

    pub(super) fn safe_until(&self, reject: &Reject) -> Instant {
        reject.safe_until.unwrap_or_else(|| {
            let lost = natural_key(&reject.file);
            let precedes = |positioned: &&PositionedSegment| {
                positioned.segment.origins.iter().all(|origin| natural_key(origin) < lost)
            };
            let known = self.segments.iter().filter(precedes).map(|positioned| positioned.latest).max();
            // With files of several topics or partitions, the order of names is not that of time.
            let others = self
                .segments
                .iter()
                .filter(|positioned| !precedes(positioned))
                .map(|positioned| positioned.earliest)
                .min();
            known.map_or(Instant::MIN, |known| known.min(others.unwrap_or(Instant::MAX)))
        })
    }

    /// Up to when the table's changes are known to have arrived.
    pub(crate) fn watermark(&self) -> Option<Instant> {
        Some(self.state.watermark?.min(self.stop.as_ref().map_or(Instant::MAX, |(until, _)| *until)))
    }

    /// Why an answer at `instant`, from `base`, may lack changes. It mentions nothing outside `scope`.
    pub(crate) fn doubts(&self, base: usize, instant: Instant, scope: &Scope) -> Vec<String> {
        if self.source.is_managed {
            let is_ahead = instant > self.latest() && instant > Clock::System.now();
            return Vec::from_iter(is_ahead.then(|| format!("{instant} has not come yet")));
        }
        let (table, own) = self.resolve(base);
        let mut doubts = table.doubts_of_log(own, instant, scope);
        let next = self.timeline.bases().get(base + 1).and_then(|next| self.export_of(next));
        if next
            .and_then(|next| self.log.verdicts.get(&next.export.folder))
            .is_some_and(|verdict| verdict.differences > 0)
        {
            doubts.push("verifying found that changes are missing since its export; run snapflight verify".to_owned());
        }
        doubts
    }

    fn doubts_of_log(&self, base: usize, instant: Instant, scope: &Scope) -> Vec<String> {
        let (base, mut doubts) = (&self.timeline.bases()[base], Vec::new());
        let stop = self.stop.as_ref().filter(|(until, _)| instant > *until);
        if stop.is_some() && scope.access.is_restricted() {
            doubts.push(UNTOLD.to_owned());
        } else if let Some((_, reject)) = stop {
            let remedy = if reject.stored { "retry it" } else { "repair the file" };
            doubts.push(format!(
                "{}, line {}, was set aside: {}; {remedy}, or accept the loss with snapflight ingest dismiss",
                self.source.locate(reject),
                reject.line,
                reject.reason
            ));
        }
        if self.source.settings.changes_since.is_none() {
            let unread = self.gaps().filter(|gap| gap.from.is_none() && base.replay_from <= gap.to);
            doubts.extend(unread.map(|gap| format!("the start of {} was gone before it was first read", gap.origin)));
        }
        let (Some(watermark), Some(since)) = (self.state.watermark, self.changes_since) else {
            doubts.push(match self.segments[..] {
                [] => "there are no change events, so the answer is the export as it was cut".to_owned(),
                _ if self.state.newest.is_some() => "the changes have not caught up yet".to_owned(),
                _ => "only rows of an unfinished snapshot have arrived".to_owned(),
            });
            return doubts;
        };
        if instant > watermark {
            doubts.push(format!("changes are known to have arrived only up to {watermark}"));
        }
        let changes_begin =
            || if since <= scope.ceiling { format!("changes begin, at {since}") } else { "changes begin".into() };
        match (base.origin, self.export_of(base)) {
            (_, Some(table)) if base.replay_from < since => {
                doubts.push(format!("export {} may have been cut before {}", table.export.task, changes_begin()));
            }
            (Provenance::PresumedEmpty, _) if self.source.exports.is_some() => {
                doubts.push("no export, snapshot or CREATE TABLE event shows that it started empty".to_owned());
            }
            (Provenance::PresumedEmpty, _) if instant < since => {
                doubts.push(format!("the instant is before {}", changes_begin()))
            }
            _ => {}
        }
        doubts
    }
}
