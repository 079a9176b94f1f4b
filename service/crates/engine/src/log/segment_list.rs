//! One table's segments, with running totals that answer the usual questions without going through them all.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use snapflight_core::Instant;
use snapflight_core::generation::Span;
use snapflight_core::position::Sequence;
use snapflight_core::wire::ValueForms;

use super::segment::Segment;
use super::shared::{Shared, SharedList};
use super::spans::Lifetimes;
use crate::runtime::Digest;

/// A table's segments in the order of arrival. A joined segment stands where the first of its parts did.
#[derive(Clone, Debug, Default)]
pub struct SegmentList {
    entries: SharedList<Entry>,
    totals: Totals,
    /// The segments whose transaction ids have no summary.
    unsummarised: Shared<Vec<Arc<Segment>>>,
}

#[derive(Clone, Debug)]
struct Entry {
    segment: Arc<Segment>,
    /// A digest of this segment and all before it. Two lists that have it in common are the same up to here.
    digest_so_far: Digest,
    latest_so_far: Instant,
    /// No earlier segment has a higher transaction number after any of the prefixes that this one has.
    earlier_transactions_reach: u64,
}

/// What all the events add up to. Compaction changes none of it.
#[derive(Clone, Debug, Default)]
struct Totals {
    last_arrival: Sequence,
    record_key: Shared<Vec<String>>,
    value_forms: Shared<BTreeMap<String, ValueForms>>,
    lifetimes: Lifetimes,
    origin_folders: OrdSet<String>,
    /// The highest number of any transaction id, by the id's prefix.
    highest_transactions: OrdMap<String, u64>,
}

impl SegmentList {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Segment>> + Clone {
        self.entries.iter().map(|entry| &entry.segment)
    }

    /// The segments from the first place at which this list differs from `other`, which may be any other version.
    pub fn beyond_shared_start(&self, other: &Self) -> impl Iterator<Item = &Arc<Segment>> + Clone + use<'_> {
        let is_shared = |index: usize, own: &Entry| {
            other.entries.get(index).is_some_and(|entry| entry.digest_so_far == own.digest_so_far)
        };
        self.entries.range(self.entries.partition_point(is_shared)..).map(|entry| &entry.segment)
    }

    /// The segments that have an event at `time` or later.
    pub fn reaching(&self, time: Instant) -> impl Iterator<Item = &Arc<Segment>> {
        let start = self.entries.partition_point(|_, entry| entry.latest_so_far < time);
        self.entries.range(start..).map(|entry| &entry.segment).filter(move |segment| segment.latest() >= time)
    }

    /// The segments that may have a transaction whose id is `prefix` and then `lowest` or more, in no order.
    pub fn reaching_transaction(&self, prefix: &str, lowest: u64) -> Vec<&Arc<Segment>> {
        let mut found: Vec<&Arc<Segment>> = self.unsummarised.iter().collect();
        if self.totals.highest_transactions.get(prefix).is_none_or(|highest| *highest < lowest) {
            return found;
        }
        for entry in self.entries.iter().rev() {
            let Some(numbers) = entry.segment.transaction_numbers(prefix) else { continue };
            if *numbers.end() >= lowest {
                found.push(&entry.segment);
            }
            if entry.earlier_transactions_reach < lowest {
                break;
            }
        }
        found
    }

    /// The prefixes of the transaction ids that have a summary.
    pub fn transaction_prefixes(&self) -> impl Iterator<Item = &str> {
        self.totals.highest_transactions.keys().map(String::as_str)
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.lifetimes().iter().map(|span| span.earliest).min()
    }

    pub fn latest(&self) -> Option<Instant> {
        self.entries.last().map(|entry| entry.latest_so_far)
    }

    /// The last version of the log that brought any event.
    pub fn last_arrival(&self) -> Sequence {
        self.totals.last_arrival
    }

    /// The columns of the first records that had keys.
    pub fn record_key(&self) -> Option<&[String]> {
        (!self.totals.record_key.is_empty()).then_some(&self.totals.record_key[..])
    }

    /// The forms that the values of each field have taken, by the field's name as the events spell it.
    pub fn value_forms(&self) -> &BTreeMap<String, ValueForms> {
        &self.totals.value_forms
    }

    /// One span around the events of each server and connector.
    pub fn lifetimes(&self) -> &[Span] {
        self.totals.lifetimes.spans()
    }

    /// Whether any event came from the folder that holds `file`.
    pub fn has_origin_beside(&self, file: &str) -> bool {
        folder_of(file).is_some_and(|folder| self.totals.origin_folders.contains(folder))
    }

    pub fn push(&mut self, segment: &Arc<Segment>) {
        let previous = self.entries.last();
        let prefixes = segment.transactions.iter().flat_map(|ranges| ranges.prefixes());
        let earlier_transactions = prefixes.filter_map(|prefix| self.totals.highest_transactions.get(prefix));
        let entry = Entry {
            segment: Arc::clone(segment),
            digest_so_far: Digest::of((previous.map(|entry| entry.digest_so_far), segment.content(), segment.arrived)),
            latest_so_far: previous.map_or(Instant::MIN, |entry| entry.latest_so_far).max(segment.latest()),
            earlier_transactions_reach: earlier_transactions.max().copied().unwrap_or(0),
        };
        self.entries.push(entry);
        self.totals.add(segment);
        if segment.transactions.is_none() {
            self.unsummarised.push(Arc::clone(segment));
        }
    }

    /// Puts `joined` in the place of the segments whose events they have. `replaced` has those segments' ids, and may
    /// have others'. The list is rebuilt only from the first of them on.
    pub(super) fn replace(&mut self, replaced: &HashSet<&String>, mut joined: Vec<&Arc<Segment>>) {
        let mut rows_to_find: u64 = joined.iter().map(|segment| u64::from(segment.rows)).sum();
        let mut taken_off = Vec::new();
        while rows_to_find > 0
            && let Some(Entry { segment, .. }) = self.entries.pop()
        {
            if replaced.contains(&segment.id) {
                rows_to_find = rows_to_find.saturating_sub(u64::from(segment.rows));
            }
            if segment.transactions.is_none() {
                self.unsummarised.pop();
            }
            taken_off.push(segment);
        }
        for segment in taken_off.iter().rev() {
            if !replaced.contains(&segment.id) {
                self.push(segment);
                continue;
            }
            // Only segments with one record key are joined. Keeping the keys in order keeps the first one first.
            joined.extract_if(.., |joined| joined.key == segment.key).for_each(|joined| self.push(joined));
        }
        joined.into_iter().for_each(|joined| self.push(joined));
    }
}

impl<'a> IntoIterator for &'a SegmentList {
    type Item = &'a Arc<Segment>;
    type IntoIter = Box<dyn Iterator<Item = Self::Item> + Send + 'a>;

    fn into_iter(self) -> Self::IntoIter {
        Box::new(self.iter())
    }
}

impl Totals {
    /// Writes only what is new, as a write copies what other versions share.
    fn add(&mut self, segment: &Segment) {
        self.last_arrival = self.last_arrival.max(segment.arrived);
        if self.record_key.is_empty() && !segment.key.is_empty() {
            self.record_key = segment.key.clone().into();
        }
        for field in &segment.fields {
            let known = self.value_forms.get(&field.name).copied();
            let forms = known.unwrap_or_default().with(field.seen);
            if known != Some(forms) {
                self.value_forms.insert(field.name.clone(), forms);
            }
        }
        for span in &segment.spans {
            self.lifetimes.widen(span);
        }
        for folder in segment.origins.iter().filter_map(|origin| folder_of(origin)) {
            if !self.origin_folders.contains(folder) {
                self.origin_folders.insert(folder.to_owned());
            }
        }
        for prefix in segment.transactions.iter().flat_map(|ranges| ranges.prefixes()) {
            let highest = segment.transaction_numbers(prefix).map_or(0, |numbers| *numbers.end());
            if self.highest_transactions.get(prefix).is_none_or(|known| *known < highest) {
                self.highest_transactions.insert(prefix.to_owned(), highest);
            }
        }
    }
}

fn folder_of(path: &str) -> Option<&str> {
    path.rsplit_once('/').map(|(folder, _)| folder)
}
