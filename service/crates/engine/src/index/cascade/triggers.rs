//! Lists the events of a parent that act on child rows, and says what each does to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::Array;
use futures::TryStreamExt;
use snapflight_core::ddl::{ForeignKey, ReferentialAction};
use snapflight_core::order::Op;
use snapflight_core::position::Position;
use snapflight_core::{Instant, Result};

use super::doubt::{FirstDoubt, Uncertainty};
use super::family::{Link, segments_to_list};
use super::images::Room;
use super::simulation::{Cause, ChildAction, Trigger};
use super::value::{Tuple, Value, tuple_of_image};
use crate::index::decoded::{SegmentDetails, SegmentRows};
use crate::index::effect::{Effect, SliceEvent};
use crate::index::file_slice::FileSlice;
use crate::index::ordered::{LogRange, ordered_events};
use crate::index::parts::{load_segment_details, segment_admission};
use crate::runtime::Context;

/// What an event did to the referenced columns of a parent's row.
pub enum ParentChange {
    Deleted,
    Updated(Tuple),
    /// A delete and a create are alone at their position, which is how Debezium sends a change of the primary key.
    Moved(Tuple),
    /// A create follows a delete among other events at one position, as in a compressed transaction.
    DeletedOrMoved(Tuple),
}

/// What a key does to the rows that refer to `old`. `None` if it leaves them alone.
pub fn child_action(key: &ForeignKey, old: &Tuple, change: ParentChange) -> Option<ChildAction> {
    use ReferentialAction::{Cascade, Restrict, SetNull};
    let set_null = || ChildAction::Set(vec![Value::Null; old.len()].into());
    match change {
        ParentChange::Deleted => match key.on_delete {
            Restrict => None,
            Cascade => Some(ChildAction::Delete),
            SetNull => Some(set_null()),
        },
        ParentChange::Updated(new) | ParentChange::Moved(new) if new == *old => None,
        // MySQL refuses to move a row that has children here, so any child shows that the two events are something else.
        ParentChange::Moved(_) if key.on_update == Restrict => Some(ChildAction::Unclear),
        ParentChange::Updated(new) | ParentChange::Moved(new) => match key.on_update {
            Restrict => None,
            Cascade => Some(ChildAction::Set(new)),
            SetNull => Some(set_null()),
        },
        // Where MySQL refuses one of the two for a row with children, it was the other.
        ParentChange::DeletedOrMoved(new) if key.on_delete == Restrict => {
            child_action(key, old, ParentChange::Moved(new))
        }
        ParentChange::DeletedOrMoved(new) if key.on_update == Restrict && new != *old => {
            child_action(key, old, ParentChange::Deleted)
        }
        ParentChange::DeletedOrMoved(_) => Some(ChildAction::Unclear),
    }
}

/// A link, with the parent's file slice opened.
pub struct OpenLink<'a> {
    pub link: &'a Link,
    /// The link's index among those of its member.
    pub index: usize,
    pub parent: Arc<FileSlice>,
    pub parent_fields: Vec<usize>,
    pub child_fields: Vec<usize>,
}

impl OpenLink<'_> {
    pub fn covers(&self, position: Position, time: Instant) -> bool {
        (self.link.period.from..self.link.period.until).contains(&position) && self.link.times.contains(&time)
    }

    /// `None` if no child can be changed.
    pub fn trigger(&self, cause: Cause, old: Tuple, change: ParentChange) -> Option<Trigger> {
        if old.contains(&Value::Null) {
            return None;
        }
        let action = child_action(&self.link.period.key, &old, change)?;
        Some(Trigger { cause, link: self.index, old, action, is_inferred: false })
    }
}

/// The triggers among the events that the parent's log has.
#[derive(Default)]
pub struct LoggedTriggers {
    pub triggers: Vec<Trigger>,
    pub doubt: FirstDoubt,
}

pub async fn logged_triggers(context: &Context, open: &OpenLink<'_>, room: Room) -> Result<LoggedTriggers> {
    let parent = &open.parent;
    let segments = segments_to_list(&parent.manifest, &open.link.candidates).min(parent.replayed_segments());
    let mut listed = LoggedTriggers::default();
    if segments == 0 {
        return Ok(listed);
    }
    let admission = segment_admission(context, parent);
    let mut batches = ordered_events(context, parent, LogRange { segments: 0..segments, ..LogRange::whole(parent) });
    while let Some(batch) = batches.try_next().await? {
        let events: Vec<StoredEvent<'_>> =
            batch.iter().filter_map(|(event, rows)| Some(StoredEvent { event, rows: rows? })).collect();
        let mut details = BTreeMap::new();
        for candidate in &open.link.candidates {
            let segment = candidate.segment as u32;
            if events.iter().any(|stored| stored.event.address.segment == segment) {
                let images = load_segment_details(context, parent, candidate.segment, admission).await?;
                details.insert(segment, Befores { images, lacking: &candidate.triggers.rows_lacking_columns });
            }
        }
        for tie in events.chunk_by(|left, right| left.event.position == right.event.position) {
            for (index, stored) in tie.iter().enumerate() {
                if let Some(befores) = details.get(&stored.event.address.segment) {
                    listed.add(open, tie, index, befores);
                }
            }
        }
        room.check_records(listed.triggers.len())?;
    }
    Ok(listed)
}

struct StoredEvent<'a> {
    event: &'a SliceEvent,
    rows: &'a SegmentRows,
}

impl StoredEvent<'_> {
    fn row(&self) -> usize {
        self.event.address.row as usize
    }

    fn after(&self, field_ids: &[usize]) -> Tuple {
        tuple_of_image(&self.rows.after, field_ids, self.row())
    }
}

/// The before images of one segment, and the rows in which they lack a referenced column.
struct Befores<'a> {
    images: Arc<SegmentDetails>,
    lacking: &'a [u32],
}

impl LoggedTriggers {
    /// Adds the event at `index` of `tie`, which has all events at one position.
    fn add(&mut self, open: &OpenLink<'_>, tie: &[StoredEvent<'_>], index: usize, befores: &Befores<'_>) {
        let stored = &tie[index];
        let SliceEvent { op, time, position, address } = *stored.event;
        let follows_updates = open.link.period.key.on_update != ReferentialAction::Restrict;
        let can_act = op == Op::Delete || (op == Op::Update && follows_updates);
        if !can_act || !open.covers(position, time) {
            return;
        }
        let lacks_columns = befores.lacking.binary_search(&address.row).is_ok();
        // A change of the primary key never comes as an update with no before image.
        let refers_to_key = open.parent_fields.iter().all(|field_id| open.parent.key().contains(field_id));
        if op == Op::Update && lacks_columns && refers_to_key {
            return;
        }
        let is_set_aside = matches!(Effect::of(stored.event, Some(stored.rows), &open.link.times), Effect::SetAside);
        let old = tuple_of_image(&befores.images.before, &open.parent_fields, stored.row());
        let is_lost = old.contains(&Value::Null)
            && (is_set_aside || open.parent.is_blanked(&befores.images.before, stored.row(), position));
        if lacks_columns || is_lost {
            self.doubt.note(time, || Uncertainty::BeforeImage.describe(&open.parent.label));
            return;
        }
        let change = match op {
            Op::Update => ParentChange::Updated(stored.after(&open.parent_fields)),
            _ => deleted_or_moved(tie, index, &open.parent_fields),
        };
        let transactions = &befores.images.transaction;
        let transaction = transactions.is_valid(stored.row()).then(|| transactions.value(stored.row()).into());
        self.triggers.extend(open.trigger(Cause { position, time, depth: 0, transaction }, old, change));
    }
}

fn deleted_or_moved(tie: &[StoredEvent<'_>], index: usize, field_ids: &[usize]) -> ParentChange {
    let delete = &tie[index];
    let Some(create) = tie.get(index + 1).filter(|next| next.event.op == Op::Create) else {
        return ParentChange::Deleted;
    };
    let is_replaced = delete.rows.before_keys.get(delete.row()) == create.rows.after_keys.get(create.row());
    // The two halves of a change of the key have one coordinate, also within a compressed transaction.
    let is_one_row = delete.rows.headers.coordinate(delete.row()) == create.rows.headers.coordinate(create.row());
    if is_replaced || !is_one_row {
        ParentChange::Deleted
    } else if tie.len() == 2 {
        ParentChange::Moved(create.after(field_ids))
    } else {
        ParentChange::DeletedOrMoved(create.after(field_ids))
    }
}

#[cfg(test)]
mod tests {
    use ReferentialAction::{Cascade, Restrict, SetNull};
    use snapflight_core::TableName;

    use super::*;

    fn tuple(value: i64) -> Tuple {
        [Value::Int(value)].into()
    }

    fn action(on_delete: ReferentialAction, on_update: ReferentialAction, change: ParentChange) -> Option<ChildAction> {
        let key = ForeignKey {
            name: String::new(),
            columns: vec!["parent".into()],
            parent: TableName::new("shop", "parents"),
            parent_columns: vec!["id".into()],
            on_delete,
            on_update,
        };
        child_action(&key, &tuple(1), change)
    }

    #[test]
    fn a_new_primary_key_is_an_update_and_no_delete() {
        assert_eq!(action(Cascade, Cascade, ParentChange::Moved(tuple(2))), Some(ChildAction::Set(tuple(2))));
        assert_eq!(
            action(Cascade, SetNull, ParentChange::Moved(tuple(2))),
            Some(ChildAction::Set([Value::Null].into()))
        );
        assert_eq!(action(Cascade, Cascade, ParentChange::Moved(tuple(1))), None);
    }

    #[test]
    fn a_delete_that_may_be_a_move_is_settled_only_where_mysql_refuses_one_of_the_two() {
        let unclear = || ParentChange::DeletedOrMoved(tuple(2));
        assert_eq!(action(Cascade, Restrict, unclear()), Some(ChildAction::Delete));
        assert_eq!(action(Restrict, Cascade, unclear()), Some(ChildAction::Set(tuple(2))));
        assert_eq!(action(Cascade, Cascade, unclear()), Some(ChildAction::Unclear));
    }
}
