//! Derives the changes of each member of a family from those of its parents, until none of them changes any more.

use std::sync::Arc;

use snapflight_core::position::Position;
use snapflight_core::schema::SliceSchema;
use snapflight_core::{ErrorKind, Instant, Result};

use super::doubt::{FirstDoubt, Uncertainty, unknown_cascades};
use super::family::{Family, Link, Member, ParentBase};
use super::images::{Room, derived_part, images_of};
use super::simulation::{Cause, DerivedChange, Layout, LinkLayout, Outcome, Trigger, simulate};
use super::tracking::{events_of_keys, first_blanked_write, track_children};
use super::triggers::{OpenLink, ParentChange, logged_triggers};
use super::value::{are_comparable, tuple_at};
use super::window::{UnaccountedParents, UnseenChanges, UnseenTriggers};
use crate::catalog::ForeignKeyPeriod;
use crate::index::derived::DerivedEvents;
use crate::index::file_slice::FileSlice;
use crate::index::open::open_logged_slice;
use crate::index::slice_schema::find_column;
use crate::runtime::{Context, Digest};

/// InnoDB cascades through 15 levels at most. Each round follows one more, and may correct what an earlier one derived.
const MOST_ROUNDS: usize = 64;

/// What foreign keys did to the first member of a family.
pub struct Derived {
    pub events: Option<DerivedEvents>,
    pub doubt: FirstDoubt,
}

/// The derivation of one member, as far as it has come.
struct Child<'a> {
    file_slice: Arc<FileSlice>,
    layout: Arc<Layout>,
    links: Vec<LinkState<'a>>,
    /// A digest of the input from which `changes` were derived.
    input: Option<Digest>,
    changes: Vec<DerivedChange>,
    unseen: UnseenChanges,
    /// When an event first wrote a row that has been blanked since. No trigger finds such a row any more.
    first_blanked: Option<Instant>,
    /// The time of the first trigger that may have missed such a row. The row is hidden, but its children are not.
    purged_since: Option<Instant>,
    /// The doubts that hold whatever the parents derive.
    logged_doubt: FirstDoubt,
    doubt: FirstDoubt,
}

struct LinkState<'a> {
    open: OpenLink<'a>,
    logged: Vec<Trigger>,
    /// These are looked for when they are first needed.
    unaccounted: Option<UnaccountedParents>,
}

/// All that a member's changes are derived from in one round.
#[derive(Default, Hash)]
struct Input {
    triggers: Vec<Trigger>,
    unseen_moves: Vec<Option<Position>>,
    unseen: UnseenChanges,
    doubt: FirstDoubt,
}

/// Fails with [`ErrorKind::TooLarge`] if the work does not fit in `room`.
pub async fn derive(context: &Context, family: &Family, room: Room) -> Result<Derived> {
    let mut children: Vec<Option<Child<'_>>> = Vec::new();
    for member in &family.members {
        let room = room.without_records(records_held(&children));
        children.push(if member.links.is_empty() {
            None
        } else {
            Some(Child::open(context, family, member, room).await?)
        });
    }
    for _ in 0..MOST_ROUNDS {
        let mut has_changed = false;
        // Parents were found after their children.
        for index in (0..children.len()).rev() {
            let room = room.without_records(records_held(&children));
            has_changed |= derive_member(context, &mut children, index, room).await?;
        }
        if has_changed {
            continue;
        }
        let room = room.without_records(records_held(&children));
        // Doubts are handed on only now, as in a cycle one from an early round would sustain itself.
        let doubts = children.iter().map(|child| child.as_ref().map(|child| child.doubt.clone()).unwrap_or_default());
        let doubt = family.first_doubt(doubts.collect());
        let Some(child) = children.swap_remove(0) else { return Ok(Derived { events: None, doubt }) };
        let events = derived_part(context, &child.file_slice, &child.layout, &child.changes, room).await?;
        return Ok(Derived { events, doubt });
    }
    Err(ErrorKind::TooLarge.error("they pass through too many levels"))
}

fn records_held(children: &[Option<Child<'_>>]) -> usize {
    let triggers = children.iter().flatten().flat_map(|child| &child.links).map(|link| link.logged.len());
    triggers.chain(children.iter().flatten().map(|child| child.changes.len())).sum()
}

/// Derives a member's changes anew if its input has changed, and says whether it has.
async fn derive_member(
    context: &Context,
    children: &mut [Option<Child<'_>>],
    index: usize,
    room: Room,
) -> Result<bool> {
    let Some(child) = &children[index] else { return Ok(false) };
    let mut input = Input { doubt: child.logged_doubt.clone(), ..Input::default() };
    let mut from_parents = Vec::new();
    for link in &child.links {
        from_parents.push(FromParent::of(context, children, link, room).await?);
    }
    let Some(child) = &mut children[index] else { return Ok(false) };
    for (link, from_parent) in from_parents.into_iter().enumerate() {
        child.add_link(context, link, from_parent, &mut input, room).await?;
    }
    input.triggers.sort_by_key(|trigger| (trigger.cause.position, trigger.cause.depth));

    let digest = Some(Digest::of(&input));
    if child.input == digest {
        return Ok(false);
    }
    child.input = digest;
    let trigger_times = input.triggers.iter().map(|trigger| trigger.cause.time);
    child.purged_since = trigger_times.filter(|time| child.first_blanked.is_some_and(|first| first <= *time)).min();
    child.unseen = std::mem::take(&mut input.unseen);
    child.doubt = std::mem::take(&mut input.doubt);
    let outcome = child.simulate(context, Arc::new(input), room).await?;
    child.changes = outcome.changes;
    child.doubt.merge(&outcome.doubt);
    Ok(true)
}

/// What the derivation of a parent hands on through one link.
#[derive(Default)]
struct FromParent {
    triggers: Vec<Trigger>,
    unseen: UnseenTriggers,
    purged_since: Option<Instant>,
}

impl FromParent {
    async fn of(context: &Context, children: &[Option<Child<'_>>], state: &LinkState<'_>, room: Room) -> Result<Self> {
        let open = &state.open;
        let link = open.link;
        let mut found = Self::default();
        if !link.follows_derived {
            return Ok(found);
        }
        let Some(parent) = &children[link.parent] else { return Ok(found) };
        found.unseen = parent.unseen.triggers_for(open);
        found.purged_since = parent.purged_since.filter(|time| time <= link.times.end());
        if parent.changes.is_empty() {
            return Ok(found);
        }
        let images =
            images_of(context, &parent.file_slice, &parent.layout, &parent.changes, &open.parent_fields, room).await?;
        for (row, DerivedChange { cause, after, .. }) in parent.changes.iter().enumerate() {
            if open.covers(cause.position, cause.time) {
                let change = match after {
                    Some(_) => ParentChange::Updated(tuple_at(&images.after, row)),
                    None => ParentChange::Deleted,
                };
                let cause = Cause { depth: cause.depth + 1, ..cause.clone() };
                found.triggers.extend(open.trigger(cause, tuple_at(&images.before, row), change));
            }
        }
        Ok(found)
    }
}

impl<'a> Child<'a> {
    async fn open(context: &Context, family: &'a Family, member: &'a Member, room: Room) -> Result<Self> {
        let file_slice = open_logged_slice(context, &member.table, member.base).await?;
        let mut doubt = FirstDoubt::default();
        let mut links: Vec<LinkState<'a>> = Vec::new();
        for link in &member.links {
            if link.candidates.is_empty() && !link.follows_derived {
                continue;
            }
            let of_parent = &family.members[link.parent];
            let parent = open_logged_slice(context, &of_parent.table, of_parent.base).await?;
            let Some(open) = open_link(link, links.len(), &file_slice, parent) else {
                let problem =
                    "the two tables have no known keys, or the foreign key's columns are missing or differ in type";
                doubt.note(*link.times.start(), || unknown_cascades(&of_parent.table.label, problem));
                continue;
            };
            file_slice.check_fields_settled(&open.child_fields)?;
            open.parent.check_fields_settled(&open.parent_fields)?;
            let room = room.without_records(links.iter().map(|link| link.logged.len()).sum());
            let logged = logged_triggers(context, &open, room).await?;
            doubt.merge(&logged.doubt);
            links.push(LinkState { open, logged: logged.triggers, unaccounted: None });
        }
        let refers_outside_key =
            |link: &LinkState<'_>| link.open.child_fields.iter().any(|id| !file_slice.key().contains(id));
        let may_hide_rows = family.has_children(member) && links.iter().any(refers_outside_key);
        let first_blanked = if may_hide_rows { first_blanked_write(context, &file_slice).await? } else { None };
        Ok(Self {
            layout: Arc::new(layout(member, &file_slice, &links)),
            first_blanked,
            purged_since: None,
            file_slice,
            links,
            input: None,
            changes: Vec::new(),
            unseen: UnseenChanges::default(),
            doubt: doubt.clone(),
            logged_doubt: doubt,
        })
    }

    async fn add_link(
        &mut self,
        context: &Context,
        link: usize,
        from_parent: FromParent,
        input: &mut Input,
        room: Room,
    ) -> Result<()> {
        let LinkState { open, logged, unaccounted } = &mut self.links[link];
        let FromParent { mut triggers, mut unseen, purged_since } = from_parent;
        if let Some(time) = purged_since {
            input.doubt.note(time, || Uncertainty::Purged.describe(&open.parent.label));
        }
        triggers.extend_from_slice(logged);
        match (open.link.parent_base, unseen.last()) {
            (ParentBase::SameCut, Some(_)) => {
                let parents = match unaccounted {
                    Some(parents) => parents,
                    None => unaccounted.insert(UnaccountedParents::find(context, &self.file_slice, open, room).await?),
                };
                triggers.extend(parents.inferred_triggers(open, &triggers, unseen, &mut input.doubt));
                input.unseen.inherit(open, unseen);
            }
            (ParentBase::OtherCut, Some(_)) => {
                input.doubt.note(*open.link.times.start(), || Uncertainty::ExportCut.describe(&open.parent.label));
            }
            _ => unseen = UnseenTriggers::default(),
        }
        if let Some(window) = &self.layout.window {
            for trigger in triggers.iter().filter(|trigger| window.contains(&trigger.cause.time)) {
                input.unseen.note_trigger(open, trigger);
            }
        }
        input.unseen_moves.push(unseen.update.map(|at| at.position));
        input.triggers.extend(triggers);
        room.check_records(input.triggers.len())
    }

    async fn simulate(&self, context: &Context, input: Arc<Input>, room: Room) -> Result<Outcome> {
        let room = room.without_records(input.triggers.len());
        let mut tracked = track_children(context, &self.file_slice, &self.layout, &input.triggers, room).await?;
        if tracked.keys.count() == 0 {
            return Ok(Outcome::default());
        }
        loop {
            let known_keys = tracked.keys.count();
            tracked.events = events_of_keys(context, &self.file_slice, &self.layout, &tracked.keys, room).await?;
            let layout = Arc::clone(&self.layout);
            let input = Arc::clone(&input);
            let run = move || Ok((simulate(&layout, &mut tracked, &input.triggers, &input.unseen_moves)?, tracked));
            let outcome;
            (outcome, tracked) = context.compute(run).await?;
            room.check_records(tracked.keys.count() + tracked.events.len() + outcome.changes.len())?;
            let has_events_of_all_keys = tracked.keys.count() == known_keys;
            if has_events_of_all_keys {
                return Ok(outcome);
            }
        }
    }
}

/// `None` if the link's columns cannot be compared, or a table's events cannot be replayed.
fn open_link<'a>(link: &'a Link, index: usize, child: &FileSlice, parent: Arc<FileSlice>) -> Option<OpenLink<'a>> {
    if child.key().is_empty() || parent.key().is_empty() {
        return None;
    }
    let child_fields = fields_named(child.schema(), &link.period.key.columns, &link.period)?;
    let parent_fields = fields_named(parent.schema(), &link.period.key.parent_columns, &link.period)?;
    let is_comparable = |(own, referenced): (&usize, &usize)| {
        are_comparable(child.schema().fields[*own].column_type, parent.schema().fields[*referenced].column_type)
    };
    let fits = child_fields.len() == parent_fields.len() && child_fields.iter().zip(&parent_fields).all(is_comparable);
    (fits && !child_fields.is_empty()).then_some(OpenLink { link, index, parent, parent_fields, child_fields })
}

/// The fields that some columns have throughout a period. `None` if one has none, or more than one.
fn fields_named(schema: &SliceSchema, names: &[String], period: &ForeignKeyPeriod) -> Option<Vec<usize>> {
    let first = schema.version_at(period.from);
    let later = schema.versions[first + 1..].iter();
    let later = later.take_while(|version| version.begins.is_some_and(|start| start.position < period.until));
    let field_of = |name: &String| {
        let field_id = schema.versions[first].find(name).or_else(|| find_column(schema, name))?.field_id;
        let mut columns = later.clone().filter_map(|version| version.find(name));
        columns.all(|column| column.field_id == field_id).then_some(field_id)
    };
    names.iter().map(field_of).collect()
}

fn layout(member: &Member, file_slice: &FileSlice, links: &[LinkState<'_>]) -> Layout {
    let mut field_ids = file_slice.key().to_vec();
    let mut layouts: Vec<LinkLayout> = Vec::new();
    for LinkState { open, .. } in links {
        let mut places = Vec::new();
        for field_id in &open.child_fields {
            let place = field_ids.iter().position(|held| held == field_id).unwrap_or(field_ids.len());
            if place == field_ids.len() {
                field_ids.push(*field_id);
            }
            places.push(place);
        }
        let constraint = layouts.iter().position(|other| other.places == places).unwrap_or(layouts.len());
        layouts.push(LinkLayout {
            parent: open.parent.label.clone(),
            places,
            constraint,
            feeds_generated_column: open.link.period.feeds_generated_column,
        });
    }
    Layout {
        field_ids,
        key_types: file_slice.key().iter().map(|field_id| file_slice.schema().fields[*field_id].column_type).collect(),
        links: layouts,
        replay_from: member.manifest().base.replay_from,
        window: member.window(),
        orders_rows_across_tables: member.table.source.follows_binlog,
    }
}
