//! Orders the events at one offset of the binlog, and drops their redeliveries.
//!
//! Mostly these are the rows of one binlog event, and their row numbers give the order. With
//! `binlog_transaction_compression` they are a whole transaction, in which each statement numbers its rows from zero.
//! Only the order in which they came then tells which was first.

use hashbrown::{HashMap, HashSet};

use super::event::{Op, SequencedEvent};
use crate::instant::Instant;
use crate::position::Position;

/// Whether two positions differ in their row numbers at most.
pub(super) fn share_offset(left: Position, right: Position) -> bool {
    left.coordinate.pos == right.coordinate.pos
        && left.coordinate.file == right.coordinate.file
        && left.generation == right.generation
}

/// Hands on events that share an offset, and are sorted by row number and then by source order.
pub(super) fn order_at_offset<T: Copy>(events: &[SequencedEvent<T>], emit: &mut impl FnMut(SequencedEvent<T>)) {
    if is_compressed(events) {
        // With one position for all, positions still never fall from one event to the next.
        let position = events[0].position;
        for event in without_replays(&in_source_order(events)) {
            emit(SequencedEvent { position, ..event });
        }
        return;
    }
    for tie in events.chunk_by(|left, right| left.position == right.position) {
        match tie {
            [only] => emit(*only),
            _ => resolve_tie(tie).into_iter().for_each(&mut *emit),
        }
    }
}

/// What makes an event look like a redelivery of another at the same offset.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EventContent {
    op: Op,
    row: u32,
    /// A snapshot read has no time here, because it carries the connector's clock, which differs on each attempt.
    time: Option<Instant>,
    before: u64,
    after: u64,
}

fn content<T>(event: &SequencedEvent<T>) -> EventContent {
    let time = if event.op.is_read() { None } else { Some(event.time) };
    EventContent { op: event.op, row: row_of(event), time, before: event.images.before, after: event.images.after }
}

fn row_of<T>(event: &SequencedEvent<T>) -> u32 {
    event.position.coordinate.row
}

fn changes_row<T>(event: &SequencedEvent<T>) -> bool {
    matches!(event.op, Op::Create | Op::Update | Op::Delete)
}

fn in_source_order<T: Copy>(events: &[SequencedEvent<T>]) -> Vec<SequencedEvent<T>> {
    let mut sorted = events.to_vec();
    // The statement of a `CREATE TABLE ... SELECT` comes by another topic than its rows.
    sorted.sort_by_key(|event| (event.op != Op::SchemaChange, event.source_order));
    sorted
}

/// Whether the events are of several statements. One binlog event has each row number once, but for the delete and the
/// create that an update of a key becomes.
fn is_compressed<T: Copy>(events: &[SequencedEvent<T>]) -> bool {
    let repeats_row_number = events.windows(2).any(|pair| row_of(&pair[0]) == row_of(&pair[1]));
    if !repeats_row_number || events[0].position.coordinate.is_blank() {
        return false;
    }
    let mut seen = HashSet::new();
    let distinct: Vec<_> = events.iter().filter(|event| changes_row(event) && seen.insert(content(*event))).collect();
    let rows = || distinct.chunk_by(|left, right| row_of(left) == row_of(right));
    if rows().all(|row| row.len() == 1) {
        return false;
    }
    let fits_one_update = rows().all(|row| match row {
        [only] => only.op == Op::Update,
        [first, second] => matches!((first.op, second.op), (Op::Delete, Op::Create) | (Op::Create, Op::Delete)),
        _ => false,
    });
    !fits_one_update || deletes_what_it_created(&distinct)
}

/// Whether a delete follows a create of its key, which one update never brings about. `events` are in row order.
fn deletes_what_it_created<T: Copy>(events: &[&SequencedEvent<T>]) -> bool {
    let of_op = |op| events.iter().filter(move |event| event.op == op && event.key_hash != 0);
    let creates: HashMap<u64, &SequencedEvent<T>> = of_op(Op::Create).map(|event| (event.key_hash, *event)).collect();
    let mut does_so_as_it_came = false;
    for delete in of_op(Op::Delete) {
        let Some(create) = creates.get(&delete.key_hash) else { continue };
        // The events of one key are in one partition, so their offsets can be compared.
        let is_created_first = (1..delete.source_order.offset).contains(&create.source_order.offset);
        if is_created_first || row_of(create) <= row_of(delete) {
            return true;
        }
        does_so_as_it_came |= create.source_order < delete.source_order && create.images.after == delete.images.before;
    }
    does_so_as_it_came && came_statement_by_statement(events)
}

/// Whether the row numbers, in source order, count up from zero again and again. Shuffled events do not.
fn came_statement_by_statement<T>(events: &[&SequencedEvent<T>]) -> bool {
    let mut sorted = events.to_vec();
    sorted.sort_by_key(|event| event.source_order);
    let mut statements = sorted.chunk_by(|earlier, later| earlier.op == later.op && row_of(later) != 0);
    statements.all(|statement| statement.iter().zip(0..).all(|(event, row)| row_of(event) == row))
}

/// Drops the redeliveries among a compressed transaction's events, which are given in source order.
///
/// A transaction can do the very same thing twice, as when it sets a value, clears it and sets it again. So a repeated
/// event is kept if it is no part of a replay of the latest events, and its row is as it needs it to be.
fn without_replays<T: Copy>(events: &[SequencedEvent<T>]) -> Vec<SequencedEvent<T>> {
    let mut kept: Vec<SequencedEvent<T>> = Vec::with_capacity(events.len());
    let mut first_indexes: HashMap<EventContent, usize> = HashMap::new();
    let mut rows = RowStates::default();
    let mut rest = events;
    while let [event, later @ ..] = rest {
        let first_index = *first_indexes.entry(content(event)).or_insert(kept.len());
        let is_repeat = first_index < kept.len();
        if is_repeat && starts_with(rest, &kept[first_index..]) {
            rest = &rest[kept.len() - first_index..];
            continue;
        }
        if !is_repeat || rows.admit(event) {
            rows.apply(event);
            kept.push(*event);
        }
        rest = later;
    }
    kept
}

fn starts_with<T>(events: &[SequencedEvent<T>], start: &[SequencedEvent<T>]) -> bool {
    // From the end, a replay that broke off shows at the first comparison.
    start.len() <= events.len() && events.iter().zip(start).rev().all(|(left, right)| content(left) == content(right))
}

/// Follows the rows that a transaction has touched, from image to image.
#[derive(Default)]
struct RowStates {
    /// The row that each image was of, as an index into `present_images`.
    row_of_image: HashMap<u64, usize>,
    /// The image that each row has now, or `None` if it was deleted.
    present_images: Vec<Option<u64>>,
}

impl RowStates {
    /// The image by which an event's row is found. A flattened update has no before image.
    fn known_image<T>(event: &SequencedEvent<T>) -> u64 {
        if event.images.before == 0 { event.images.after } else { event.images.before }
    }

    /// Whether an event that has been applied before could happen again now.
    fn admit<T>(&self, event: &SequencedEvent<T>) -> bool {
        let Some(row) = self.row_of_image.get(&Self::known_image(event)) else { return false };
        let present = self.present_images[*row];
        match event.op {
            Op::Create => present.is_none(),
            Op::Update if event.images.before == 0 => true,
            Op::Update | Op::Delete => present == Some(event.images.before),
            _ => false,
        }
    }

    fn apply<T>(&mut self, event: &SequencedEvent<T>) {
        if !changes_row(event) {
            return;
        }
        let row = *self.row_of_image.entry(Self::known_image(event)).or_insert(self.present_images.len());
        if row == self.present_images.len() {
            self.present_images.push(None);
        }
        if event.op == Op::Delete {
            self.present_images[row] = None;
        } else {
            self.present_images[row] = Some(event.images.after);
            self.row_of_image.insert(event.images.after, row);
        }
    }
}

/// Orders events that share a position and are given in source order, and drops their redeliveries.
///
/// Deletes go first, as in a key change, unless one removes the very row that an earlier event of the tie wrote. Events
/// without coordinates tie only for want of them, and keep their source order.
fn resolve_tie<T: Copy>(tie: &[SequencedEvent<T>]) -> Vec<SequencedEvent<T>> {
    let has_coordinates = !tie[0].position.coordinate.is_blank();
    let may_move_deletes = has_coordinates && tie.iter().any(|event| event.op == Op::Delete);
    let mut seen = HashSet::new();
    let mut written_images = HashSet::new();
    let mut leading_deletes = Vec::new();
    let mut ordered = Vec::with_capacity(tie.len());
    for event in tie {
        let is_redelivery = !seen.insert(content(event));
        if is_redelivery {
            continue;
        }
        if may_move_deletes {
            let deletes_older_row = event.op == Op::Delete && !written_images.contains(&event.images.before);
            if deletes_older_row {
                leading_deletes.push(*event);
                continue;
            }
            written_images.insert(event.images.after);
        }
        ordered.push(*event);
    }
    ordered.splice(..0, leading_deletes);
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::{ImageHashes, SourceOrder};

    /// Takes events as (row, before, after) in source order, and returns the indexes of those that are handed on.
    /// The tens of an image are its key, and zero is no image.
    fn ordered(events: &[(u32, u64, u64)]) -> Vec<usize> {
        let mut sequenced = Vec::new();
        for (item, &(row, before, after)) in events.iter().enumerate() {
            let op = match (before, after) {
                (0, _) => Op::Create,
                (_, 0) => Op::Delete,
                _ => Op::Update,
            };
            sequenced.push(SequencedEvent {
                position: Position { generation: 0, coordinate: (1, 500, row).into() },
                source_order: SourceOrder { line: item as u32, ..SourceOrder::default() },
                op,
                time: Instant(1),
                images: ImageHashes { before, after },
                key_hash: before.max(after) / 10,
                item,
            });
        }
        sequenced.sort_by_key(|event| event.position);
        let mut out: Vec<SequencedEvent<usize>> = Vec::new();
        order_at_offset(&sequenced, &mut |event| out.push(event));
        assert!(out.is_sorted_by_key(|event| event.position));
        out.iter().map(|event| event.item).collect()
    }

    #[test]
    fn the_statements_of_a_compressed_transaction_keep_their_order() {
        assert_eq!(ordered(&[(0, 0, 10), (1, 0, 20), (2, 0, 30), (0, 30, 31), (0, 20, 0)]), [0, 1, 2, 3, 4]);
        assert_eq!(ordered(&[(0, 0, 10), (1, 0, 20), (0, 20, 0)]), [0, 1, 2]);
    }

    #[test]
    fn deletes_and_inserts_of_equal_number_are_not_taken_for_key_changes() {
        assert_eq!(ordered(&[(0, 10, 0), (1, 20, 0), (0, 0, 21), (1, 0, 11)]), [0, 1, 2, 3]);
        assert_eq!(ordered(&[(0, 0, 10), (1, 0, 20), (0, 20, 0), (1, 90, 0)]), [0, 1, 2, 3]);
    }

    #[test]
    fn the_key_changes_of_one_update_go_by_row_however_they_came() {
        assert_eq!(ordered(&[(1, 0, 20), (0, 0, 10), (1, 30, 0), (0, 20, 0)]), [3, 1, 2, 0]);
    }

    #[test]
    fn a_replay_of_a_compressed_transaction_is_dropped() {
        let transaction = [(0, 0, 10), (1, 0, 20), (0, 10, 0), (0, 20, 21)];
        assert_eq!(ordered(&[transaction, transaction].concat()), [0, 1, 2, 3]);
        assert_eq!(ordered(&[&transaction[..3], &transaction[..]].concat()), [0, 1, 2, 6]);
        assert_eq!(ordered(&[&transaction[..], &transaction[1..]].concat()), [0, 1, 2, 3]);
    }

    #[test]
    fn a_transaction_may_do_the_same_thing_twice() {
        for transaction in [[(0, 0, 10), (0, 10, 0), (0, 0, 10)], [(0, 10, 11), (0, 11, 10), (0, 10, 11)]] {
            assert_eq!(ordered(&transaction), [0, 1, 2]);
            assert_eq!(ordered(&[transaction, transaction].concat()), [0, 1, 2]);
        }
    }
}
