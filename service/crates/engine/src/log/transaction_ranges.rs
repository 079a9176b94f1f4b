//! A segment's summary of its transaction ids, by which a search for one transaction skips most segments.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// Ids with more prefixes than this have no summary.
const MAX_PREFIXES: usize = 16;

/// For each prefix of some transaction ids, the range of the numbers that follow it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TransactionRanges(Vec<NumberRange>);

/// The inclusive range of one prefix. It is stored as the triple `[prefix, lowest, highest]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(String, u64, u64)", into = "(String, u64, u64)")]
struct NumberRange {
    prefix: String,
    lowest: u64,
    highest: u64,
}

impl TransactionRanges {
    /// Adds an id. Returns `None` if it ends in no number, or brings one prefix too many.
    pub(super) fn with(mut self, id: &str) -> Option<Self> {
        let (prefix, number) = split_transaction_id(id)?;
        self.widen(prefix, number, number);
        (self.0.len() <= MAX_PREFIXES).then_some(self)
    }

    /// Joins summaries, in the order of their prefixes. Returns `None` if one is missing, or with too many prefixes.
    pub(super) fn union<'a>(summaries: impl Iterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut union = Self::default();
        for summary in summaries {
            for range in &summary?.0 {
                union.widen(&range.prefix, range.lowest, range.highest);
            }
            if union.0.len() > MAX_PREFIXES {
                return None;
            }
        }
        union.0.sort_by(|left, right| left.prefix.cmp(&right.prefix));
        Some(union)
    }

    /// Whether `id` lies within a range. It may do so without being one of the ids.
    pub(super) fn covers(&self, id: &str) -> bool {
        let Some((prefix, number)) = split_transaction_id(id) else { return false };
        self.numbers(prefix).is_some_and(|numbers| numbers.contains(&number))
    }

    /// The range of the numbers that follow `prefix`, if any id has it.
    pub fn numbers(&self, prefix: &str) -> Option<RangeInclusive<u64>> {
        self.0.iter().find(|range| range.prefix == prefix).map(|range| range.lowest..=range.highest)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|range| range.prefix.as_str())
    }

    fn widen(&mut self, prefix: &str, lowest: u64, highest: u64) {
        match self.0.iter_mut().rfind(|range| range.prefix == prefix) {
            Some(range) => {
                range.lowest = range.lowest.min(lowest);
                range.highest = range.highest.max(highest);
            }
            None => self.0.push(NumberRange { prefix: prefix.to_owned(), lowest, highest }),
        }
    }
}

/// Splits an id into its prefix and the number that ends it.
pub fn split_transaction_id(id: &str) -> Option<(&str, u64)> {
    let prefix = id.trim_end_matches(|character: char| character.is_ascii_digit());
    let number = id[prefix.len()..].parse().ok()?;
    Some((prefix, number))
}

impl From<(String, u64, u64)> for NumberRange {
    fn from((prefix, lowest, highest): (String, u64, u64)) -> Self {
        Self { prefix, lowest, highest }
    }
}

impl From<NumberRange> for (String, u64, u64) {
    fn from(range: NumberRange) -> Self {
        (range.prefix, range.lowest, range.highest)
    }
}
