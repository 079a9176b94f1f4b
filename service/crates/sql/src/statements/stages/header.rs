//! Pairs the columns of a table with those that a file names.

use snapflight_core::error::quoted;
use snapflight_core::name::same_name;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::spelled_alike;

use crate::statements::tables::TargetTable;

/// A name must have this many letters and digits to be recognised within a longer one.
const MIN_LETTERS_TO_RESEMBLE: usize = 3;

pub struct HeaderMatch {
    /// For each column of the table that is filled, the position of the file's column.
    pub positions: Vec<Option<usize>>,
    /// Says which column stays null while one of the file's goes unused.
    pub warning: Option<String>,
}

impl HeaderMatch {
    /// Matches the columns of `target` at `indexes`. Unless `allows_mismatch`, it is an error if one that the file
    /// lacks seems to be there under a longer or shorter name.
    pub fn new(target: &TargetTable, indexes: &[usize], header: &[&str], allows_mismatch: bool) -> Result<Self> {
        let columns = &target.layout().columns;
        let mut positions = vec![None; indexes.len()];
        let tests_from_strictest: [fn(&str, &str) -> bool; 3] = [|left, right| left == right, same_name, spelled_alike];
        for is_match in tests_from_strictest {
            for (filled, index) in indexes.iter().enumerate() {
                if positions[filled].is_none() {
                    positions[filled] = only_match(&columns[*index].name, header, &positions, is_match)?;
                }
            }
        }
        if positions.iter().all(Option::is_none) {
            let label = &target.layout().table.label;
            return Err(Error::invalid(format!("it has none of the columns of {label}")));
        }

        let unused: Vec<&str> =
            (0..header.len()).filter(|at| !positions.contains(&Some(*at))).map(|at| header[at]).collect();
        let mut warning = None;
        for (index, position) in indexes.iter().zip(&positions) {
            if position.is_some() || target.has_default(*index) || allows_mismatch {
                continue;
            }
            let column = &columns[*index].name;
            if let Some(similar) = unused.iter().find(|name| resembles(name, column)) {
                return Err(Error::invalid(format!(
                    "column {column:?} would be null, as the file has {} instead; rename one of them, \
                     or list the columns to fill",
                    quoted(similar)
                )));
            }
            if let Some(name) = unused.iter().find(|name| !name.is_empty()) {
                let name = quoted(name);
                warning.get_or_insert(format!("warning: column {column:?} is null, and the file's {name} is unused"));
            }
        }
        Ok(Self { positions, warning })
    }
}

/// The position of the one name in `header` that matches `column`, among those that are not `taken`.
fn only_match(
    column: &str,
    header: &[&str],
    taken: &[Option<usize>],
    is_match: fn(&str, &str) -> bool,
) -> Result<Option<usize>> {
    let mut matches = (0..header.len()).filter(|at| is_match(header[*at], column) && !taken.contains(&Some(*at)));
    let first = matches.next();
    if matches.next().is_some() {
        return Err(Error::invalid(format!("the header names column {column:?} twice")));
    }
    Ok(first)
}

/// Whether one name starts with the other, as `Amount (EUR)` does with `amount`.
fn resembles(left: &str, right: &str) -> bool {
    let letters = |name: &str| name.to_lowercase().chars().filter(|it| it.is_alphanumeric()).collect::<Vec<_>>();
    let left = letters(left);
    let right = letters(right);
    left.len().min(right.len()) >= MIN_LETTERS_TO_RESEMBLE && (left.starts_with(&right) || right.starts_with(&left))
}
