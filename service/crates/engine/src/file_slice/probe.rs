//! Finds rows by key: first in the overlay, then in the row groups whose statistics admit the key.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Reservation, Weigh};
use snapflight_core::Result;
use snapflight_core::key::{Key, Keys};
use snapflight_core::key_index::KeyIndex;
use snapflight_core::position::ReadBound;
use snapflight_core::schema::SchemaField;
use snapflight_core::version_map::{KeyState, RowAddress};

use super::{FileSlice, IndexLevels, ReadField};
use crate::context::{CacheKey, Context, Digest, count};
use crate::export::{CHUNK_ROWS, ExportFiles};

const PARTS_AT_ONCE: usize = 8;

/// A row of the caller's key columns, and when to look for it.
#[derive(Clone, Copy)]
pub struct Probe {
    pub key: u32,
    pub bound: ReadBound,
}

/// Rows found in one part.
pub struct FoundRows {
    /// For each row, which of the things asked for it answers.
    pub answers: Vec<u32>,
    pub columns: Vec<ArrayRef>,
}

struct GroupIndex(KeyIndex);

impl Weigh for GroupIndex {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Int(i64),
    Bytes(Box<[u8]>),
}

impl Limit {
    fn of(key: Key<'_>) -> Self {
        match key {
            Key::Int(value) => Self::Int(value),
            Key::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }

    fn key(&self) -> Key<'_> {
        match self {
            Self::Int(value) => Key::Int(*value),
            Self::Bytes(bytes) => Key::Bytes(bytes),
        }
    }
}

struct GroupRange {
    lowest: Limit,
    highest: Limit,
    /// The highest value in this range or any before it.
    reach: Limit,
    group: usize,
}

/// The row groups' ranges of the key's first column.
#[derive(Default)]
pub struct GroupRanges {
    sorted: Vec<GroupRange>,
    unbounded: Vec<usize>,
}

impl GroupRanges {
    pub fn new(export: &ExportFiles, lead: &SchemaField) -> Self {
        let mut ranges = Self::default();
        for group in 0..export.groups.len() {
            match lead.exported.and_then(|column| export.bounds(group, column, lead.column_type)) {
                Some((lowest, highest)) => {
                    let (lowest, highest) = (Limit::of(lowest), Limit::of(highest));
                    ranges.sorted.push(GroupRange { lowest, reach: highest.clone(), highest, group });
                }
                None => ranges.unbounded.push(group),
            }
        }
        ranges.sorted.sort_by(|a, b| a.lowest.cmp(&b.lowest));
        for index in 1..ranges.sorted.len() {
            ranges.sorted[index].reach =
                ranges.sorted[index - 1].reach.clone().max(ranges.sorted[index].highest.clone());
        }
        ranges
    }

    fn admitting<'a>(&'a self, key: Key<'a>) -> impl Iterator<Item = usize> + 'a {
        let started = &self.sorted[..self.sorted.partition_point(|range| range.lowest.key() <= key)];
        let reaching = started.iter().rev().take_while(move |range| range.reach.key() >= key);
        reaching
            .filter(move |range| range.highest.key() >= key)
            .map(|range| range.group)
            .chain(self.unbounded.iter().copied())
    }
}

/// For each segment: the numbers to answer, and their rows.
fn by_segment(places: Vec<(u32, RowAddress)>) -> BTreeMap<u32, (Vec<u32>, Vec<u32>)> {
    let mut segments: BTreeMap<u32, (Vec<u32>, Vec<u32>)> = BTreeMap::new();
    for (answer, place) in places {
        let (answers, rows) = segments.entry(place.segment).or_default();
        answers.push(answer);
        rows.push(place.row);
    }
    segments
}

impl FileSlice {
    /// The rows that exist for `probes`. `key` has the kinds of the key's slots.
    pub async fn find(
        &self,
        context: &Context,
        levels: &IndexLevels,
        (key, probes): (&[ArrayRef], &[Probe]),
        fields: &[ReadField],
        admission: Admission,
    ) -> Result<Vec<FoundRows>> {
        let keys = Keys::new(key)?;
        let lead = if key.len() == 1 { keys.clone() } else { Keys::new(&key[..1])? };
        let (mut untouched, mut changed) = (Vec::from_iter(0..probes.len() as u32), Vec::new());
        for level in levels.0.iter().rev() {
            let mut by_share: BTreeMap<u32, Vec<u32>> = BTreeMap::new();
            for answer in untouched.drain(..) {
                if let Some(key) = keys.get(probes[answer as usize].key as usize) {
                    by_share.entry(key.share(level.shares())).or_default().push(answer);
                }
            }
            for (share, answers) in by_share {
                let share = level.share(context, share).await?;
                for answer in answers {
                    let probe = probes[answer as usize];
                    match keys.get(probe.key as usize).map(|key| share.version_map.find(key, probe.bound)) {
                        Some(KeyState::Untouched) => untouched.push(answer),
                        Some(KeyState::At(place)) => changed.push((answer, place)),
                        Some(KeyState::Absent) | None => {}
                    }
                }
            }
        }
        let rows = untouched.iter().map(|answer| probes[*answer as usize].key).collect();
        let mut found = self.probe_export(context, (&keys, &lead), rows, fields, admission).await?;
        found.iter_mut().flat_map(|part| &mut part.answers).for_each(|answer| *answer = untouched[*answer as usize]);
        found.extend(self.gather_changes(context, changed, fields).await?);
        Ok(found)
    }

    /// The after images at some places, each with the number that it answers.
    pub async fn gather_changes(
        &self,
        context: &Context,
        places: Vec<(u32, RowAddress)>,
        fields: &[ReadField],
    ) -> Result<Vec<FoundRows>> {
        let gather = async |(segment, (answers, rows)): (u32, (Vec<u32>, Vec<u32>))| {
            let part = self.row_groups() + segment as usize;
            let _memory = self.reserve(context, part, fields).await;
            self.gather(context, part, (answers, rows), fields, Admission::Keep).await
        };
        stream::iter(by_segment(places)).map(gather).buffered(PARTS_AT_ONCE).boxed().try_collect().await
    }

    /// The before images at some places, and apart from them their transactions and whether they have one.
    pub async fn gather_befores(
        &self,
        context: &Context,
        places: Vec<(u32, RowAddress)>,
        fields: &[ReadField],
    ) -> Result<(Vec<FoundRows>, Vec<FoundRows>)> {
        let admission = self.segment_admission(context);
        let gather = async |(segment, (answers, rows)): (u32, (Vec<u32>, Vec<u32>))| {
            let (details, rows) =
                (self.segment_details(context, segment as usize, admission).await?, UInt32Array::from(rows));
            let columns =
                fields.iter().map(|field| field.within(&details.before).take(&rows)).collect::<Result<_>>()?;
            let transactions = vec![take(&details.transaction, &rows, None)?, take(&details.has_before, &rows, None)?];
            Ok((FoundRows { answers: answers.clone(), columns }, FoundRows { answers, columns: transactions }))
        };
        stream::iter(by_segment(places)).map(gather).buffered(2).boxed().try_collect().await
    }

    /// Looks for some `rows` of the keys in the export. Answers are numbered by their place in `rows`.
    pub async fn probe_export(
        &self,
        context: &Context,
        (keys, lead): (&Keys, &Keys),
        rows: Vec<u32>,
        fields: &[ReadField],
        admission: Admission,
    ) -> Result<Vec<FoundRows>> {
        let mut by_group = vec![Vec::new(); if rows.is_empty() { 0 } else { self.row_groups() }];
        for (row, answer) in rows.iter().zip(0_u32..) {
            lead.get(*row as usize)
                .into_iter()
                .flat_map(|key| self.ranges.admitting(key))
                .for_each(|group| by_group[group].push(answer));
        }
        let groups: Vec<_> =
            by_group.into_iter().enumerate().filter(|(_, candidates)| !candidates.is_empty()).collect();
        count(&context.statistics.row_groups_read, groups.len());
        count(&context.statistics.row_groups_skipped, self.row_groups() - groups.len());
        let probe = async |(group, candidates): (usize, Vec<u32>)| {
            let _memory = self.reserve(context, group, fields).await;
            let index = self.group_index(context, group, admission).await?;
            let find = |answer: u32| Some((answer, index.0.find(keys.get(rows[answer as usize] as usize)?)?));
            let (answers, found): (Vec<u32>, Vec<u32>) = candidates.into_iter().filter_map(find).unzip();
            if answers.is_empty() {
                return Ok(None);
            }
            self.gather(context, group, (answers, found), fields, admission).await.map(Some)
        };
        let found: Vec<_> = stream::iter(groups).map(probe).buffered(PARTS_AT_ONCE).boxed().try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn reserve(&self, context: &Context, part: usize, fields: &[ReadField]) -> Option<Reservation> {
        match self.bytes_to_load(context, part, fields) {
            0 => None,
            bytes => Some(context.resources.loads.reserve(bytes).await),
        }
    }

    async fn gather(
        &self,
        context: &Context,
        part: usize,
        (answers, rows): (Vec<u32>, Vec<u32>),
        fields: &[ReadField],
        admission: Admission,
    ) -> Result<FoundRows> {
        let (values, rows) = (self.values(context, part, fields, admission).await?, UInt32Array::from(rows));
        Ok(FoundRows { answers, columns: values.iter().map(|values| values.take(&rows)).collect::<Result<_>>()? })
    }

    async fn group_index(&self, context: &Context, group: usize, admission: Admission) -> Result<Arc<GroupIndex>> {
        let columns: Vec<Digest> = self.key().iter().map(|field_id| self.columns[*field_id].0).collect();
        let key = CacheKey::KeyIndex(if let [only] = columns[..] { only } else { Digest::of(columns) }, group as u32);
        let index = match context.peek::<GroupIndex>(key) {
            Some(index) => index,
            None => {
                let chunks = self.export_keys(context, group, admission).await?;
                let build = |context: Context| async move {
                    context.compute(|| Ok(GroupIndex(KeyIndex::new(chunks, CHUNK_ROWS)))).await
                };
                context.cached(key, admission, build).await?
            }
        };
        if index.0.has_repeats() { Err(self.not_a_key()) } else { Ok(index) }
    }
}
