//! Picks the instants and keys that reads ask for.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use snapflight_core::Instant;

use crate::model::{Database, NAMES, Row, Table, random_row};

/// Two instants, at both of which the table has `name`.
pub struct TimeRange {
    pub name: &'static str,
    pub from: Instant,
    pub to: Instant,
}

/// The table's name at an instant at which it exists.
pub fn name_at(database: &Database, at: Instant) -> &'static str {
    NAMES.into_iter().find(|name| database.tables_at(at).contains_key(name)).unwrap()
}

pub fn any_key(table: &Table, random: &mut StdRng) -> Row {
    table.key_of(&random_row(table, random)).to_vec()
}

/// An instant at which the table exists and its rows are known. Most lie at an edge, or a microsecond beside one.
pub fn any_instant(database: &Database, random: &mut StdRng) -> Instant {
    let first = database.known_from;
    let last = database.last().effective_time;
    loop {
        let edge = match random.random_range(0..5) {
            0 => Instant(random.random_range(first.0..=last.0)),
            1 if let Some(export) = database.exports.choose(random) => export.extracted,
            2 => {
                let statements = database.entries.iter().filter(|entry| !entry.change.is_row_change());
                statements.choose(random).unwrap().effective_time
            }
            _ => database.entries.choose(random).unwrap().effective_time,
        };
        let at = edge.plus(random.random_range(-1..=1)).clamp(first, last);
        if NAMES.iter().any(|name| database.tables_at(at).contains_key(name)) {
            return at;
        }
    }
}

/// Instants at which the table has `name`. It must have that name at some instant that [`any_instant`] can give.
pub fn instants_of(database: &Database, name: &str, count: usize, random: &mut StdRng) -> Vec<Instant> {
    let instants = std::iter::repeat_with(|| any_instant(database, random));
    instants.filter(|at| name_at(database, *at) == name).take(count).collect()
}

pub fn any_range(database: &Database, random: &mut StdRng) -> TimeRange {
    let one = any_instant(database, random);
    let name = name_at(database, one);
    let other = instants_of(database, name, 1, random)[0];
    TimeRange { name, from: one.min(other), to: one.max(other) }
}

/// A range within which rows come and go only with events.
pub fn continuous_range(database: &Database, random: &mut StdRng) -> TimeRange {
    loop {
        let range = any_range(database, random);
        let within = database.index_at(range.from) + 1..=database.index_at(range.to);
        if !database.entries[within].iter().any(|entry| entry.change.is_discontinuity()) {
            return range;
        }
    }
}
