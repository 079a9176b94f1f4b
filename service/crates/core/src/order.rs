//! Puts a table's events in binlog order, drops redeliveries and gives each event its effective time.

use hashbrown::HashSet;

use crate::Instant;
use crate::position::Position;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Op {
    Create = b'c',
    Update = b'u',
    Delete = b'd',
    Truncate = b't',
    /// A row of a consistent snapshot.
    Read = b'r',
    /// A row of an incremental snapshot, true at its place in the stream.
    IncrementalRead = b'i',
    /// A schema change.
    Define = b'D',
}

impl Op {
    /// The operations that a log segment may hold.
    pub fn from_stored(byte: u8) -> Option<Self> {
        [Self::Create, Self::Update, Self::Delete, Self::Truncate, Self::Read, Self::IncrementalRead]
            .into_iter()
            .find(|op| *op as u8 == byte)
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::Read | Self::IncrementalRead)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
            Self::Read | Self::IncrementalRead => "snapshot",
            Self::Define => "schema",
        }
    }
}

/// An event on its way through the [`Sequencer`], with whatever the caller needs to find it again.
#[derive(Clone, Copy, Debug)]
pub struct SequencedEvent<T> {
    pub position: Position,
    /// Breaks ties: the Kafka offset, the rank of the input file, the line.
    pub source_order: (u64, u32, u32),
    pub op: Op,
    /// Source time on the way in, effective time on the way out.
    pub time: Instant,
    /// Hashes of the before and after images.
    pub images: (u64, u64),
    pub item: T,
}

/// Takes events in batches and hands them on in order, holding only those that a later batch could still precede.
pub struct Sequencer<T> {
    waiting: Vec<SequencedEvent<T>>,
    /// Snapshot reads, which may be no later than the streamed event that follows them.
    reads: Vec<SequencedEvent<T>>,
    clock: Instant,
}

impl<T: Copy> Default for Sequencer<T> {
    fn default() -> Self {
        Self::after(Instant::MIN)
    }
}

impl<T: Copy> Sequencer<T> {
    /// For events that follow some whose effective time has reached `clock`.
    pub fn after(clock: Instant) -> Self {
        Self { waiting: Vec::new(), reads: Vec::new(), clock }
    }

    pub fn push(&mut self, stamp: SequencedEvent<T>) {
        self.waiting.push(stamp);
    }

    /// Hands on the events that stand before `horizon`. The caller will push no more of those.
    pub fn drain_before(&mut self, horizon: Position, emit: &mut impl FnMut(SequencedEvent<T>)) {
        if self.waiting.iter().all(|stamp| stamp.position >= horizon) {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|stamp| (stamp.position, stamp.source_order));
        let ready = waiting.partition_point(|stamp| stamp.position < horizon);
        for tie in waiting[..ready].chunk_by(|a, b| a.position == b.position) {
            match tie {
                [only] => self.advance(*only, emit),
                _ => untie(tie).into_iter().for_each(|stamp| self.advance(stamp, emit)),
            }
        }
        waiting.drain(..ready);
        self.waiting = waiting;
    }

    pub fn finish(mut self, emit: &mut impl FnMut(SequencedEvent<T>)) {
        self.drain_before(Position::MAX, emit);
        self.release_reads(Instant::MAX, emit);
    }

    fn advance(&mut self, mut stamp: SequencedEvent<T>, emit: &mut impl FnMut(SequencedEvent<T>)) {
        if stamp.op.is_read() {
            self.reads.push(stamp);
            return;
        }
        stamp.time = stamp.time.max(self.clock);
        self.release_reads(stamp.time, emit);
        self.clock = stamp.time;
        emit(stamp);
    }

    /// A consistent snapshot appears whole, when it began. An incremental read shows what the events before it left,
    /// so it takes their time.
    fn release_reads(&mut self, next: Instant, emit: &mut impl FnMut(SequencedEvent<T>)) {
        let mut floor = self.clock;
        for run in self.reads.chunk_by(|a, b| a.position == b.position && a.op == b.op) {
            if run[0].op == Op::Read || floor == Instant::MIN {
                floor = floor.max(run.iter().map(|read| read.time).fold(next, Instant::min));
            }
            run.iter().for_each(|read| emit(SequencedEvent { time: floor, ..*read }));
        }
        self.reads.clear();
    }
}

/// Orders events that share a position, without their redeliveries. Deletes go first, as in a key change, unless one
/// removes the very row that an earlier event of the tie wrote, as in a compressed transaction.
fn untie<T: Copy>(tie: &[SequencedEvent<T>]) -> Vec<SequencedEvent<T>> {
    let has_deletes = !tie[0].position.coordinate.is_blank() && tie.iter().any(|stamp| stamp.op == Op::Delete);
    let (mut seen, mut written) = (HashSet::new(), HashSet::new());
    let (mut first, mut rest) = (Vec::new(), Vec::with_capacity(tie.len()));
    for stamp in tie {
        let time = (!stamp.op.is_read()).then_some(stamp.time);
        if !seen.insert((stamp.op, time, stamp.images)) {
            continue;
        }
        if has_deletes && stamp.op == Op::Delete && !written.contains(&stamp.images.0) {
            first.push(*stamp);
            continue;
        }
        if has_deletes {
            written.insert(stamp.images.1);
        }
        rest.push(*stamp);
    }
    rest.splice(..0, first);
    rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use Op::*;

    /// Events as (op, pos, time, before, after) in source order; the result as (index, effective time).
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
        sequencer.finish(&mut |stamp| out.push((stamp.item, stamp.time.0)));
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
}
