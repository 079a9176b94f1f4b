//! Joins small segments. Every event stays as it is, so no answer changes.
//!
//! Only neighbours in time are joined. Segments that did not overlap then still do not, and a read can put their
//! events in order, and index them, one segment after the other.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::generation::Span;
use snapflight_core::instant::DAY;
use snapflight_core::name::natural_key;
use snapflight_core::wire::Hint;
use snapflight_core::{Instant, Result};

use super::events::Events;
use super::segment::{FieldSummary, MAX_SEGMENT_IMAGE_BYTES, MAX_SEGMENT_ROWS, Segment, TimeRange};
use super::segment_reader::read_segment;
use super::segment_writer::SegmentWriter;
use super::state::{ChangedTable, State};
use super::transaction_ranges::TransactionRanges;
use crate::runtime::Context;
use crate::storage::Folder;

/// At least this many segments become one.
const FAN_IN: usize = 8;
/// A joined segment has at least this many times the rows of any of its parts, so an event is rewritten only a few times.
const LEAST_GROWTH: usize = 4;
const MAX_JOINED_SEGMENTS: usize = 256;
const CONCURRENT_READS: usize = 8;

/// What segments must have in common to be joined.
#[derive(PartialEq, Eq)]
struct JoinClass<'a> {
    /// The days of the first and the last event stay the same, so that a read still touches only the days it needs.
    first_day: i64,
    last_day: i64,
    /// The fields in order, as (name, hint).
    fields: Vec<(&'a str, Option<Hint>)>,
    key: &'a [String],
    skips_foreign_keys: bool,
    /// How many of the rejects that have no time are in files that sort no later than one of the segment's. Such a
    /// reject gets its time from the segments on either side of it, so these must stay apart.
    undated_rejects_reached: usize,
}

impl<'a> JoinClass<'a> {
    /// `undated_rejects` are the sorted names of their files.
    fn of(segment: &'a Segment, undated_rejects: &[&str]) -> Self {
        let reaches = |file: &&str| segment.origins.iter().any(|origin| natural_key(origin) >= natural_key(file));
        Self {
            first_day: segment.earliest().0.div_euclid(DAY),
            last_day: segment.latest().0.div_euclid(DAY),
            fields: segment.fields.iter().map(|field| (field.name.as_str(), field.hint)).collect(),
            key: &segment.key,
            skips_foreign_keys: segment.skips_foreign_keys,
            undated_rejects_reached: undated_rejects.partition_point(reaches),
        }
    }
}

/// Chooses the sets of segments to [`join`]. It looks only at the days that have had events since `compacted`, an
/// earlier version whose sets were all joined.
pub fn choose(state: &State, compacted: &State) -> Vec<Vec<Arc<Segment>>> {
    let undated = state.rejects.iter().filter(|reject| reject.safe_until.is_none());
    let mut undated_rejects: Vec<&str> = undated.map(|reject| reject.file.as_str()).collect();
    undated_rejects.sort_by_cached_key(|file| natural_key(file));
    state.tables_changed_since(compacted).flat_map(|table| choose_in_table(&table, &undated_rejects)).collect()
}

fn choose_in_table(table: &ChangedTable<'_>, undated_rejects: &[&str]) -> Vec<Vec<Arc<Segment>>> {
    let Some(earliest_new) = table.new_segments().map(|segment| segment.earliest()).min() else { return Vec::new() };
    let start_of_day = Instant(earliest_new.0.saturating_sub(earliest_new.0.rem_euclid(DAY)));
    let mut in_order: Vec<Arc<Segment>> = table.log.segments.reaching(start_of_day).cloned().collect();
    if in_order.len() < FAN_IN {
        return Vec::new();
    }
    in_order.sort_by_key(|segment| (segment.earliest(), segment.spans.iter().map(|span| span.first).min()));
    let can_be_joined = |segment: &Segment| is_small(segment) && !segment.has_snapshot;
    let go_together = |left: &Arc<Segment>, right: &Arc<Segment>| {
        can_be_joined(left)
            && can_be_joined(right)
            && JoinClass::of(left, undated_rejects) == JoinClass::of(right, undated_rejects)
    };
    in_order.chunk_by(go_together).flat_map(sets_among).map(<[_]>::to_vec).collect()
}

/// Finds the sets among neighbours that may all be joined. A segment that is too large for those around it is left
/// out, until they have grown.
fn sets_among(neighbours: &[Arc<Segment>]) -> Vec<&[Arc<Segment>]> {
    let mut sets = Vec::new();
    let mut undecided = vec![neighbours];
    while let Some(stretch) = undecided.pop() {
        if stretch.len() < FAN_IN {
            continue;
        }
        let (set, rest) = stretch.split_at(count_that_fit(stretch));
        let rows: usize = set.iter().map(|segment| segment.rows as usize).sum();
        match set.iter().position(|segment| segment.rows as usize * LEAST_GROWTH > rows) {
            Some(too_large) => undecided.extend([&stretch[..too_large], &stretch[too_large + 1..]]),
            None => {
                sets.push(set);
                undecided.push(rest);
            }
        }
    }
    sets
}

/// Whether [`FAN_IN`] segments of this size fit in one.
fn is_small(segment: &Segment) -> bool {
    (segment.rows as usize) < MAX_SEGMENT_ROWS / FAN_IN
        && (segment.image_bytes as usize) < MAX_SEGMENT_IMAGE_BYTES / FAN_IN
}

/// How many of the first segments fit in one.
fn count_that_fit(set: &[Arc<Segment>]) -> usize {
    let mut fitting = 0;
    let mut rows = 0;
    let mut image_bytes = 0;
    for segment in set.iter().take(MAX_JOINED_SEGMENTS) {
        rows += segment.rows as usize;
        image_bytes += segment.image_bytes as usize;
        if rows > MAX_SEGMENT_ROWS || image_bytes > MAX_SEGMENT_IMAGE_BYTES {
            break;
        }
        fitting += 1;
    }
    fitting
}

/// Makes one segment of the events of a set from [`choose`], for the caller to store and commit.
pub async fn join(context: &Context, log: &Folder, set: Vec<Arc<Segment>>) -> Result<Segment> {
    let image_bytes: u64 = set.iter().map(|segment| segment.image_bytes).sum();
    // The images are in memory twice: as they were read, and in the new file.
    let _memory = context.resources.loads.reserve(2 * image_bytes).await;
    let reads = stream::iter(0..set.len()).map(|index| read_segment(context, log, &set[index], Ok));
    let events: Vec<Events> = reads.buffered(CONCURRENT_READS).boxed().try_collect().await?;
    context.compute(move || encode_joined(&set, &events)).await
}

/// Encodes one segment from `set`, where `events` has the events of each of its segments.
fn encode_joined(set: &[Arc<Segment>], events: &[Events]) -> Result<Segment> {
    let mut writer = SegmentWriter::default();
    let mut origins = Vec::new();
    for (segment, events) in set.iter().zip(events) {
        let renumbered: Vec<u32> = segment.origins.iter().map(|origin| find_or_add(&mut origins, origin)).collect();
        for (row, origin) in events.headers.origin.iter().enumerate() {
            writer.push(&events.event(row), renumbered.get(*origin as usize).copied().unwrap_or(0));
        }
    }
    Ok(joined_summary(set, origins, writer.finish()?))
}

/// Returns the index of `origin` in `origins`, to which it is added if it is new.
fn find_or_add(origins: &mut Vec<String>, origin: &str) -> u32 {
    if let Some(index) = origins.iter().rposition(|known| known == origin) {
        return index as u32;
    }
    origins.push(origin.to_owned());
    origins.len() as u32 - 1
}

fn joined_summary(set: &[Arc<Segment>], origins: Vec<String>, file: Bytes) -> Segment {
    let first = &set[0];
    Segment {
        id: Segment::new_id(),
        arrived: set.iter().map(|segment| segment.arrived).max().unwrap_or_default(),
        dated_by_span: false,
        table: first.table.clone(),
        rows: set.iter().map(|segment| segment.rows).sum(),
        file_bytes: file.len() as u64,
        checksum: crc32fast::hash(&file),
        pack: None,
        unstored_file: Some(file),
        image_bytes: set.iter().map(|segment| segment.image_bytes).sum(),
        outdates: set.iter().map(|segment| segment.outdates).sum(),
        spans: Span::merge(set.iter().flat_map(|segment| &segment.spans).copied().collect()),
        snapshot_ended: set.iter().filter_map(|segment| segment.snapshot_ended).max(),
        has_snapshot: false,
        has_fractions: set.iter().any(|segment| segment.has_fractions),
        skips_foreign_keys: first.skips_foreign_keys,
        fields: (0..first.fields.len()).map(|index| joined_field(set, index)).collect(),
        key: first.key.clone(),
        origins,
        transactions: TransactionRanges::union(set.iter().map(|segment| segment.transactions.as_ref())),
    }
}

/// Joins the summaries of the field at `index`, which is the same field in all segments of a [`JoinClass`].
fn joined_field(set: &[Arc<Segment>], index: usize) -> FieldSummary {
    let first = &set[0].fields[index];
    let mut seen = first.seen;
    let mut present = TimeRange::EMPTY;
    let mut is_in_every_event = true;
    for segment in set {
        let field = &segment.fields[index];
        let whole_segment = TimeRange { first: segment.earliest(), last: segment.latest() };
        seen = seen.with(field.seen);
        present = present.union(field.present.unwrap_or(whole_segment));
        is_in_every_event &= field.present.is_none();
    }
    let present = if is_in_every_event { None } else { Some(present) };
    FieldSummary { name: first.name.clone(), hint: first.hint, seen, present }
}
