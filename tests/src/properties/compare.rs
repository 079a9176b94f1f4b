//! Compares and combines rows, for the checks of reads and of streams.

use std::fmt::Display;

use snapflight_core::{ErrorKind, Result};

use crate::harness::Reply;
use crate::model::Record;

pub const ACTION: &str = "METADATA$ACTION";

/// The reply if it calls itself complete, and otherwise why it does not count.
///
/// It panics on any error but those with which the product refuses what it cannot know.
pub fn complete_reply(outcome: Result<Reply>, request: &impl Display) -> Result<Reply, String> {
    match outcome {
        Ok(reply) if reply.is_complete => Ok(reply),
        Ok(_) => Err("it is flagged incomplete".to_owned()),
        Err(error) if matches!(error.kind, ErrorKind::OutOfRange | ErrorKind::Incomplete | ErrorKind::NotFound) => {
            Err(error.to_string())
        }
        Err(error) => panic!("{request}: {error}"),
    }
}

/// Asserts that two lists have the same rows equally often, in any order.
pub fn assert_same_rows(given: &[Record], expected: &[Record], request: &impl Display) {
    let mut missing = expected.to_vec();
    let mut surplus = Vec::new();
    for row in given {
        if !remove_one(&mut missing, row) {
            surplus.push(row);
        }
    }
    assert!(missing.is_empty() && surplus.is_empty(), "{request}: {surplus:?} instead of {missing:?}");
}

/// Says whether the row was there.
fn remove_one(rows: &mut Vec<Record>, row: &Record) -> bool {
    let Some(index) = rows.iter().position(|other| other == row) else { return false };
    rows.remove(index);
    true
}

/// Applies net changes to some rows. It panics on a delete of a row that is not there, and on an insert of one that is.
pub fn apply_changes(rows: &mut Vec<Record>, changes: &[Record], request: &impl Display) {
    for change in changes {
        let row = without_metadata(change);
        if change[ACTION] == "DELETE" {
            assert!(remove_one(rows, &row), "{request}: it deletes {row:?}, which is not there");
        } else {
            assert!(!rows.contains(&row), "{request}: it inserts {row:?}, which is there already");
            rows.push(row);
        }
    }
}

/// How many deletes and inserts it takes at least to get from `old` to `new`.
pub fn count_differences(old: &[Record], new: &[Record]) -> usize {
    let unchanged = old.iter().filter(|row| new.contains(row)).count();
    old.len() + new.len() - 2 * unchanged
}

/// The table's own columns of a row of changes or of history.
pub fn without_metadata(row: &Record) -> Record {
    let mut row = row.clone();
    row.retain(|name, _| !name.starts_with("METADATA$") && !name.starts_with('_'));
    row
}

pub fn project(row: &Record, columns: &[String]) -> Record {
    let mut row = row.clone();
    row.retain(|name, _| columns.contains(name));
    row
}

pub fn with_field(mut row: Record, name: &str, value: impl Display) -> Record {
    row.insert(name.to_owned(), value.to_string());
    row
}
