//! Finds versions in a run's sorted files: by key and instant, by the value of a column, and all of one key.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::interleave;
use snapflight_core::key::{Key, Keys};
use snapflight_core::order::Op;
use snapflight_core::{Error, Instant, Result};

use super::layout::Added;
use super::sorted::{RowGroup, SortedVersions};
use crate::index::gather::FoundRows;
use crate::index::values::ReadField;
use crate::runtime::Context;

/// A search holds this many row groups at a time.
const GROUPS_AT_ONCE: usize = 64;
/// A search by values gives up where they have more versions than this, as a scan is then faster.
const MOST_VERSIONS_OF_VALUES: usize = 1 << 16;
/// The operations that a stored change can have.
const OPERATIONS: [Op; 4] = [Op::Update, Op::Create, Op::Delete, Op::Read];

/// One key to look for at one instant, and the answer that its row is.
#[derive(Clone, Copy)]
pub struct KeyAt<'a> {
    pub key: Key<'a>,
    pub at: Instant,
    pub answer: u32,
}

/// What one event did to one key.
pub struct StoredChange {
    /// It is a delete if the key has no row afterwards.
    pub op: Op,
    pub time: Instant,
    pub transaction: Option<String>,
    pub is_derived: bool,
}

/// Some changes of one key, in log order, and the rows that they left. The answers are indexes into `changes`.
#[derive(Default)]
pub struct StoredChanges {
    pub changes: Vec<StoredChange>,
    pub rows: Vec<FoundRows>,
}

fn holds_at(group: &RowGroup, row: usize, at: Instant) -> bool {
    group.versions.valid_from[row] <= at.0 && at.0 < group.valid_to[row]
}

/// Something to look for in the row group with this number.
struct InGroup<T> {
    group: usize,
    wanted: T,
}

/// The rows that a search has picked from the row groups that it holds.
#[derive(Default)]
struct Picks {
    answers: Vec<u32>,
    /// For each row, the index of its group among those held, and its row there.
    sources: Vec<(usize, usize)>,
}

impl Picks {
    fn into_rows(self, groups: &[Arc<RowGroup>], fields: &[ReadField]) -> Result<FoundRows> {
        let column = |field: &ReadField| -> Result<ArrayRef> {
            match field {
                ReadField::Stored(field_id) => {
                    let arrays: Vec<&dyn Array> = groups.iter().map(|group| &**group.batch.column(*field_id)).collect();
                    Ok(interleave(&arrays, &self.sources)?)
                }
                ReadField::Absent(column_type) => Ok(new_null_array(&column_type.data_type(), self.sources.len())),
                _ => Err(Error::internal("a run was asked where a row came from")),
            }
        };
        let columns = fields.iter().map(column).collect::<Result<_>>()?;
        Ok(FoundRows { answers: self.answers, columns })
    }
}

/// A search of one order of a run, for some fields of its versions.
pub struct Search<'a> {
    pub context: &'a Context,
    pub sorted: &'a Arc<SortedVersions>,
    pub fields: &'a [ReadField],
}

impl Search<'_> {
    /// Goes through the row groups in their order. `pick` is handed a function that takes an answer and its row.
    async fn pick_rows<T: Sync>(
        &self,
        mut searches: Vec<InGroup<T>>,
        mut pick: impl FnMut(&RowGroup, &T, &mut dyn FnMut(u32, usize)) + Send,
    ) -> Result<Vec<FoundRows>> {
        searches.sort_unstable_by_key(|search| search.group);
        let by_group: Vec<&[InGroup<T>]> = searches.chunk_by(|left, right| left.group == right.group).collect();
        let mut found = Vec::new();
        for by_group in by_group.chunks(GROUPS_AT_ONCE) {
            let numbers: Vec<usize> = by_group.iter().map(|searches| searches[0].group).collect();
            let groups = self.sorted.row_groups(self.context, &numbers).await?;
            let mut picks = Picks::default();
            for (index, (group, searches)) in groups.iter().zip(by_group).enumerate() {
                for search in *searches {
                    pick(group, &search.wanted, &mut |answer, row| {
                        picks.answers.push(answer);
                        picks.sources.push((index, row));
                    });
                }
            }
            if !picks.answers.is_empty() {
                found.push(picks.into_rows(&groups, self.fields)?);
            }
        }
        Ok(found)
    }

    /// Finds the row of each key at its instant, in versions that are sorted by key. It reads one row group for each.
    pub async fn rows_by_key(&self, wanted: Vec<KeyAt<'_>>) -> Result<Vec<FoundRows>> {
        let directory = self.sorted.directory(self.context).await?;
        let mut searches = Vec::with_capacity(wanted.len());
        for wanted in wanted {
            let last_group_begun = directory.first_versions.count_until(wanted.key, wanted.at).checked_sub(1);
            searches.extend(last_group_begun.map(|group| InGroup { group, wanted }));
        }
        let pick = |group: &RowGroup, wanted: &KeyAt<'_>, take: &mut dyn FnMut(u32, usize)| {
            if let Some(row) = group.versions.count_until(wanted.key, wanted.at).checked_sub(1)
                && group.versions.has_key(row, wanted.key)
                && holds_at(group, row, wanted.at)
            {
                take(wanted.answer, row);
            }
        };
        self.pick_rows(searches, pick).await
    }

    /// Finds the rows that have one of `values` at an instant, in versions that are sorted by their column. The answers
    /// count up from zero. `None` means that the values have too many versions.
    pub async fn rows_by_value(&self, values: &Keys, at: Instant) -> Result<Option<Vec<FoundRows>>> {
        let directory = self.sorted.directory(self.context).await?;
        let mut values: Vec<Key<'_>> = values.iter().map(|(_, value)| value).collect();
        values.sort_unstable();
        values.dedup();
        let mut searches = Vec::new();
        let mut least_versions = 0;
        for value in values {
            let beginning_with = directory.first_versions.rows_with(value);
            let wholly_of_value = beginning_with.clone().rev().skip(1);
            least_versions += 1 + wholly_of_value.map(|group| directory.rows[group] as usize).sum::<usize>();
            if least_versions > MOST_VERSIONS_OF_VALUES {
                return Ok(None);
            }
            let groups = beginning_with.start.saturating_sub(1)..beginning_with.end;
            searches.extend(groups.map(|group| InGroup { group, wanted: value }));
        }
        let mut versions = 0;
        let mut answers = 0;
        let pick = |group: &RowGroup, value: &Key<'_>, take: &mut dyn FnMut(u32, usize)| {
            let rows = group.versions.rows_with(*value);
            versions += rows.len();
            if versions > MOST_VERSIONS_OF_VALUES {
                return;
            }
            for row in rows.filter(|row| holds_at(group, *row, at)) {
                take(answers, row);
                answers += 1;
            }
        };
        let found = self.pick_rows(searches, pick).await?;
        Ok((versions <= MOST_VERSIONS_OF_VALUES).then_some(found))
    }

    /// Lists what events did to one key within `times`, in versions that are sorted by key.
    pub async fn changes_of_key(&self, key: Key<'_>, times: RangeInclusive<Instant>) -> Result<StoredChanges> {
        let directory = self.sorted.directory(self.context).await?;
        let first_group = directory.first_versions.count_until(key, times.start().plus(-1)).saturating_sub(1);
        let groups = first_group..directory.first_versions.count_until(key, *times.end());
        let mut changes = Vec::new();
        let pick = |group: &RowGroup, (): &(), take: &mut dyn FnMut(u32, usize)| {
            let rows = group.versions.rows_with(key);
            for row in rows.filter(|row| times.contains(&Instant(group.versions.valid_from[*row]))) {
                let Some(change) = change_in(group, row) else { continue };
                if change.op != Op::Delete {
                    take(changes.len() as u32, row);
                }
                changes.push(change);
            }
        };
        let rows = self.pick_rows(groups.map(|group| InGroup { group, wanted: () }).collect(), pick).await?;
        Ok(StoredChanges { changes, rows })
    }
}

/// `None` for a version that the run starts with.
fn change_in(group: &RowGroup, row: usize) -> Option<StoredChange> {
    let column = |added: Added| group.batch.column(added.index(group.batch.num_columns()));
    let operation = column(Added::Operation).as_string::<i32>().value(row);
    let transactions = column(Added::Transaction).as_string::<i32>();
    Some(StoredChange {
        op: OPERATIONS.into_iter().find(|op| op.name() == operation)?,
        time: Instant(group.versions.valid_from[row]),
        transaction: transactions.is_valid(row).then(|| transactions.value(row).to_owned()),
        is_derived: column(Added::Derived).as_boolean().value(row),
    })
}
