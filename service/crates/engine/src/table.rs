//! One table at one version of the log: its bases, its key, and how far it can be trusted. No I/O happens here.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use snapflight_core::ddl::{Action, Ddl};
use snapflight_core::generation::Generations;
use snapflight_core::name::{natural_key, same_name};
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Break, Origin, Timeline};
use snapflight_core::wire::Seen;
use snapflight_core::{Instant, TableName};

use crate::catalog::{Catalog, Source};
use crate::log::format::{Reject, Segment};
use crate::log::{ExportedTable, State, TableLog};
use crate::window::Extent;

/// A segment with bounds on its events' positions and source times.
#[derive(Clone)]
pub struct Placed {
    pub segment: Arc<Segment>,
    pub first: Position,
    pub last: Position,
    pub earliest: Instant,
    pub latest: Instant,
}

pub struct Table {
    /// The name that answers and errors use.
    pub label: String,
    pub name: TableName,
    pub(crate) source: Arc<Source>,
    pub(crate) state: Arc<State>,
    pub(crate) log: Arc<TableLog>,
    pub(crate) generations: Arc<Generations>,
    /// In log order.
    pub(crate) segments: Vec<Placed>,
    pub(crate) ddl: Vec<(Position, Arc<Ddl>)>,
    /// The forms that each field has ever taken, by its name in lower case.
    pub(crate) seen: BTreeMap<String, Seen>,
    pub(crate) timeline: Timeline,
    pub(crate) changes_since: Option<Instant>,
    /// The input that stopped the table's watermark, and the last instant that it cannot affect.
    stop: Option<(Instant, Arc<Reject>)>,
    extents: Vec<OnceLock<Arc<Extent>>>,
}

impl Table {
    pub(crate) fn new(catalog: &Catalog, name: &TableName, log: &Arc<TableLog>) -> Self {
        let generations = Arc::clone(catalog.generations());
        let place = |segment: &Arc<Segment>| {
            let bounds = || segment.spans.iter().map(|span| generations.bounds(span));
            let (first, last) = (bounds().map(|(first, _)| first).min()?, bounds().map(|(_, last)| last).max()?);
            Some(Placed {
                segment: Arc::clone(segment),
                first,
                last,
                earliest: segment.earliest(),
                latest: segment.latest(),
            })
        };
        let mut segments: Vec<Placed> = log.segments.iter().filter_map(place).collect();
        segments.sort_by_key(|placed| placed.first);
        let mut distinct = HashSet::new();
        let positioned = |ddl: &Arc<Ddl>| (generations.position(ddl.coordinate, ddl.time), Arc::clone(ddl));
        let mut ddl: Vec<_> = log.ddl.iter().filter(|ddl| distinct.insert(*ddl)).map(positioned).collect();
        ddl.sort_by_key(|(position, ddl)| (*position, ddl.time));
        let mut seen: BTreeMap<&str, Seen> = BTreeMap::new();
        for field in log.segments.iter().flat_map(|segment| &segment.fields) {
            seen.entry(&field.name).and_modify(|seen| *seen = seen.with(field.seen)).or_insert(field.seen);
        }
        let mut table = Self {
            label: catalog.source.label(name),
            name: name.clone(),
            source: Arc::clone(&catalog.source),
            state: Arc::clone(&catalog.state),
            log: Arc::clone(log),
            generations,
            segments,
            ddl,
            seen: seen.into_iter().map(|(name, seen)| (name.to_lowercase(), seen)).collect(),
            timeline: Timeline::default(),
            changes_since: catalog.changes_since(),
            stop: None,
            extents: Vec::new(),
        };
        table.timeline = Timeline::new(table.bases(), table.breaks());
        table.extents.resize_with(table.timeline.bases().len(), OnceLock::new);
        let own = table.state.rejects.iter().filter(|reject| table.may_have_lost(reject));
        table.stop = own.map(|reject| (table.safe_until(reject), Arc::clone(reject))).min_by_key(|(until, _)| *until);
        table
    }

    pub fn source_name(&self) -> &str {
        &self.source.settings.name
    }

    pub(crate) fn exports(&self) -> &[ExportedTable] {
        if self.source.exports.is_some() { &self.log.exports } else { &[] }
    }

    pub(crate) fn export_of(&self, base: &Base) -> Option<&ExportedTable> {
        match base.origin {
            Origin::Export(index) => self.exports().get(index),
            Origin::Empty | Origin::PresumedEmpty => None,
        }
    }

    pub(crate) fn extent(&self, base: usize) -> &Arc<Extent> {
        self.extents[base].get_or_init(|| Arc::new(Extent::of(self, base)))
    }

    fn bases(&self) -> Vec<Base> {
        let margin = self.source.settings.export_margin;
        let exported = |(index, table): (usize, &ExportedTable)| Base {
            replay_from: table.export.started.plus(-margin),
            usable_from: table.usable_from,
            origin: Origin::Export(index),
        };
        let mut bases: Vec<Base> = self.exports().iter().enumerate().map(exported).collect();
        let first_export = bases.iter().map(|base| base.usable_from).min().unwrap_or(Instant::MAX);
        let first_event = self.segments.first().map_or(Position::MAX, |placed| placed.first);
        let mut dropped = None;
        for (index, (position, ddl)) in self.ddl.iter().enumerate() {
            // MySQL also logs `CREATE TABLE IF NOT EXISTS` for a table that exists.
            let is_first_sign = index == 0 && ddl.time < first_export && *position <= first_event;
            match (&ddl.action, dropped) {
                (Action::Drop, _) => dropped = Some(ddl.time),
                (Action::Create(_), _) if dropped.is_some() || is_first_sign => {
                    // An export that may show the table from before the drop is of no use after it.
                    let dropped = dropped.take().unwrap_or(Instant::MIN);
                    bases.retain(|base| base.replay_from > dropped || base.usable_from < dropped);
                    bases.push(Base { replay_from: ddl.time, usable_from: ddl.time, origin: Origin::Empty });
                }
                (Action::Replace(_), _) => dropped = None,
                _ => {}
            }
        }
        let first_base = bases.iter().map(|base| base.usable_from).min().unwrap_or(Instant::MAX);
        bases.extend(self.start_of_log().filter(|base| base.usable_from < first_base && !self.was_created()));
        bases
    }

    fn was_created(&self) -> bool {
        self.ddl.first().is_some_and(|(_, ddl)| matches!(ddl.action, Action::Create(_)))
    }

    /// The base for a table whose log is all that there is, until its first export.
    fn start_of_log(&self) -> Option<Base> {
        let base = |usable_from, origin| Some(Base { replay_from: Instant::MIN, usable_from, origin });
        let first_event = self.segments.iter().map(|placed| placed.earliest).min();
        let opens_with_snapshot =
            self.segments.iter().take_while(|placed| placed.first == self.segments[0].first).any(|placed| {
                let lowest =
                    placed.segment.spans.iter().min_by_key(|span| (self.generations.bounds(span).0, span.streamed));
                placed.segment.has_snapshot && lowest.is_some_and(|span| !span.streamed)
            });
        if opens_with_snapshot {
            return base(first_event?, Origin::Empty);
        }
        if self.source.exports.is_none() || self.state.exports.is_empty() {
            return base(Instant::MIN, Origin::PresumedEmpty);
        }
        // A table that an export does not mention, and whose events start after that export, was likely created since.
        let listed = self.log.exports.iter().map(|table| &table.export).chain(&self.log.unfinished);
        let first_sign = listed.map(|export| export.started).chain(first_event).min()?;
        let found = self.ddl.iter().any(|(_, ddl)| matches!(ddl.action, Action::Found(_)) && ddl.time <= first_sign);
        let absent_from =
            self.state.exports.values().map(|export| export.started).filter(|started| *started < first_sign);
        first_event.and(base(absent_from.max().filter(|_| !found)?, Origin::PresumedEmpty))
    }

    fn breaks(&self) -> Vec<Break> {
        let follows_ddl = self.source.settings.primary_key(&self.name).is_none();
        let mut key: Option<&[String]> = None;
        let mut breaks = Vec::new();
        for (_, ddl) in &self.ddl {
            let rekeyed = ddl.definition().zip(key).is_some_and(|(definition, key)| {
                let kept = |(old, new): (&String, &String)| {
                    same_name(old, new)
                        || definition.renamed.iter().any(|(from, to)| same_name(from, old) && same_name(to, new))
                };
                key.len() != definition.key.len() || !key.iter().zip(&definition.key).all(kept)
            });
            let reason = match ddl.action {
                Action::Drop => Some("it was dropped or renamed"),
                Action::Replace(_) => Some("a statement moved its rows without row events"),
                Action::Alter(_) | Action::Found(_) if rekeyed && follows_ddl => Some("its primary key changed"),
                _ => None,
            };
            breaks.extend(reason.map(|reason| Break { at: ddl.time, reason: reason.into() }));
            key = ddl.definition().map(|definition| &definition.key[..]).or(key);
        }
        breaks
    }

    /// A reject that names no table belongs to the one that its path names, or whose files lie beside it, or to all.
    fn may_have_lost(&self, reject: &Reject) -> bool {
        if let Some(table) = &reject.table {
            return *table == self.name;
        }
        let is_named = |name: &TableName| {
            let (name, is_word) = (name.to_string(), |c: char| c.is_alphanumeric() || c == '_');
            let whole = |(at, _): (usize, &str)| {
                !reject.file[..at].ends_with(is_word) && !reject.file[at + name.len()..].starts_with(is_word)
            };
            reject.file.match_indices(&name).any(whole)
        };
        if self.state.tables.keys().any(is_named) {
            return is_named(&self.name);
        }
        let folder = |path: &'_ str| path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let lies_beside = |log: &TableLog| {
            let mut origins = log.segments.iter().flat_map(|segment| &segment.origins);
            folder(&reject.file)
                .is_some_and(|own| origins.any(|origin| folder(origin).is_some_and(|other| other == own)))
        };
        lies_beside(&self.log) || !self.state.tables.values().any(|log| lies_beside(log))
    }

    fn safe_until(&self, reject: &Reject) -> Instant {
        reject.safe_until.unwrap_or_else(|| {
            let lost = natural_key(&reject.file);
            let precedes = |placed: &&Placed| placed.segment.origins.iter().all(|origin| natural_key(origin) < lost);
            let known = self.segments.iter().filter(precedes).map(|placed| placed.latest).max();
            // With files of several topics or partitions, the order of names is not that of time.
            let others = self.segments.iter().filter(|placed| !precedes(placed)).map(|placed| placed.earliest).min();
            known.map_or(Instant::MIN, |known| known.min(others.unwrap_or(Instant::MAX)))
        })
    }

    /// Up to when the table's changes are known to have arrived.
    pub(crate) fn watermark(&self) -> Option<Instant> {
        Some(self.state.watermark?.min(self.stop.as_ref().map_or(Instant::MAX, |(until, _)| *until)))
    }

    /// The instant of the latest state.
    pub(crate) fn latest(&self) -> Instant {
        let newest_base = self.timeline.bases().last().map(|base| base.usable_from);
        let newest_event =
            self.segments.iter().map(|placed| placed.latest).max().filter(|_| self.state.watermark.is_none());
        [self.state.watermark, newest_base, newest_event].into_iter().flatten().max().unwrap_or(Instant::MIN)
    }

    /// The first instant at which anything was known of the table.
    pub(crate) fn first_sign(&self) -> Instant {
        let events = self.segments.iter().map(|placed| placed.earliest);
        let exports = self.exports().iter().map(|table| table.usable_from);
        let unfinished = self.log.unfinished.iter().map(|export| export.started);
        events
            .chain(exports)
            .chain(unfinished)
            .chain(self.ddl.iter().map(|(_, ddl)| ddl.time))
            .min()
            .unwrap_or(Instant::MAX)
    }

    /// The key's columns at `instant`, where anything declares them.
    pub(crate) fn declared_key(&self, instant: Instant) -> Option<Vec<String>> {
        let defined = || self.ddl.iter().filter_map(|(_, ddl)| Some((ddl.time, &ddl.definition()?.key)));
        let by_ddl = defined().rfind(|(time, _)| *time <= instant).or_else(|| defined().next()).map(|(_, key)| key);
        let mut by_record = self.log.segments.iter().map(|segment| &segment.key);
        let configured = self.source.settings.primary_key(&self.name);
        configured.or(by_ddl.filter(|key| !key.is_empty())).or_else(|| by_record.find(|key| !key.is_empty())).cloned()
    }

    /// Why an answer at `instant`, from `base`, may lack changes. It mentions nothing after `ceiling`.
    pub(crate) fn doubts(&self, base: &Base, instant: Instant, ceiling: Instant) -> Vec<String> {
        let mut doubts = Vec::new();
        if let Some((_, reject)) = self.stop.as_ref().filter(|(until, _)| instant > *until) {
            let folder = self.source.changes.as_ref().map(|folder| folder.url() + "/").unwrap_or_default();
            doubts.push(format!(
                "{folder}{}, line {}, was set aside: {}; repair the file, or empty it to accept the loss",
                reject.file, reject.line, reject.reason
            ));
        }
        let (Some(watermark), Some(since)) = (self.state.watermark, self.changes_since) else {
            doubts.push(match self.segments[..] {
                [] => "there are no change events, so the answer is the export as it was cut".to_owned(),
                _ => "only rows of an unfinished snapshot have arrived".to_owned(),
            });
            return doubts;
        };
        if instant > watermark {
            doubts.push(format!("changes are known to have arrived only up to {watermark}"));
        }
        let changes_begin =
            || if since <= ceiling { format!("changes begin, at {since}") } else { "changes begin".into() };
        match (base.origin, self.export_of(base)) {
            (_, Some(table)) if base.replay_from < since => {
                doubts.push(format!("export {} may have been cut before {}", table.export.task, changes_begin()));
            }
            (Origin::PresumedEmpty, _) if self.source.exports.is_some() => {
                doubts.push("no export, snapshot or CREATE TABLE event shows that it started empty".to_owned());
            }
            (Origin::PresumedEmpty, _) if instant < since => {
                doubts.push(format!("the instant is before {}", changes_begin()))
            }
            _ => {}
        }
        doubts
    }
}
