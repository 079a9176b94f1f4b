//! Joins small segments. Every event stays as it is, so no answer changes.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::Result;
use snapflight_core::generation::Span;
use snapflight_core::instant::DAY;
use snapflight_core::name::natural_key;
use snapflight_core::wire::Hint;

use super::events::Events;
use super::segment::{FieldSummary, MAX_SEGMENT_IMAGE_BYTES, MAX_SEGMENT_ROWS, Segment, TimeRange};
use super::segment_builder::EncodedSegment;
use super::segment_reader::read_segment;
use super::segment_writer::SegmentWriter;
use super::state::{State, TableLog};
use super::transaction_ranges::TransactionRanges;
use crate::runtime::Context;
use crate::storage::Folder;

/// At least this many segments of about one size become one, so that an event is rewritten only a few times.
const FAN_IN: usize = 8;
const MAX_JOINED_SEGMENTS: usize = 256;
const CONCURRENT_READS: usize = 8;

/// What segments must have in common to be joined.
#[derive(PartialEq, Eq, Hash)]
struct JoinClass<'a> {
    /// The days of the first and the last event stay the same, so that a read still touches only the days it needs.
    first_day: i64,
    last_day: i64,
    /// The logarithm of the number of rows, to the base [`FAN_IN`].
    size_tier: u32,
    /// The fields in order, as (name, hint).
    fields: Vec<(&'a str, Option<Hint>)>,
    key: &'a [String],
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
            size_tier: segment.rows.max(1).ilog(FAN_IN as u32),
            fields: segment.fields.iter().map(|field| (field.name.as_str(), field.hint)).collect(),
            key: &segment.key,
            undated_rejects_reached: undated_rejects.partition_point(reaches),
        }
    }
}

/// Chooses the sets of segments to [`join`].
pub fn choose(state: &State) -> Vec<Vec<Arc<Segment>>> {
    let undated = state.rejects.iter().filter(|reject| reject.safe_until.is_none());
    let mut undated_rejects: Vec<&str> = undated.map(|reject| reject.file.as_str()).collect();
    undated_rejects.sort_by_cached_key(|file| natural_key(file));
    state.tables.values().flat_map(|table| choose_in_table(table, &undated_rejects)).collect()
}

fn choose_in_table(table: &TableLog, undated_rejects: &[&str]) -> Vec<Vec<Arc<Segment>>> {
    if table.segments.len() < FAN_IN {
        return Vec::new();
    }
    let mut by_class: HashMap<JoinClass<'_>, Vec<Arc<Segment>>> = HashMap::new();
    for segment in &table.segments {
        if is_small(segment) && !segment.has_snapshot {
            by_class.entry(JoinClass::of(segment, undated_rejects)).or_default().push(Arc::clone(segment));
        }
    }
    by_class.into_values().filter(|set| set.len() >= FAN_IN).map(earliest_that_fit).collect()
}

/// Whether [`FAN_IN`] segments of this size fit in one.
fn is_small(segment: &Segment) -> bool {
    (segment.rows as usize) < MAX_SEGMENT_ROWS / FAN_IN
        && (segment.image_bytes as usize) < MAX_SEGMENT_IMAGE_BYTES / FAN_IN
}

/// Keeps as many of the earliest segments as fit in one.
fn earliest_that_fit(mut set: Vec<Arc<Segment>>) -> Vec<Arc<Segment>> {
    set.sort_by_key(|segment| segment.earliest());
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
    set.truncate(fitting);
    set
}

/// Writes the events of a set from [`choose`] as one segment, and returns its summary for the caller to commit.
pub async fn join(context: &Context, log: &Folder, set: Vec<Arc<Segment>>) -> Result<Segment> {
    let image_bytes: u64 = set.iter().map(|segment| segment.image_bytes).sum();
    // The images are in memory twice: as they were read, and in the new file.
    let _memory = context.resources.loads.reserve(2 * image_bytes).await;
    let reads = stream::iter(0..set.len()).map(|index| read_segment(context, log, &set[index], Ok));
    let events: Vec<Events> = reads.buffered(CONCURRENT_READS).boxed().try_collect().await?;
    let EncodedSegment { segment, file } = context.compute(move || encode_joined(&set, &events)).await?;
    log.write(&segment.path(), file).await?;
    Ok(segment)
}

/// Encodes one segment from `set`, where `events` has the events of each of its segments.
fn encode_joined(set: &[Arc<Segment>], events: &[Events]) -> Result<EncodedSegment> {
    let mut writer = SegmentWriter::default();
    let mut origins = Vec::new();
    for (segment, events) in set.iter().zip(events) {
        let renumbered: Vec<u32> = segment.origins.iter().map(|origin| find_or_add(&mut origins, origin)).collect();
        for (row, origin) in events.headers.origin.iter().enumerate() {
            writer.push(&events.event(row), renumbered.get(*origin as usize).copied().unwrap_or(0));
        }
    }
    let file = writer.finish()?;
    Ok(EncodedSegment { segment: joined_summary(set, origins, &file), file })
}

/// Returns the index of `origin` in `origins`, to which it is added if it is new.
fn find_or_add(origins: &mut Vec<String>, origin: &str) -> u32 {
    if let Some(index) = origins.iter().rposition(|known| known == origin) {
        return index as u32;
    }
    origins.push(origin.to_owned());
    origins.len() as u32 - 1
}

fn joined_summary(set: &[Arc<Segment>], origins: Vec<String>, file: &[u8]) -> Segment {
    let first = &set[0];
    Segment {
        id: Segment::new_id(),
        arrived: set.iter().map(|segment| segment.arrived).max().unwrap_or_default(),
        dated_by_span: false,
        table: first.table.clone(),
        rows: set.iter().map(|segment| segment.rows).sum(),
        file_bytes: file.len() as u64,
        checksum: crc32fast::hash(file),
        image_bytes: set.iter().map(|segment| segment.image_bytes).sum(),
        spans: Span::merge(set.iter().flat_map(|segment| &segment.spans).copied().collect()),
        snapshot_ended: set.iter().filter_map(|segment| segment.snapshot_ended).max(),
        has_snapshot: false,
        has_fractions: set.iter().any(|segment| segment.has_fractions),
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
