//! Joins small segments. Every event stays as it is, so no answer changes.

use std::collections::HashMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::generation::Span;
use snapflight_core::instant::DAY;
use snapflight_core::{Instant, Result};

use super::State;
use super::format::{FieldSummary, MOST_TRANSACTION_PREFIXES, Segment};
use super::segment::{self, Events, MOST_IMAGE_BYTES, MOST_ROWS, SegmentWriter};
use crate::context::Context;
use crate::storage::Folder;

/// This many segments of about one size become one, so that an event is rewritten only a few times.
const FAN_IN: usize = 8;
const MOST_JOINED: usize = 256;

/// The sets of segments to join. Each lies within one day, so that a read still touches only the days that it needs.
pub fn choose(state: &State) -> Vec<Vec<Arc<Segment>>> {
    // Where a reject has no time of its own, the segments of the files around it give it one.
    if state.rejects.iter().any(|reject| reject.safe_until.is_none()) {
        return Vec::new();
    }
    let mut chosen = Vec::new();
    for log in state.tables.values().filter(|log| log.segments.len() >= FAN_IN) {
        let is_small = |segment: &&Arc<Segment>| {
            (segment.rows as usize) < MOST_ROWS / FAN_IN && (segment.image_bytes as usize) < MOST_IMAGE_BYTES / FAN_IN
        };
        let mut alike: HashMap<_, Vec<Arc<Segment>>> = HashMap::new();
        for segment in log.segments.iter().filter(is_small).filter(|segment| !segment.has_snapshot) {
            let days = [segment.earliest(), segment.latest()].map(|time| time.0.div_euclid(DAY));
            let fields: Vec<_> = segment.fields.iter().map(|field| (&field.name, field.hint)).collect();
            let size = segment.rows.max(1).ilog(FAN_IN as u32);
            alike.entry((days, size, fields, &segment.key)).or_default().push(Arc::clone(segment));
        }
        for mut set in alike.into_values().filter(|set| set.len() >= FAN_IN) {
            set.sort_by_key(|segment| segment.earliest());
            let (mut rows, mut bytes) = (0, 0);
            set.truncate(MOST_JOINED);
            set.retain(|segment| {
                (rows, bytes) = (rows + segment.rows as usize, bytes + segment.image_bytes as usize);
                rows <= MOST_ROWS && bytes <= MOST_IMAGE_BYTES
            });
            chosen.push(set);
        }
    }
    chosen
}

/// Writes the events of a set from [`choose`] as one segment.
pub async fn join(context: &Context, log: &Folder, set: Vec<Arc<Segment>>) -> Result<Segment> {
    let _memory = context.resources.loads.reserve(2 * set.iter().map(|segment| segment.image_bytes).sum::<u64>()).await;
    let read = stream::iter(0..set.len()).map(|index| segment::read(context, log, &set[index], Ok));
    let events: Vec<Events> = read.buffered(8).boxed().try_collect().await?;
    let write = move || {
        let (mut writer, mut origins) = (SegmentWriter::default(), Vec::<String>::new());
        for (segment, events) in set.iter().zip(&events) {
            let mut renumber = |origin: &String| {
                origins.iter().rposition(|known| known == origin).unwrap_or_else(|| {
                    origins.push(origin.clone());
                    origins.len() - 1
                }) as u32
            };
            let numbers: Vec<u32> = segment.origins.iter().map(&mut renumber).collect();
            for (row, origin) in events.headers.origin.iter().enumerate() {
                writer.push(&events.event(row), numbers.get(*origin as usize).copied().unwrap_or(0));
            }
        }
        let file = writer.finish()?;
        Ok((summary(&set, origins, &file), file))
    };
    let (joined, file) = context.compute(write).await?;
    log.write(&joined.path(), file).await.map(|()| joined)
}

fn summary(set: &[Arc<Segment>], origins: Vec<String>, file: &[u8]) -> Segment {
    let field = |(index, first): (usize, &FieldSummary)| {
        let all = || set.iter().map(move |segment| (segment, &segment.fields[index]));
        let times = all().map(|(segment, field)| field.present.unwrap_or((segment.earliest(), segment.latest())));
        let present = times.fold((Instant::MAX, Instant::MIN), |all, one| (all.0.min(one.0), all.1.max(one.1)));
        FieldSummary {
            name: first.name.clone(),
            hint: first.hint,
            seen: all().fold(first.seen, |seen, (_, field)| seen.with(field.seen)),
            present: all().any(|(_, field)| field.present.is_some()).then_some(present),
        }
    };
    let transactions = set.iter().map(|segment| segment.transactions.clone()).collect::<Option<Vec<_>>>().map(|each| {
        let mut ranges = each.concat();
        ranges.sort();
        ranges.dedup_by(|next, range| {
            let is_same = next.0 == range.0;
            range.2 = if is_same { range.2.max(next.2) } else { range.2 };
            is_same
        });
        ranges
    });
    Segment {
        id: uuid::Uuid::new_v4().simple().to_string(),
        arrived: set.iter().map(|segment| segment.arrived).max().unwrap_or_default(),
        dated_by_span: false,
        table: set[0].table.clone(),
        rows: set.iter().map(|segment| segment.rows).sum(),
        file_bytes: file.len() as u64,
        checksum: crc32fast::hash(file),
        image_bytes: set.iter().map(|segment| segment.image_bytes).sum(),
        spans: Span::merge(set.iter().flat_map(|segment| segment.spans.clone()).collect()),
        snapshot_ended: set.iter().filter_map(|segment| segment.snapshot_ended).max(),
        has_snapshot: false,
        has_fractions: set.iter().any(|segment| segment.has_fractions),
        fields: set[0].fields.iter().enumerate().map(field).collect(),
        key: set[0].key.clone(),
        origins,
        transactions: transactions.filter(|ranges| ranges.len() <= MOST_TRANSACTION_PREFIXES),
    }
}
