//! Counts the stored events of one table by their transactions.

use std::hash::BuildHasher;
use std::sync::Arc;

use snapflight_core::instant::{DAY, SECOND};
use snapflight_core::order::{ImageHashes, SequencedEvent, Sequencer, SourceOrder};
use snapflight_core::position::{Coordinate, Position};
use snapflight_core::{Instant, Result};

use crate::log::{
    Events, Segment, SegmentList, Shortfall, TimeRange, TransactionBoundary, read_segment, split_transaction_id,
};
use crate::runtime::Context;
use crate::storage::Folder;

/// How a transaction's id is made, going by its prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IdForm {
    Gtid,
    /// Debezium names a transaction that has no GTID `file=<binlog>,pos=<offset>`.
    BinlogOffset,
    Other,
}

impl IdForm {
    fn of(prefix: &str) -> Self {
        let source_id = prefix.split(':').next().unwrap_or(prefix);
        if prefix.starts_with("file=") {
            Self::BinlogOffset
        } else if source_id.contains('-') && source_id.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit()) {
            Self::Gtid
        } else {
            Self::Other
        }
    }
}

/// One table's part of the transactions whose ids have one prefix.
pub struct TableTransactions<'a> {
    pub context: &'a Context,
    pub log_folder: &'a Folder,
    pub prefix: &'a str,
    pub committed: &'a SegmentList,
    /// The table's segments in the commit that is being made.
    pub brought: &'a [&'a Arc<Segment>],
}

/// An event of a transaction that is being counted.
#[derive(Clone, Copy)]
struct CountedEvent {
    /// The number that ends the transaction's id.
    number: u64,
    time: Instant,
}

impl TableTransactions<'_> {
    fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.brought.iter().copied().chain(self.committed.iter())
    }

    /// Whether the events name their transactions as the markers do. Flattened events may name them otherwise.
    pub fn can_be_counted(&self) -> bool {
        let form = IdForm::of(self.prefix);
        let summaries = self.brought.iter().filter_map(|segment| segment.transactions.as_ref());
        let brought_prefixes = summaries.flat_map(|ranges| ranges.prefixes());
        let mut prefixes = brought_prefixes.chain(self.committed.transaction_prefixes()).peekable();
        if prefixes.peek().is_none() {
            // Events that name no transaction at all are streamed, and yet leave the summary empty.
            let names_none = |segment: &Arc<Segment>| {
                segment.transactions.is_some() && segment.spans.iter().any(|span| span.streamed)
            };
            return form != IdForm::Other && !self.segments().any(names_none);
        }
        prefixes.any(|own| own == self.prefix || (form != IdForm::Other && IdForm::of(own) == form))
    }

    /// Whether a segment may hold events of any of `transactions`, which are in the order of their numbers.
    pub fn may_hold(&self, segment: &Segment, transactions: &[Shortfall]) -> bool {
        let Some(ranges) = &segment.transactions else {
            let near = TimeRange { first: segment.earliest().plus(-DAY), last: segment.latest().plus(DAY) };
            return transactions.iter().any(|own| own.times == TimeRange::EMPTY || own.times.overlaps(near));
        };
        let Some(numbers) = ranges.numbers(self.prefix) else { return false };
        let first_not_below = transactions.partition_point(|own| own.last < *numbers.start());
        transactions.get(first_not_below).is_some_and(|own| own.first <= *numbers.end())
    }

    /// Sets how many events of each of `transactions` have arrived, without redeliveries, and widens their times to
    /// those of the events. Returns the boundary after the newest event, if no later transaction can share its time.
    pub async fn count(&self, transactions: &mut [Shortfall]) -> Result<Option<TransactionBoundary>> {
        let lowest = transactions.first().map_or(u64::MAX, |transaction| transaction.first);
        let mut segments = self.committed.reaching_transaction(self.prefix, lowest);
        segments.extend(self.brought);
        segments.retain(|segment| self.may_hold(segment, transactions));
        segments.sort_by_key(|segment| start_of(segment));
        for transaction in transactions.iter_mut() {
            transaction.arrived = 0;
        }
        let mut newest = None;
        let mut tally = |event: SequencedEvent<CountedEvent>| {
            let CountedEvent { number, time } = event.item;
            let index = transactions.partition_point(|own| own.last < number);
            if let Some(transaction) = transactions.get_mut(index).filter(|own| own.first <= number) {
                transaction.arrived += 1;
                transaction.times = transaction.times.union(TimeRange { first: time, last: time });
                let coordinate = Coordinate { row: u32::MAX, ..event.position.coordinate };
                newest = newest.max(Some(TransactionBoundary { time, coordinate }));
            }
        };
        let mut sequencer = Sequencer::default();
        for (index, segment) in segments.iter().enumerate() {
            for event in self.read(segment, index as u32).await? {
                sequencer.push(event);
            }
            let horizon = segments.get(index + 1).map_or(Position::MAX, |next| start_of(next));
            sequencer.drain_before(horizon, &mut tally);
        }
        // Without GTIDs, events have their statement's time in whole seconds, which the next transaction may have too.
        let has_commit_times = IdForm::of(self.prefix) == IdForm::Gtid;
        Ok(newest.filter(|boundary| has_commit_times || boundary.time.0 % SECOND != 0))
    }

    /// The times between the table's events that are known to precede a transaction, and those known to follow it.
    pub fn times_around(&self, transaction: &Shortfall) -> TimeRange {
        let mut times = TimeRange { first: Instant::MIN, last: Instant::floor(jiff::Timestamp::now()) };
        for segment in self.segments() {
            let Some(numbers) = segment.transaction_numbers(self.prefix) else { continue };
            if *numbers.end() < transaction.first {
                times.first = times.first.max(segment.latest());
            } else if *numbers.start() > transaction.last {
                times.last = times.last.min(segment.earliest());
            }
        }
        times
    }

    async fn read(&self, segment: &Segment, rank: u32) -> Result<Vec<SequencedEvent<CountedEvent>>> {
        let _memory = self.context.resources.loads.reserve(segment.image_bytes).await;
        let prefix = self.prefix.to_owned();
        read_segment(self.context, self.log_folder, segment, move |events| Ok(with_prefix(&events, &prefix, rank)))
            .await
    }
}

/// The start of the binlog offset of a segment's first event. Counting needs no generations, as ids tell them apart.
fn start_of(segment: &Segment) -> Position {
    let first = segment.spans.iter().map(|span| span.first).min().unwrap_or_default();
    Position { generation: 0, coordinate: Coordinate { row: 0, ..first } }
}

fn with_prefix(events: &Events, prefix: &str, file_rank: u32) -> Vec<SequencedEvent<CountedEvent>> {
    let hash = |image: Option<&str>| image.map_or(0, |text| foldhash::fast::FixedState::default().hash_one(text));
    let mut found = Vec::new();
    for row in 0..events.headers.op.len() {
        let event = events.event(row);
        let Some((own_prefix, number)) = event.transaction.and_then(split_transaction_id) else { continue };
        if own_prefix == prefix {
            found.push(SequencedEvent {
                position: Position { generation: 0, coordinate: event.coordinate },
                source_order: SourceOrder { offset: event.offset, file_rank, line: row as u32 },
                op: event.op,
                time: event.time,
                images: ImageHashes { before: hash(event.before), after: hash(event.after) },
                key_hash: 0,
                item: CountedEvent { number, time: event.time },
            });
        }
    }
    found
}
