//! Replays some rows of a child under its own events and its parents' triggers, by InnoDB's rules. It does no I/O.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use snapflight_core::cell::ColumnBuilder;
use snapflight_core::column_type::ColumnType;
use snapflight_core::key::{KeySet, Keys};
use snapflight_core::order::Op;
use snapflight_core::position::Position;
use snapflight_core::{Instant, Result};

use super::doubt::{FirstDoubt, Uncertainty};
use super::value::{Fingerprint, Tuple, Value, fingerprint};

/// The logged event from which a cascade set out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cause {
    pub position: Position,
    pub time: Instant,
    /// How many foreign keys the cascade has passed since.
    pub depth: u32,
    pub transaction: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ChildAction {
    Delete,
    /// The foreign key's columns get these values.
    Set(Tuple),
    /// The action is not known, which matters only if the parent has a child.
    Unclear,
}

/// An action on all rows that refer to `old` by one link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trigger {
    pub cause: Cause,
    pub link: usize,
    pub old: Tuple,
    pub action: ChildAction,
    /// Whether only the absence of the parent from its export shows the trigger.
    pub is_inferred: bool,
}

/// Where a row's values are stored, but for those that cascades have changed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowSource {
    pub part: usize,
    pub row: u32,
    /// The position of the event that wrote the row. A row of the base has none.
    pub written_at: Option<Position>,
}

/// One version of a row, with the values of the layout's fields.
#[derive(Clone, Debug)]
pub struct Row {
    pub values: Tuple,
    pub source: RowSource,
}

/// One of the child's own events. Keys are ids in the [`Tracked`] set.
pub struct OwnEvent {
    pub op: Op,
    pub position: Position,
    pub time: Instant,
    pub transaction: Option<Arc<str>>,
    /// The key that the row had before an update or a delete, and its values if the event came with them.
    pub old_key: Option<u32>,
    pub before: Option<Tuple>,
    pub new_key: Option<u32>,
    pub after: Option<Row>,
}

/// The rows that triggers may concern, with every event of their keys.
#[derive(Default)]
pub struct Tracked {
    pub keys: KeySet,
    /// The rows of the base, by the id of their key.
    pub base_rows: HashMap<u32, Row>,
    /// The events in log order, truncates included.
    pub events: Vec<OwnEvent>,
}

/// Which of a child's fields the simulation holds: those of the primary key, then those of the foreign keys.
pub struct Layout {
    pub field_ids: Vec<usize>,
    pub key_types: Vec<ColumnType>,
    pub links: Vec<LinkLayout>,
    /// The first effective time that is replayed.
    pub replay_from: Instant,
    /// The time within which the base was read, unless it holds at one known instant.
    pub window: Option<RangeInclusive<Instant>>,
    /// Whether rows are numbered through a whole transaction, and not within each table's part of a binlog event.
    pub orders_rows_across_tables: bool,
}

pub struct LinkLayout {
    pub parent: String,
    /// The places of the foreign key's columns among the layout's fields.
    pub places: Vec<usize>,
    /// Links with the same places have the same number.
    pub constraint: usize,
    pub feeds_generated_column: bool,
}

impl LinkLayout {
    fn values<'a>(&self, row: &'a Tuple) -> impl Iterator<Item = &'a Value> {
        self.places.iter().map(|place| &row[*place])
    }

    fn refers_to(&self, row: &Tuple, parent: &Tuple) -> bool {
        self.values(row).eq(parent.iter())
    }

    fn reference(&self, row: &Tuple) -> Option<Reference> {
        Some(Reference { constraint: self.constraint, parent: fingerprint(self.values(row))? })
    }

    fn reference_to(&self, parent: &Tuple) -> Option<Reference> {
        Some(Reference { constraint: self.constraint, parent: fingerprint(parent.iter())? })
    }
}

/// A value of one foreign key.
#[derive(PartialEq, Eq, Hash)]
struct Reference {
    constraint: usize,
    parent: Fingerprint,
}

/// What a trigger did to one row.
#[derive(Clone, Debug)]
pub struct DerivedChange {
    pub cause: Cause,
    pub before: Row,
    /// The values afterwards. A deleted row has none.
    pub after: Option<Tuple>,
}

#[derive(Default)]
pub struct Outcome {
    pub changes: Vec<DerivedChange>,
    pub doubt: FirstDoubt,
}

/// Replays the tracked rows. `triggers` are in the order of position and depth, and `unseen_moves` has for each link
/// the last position at which the parent may have been given new values that no trigger shows.
///
/// A cascade can move a row to a key that is not tracked. That key is added, and the outcome then lacks its events.
pub fn simulate(
    layout: &Layout,
    tracked: &mut Tracked,
    triggers: &[Trigger],
    unseen_moves: &[Option<Position>],
) -> Result<Outcome> {
    let Tracked { keys, base_rows, events } = tracked;
    let mut simulation = Simulation {
        layout,
        future: Future::new(layout, events, triggers, unseen_moves),
        keys,
        rows: HashMap::new(),
        referring: HashMap::new(),
        outcome: Outcome::default(),
    };
    for trigger in triggers {
        let reference = layout.links[trigger.link].reference_to(&trigger.old);
        simulation.referring.extend(reference.map(|reference| (reference, Vec::new())));
    }
    for (key, row) in base_rows.iter() {
        simulation.put(*key, LiveRow { row: row.clone(), is_as_exported: true });
    }
    let mut own_events = events.iter().peekable();
    for trigger in triggers {
        while let Some(event) = own_events.next_if(|event| event.position <= trigger.cause.position) {
            simulation.apply_own(event);
        }
        simulation.apply_trigger(trigger)?;
    }
    Ok(simulation.outcome)
}

struct LiveRow {
    row: Row,
    /// Whether this is the base's row. Within the window it may be the row of a later time.
    is_as_exported: bool,
}

/// Looks ahead of a trigger, at the events and triggers that bear on what it did.
struct Future<'a> {
    layout: &'a Layout,
    events_by_key: HashMap<u32, Vec<&'a OwnEvent>>,
    /// The events that write each reference, and the triggers that do.
    writes: HashMap<Reference, Vec<&'a OwnEvent>>,
    moves: HashMap<Reference, Vec<&'a Cause>>,
    unseen_moves: &'a [Option<Position>],
}

impl<'a> Future<'a> {
    fn new(
        layout: &'a Layout,
        events: &'a [OwnEvent],
        triggers: &'a [Trigger],
        unseen_moves: &'a [Option<Position>],
    ) -> Self {
        let mut future =
            Self { layout, events_by_key: HashMap::new(), writes: HashMap::new(), moves: HashMap::new(), unseen_moves };
        for event in events {
            let moved_to = event.new_key.filter(|key| Some(*key) != event.old_key);
            for key in event.old_key.into_iter().chain(moved_to) {
                future.events_by_key.entry(key).or_default().push(event);
            }
            let Some(after) = &event.after else { continue };
            for reference in layout.links.iter().filter_map(|link| link.reference(&after.values)) {
                future.writes.entry(reference).or_default().push(event);
            }
        }
        for trigger in triggers {
            if let ChildAction::Set(new) = &trigger.action
                && let Some(reference) = layout.links[trigger.link].reference_to(new)
            {
                future.moves.entry(reference).or_default().push(&trigger.cause);
            }
        }
        future
    }

    fn events_of(&self, key: u32) -> &[&'a OwnEvent] {
        self.events_by_key.get(&key).map_or(&[], Vec::as_slice)
    }

    fn next_event(&self, key: u32, position: Position) -> Option<&'a OwnEvent> {
        let events = self.events_of(key);
        events.get(events.partition_point(|event| event.position <= position)).copied()
    }

    fn writes_after(&self, reference: &Reference, position: Position) -> &[&'a OwnEvent] {
        let writes = self.writes.get(reference).map_or(&[][..], Vec::as_slice);
        &writes[writes.partition_point(|event| event.position <= position)..]
    }

    fn next_move(&self, reference: &Reference, position: Position) -> Option<&'a Cause> {
        let moves = self.moves.get(reference)?;
        moves.get(moves.partition_point(|cause| cause.position <= position)).copied()
    }

    /// The key's next event, if its before image still refers to the trigger's parent, and no cascade explains that.
    fn contradiction(&self, trigger: &Trigger, key: u32) -> Option<&'a OwnEvent> {
        let position = trigger.cause.position;
        let next = self.next_event(key, position).filter(|next| next.old_key == Some(key))?;
        let before = next.before.as_ref()?;
        if !self.layout.links[trigger.link].refers_to(before, &trigger.old) {
            return None;
        }
        let is_moved_back = |link: &LinkLayout| {
            let can_explain = link.constraint == self.layout.links[trigger.link].constraint || self.is_in_key(link);
            let moved = link.reference(before).and_then(|reference| self.next_move(&reference, position));
            can_explain && moved.is_some_and(|cause| cause.position < next.position)
        };
        if self.layout.links.iter().any(is_moved_back) { None } else { Some(next) }
    }

    fn is_in_key(&self, link: &LinkLayout) -> bool {
        link.places.iter().any(|place| *place < self.layout.key_types.len())
    }

    /// Whether the child has an event in the trigger's own binlog event, whose order with the trigger would matter.
    fn has_unordered_event(&self, trigger: &Trigger, reference: &Reference, keys: &[u32]) -> bool {
        if self.layout.orders_rows_across_tables {
            return false;
        }
        let position = trigger.cause.position;
        let binlog_event_start = first_row_of(position);
        let at_same_place = |events: &[&OwnEvent]| {
            let rest = &events[events.partition_point(|event| event.position < binlog_event_start)..];
            let mut same_place = rest.iter().take_while(|event| first_row_of(event.position) == binlog_event_start);
            same_place.any(|event| event.op != Op::Delete)
        };
        let link = &self.layout.links[trigger.link];
        let new = match &trigger.action {
            ChildAction::Set(new) => link.reference_to(new),
            ChildAction::Delete | ChildAction::Unclear => None,
        };
        let mut writes = [Some(reference), new.as_ref()].into_iter().filter_map(|written| self.writes.get(written?));
        writes.any(|events| at_same_place(events)) || keys.iter().any(|key| at_same_place(self.events_of(*key)))
    }

    /// Judges a row of the base that refers to the parent of a trigger within the window. The base may have been cut
    /// after the trigger, in which case the row came to refer to that value only later.
    fn judge_exported(&self, trigger: &Trigger, reference: &Reference, key: u32, window_end: Instant) -> Exported {
        let position = trigger.cause.position;
        let is_moved_back = self.next_move(reference, position).is_some_and(|cause| cause.time <= window_end);
        let may_be_moved_back = self.unseen_moves[trigger.link].is_some_and(|unseen| unseen > position);
        if trigger.is_inferred || is_moved_back || may_be_moved_back {
            return Exported::Unknown;
        }
        let link = &self.layout.links[trigger.link];
        let moves_row = matches!(trigger.action, ChildAction::Set(_)) && self.is_in_key(link);
        if moves_row {
            let is_written_later =
                self.writes_after(reference, position).first().is_some_and(|at| at.time <= window_end);
            return if is_written_later { Exported::Unknown } else { Exported::WasThere };
        }
        let mut later =
            self.events_of(key).iter().filter(|event| event.position > position && event.time <= window_end);
        let Some(next) = later.clone().next() else { return Exported::WasThere };
        let is_written_later =
            later.any(|event| event.after.as_ref().is_some_and(|row| link.refers_to(&row.values, &trigger.old)));
        // Ahead of an insert, a wrong change is harmless: the insert replaces the row, and its children are written anew.
        if !is_written_later || next.old_key != Some(key) {
            return Exported::WasThere;
        }
        match (&trigger.action, &next.before) {
            (ChildAction::Set(new), Some(before)) if link.refers_to(before, new) => Exported::WasThere,
            _ => Exported::CameLater,
        }
    }
}

enum Exported {
    WasThere,
    CameLater,
    Unknown,
}

/// The position of the first row of the same binlog event.
fn first_row_of(mut position: Position) -> Position {
    position.coordinate.row = 0;
    position
}

struct Simulation<'a> {
    layout: &'a Layout,
    future: Future<'a>,
    keys: &'a mut KeySet,
    rows: HashMap<u32, LiveRow>,
    /// For each parent of a trigger, the keys whose rows have referred to it. Some may no longer.
    referring: HashMap<Reference, Vec<u32>>,
    outcome: Outcome,
}

impl Simulation<'_> {
    fn put(&mut self, key: u32, live: LiveRow) {
        for reference in self.layout.links.iter().filter_map(|link| link.reference(&live.row.values)) {
            if let Some(keys) = self.referring.get_mut(&reference) {
                keys.push(key);
            }
        }
        self.rows.insert(key, live);
    }

    fn apply_own(&mut self, event: &OwnEvent) {
        if event.op == Op::Truncate {
            return self.rows.clear();
        }
        if let Some(key) = event.old_key {
            self.rows.remove(&key);
        }
        if let (Some(key), Some(row)) = (event.new_key, &event.after) {
            self.put(key, LiveRow { row: row.clone(), is_as_exported: false });
        }
    }

    fn doubt(&mut self, trigger: &Trigger, uncertainty: Uncertainty) {
        let parent = &self.layout.links[trigger.link].parent;
        self.outcome.doubt.note(trigger.cause.time, || uncertainty.describe(parent));
    }

    fn apply_trigger(&mut self, trigger: &Trigger) -> Result<()> {
        let Some(reference) = self.layout.links[trigger.link].reference_to(&trigger.old) else { return Ok(()) };
        let mut children = self.children(trigger, &reference);
        if self.future.has_unordered_event(trigger, &reference, &children) {
            self.doubt(trigger, Uncertainty::Order);
        }
        children.retain(|key| self.is_acted_on(trigger, &reference, *key));
        if children.is_empty() {
            return Ok(());
        }
        if trigger.cause.position.coordinate.is_blank() {
            self.doubt(trigger, Uncertainty::Order);
        }
        if let Some(event) = children.iter().find_map(|key| self.future.contradiction(trigger, *key)) {
            // No hidden cascade ran. Within the transaction, that is a server which logs the children's changes itself.
            if !is_same_transaction(event, &trigger.cause) {
                self.doubt(trigger, Uncertainty::ChecksOff);
            }
            return Ok(());
        }
        children.into_iter().try_for_each(|key| self.act(trigger, key))
    }

    /// The keys of the rows that may refer to the trigger's parent, in an order that later events do not change.
    fn children(&mut self, trigger: &Trigger, reference: &Reference) -> Vec<u32> {
        let link = &self.layout.links[trigger.link];
        let rows = &self.rows;
        let Some(keys) = self.referring.get_mut(reference) else { return Vec::new() };
        keys.retain(|key| {
            rows.get(key).is_some_and(|live| link.reference(&live.row.values).as_ref() == Some(reference))
        });
        keys.sort_by_key(|key| &rows[key].row.values);
        keys.dedup();
        keys.clone()
    }

    fn is_acted_on(&mut self, trigger: &Trigger, reference: &Reference, key: u32) -> bool {
        let Cause { position, time, .. } = trigger.cause;
        let live = &self.rows[&key];
        let is_exact = self.layout.links[trigger.link].refers_to(&live.row.values, &trigger.old);
        if live.is_as_exported && time < self.layout.replay_from {
            return false;
        }
        if live.is_as_exported
            && let Some(window) = self.layout.window.as_ref().filter(|window| window.contains(&time))
        {
            match self.future.judge_exported(trigger, reference, key, *window.end()) {
                Exported::WasThere => {}
                Exported::CameLater => return false,
                Exported::Unknown => {
                    self.doubt(trigger, Uncertainty::ExportCut);
                    return false;
                }
            }
        }
        let next = self.future.next_event(key, position);
        let is_deleted_alongside =
            next.is_some_and(|next| next.op == Op::Delete && first_row_of(next.position) == first_row_of(position));
        if is_deleted_alongside {
            return false;
        }
        if !is_exact {
            self.doubt(trigger, Uncertainty::Collation);
        }
        is_exact
    }

    fn act(&mut self, trigger: &Trigger, key: u32) -> Result<()> {
        let new = match &trigger.action {
            ChildAction::Delete => None,
            ChildAction::Set(new) => Some(new),
            ChildAction::Unclear => {
                self.doubt(trigger, Uncertainty::DeleteOrKeyChange);
                return Ok(());
            }
        };
        let Some(LiveRow { row: before, .. }) = self.rows.remove(&key) else { return Ok(()) };
        let mut after = None;
        if let Some(new) = new {
            let link = &self.layout.links[trigger.link];
            if link.feeds_generated_column {
                self.doubt(trigger, Uncertainty::GeneratedColumn);
            }
            let mut values = before.values.clone();
            for (place, value) in link.places.iter().zip(new) {
                values[*place] = value.clone();
            }
            let new_key = if self.future.is_in_key(link) { self.key_of(&values)? } else { Some(key) };
            let Some(new_key) = new_key else {
                self.doubt(trigger, Uncertainty::NullKey);
                return Ok(());
            };
            let row = Row { values: values.clone(), source: before.source };
            self.put(new_key, LiveRow { row, is_as_exported: false });
            after = Some(values);
        }
        self.outcome.changes.push(DerivedChange { cause: trigger.cause.clone(), before, after });
        Ok(())
    }

    /// `None` if a column of the key is null.
    fn key_of(&mut self, values: &Tuple) -> Result<Option<u32>> {
        let typed = self.layout.key_types.iter().zip(values);
        let columns = typed.map(|(column_type, value)| ColumnBuilder::collect(*column_type, [value.cell()]));
        let keys = Keys::new(&columns.collect::<Result<Vec<_>>>()?)?;
        Ok(keys.get(0).map(|key| self.keys.insert(key)))
    }
}

/// Without transaction ids, only the events of one statement can be told to belong together.
fn is_same_transaction(event: &OwnEvent, cause: &Cause) -> bool {
    match (&event.transaction, &cause.transaction) {
        (Some(own), Some(of_cause)) => own == of_cause,
        _ => event.time == cause.time,
    }
}
