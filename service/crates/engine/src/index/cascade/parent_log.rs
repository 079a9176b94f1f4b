//! Judges a parent's log as a source of triggers: where it may have any, and from when it may lack some.

use std::ops::RangeInclusive;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::name::same_name;
use snapflight_core::order::Op;
use snapflight_core::{Instant, Result, json};

use super::doubt::Doubt;
use crate::catalog::{CallerLimits, Premise, Table, completeness};
use crate::log::{Events, Segment, read_segment};
use crate::runtime::{CacheKey, Context, Digest};

const SEGMENTS_AT_ONCE: usize = 4;
/// Reading a segment takes about this many times the length of its images.
const MEMORY_PER_IMAGE_BYTE: u64 = 2;

/// What one segment holds that bears on some referenced columns. It is found without decoding any value.
pub struct SegmentTriggers {
    has_deletes: bool,
    /// Whether an update may have changed one of the columns.
    has_updates: bool,
    /// The deletes and updates whose before image lacks one of the columns, in ascending order.
    pub rows_lacking_columns: Vec<u32>,
}

impl Weigh for SegmentTriggers {
    fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.rows_lacking_columns[..])
    }
}

/// A segment that may hold a trigger, by its index in the manifest.
#[derive(Clone)]
pub struct Candidate {
    pub segment: usize,
    pub triggers: Arc<SegmentTriggers>,
}

/// Which of a parent's events can be triggers.
pub struct TriggerSearch<'a> {
    pub columns: &'a [String],
    pub follows_updates: bool,
    pub times: RangeInclusive<Instant>,
}

/// Lists the segments of a parent's file slice that may hold a trigger. Each segment is read for this once.
pub async fn candidates(
    context: &Context,
    parent: &Table,
    base: usize,
    search: TriggerSearch<'_>,
) -> Result<Vec<Candidate>> {
    let mut scans = Vec::new();
    for (index, positioned) in parent.manifest(base).segments.iter().enumerate() {
        let is_in_time = positioned.latest >= *search.times.start() && positioned.earliest <= *search.times.end();
        if is_in_time && !positioned.segment.skips_foreign_keys {
            scans.push(scan_segment(context, parent, index, &positioned.segment, search.columns));
        }
    }
    let mut scanned: Vec<Candidate> = stream::iter(scans).buffered(SEGMENTS_AT_ONCE).boxed().try_collect().await?;
    // A change of the primary key comes as a delete, so deletes count for either action.
    scanned
        .retain(|Candidate { triggers, .. }| triggers.has_deletes || (search.follows_updates && triggers.has_updates));
    Ok(scanned)
}

async fn scan_segment(
    context: &Context,
    parent: &Table,
    index: usize,
    segment: &Arc<Segment>,
    columns: &[String],
) -> Result<Candidate> {
    let load = |context: Context| {
        let source = Arc::clone(&parent.source);
        let segment = Arc::clone(segment);
        let columns = columns.to_vec();
        async move {
            let _memory = context.resources.loads.reserve(MEMORY_PER_IMAGE_BYTE * segment.image_bytes).await;
            read_segment(&context, &source.log, &segment, move |events| Ok(scan_events(&events, &columns))).await
        }
    };
    let key = CacheKey::SegmentTriggers(Digest::of((segment.content(), columns)));
    Ok(Candidate { segment: index, triggers: context.cached(key, Admission::Keep, load).await? })
}

fn scan_events(events: &Events, columns: &[String]) -> SegmentTriggers {
    let mut found = SegmentTriggers { has_deletes: false, has_updates: false, rows_lacking_columns: Vec::new() };
    for (row, op) in events.headers.op.iter().enumerate() {
        if !matches!(op, Op::Delete | Op::Update) {
            continue;
        }
        let event = events.event(row);
        let lacks_column = columns.iter().any(|column| token_of(event.before, column).is_none());
        if lacks_column {
            found.rows_lacking_columns.push(row as u32);
        }
        if *op == Op::Delete {
            found.has_deletes = true;
        } else if !found.has_updates {
            let differs = |column: &String| token_of(event.before, column) != token_of(event.after, column);
            found.has_updates = lacks_column || columns.iter().any(differs);
        }
    }
    found
}

fn token_of<'a>(image: Option<&'a str>, column: &str) -> Option<&'a str> {
    let is_column = |quoted_name| json::unquote(quoted_name).is_some_and(|name| same_name(&name, column));
    json::members(image?).find(|(quoted_name, _)| is_column(quoted_name)).map(|(_, token)| token)
}

/// The first of `instants` at which `base` does not serve the table, or does so with a violation of a premise that
/// `matters`. It takes a premise that is violated to stay so for the rest of the file slice.
pub fn first_violation(
    table: &Table,
    base: usize,
    instants: RangeInclusive<Instant>,
    matters: impl Fn(Premise) -> bool,
) -> Option<Doubt> {
    let (mut earliest, latest) = instants.into_inner();
    let mut doubt = violation_at(table, base, latest, &matters)?;
    while earliest < doubt.time {
        let middle = Instant(earliest.0.midpoint(doubt.time.0).min(doubt.time.0 - 1));
        match violation_at(table, base, middle, &matters) {
            Some(earlier) => doubt = earlier,
            None => earliest = middle.plus(1),
        }
    }
    Some(doubt)
}

pub fn violation_at(table: &Table, base: usize, time: Instant, matters: &dyn Fn(Premise) -> bool) -> Option<Doubt> {
    if table.timeline.base_at(time).is_none() {
        return Some(Doubt { time, reason: "its log has a gap, or it was dropped or replaced".to_owned() });
    }
    let limits = CallerLimits { ceiling: time, is_restricted: false };
    let assessed = completeness(table, base, time..=time, limits, None);
    let reason = assessed.reasons().find(|reason| matters(reason.premise()))?;
    Some(Doubt { time, reason: reason.to_string() })
}
