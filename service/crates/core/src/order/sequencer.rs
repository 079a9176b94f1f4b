//! Takes events in any order, and hands them on in binlog order with their effective times.

use super::event::{Op, SequencedEvent};
use super::ties::{order_at_offset, share_offset};
use crate::instant::Instant;
use crate::position::Position;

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
    /// The caller must push no more events before `horizon`. A compressed transaction keeps its order only if no
    /// horizon falls between its rows.
    pub fn drain_before(&mut self, horizon: Position, emit: &mut impl FnMut(SequencedEvent<T>)) {
        if self.waiting.iter().all(|event| event.position >= horizon) {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|event| (event.position, event.source_order));
        let ready = waiting.partition_point(|event| event.position < horizon);
        for at_offset in waiting[..ready].chunk_by(|left, right| share_offset(left.position, right.position)) {
            order_at_offset(at_offset, &mut |event| self.advance(event, emit));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::order::{ImageHashes, SourceOrder};
    use Op::*;

    /// Takes events as (op, pos, time, before, after) in source order, and returns them as (index, effective time).
    fn ordered(events: &[(Op, u64, i64, u64, u64)]) -> Vec<(usize, i64)> {
        let mut sequencer = Sequencer::default();
        for (item, &(op, pos, time, before, after)) in events.iter().enumerate().rev() {
            let position = Position { generation: 0, coordinate: (0, pos, 0).into() };
            let source_order = SourceOrder { line: item as u32, ..SourceOrder::default() };
            sequencer.push(SequencedEvent {
                position,
                source_order,
                op,
                time: Instant(time),
                images: ImageHashes { before, after },
                key_hash: 0,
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
}
