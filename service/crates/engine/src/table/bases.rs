//! The states from which a table's log can be replayed, and the points past which it cannot.

use snapflight_core::Instant;
use snapflight_core::ddl::Action;
use snapflight_core::name::same_name;
use snapflight_core::position::Position;
use snapflight_core::timeline::{Base, Discontinuity, Provenance};

use super::Table;
use crate::log::ExportedTable;

impl Table {
    pub(super) fn bases(&self, renamed: Vec<Base>) -> Vec<Base> {
        let margin = self.source.settings.export_margin;
        let exported = |(index, table): (usize, &ExportedTable)| Base {
            replay_from: table.export.started.plus(-margin),
            usable_from: table.usable_from,
            origin: Provenance::Export(index),
        };
        let mut bases: Vec<Base> = self.exports().iter().enumerate().map(exported).collect();
        let first_export = bases.iter().map(|base| base.usable_from).min().unwrap_or(Instant::MAX);
        let first_event = self.segments.first().map_or(Position::MAX, |positioned| positioned.first);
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
                    bases.push(Base { replay_from: ddl.time, usable_from: ddl.time, origin: Provenance::Empty });
                }
                (Action::Replace(_), _) => dropped = None,
                (Action::RenamedFrom(..), _) => {
                    // An export that was cut around the rename may show either table.
                    bases.retain(|base| {
                        base.replay_from > ddl.time || base.usable_from < ddl.time || base.origin == Provenance::Empty
                    });
                    dropped = None;
                }
                _ => {}
            }
        }
        bases.extend(renamed);
        let first_base = bases.iter().map(|base| base.usable_from).min().unwrap_or(Instant::MAX);
        bases.extend(self.start_of_log().filter(|base| base.usable_from < first_base && !self.was_created()));
        bases
    }

    fn was_created(&self) -> bool {
        self.ddl.first().is_some_and(|(_, ddl)| matches!(ddl.action, Action::Create(_)))
            || self.ddl.first().is_some_and(|(position, ddl)| {
                matches!(ddl.action, Action::RenamedFrom(..))
                    && self.segments.iter().all(|positioned| positioned.first > *position)
            })
    }

    /// The base for a table whose log is all that there is, until its first export.
    fn start_of_log(&self) -> Option<Base> {
        let base = |usable_from, origin| Some(Base { replay_from: Instant::MIN, usable_from, origin });
        let first_event = self.segments.iter().map(|positioned| positioned.earliest).min();
        let opens_with_snapshot = self
            .segments
            .iter()
            .take_while(|positioned| positioned.first == self.segments[0].first)
            .any(|positioned| {
                let lowest =
                    positioned.segment.spans.iter().min_by_key(|span| (self.generations.bounds(span).0, span.streamed));
                positioned.segment.has_snapshot && lowest.is_some_and(|span| !span.streamed)
            });
        if opens_with_snapshot {
            return base(first_event?, Provenance::Empty);
        }
        if self.source.exports.is_none() || self.state.exports.is_empty() {
            return base(Instant::MIN, Provenance::PresumedEmpty);
        }
        // A table that an export does not mention, and whose events start after that export, was likely created since.
        let listed = self.log.exports.iter().map(|table| &table.export).chain(&self.log.unfinished);
        let first_sign = listed.map(|export| export.started).chain(first_event).min()?;
        let found = self.ddl.iter().any(|(_, ddl)| matches!(ddl.action, Action::Found(_)) && ddl.time <= first_sign);
        let absent_from =
            self.state.exports.values().map(|export| export.started).filter(|started| *started < first_sign);
        first_event.and(base(absent_from.max().filter(|_| !found)?, Provenance::PresumedEmpty))
    }

    pub(super) fn breaks(&self) -> Vec<Discontinuity> {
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
                Action::RenamedFrom(..) => Some("a table whose rows are not known took its name"),
                Action::Alter(_) | Action::Found(_) if rekeyed && follows_ddl => Some("its primary key changed"),
                _ => None,
            };
            breaks.extend(reason.map(|reason| Discontinuity { at: ddl.time, until: ddl.time, reason: reason.into() }));
            key = ddl.definition().map(|definition| &definition.key[..]).or(key);
        }
        let lost = |gap: &crate::log::format::Gap| {
            Some(Discontinuity {
                at: gap.from?,
                until: gap.to,
                reason: format!("{} lost events that began", gap.origin),
            })
        };
        breaks.into_iter().chain(self.gaps().filter_map(lost)).collect()
    }
}
