//! A set of transactions, by the ids that stay the same on every server that replicates them.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// The ranges of numbers, from first to last, by `uuid` or `uuid:tag`. It is stored as MySQL spells it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct GtidSet(BTreeMap<String, BTreeMap<u64, u64>>);

impl GtidSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, origin: &str, number: u64) -> bool {
        let nearest = self.0.get(origin).and_then(|ranges| ranges.range(..=number).next_back());
        nearest.is_some_and(|(_, last)| number <= *last)
    }

    pub fn insert(&mut self, origin: &str, mut first: u64, mut last: u64) {
        let ranges = self.0.entry(origin.to_owned()).or_default();
        while let Some((&other_first, &other_last)) = ranges.range(..=last.saturating_add(1)).next_back()
            && first <= other_last.saturating_add(1)
        {
            ranges.remove(&other_first);
            first = first.min(other_first);
            last = last.max(other_last);
        }
        ranges.insert(first, last);
    }

    pub fn extend(&mut self, other: &Self) {
        for (origin, ranges) in &other.0 {
            ranges.iter().for_each(|(first, last)| self.insert(origin, *first, *last));
        }
    }

    /// The set's part for each origin, such as `uuid:1-5:8-9`.
    pub fn parts(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(origin, ranges)| {
            ranges.iter().fold(origin.clone(), |text, (first, last)| format!("{text}:{first}-{last}"))
        })
    }
}

impl From<String> for GtidSet {
    fn from(text: String) -> Self {
        let mut set = Self::default();
        for of_server in text.split(',') {
            let mut parts = of_server.trim().split(':');
            let uuid = parts.next().unwrap_or_default();
            let mut origin = uuid.to_owned();
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) => set.insert(&origin, first, last),
                    _ => origin = format!("{uuid}:{part}"),
                }
            }
        }
        set
    }
}

impl From<GtidSet> for String {
    fn from(set: GtidSet) -> Self {
        set.to_string()
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.parts().collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_touch_are_joined_and_tags_are_kept_apart() {
        let mut set = GtidSet::from("a:1-3:5:9-10:nightly:1-2,\nb:7".to_owned());
        set.insert("a", 4, 4);
        assert_eq!(set.to_string(), "a:1-5:9-10,a:nightly:1-2,b:7-7");
        assert_eq!([5, 6, 9].map(|number| set.contains("a", number)), [true, false, true]);
        assert!(GtidSet::from(String::new()).is_empty());
    }
}
