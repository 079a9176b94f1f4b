//! Finds the file slices whose events can cascade into one file slice, from the log's summaries.

use std::ops::RangeInclusive;
use std::sync::Arc;

use snapflight_core::ddl::{Action, ForeignKey, ReferentialAction};
use snapflight_core::instant::HOUR;
use snapflight_core::name::same_name;
use snapflight_core::position::Position;
use snapflight_core::timeline::Provenance;
use snapflight_core::wire::ValueForms;
use snapflight_core::{Instant, Result, TableName};

use super::doubt::{Doubt, FirstDoubt, unknown_cascades};
use super::parent_log::{Candidate, TriggerSearch, candidates, first_violation, violation_at};
use crate::catalog::{Catalog, ForeignKeyPeriod, PositionedSegment, Premise, SliceManifest, Table, foreign_keys};
use crate::runtime::{Context, Digest};

/// In a cycle of tables whose bases lie at different times, each file slice can lead to an earlier one.
const MOST_MEMBERS: usize = 512;
/// A statement's time can lie this far before that of one which committed ahead of it.
const LONGEST_OVERLAP: i64 = HOUR;

/// Whether a foreign key has ever had `CASCADE` or `SET NULL` on a table of this name.
pub fn has_acting_foreign_keys(table: &Table) -> bool {
    !acting_keys(table, &table.name).is_empty()
}

fn acting_keys(table: &Table, name: &TableName) -> Vec<ForeignKeyPeriod> {
    let mut periods = foreign_keys(&table.state, &table.generations, name);
    for period in periods.iter_mut().filter(|period| period.key.parent == *name) {
        // InnoDB refuses an update that would cascade into the table that it came from.
        period.key.on_update = ReferentialAction::Restrict;
    }
    periods.retain(|period| period.key.changes_children());
    periods
}

/// The acting keys of a file slice's rows, under each name that those had within it.
pub fn keys_of_slice(table: &Table, base: usize) -> Vec<ForeignKeyPeriod> {
    let replayed = table.manifest(base).replayed_times();
    let usable_from = table.timeline.bases()[base].usable_from;
    let mut periods = Vec::new();
    let mut name = &table.name;
    let mut until = Position::MAX;
    loop {
        let rename = last_rename(table, name, *replayed.start()..=usable_from, until);
        let from = rename.as_ref().map_or(Position::default(), |rename| rename.position);
        for period in acting_keys(table, name) {
            periods.push(ForeignKeyPeriod { from: period.from.max(from), until: period.until.min(until), ..period });
        }
        let Some(rename) = rename else { break };
        name = rename.old_name;
        until = rename.position;
    }
    let overlaps =
        |period: &ForeignKeyPeriod| period.until_time > *replayed.start() && period.from_time <= *replayed.end();
    periods.retain(|period| period.from < period.until && overlaps(period));
    periods
}

struct Rename<'a> {
    old_name: &'a TableName,
    position: Position,
}

/// The last rename to `name` within `times` and ahead of `end`.
fn last_rename<'a>(
    table: &'a Table,
    name: &TableName,
    times: RangeInclusive<Instant>,
    end: Position,
) -> Option<Rename<'a>> {
    let changes = table.state.tables.get(name)?.ddl.iter().filter(|ddl| times.contains(&ddl.time));
    let renames = changes.filter_map(|ddl| match &ddl.action {
        Action::RenamedFrom(old_name, ..) => {
            Some(Rename { old_name, position: table.generations.position(ddl.coordinate, ddl.time) })
        }
        _ => None,
    });
    renames.filter(|rename| rename.position < end).max_by_key(|rename| rename.position)
}

/// One file slice of the family.
pub struct Member {
    pub table: Arc<Table>,
    pub base: usize,
    /// There are no links if nothing that is derived for this member matters to its children.
    pub links: Vec<Link>,
    /// From when the log of one of its parents may lack triggers.
    pub doubt: FirstDoubt,
    is_linked: bool,
}

impl Member {
    pub fn manifest(&self) -> &SliceManifest {
        self.table.manifest(self.base)
    }

    /// The time within which the stored base was read. `None` if the base holds at one known instant.
    pub fn window(&self) -> Option<RangeInclusive<Instant>> {
        let manifest = self.manifest();
        let has_window = manifest.stored_base.is_some() && manifest.base.replay_from < manifest.base.usable_from;
        has_window.then_some(manifest.base.replay_from..=manifest.base.usable_from)
    }
}

/// One foreign key of a member, towards one file slice of the parent.
pub struct Link {
    pub period: ForeignKeyPeriod,
    /// The index of the parent's file slice among the members.
    pub parent: usize,
    /// The effective times of the events that are taken from that file slice.
    pub times: RangeInclusive<Instant>,
    pub candidates: Vec<Candidate>,
    /// Whether the parent's own derived events can be triggers.
    pub follows_derived: bool,
    pub parent_base: ParentBase,
}

/// How the parent's base lies to the time that a link covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ParentBase {
    /// It serves all of that time.
    Usable,
    /// It is of the same export as the child's base, and so shows the same instant.
    SameCut,
    /// Its window reaches into that time, and it was cut apart from the child's base.
    OtherCut,
}

/// A file slice, which is member 0, and those of its ancestors.
pub struct Family {
    pub members: Vec<Member>,
    catalog: Catalog,
}

impl Family {
    pub async fn of(context: &Context, table: &Arc<Table>, base: usize) -> Result<Self> {
        let catalog = Catalog::new(Arc::clone(&table.source), Arc::clone(&table.state));
        let mut family = Self { members: Vec::new(), catalog };
        let mut waiting = vec![family.member_of(table, base)];
        while let Some(child) = waiting.pop() {
            if std::mem::replace(&mut family.members[child].is_linked, true) {
                continue;
            }
            for period in keys_of_slice(&family.members[child].table, family.members[child].base) {
                family.link(context, child, &period).await?;
            }
            let links = family.members[child].links.iter();
            waiting.extend(links.filter(|link| link.follows_derived).map(|link| link.parent));
        }
        Ok(family)
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        self.members.iter().flat_map(|member| &member.links)
    }

    /// Whether what is derived for a member is handed on.
    pub fn has_children(&self, member: &Member) -> bool {
        self.links().any(|link| link.follows_derived && std::ptr::eq(&self.members[link.parent], member))
    }

    /// The earliest source time in the segments that may hold a trigger. `None` if there are none.
    pub fn earliest_candidate(&self) -> Option<Instant> {
        let earliest = self.links().flat_map(|link| {
            let segments = &self.members[link.parent].manifest().segments;
            link.candidates.iter().map(|candidate| segments[candidate.segment].earliest)
        });
        earliest.min()
    }

    /// The first doubt of the first member, be it its own or an ancestor's. `found` has what the derivation has found
    /// for each member, and is empty if there was none.
    pub fn first_doubt(&self, found: Vec<FirstDoubt>) -> FirstDoubt {
        let mut doubts = found;
        doubts.resize(self.members.len(), FirstDoubt::default());
        doubts.iter_mut().zip(&self.members).for_each(|(doubt, member)| doubt.merge(&member.doubt));
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (index, member) in self.members.iter().enumerate().rev() {
                for link in member.links.iter().filter(|link| link.follows_derived) {
                    let Some(Doubt { time, reason }) = doubts[link.parent].0.clone() else { continue };
                    if time <= *link.times.end() {
                        has_changed |= doubts[index].note(time.max(*link.times.start()), || reason);
                    }
                }
            }
        }
        doubts.swap_remove(0)
    }

    /// Names all that the derived events and the doubts depend on. A commit that brings no trigger does not change it,
    /// unless the parent's rows matter too.
    pub fn digest(&self) -> Digest {
        let has_candidates = self.earliest_candidate().is_some();
        let mut digest = Digest::of(self.members[0].manifest().cache_digest());
        for member in &self.members {
            let rows = (has_candidates && member.is_linked).then_some(member.manifest().cache_digest());
            digest = Digest::of((digest, rows, &member.doubt));
            for link in &member.links {
                let parent = &self.members[link.parent];
                let manifest = parent.manifest();
                let listed = &manifest.segments[..segments_to_list(manifest, &link.candidates)];
                let segments: Vec<_> = listed.iter().map(PositionedSegment::identity).collect();
                let stored_base = manifest.stored_base.as_ref().map(|stored| stored.identity());
                let evidence = (manifest.base, stored_base, &parent.table.ddl, &parent.table.generations);
                digest = Digest::of((digest, &link.period, &link.times, link.parent_base, segments, evidence));
            }
        }
        digest
    }

    fn member_of(&mut self, table: &Arc<Table>, base: usize) -> usize {
        let is_same = |member: &Member| member.base == base && member.table.name == table.name;
        self.members.iter().position(is_same).unwrap_or_else(|| {
            let table = Arc::clone(table);
            self.members.push(Member {
                table,
                base,
                links: Vec::new(),
                doubt: FirstDoubt::default(),
                is_linked: false,
            });
            self.members.len() - 1
        })
    }

    /// Links a member to each file slice that the parent has while the key acts on it.
    async fn link(&mut self, context: &Context, child: usize, period: &ForeignKeyPeriod) -> Result<()> {
        let member = &self.members[child];
        let Some(times) = times_with_children(member, period) else { return Ok(()) };
        let (start, end) = times.into_inner();
        let label = member.table.source.label(&period.key.parent);
        let parent = self.catalog.table(&period.key.parent).filter(|parent| has_any_rows(parent));
        let first = parent.as_ref().and_then(|parent| first_base(member, parent, start));
        let (Some(parent), Some((first, mut parent_base))) = (parent, first) else {
            let problem = if member.table.source.follows_binlog {
                "its changes are not followed then; add it to --mysql-tables"
            } else {
                "its changes are not captured then; add it to the connector's table.include.list"
            };
            self.members[child].doubt.note(start, || unknown_cascades(&label, problem));
            return Ok(());
        };
        let mut from = start.plus(-LONGEST_OVERLAP);
        for base in first..parent.timeline.bases().len() {
            let times = from..=parent.timeline.last_instant(base).min(end);
            if times.is_empty() {
                continue;
            }
            if self.members.len() >= MOST_MEMBERS {
                let problem = "they go back through too many bases; export all tables together";
                self.members[child].doubt.note(from.max(start), || unknown_cascades(&label, problem));
                break;
            }
            let follows_updates = period.key.on_update != ReferentialAction::Restrict;
            let search = TriggerSearch { columns: &period.key.parent_columns, follows_updates, times: times.clone() };
            let link = Link {
                period: period.clone(),
                parent: self.member_of(&parent, base),
                candidates: candidates(context, &parent, base, search).await?,
                follows_derived: keys_of_slice(&parent, base).iter().any(|own| can_trigger(&own.key, &period.key)),
                times,
                parent_base,
            };
            let doubt = self.doubt_in_parent_log(child, &link, from.max(start));
            self.members[child].doubt.merge(&doubt);
            let is_last = *link.times.end() == end;
            from = link.times.end().plus(1);
            self.members[child].links.push(link);
            if is_last {
                break;
            }
            parent_base = ParentBase::Usable;
        }
        Ok(())
    }

    fn doubt_in_parent_log(&self, child: usize, link: &Link, start: Instant) -> FirstDoubt {
        let mut doubt = FirstDoubt::default();
        // A table's own log is judged by every read of it.
        if link.parent == child {
            return doubt;
        }
        let Member { table: parent, base, .. } = &self.members[link.parent];
        let first = start.max(parent.timeline.bases()[*base].usable_from);
        // The schema change that ends the period may also end the parent's life under its name.
        let last = link.period.until_time.plus(-1).min(*link.times.end()).max(first);
        let matters = |premise| match premise {
            Premise::Arrival => false,
            // The parent's rows matter only where its own foreign keys act on them.
            Premise::Base => link.follows_derived,
            Premise::ColumnValues => link.follows_derived || !link.candidates.is_empty(),
            _ => true,
        };
        let is_arrival = |premise| premise == Premise::Arrival;
        let Member { table: own, base: own_base, .. } = &self.members[child];
        let own_start = own.timeline.bases()[*own_base].usable_from;
        // Beyond the source's watermark the child is flagged anyway.
        let is_later_than_child =
            |time: Instant| violation_at(own, *own_base, time.max(own_start), &is_arrival).is_none();
        let late = first_violation(parent, *base, first..=last, is_arrival);
        let late = late.filter(|late| is_later_than_child(late.time));
        for found in first_violation(parent, *base, first..=last, matters).into_iter().chain(late) {
            let time = if found.time == first { start } else { found.time };
            doubt.note(time, || unknown_cascades(&parent.label, &found.reason));
        }
        doubt
    }
}

/// How many of a manifest's segments must be put in order to list the triggers in `candidates`.
pub fn segments_to_list(manifest: &SliceManifest, candidates: &[Candidate]) -> usize {
    let reach = candidates.iter().map(|candidate| manifest.segments[candidate.segment].last).max();
    let Some(mut reach) = reach else { return 0 };
    // The rows at one offset may be a compressed transaction, which is ordered as a whole.
    reach.coordinate.row = u32::MAX;
    manifest.segments.partition_point(|segment| segment.first <= reach)
}

/// The times at which the key acts and a row of the file slice may refer to a parent. `None` if there are none.
fn times_with_children(child: &Member, period: &ForeignKeyPeriod) -> Option<RangeInclusive<Instant>> {
    let manifest = child.manifest();
    let mut start = manifest.base.replay_from.max(period.from_time);
    if manifest.stored_base.is_none() {
        let may_have_values = |positioned: &&PositionedSegment| {
            let mut own_fields = positioned.segment.fields.iter();
            let is_key_column = |name| period.key.columns.iter().any(|column| same_name(column, name));
            !own_fields.any(|field| is_key_column(&field.name) && field.seen == ValueForms::default())
        };
        let referring = manifest.segments.iter().filter(may_have_values);
        let first_row = referring.map(|segment| segment.earliest).min()?;
        let base = child.table.timeline.bases()[child.base];
        // Rows that were read from MySQL may be older than the instant from which they serve.
        let was_read = child.table.source.follows_binlog && matches!(base.provenance, Provenance::Snapshot(_));
        start = start.max(first_row).max(if was_read { base.replay_from } else { manifest.base.usable_from });
    }
    let end = manifest.last.min(period.until_time);
    (start <= end).then_some(start..=end)
}

/// A connector reports the DDL even of tables whose rows it leaves out, so only rows show that a table is captured.
fn has_any_rows(table: &Table) -> bool {
    let took_over_rows = table.timeline.bases().iter().any(|base| matches!(base.provenance, Provenance::Renamed(_)));
    table.source.follows_binlog || !table.segments.is_empty() || !table.stored_bases().is_empty() || took_over_rows
}

/// The parent's base from which the triggers from `start` on are taken.
fn first_base(child: &Member, parent: &Table, start: Instant) -> Option<(usize, ParentBase)> {
    let bases = parent.timeline.bases();
    if let Some(window) = child.window()
        && window.contains(&start)
        && let Some(export) = child.manifest().stored_base.as_ref().map(|stored| stored.name())
    {
        let is_same_cut = |base: &usize| {
            let stored = parent.stored_base(*base);
            stored.is_some_and(|stored| stored.name() == export) && bases[*base].replay_from == *window.start()
        };
        if let Some(base) = (0..bases.len()).find(is_same_cut) {
            return Some((base, ParentBase::SameCut));
        }
    }
    let next = bases.partition_point(|base| base.usable_from <= start);
    // The tables of one snapshot are read one after the other, and all show one position.
    let has_own_rows = bases.get(next).is_some_and(|base| !matches!(base.provenance, Provenance::Renamed(_)));
    let was_read_from_earlier = parent.source.follows_binlog && has_own_rows && bases[next].replay_from <= start;
    if was_read_from_earlier || (has_own_rows && opens_no_later(parent.manifest(next), child.manifest())) {
        return Some((next, ParentBase::Usable));
    }
    if let Some(base) = parent.timeline.base_at(start) {
        return Some((base, ParentBase::Usable));
    }
    if parent.stored_base(next).is_some() && bases[next].replay_from <= start {
        return Some((next, ParentBase::OtherCut));
    }
    // A dump creates a child ahead of its parent, which has no events until then.
    let is_created_later =
        next == 0 && bases.first()?.provenance == Provenance::Empty && bases[0].replay_from > Instant::MIN;
    if is_created_later {
        return Some((0, ParentBase::Usable));
    }
    Some((next.checked_sub(1)?, ParentBase::Usable))
}

/// Whether a parent's file slice opens with a snapshot that is no later than the first event of a child with no stored base.
fn opens_no_later(parent: &SliceManifest, child: &SliceManifest) -> bool {
    if parent.stored_base.is_some() || child.stored_base.is_some() || parent.base.replay_from > Instant::MIN {
        return false;
    }
    let (Some(of_parent), Some(of_child)) = (parent.segments.first(), child.segments.first()) else { return false };
    of_parent.segment.has_snapshot && of_parent.first <= of_child.first
}

/// Whether what the key `own` does to a table's rows can be a trigger for `referring`, which refers to that table.
fn can_trigger(own: &ForeignKey, referring: &ForeignKey) -> bool {
    let deletes = own.on_delete == ReferentialAction::Cascade;
    let updates = own.on_delete == ReferentialAction::SetNull || own.on_update != ReferentialAction::Restrict;
    let is_referenced = |column: &String| referring.parent_columns.iter().any(|other| same_name(column, other));
    let passes_on_deletes = deletes && referring.on_delete != ReferentialAction::Restrict;
    let passes_on_updates = updates && referring.on_update != ReferentialAction::Restrict;
    passes_on_deletes || (passes_on_updates && own.columns.iter().any(is_referenced))
}
