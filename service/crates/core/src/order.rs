//! Puts a table's events in binlog order, drops redeliveries and gives each event its effective time.
//!
//! Source times may run backwards. An event's effective time is the greatest source time up to it in binlog order,
//! so that the events up to any instant are a prefix of the log.

use hashbrown::HashSet;
use strum::{FromRepr, IntoStaticStr};

use crate::instant::Instant;
use crate::position::Position;

/// What an event does. The discriminant is the byte that stands for it in storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, FromRepr, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[repr(u8)]
pub enum Op {
    #[strum(serialize = "insert")]
    Create = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    /// A row of a consistent snapshot.
    #[strum(serialize = "snapshot")]
    Read = b'r',
    /// A row of an incremental snapshot, which is true at its position in the stream.
    #[strum(serialize = "snapshot")]
    IncrementalRead = b'i',
    /// A schema change.
    #[strum(serialize = "schema")]
    Define = b'D',
}

impl Op {
    /// Reads an operation from a log segment, which never holds [`Self::Define`].
    pub fn from_stored(byte: u8) -> Option<Self> {
        Self::from_repr(byte).filter(|op| *op != Self::Define)
    }

    /// Whether the event is a row of a snapshot, and so reports no change.
    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::IncrementalRead)
    }

    /// The name that users see.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// An event on its way through the [`Sequencer`].
#[derive(Clone, Copy, Debug)]
pub struct SequencedEvent<T> {
    pub position: Position,
    /// The Kafka offset, the rank of the input file and the line, which order the events at one position.
    pub source_order: (u64, u32, u32),
    pub op: Op,
    /// The source time on the way in, and the effective time on the way out.
    pub time: Instant,
    /// The hashes of the before image and the after image.
    pub images: (u64, u64),
    /// Whatever the caller needs to find the event again.
    pub item: T,
}

impl<T> SequencedEvent<T> {
    fn content(&self) -> EventContent {
        let (before, after) = self.images;
        let time = if self.op.is_read() { None } else { Some(self.time) };
        EventContent { op: self.op, time, before, after }
    }
}

/// What makes an event a redelivery of another at the same position.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EventContent {
    op: Op,
    /// A snapshot read has no time here, because it carries the connector's clock, which differs on each attempt.
    time: Option<Instant>,
    before: u64,
    after: u64,
}

/// Takes events in batches and hands them on in order, holding only those that a later batch could still precede.
pub struct Sequencer<T> {
    /// The events that have been pushed and not yet put in order.
    waiting: Vec<SequencedEvent<T>>,
    /// Snapshot reads that wait for the next streamed event, because their time may be no later than its time.
    pending_reads: Vec<SequencedEvent<T>>,
    /// The effective time of the last streamed event. Snapshot reads do not move it.
    clock: Instant,
}

impl<T: Copy> Default for Sequencer<T> {
    fn default() -> Self {
        Self::after(Instant::MIN)
    }
}

impl<T: Copy> Sequencer<T> {
    /// A sequencer for the rest of a log, whose earlier events have reached the effective time `clock`.
    pub fn after(clock: Instant) -> Self {
        Self { waiting: Vec::new(), pending_reads: Vec::new(), clock }
    }

    pub fn push(&mut self, event: SequencedEvent<T>) {
        self.waiting.push(event);
    }

    /// Hands on the events that stand before `horizon`, but for snapshot reads that no streamed event follows yet.
    /// The caller must push no more events before `horizon`.
    pub fn drain_before(&mut self, horizon: Position, emit: &mut impl FnMut(SequencedEvent<T>)) {
        if self.waiting.iter().all(|event| event.position >= horizon) {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|event| (event.position, event.source_order));
        let ready = waiting.partition_point(|event| event.position < horizon);
        for tie in waiting[..ready].chunk_by(|left, right| left.position == right.position) {
            if let [only] = tie {
                self.advance(*only, emit);
                continue;
            }
            for event in resolve_tie(tie) {
                self.advance(event, emit);
            }
        }
        waiting.drain(..ready);
        self.waiting = waiting;
    }

    /// Hands on all the events that are left.
    pub fn finish(mut self, emit: &mut impl FnMut(SequencedEvent<T>)) {
        self.drain_before(Position::MAX, emit);
        self.release_reads(Instant::MAX, emit);
    }

    /// Takes the next event in binlog order.
    fn advance(&mut self, mut event: SequencedEvent<T>, emit: &mut impl FnMut(SequencedEvent<T>)) {
        if event.op.is_read() {
            self.pending_reads.push(event);
            return;
        }
        event.time = event.time.max(self.clock);
        self.release_reads(event.time, emit);
        self.clock = event.time;
        emit(event);
    }

    /// Hands on the pending reads, with effective times no later than `next_streamed`.
    ///
    /// A consistent snapshot appears whole, when it began. An incremental read shows what the events before it left,
    /// so it takes their time if there are any.
    fn release_reads(&mut self, next_streamed: Instant, emit: &mut impl FnMut(SequencedEvent<T>)) {
        let mut time = self.clock;
        for snapshot in
            self.pending_reads.chunk_by(|left, right| left.position == right.position && left.op == right.op)
        {
            let is_consistent = snapshot[0].op == Op::Read;
            let starts_the_log = time == Instant::MIN;
            if is_consistent || starts_the_log {
                let began = snapshot.iter().map(|read| read.time).fold(next_streamed, Instant::min);
                time = time.max(began);
            }
            for read in snapshot {
                emit(SequencedEvent { time, ..*read });
            }
        }
        self.pending_reads.clear();
    }
}

/// Orders events that share a position and are given in source order, and drops their redeliveries.
///
/// Deletes go first, as in a key change, unless one removes the very row that an earlier event of the tie wrote, as in
/// a compressed transaction. Events without coordinates tie only for want of them, and keep their source order.
fn resolve_tie<T: Copy>(tie: &[SequencedEvent<T>]) -> Vec<SequencedEvent<T>> {
    let has_coordinates = !tie[0].position.coordinate.is_blank();
    let may_move_deletes = has_coordinates && tie.iter().any(|event| event.op == Op::Delete);
    let mut seen = HashSet::new();
    let mut written_images = HashSet::new();
    let mut leading_deletes = Vec::new();
    let mut ordered = Vec::with_capacity(tie.len());
    for event in tie {
        let content = event.content();
        let is_redelivery = !seen.insert(content);
        if is_redelivery {
            continue;
        }
        if may_move_deletes {
            let deletes_older_row = event.op == Op::Delete && !written_images.contains(&content.before);
            if deletes_older_row {
                leading_deletes.push(*event);
                continue;
            }
            written_images.insert(content.after);
        }
        ordered.push(*event);
    }
    ordered.splice(..0, leading_deletes);
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;
    use Op::*;

    /// Takes events as (op, pos, time, before, after) in source order, and returns them as (index, effective time).
    fn ordered(events: &[(Op, u64, i64, u64, u64)]) -> Vec<(usize, i64)> {
        let mut sequencer = Sequencer::default();
        for (item, &(op, pos, time, before, after)) in events.iter().enumerate().rev() {
            let position = Position { generation: 0, coordinate: (0, pos, 0).into() };
            let source_order = (0, 0, item as u32);
            sequencer.push(SequencedEvent {
                position,
                source_order,
                op,
                time: Instant(time),
                images: (before, after),
                item,
            });
        }
        let mut out = Vec::new();
        sequencer.finish(&mut |event| out.push((event.item, event.time.0)));
        out
    }

    #[test]
    fn position_orders_and_time_is_a_running_maximum() {
        let events = [(Update, 300, 10, 1, 3), (Create, 100, 10, 0, 1), (Create, 200, 13, 0, 2)];
        assert_eq!(ordered(&events), [(1, 10), (2, 13), (0, 13)]);
    }

    #[test]
    fn a_redelivery_is_dropped_and_another_event_at_its_position_is_not() {
        let events = [(Update, 5, 1, 1, 2), (Update, 5, 1, 2, 3), (Update, 5, 1, 1, 2)];
        assert_eq!(ordered(&events), [(0, 1), (1, 1)]);
    }

    #[test]
    fn a_delete_goes_first_unless_it_removes_what_the_tie_wrote() {
        assert_eq!(ordered(&[(Create, 5, 1, 0, 2), (Delete, 5, 1, 1, 0)]), [(1, 1), (0, 1)]);
        assert_eq!(ordered(&[(Create, 5, 1, 0, 2), (Delete, 5, 1, 2, 0)]), [(0, 1), (1, 1)]);
        assert_eq!(ordered(&[(Create, 0, 1, 0, 2), (Delete, 0, 1, 1, 0)]), [(0, 1), (1, 1)]);
    }

    #[test]
    fn reads_do_not_advance_the_clock() {
        let events = [(Create, 1, 10, 0, 1), (IncrementalRead, 2, 999, 0, 2), (Update, 3, 20, 1, 3)];
        assert_eq!(ordered(&events), [(0, 10), (1, 10), (2, 20)]);
        let events = [(Read, 1, 50, 0, 1), (Read, 1, 70, 0, 2), (Update, 3, 60, 1, 3)];
        assert_eq!(ordered(&events), [(0, 50), (1, 50), (2, 60)]);
    }

    #[test]
    fn a_later_snapshot_is_not_dated_back_to_the_event_before_it() {
        assert_eq!(ordered(&[(Create, 1, 10, 0, 1), (Read, 9, 500, 0, 2)]), [(0, 10), (1, 500)]);
    }

    #[test]
    fn operations_keep_their_stored_bytes_and_their_names() {
        let names = b"cudtri".map(|byte| Op::from_stored(byte).unwrap().name());
        assert_eq!(names, ["insert", "update", "delete", "truncate", "snapshot", "snapshot"]);
        assert_eq!(Define.name(), "schema");
        assert_eq!(Op::from_stored(Define as u8), None);
    }
}
