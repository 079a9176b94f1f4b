//! Accounts for the cascades within an export's window that cannot be seen, because they passed through rows which the
//! export no longer has.
//!
//! Such a cascade ran before the cut, so the child's rows in the same export show it already. Only a row that an event
//! of the window writes anew can miss it, and that row then refers to a parent which nothing else knows of.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::TryStreamExt;
use snapflight_core::ddl::ReferentialAction;
use snapflight_core::order::Op;
use snapflight_core::position::Position;
use snapflight_core::{Instant, Result};

use super::doubt::{FirstDoubt, Uncertainty};
use super::images::{Room, load_rows};
use super::matching::{Search, matching_rows};
use super::simulation::{Cause, ChildAction, Trigger};
use super::triggers::{OpenLink, ParentChange};
use super::value::{Fingerprint, Tuple, fingerprint, tuple_at, tuple_of_image};
use crate::index::decoded::SegmentRows;
use crate::index::effect::{Effect, SliceEvent};
use crate::index::file_slice::FileSlice;
use crate::index::ordered::{LogRange, ordered_events};
use crate::runtime::Context;

/// When a cascade ran. Later ones are greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CascadeTime {
    pub position: Position,
    pub time: Instant,
}

/// The last cascades in a table's window that may have changed rows which its base does not show as they were.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct UnseenChanges {
    delete: Option<CascadeTime>,
    /// The last update of each field.
    updates: BTreeMap<usize, CascadeTime>,
}

impl UnseenChanges {
    pub fn note_trigger(&mut self, open: &OpenLink<'_>, trigger: &Trigger) {
        let at = CascadeTime { position: trigger.cause.position, time: trigger.cause.time };
        match trigger.action {
            ChildAction::Delete => self.note_delete(at),
            ChildAction::Set(_) => self.note_update(open, at),
            ChildAction::Unclear => {
                self.note_action_on_delete(open, at);
                self.note_action_on_update(open, at);
            }
        }
    }

    /// What went unseen in the parent may have gone on to rows of this table.
    pub fn inherit(&mut self, open: &OpenLink<'_>, unseen: UnseenTriggers) {
        unseen.delete.into_iter().for_each(|at| self.note_action_on_delete(open, at));
        unseen.update.into_iter().for_each(|at| self.note_action_on_update(open, at));
    }

    /// Which of the changes would have been triggers for a link to this table.
    pub fn triggers_for(&self, open: &OpenLink<'_>) -> UnseenTriggers {
        let key = &open.link.period.key;
        let is_covered = |at: &CascadeTime| at.position >= open.link.period.from && at.time >= *open.link.times.start();
        let mut unseen = UnseenTriggers::default();
        if key.on_delete != ReferentialAction::Restrict {
            unseen.delete = self.delete.filter(is_covered);
        }
        if key.on_update != ReferentialAction::Restrict {
            let updates = open.parent_fields.iter().filter_map(|field_id| self.updates.get(field_id).copied());
            unseen.update = updates.max().filter(is_covered);
        }
        unseen
    }

    fn note_action_on_delete(&mut self, open: &OpenLink<'_>, at: CascadeTime) {
        match open.link.period.key.on_delete {
            ReferentialAction::Cascade => self.note_delete(at),
            ReferentialAction::SetNull => self.note_update(open, at),
            ReferentialAction::Restrict => {}
        }
    }

    fn note_action_on_update(&mut self, open: &OpenLink<'_>, at: CascadeTime) {
        if open.link.period.key.on_update != ReferentialAction::Restrict {
            self.note_update(open, at);
        }
    }

    fn note_delete(&mut self, at: CascadeTime) {
        self.delete = self.delete.max(Some(at));
    }

    fn note_update(&mut self, open: &OpenLink<'_>, at: CascadeTime) {
        for field_id in &open.child_fields {
            let last = self.updates.entry(*field_id).or_insert(at);
            *last = at.max(*last);
        }
    }
}

/// The last times at which a link may have had a trigger that is not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct UnseenTriggers {
    pub delete: Option<CascadeTime>,
    pub update: Option<CascadeTime>,
}

impl UnseenTriggers {
    pub fn last(self) -> Option<CascadeTime> {
        self.delete.max(self.update)
    }
}

/// A parent that the child's events refer to within the window.
struct Referenced {
    values: Tuple,
    first_written: Position,
    /// Whether the parent's base or one of its events in the window has the row.
    is_known: bool,
    /// Where the row was inserted after `first_written`.
    inserts: Vec<Position>,
}

/// The parents that the child's events refer to within the window, and that are not known to have been there all along.
pub struct UnaccountedParents(BTreeMap<Fingerprint, Referenced>);

impl UnaccountedParents {
    pub async fn find(context: &Context, child: &Arc<FileSlice>, open: &OpenLink<'_>, room: Room) -> Result<Self> {
        let mut parents = BTreeMap::new();
        let note_reference = |event: &SliceEvent, rows: &SegmentRows| {
            let values = tuple_of_image(&rows.after, &open.child_fields, event.address.row as usize);
            if let Some(parent) = fingerprint(values.iter()) {
                let first_written = event.position;
                parents.entry(parent).or_insert(Referenced {
                    values,
                    first_written,
                    is_known: false,
                    inserts: Vec::new(),
                });
            }
            room.check_records(parents.len())
        };
        for_each_write_in_window(context, child, note_reference).await?;

        let note_parent = |event: &SliceEvent, rows: &SegmentRows| {
            let values = tuple_of_image(&rows.after, &open.parent_fields, event.address.row as usize);
            if let Some(parent) = fingerprint(values.iter()).and_then(|parent| parents.get_mut(&parent)) {
                parent.is_known = true;
                // An update can bring new values to referenced columns only where those are not the primary key.
                let may_arrive = event.op == Op::Create || open.parent_fields != open.parent.key();
                if may_arrive && event.position > parent.first_written {
                    parent.inserts.push(event.position);
                }
            }
            Ok(())
        };
        for_each_write_in_window(context, &open.parent, note_parent).await?;

        let unknown = parents.values().filter(|parent| !parent.is_known).map(|parent| &parent.values);
        let search = Search::new(open.parent_fields.clone(), unknown);
        for group in 0..open.parent.row_groups() {
            let rows = &matching_rows(context, &open.parent, group, &search).await?.0;
            if rows.is_empty() {
                continue;
            }
            let columns = load_rows(context, &open.parent, group, rows, &open.parent_fields).await?;
            for found in (0..rows.len()).filter_map(|row| fingerprint(tuple_at(&columns, row).iter())) {
                parents.entry(found).and_modify(|parent| parent.is_known = true);
            }
        }
        parents.retain(|_, parent| !parent.is_known || !parent.inserts.is_empty());
        Ok(Self(parents))
    }

    /// Gives a trigger for each parent that an unseen cascade must have deleted. `seen` has the link's other triggers.
    pub fn inferred_triggers(
        &self,
        open: &OpenLink<'_>,
        seen: &[Trigger],
        unseen: UnseenTriggers,
        doubt: &mut FirstDoubt,
    ) -> Vec<Trigger> {
        let Some(last) = unseen.last() else { return Vec::new() };
        let window_end = open.parent.manifest.base.usable_from;
        let mut departures: HashMap<Fingerprint, Vec<Position>> = HashMap::new();
        let mut arrivals: HashMap<Fingerprint, Vec<Position>> = HashMap::new();
        let unaccounted = |values: &Tuple| fingerprint(values.iter()).filter(|parent| self.0.contains_key(parent));
        for trigger in seen.iter().filter(|trigger| trigger.cause.time <= window_end) {
            if let Some(parent) = unaccounted(&trigger.old) {
                departures.entry(parent).or_default().push(trigger.cause.position);
            }
            if let ChildAction::Set(new) = &trigger.action
                && let Some(parent) = unaccounted(new)
            {
                arrivals.entry(parent).or_default().push(trigger.cause.position);
            }
        }
        let mut inferred = Vec::new();
        for (fingerprint, parent) in self.0.iter().filter(|(_, parent)| parent.first_written < last.position) {
            let departures = departures.get(fingerprint).map_or(&[][..], Vec::as_slice);
            let arrivals = arrivals.get(fingerprint).map_or(&[][..], Vec::as_slice);
            let first_departure = departures.iter().filter(|position| **position >= parent.first_written).min();
            let mut returns =
                parent.inserts.iter().chain(arrivals).filter(|position| **position > parent.first_written);
            let left_unseen = returns.any(|position| first_departure.is_none_or(|departure| departure > position));
            let is_missing = !parent.is_known && departures.is_empty() && arrivals.is_empty();
            if left_unseen || (is_missing && unseen.update.is_some()) {
                doubt.note(last.time, || Uncertainty::ExportCut.describe(&open.parent.label));
            } else if is_missing {
                // No instant within the window is served, so the last possible position does as well as the true one.
                let cause = Cause { position: last.position, time: last.time, depth: 1, transaction: None };
                let trigger = open.trigger(cause, parent.values.clone(), ParentChange::Deleted);
                inferred.extend(trigger.map(|trigger| Trigger { is_inferred: true, ..trigger }));
            }
        }
        inferred
    }
}

/// Visits the replayed events that write a row, up to the end of the base's window.
async fn for_each_write_in_window(
    context: &Context,
    file_slice: &Arc<FileSlice>,
    mut visit: impl FnMut(&SliceEvent, &SegmentRows) -> Result<()>,
) -> Result<()> {
    let window = file_slice.manifest.base.replay_from..=file_slice.manifest.base.usable_from;
    let mut batches = ordered_events(context, file_slice, LogRange::whole(file_slice));
    while let Some(batch) = batches.try_next().await? {
        for (event, rows) in batch.iter() {
            if event.time > *window.end() {
                return Ok(());
            }
            if let Some(rows) = rows
                && matches!(Effect::of(event, Some(rows), &window), Effect::Writes(writes) if writes.sets.is_some())
            {
                visit(event, rows)?;
            }
        }
    }
    Ok(())
}
