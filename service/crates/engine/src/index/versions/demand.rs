//! Notes what reads of one table lacked in the version store, for the work that builds it.

use std::collections::{BTreeMap, BTreeSet};

use snapflight_core::Instant;

/// A column is worth an order of its own, and a base a sorted copy, once this many reads would have used it.
const USES_TO_BUILD: u32 = 2;

/// Bases are named by the instants at which they take over.
#[derive(Default)]
pub struct Demand {
    /// The bases on which a read of a few rows lacked a run, or an order of one, since these were last taken.
    missed: BTreeSet<Instant>,
    /// How often a read of a few rows has had to go through much of a base.
    costly: BTreeMap<Instant, u32>,
    /// How often a filter on each column has found few rows, in the order of first use.
    columns: Vec<ColumnUses>,
}

struct ColumnUses {
    name: String,
    uses: u32,
}

impl Demand {
    pub fn note_miss(&mut self, base: Instant) {
        self.missed.insert(base);
    }

    pub fn note_costly(&mut self, base: Instant) {
        self.note_miss(base);
        let uses = self.costly.entry(base).or_default();
        *uses = uses.saturating_add(1);
    }

    pub fn note_filter(&mut self, base: Instant, column: &str) {
        self.note_miss(base);
        let known = self.uses_of(column);
        known.uses = known.uses.saturating_add(1);
    }

    /// Notes a column that some run is sorted by, so that the runs which follow it are too.
    pub fn keep_column(&mut self, column: &str) {
        let known = self.uses_of(column);
        known.uses = known.uses.max(USES_TO_BUILD);
    }

    fn uses_of(&mut self, column: &str) -> &mut ColumnUses {
        let index = self.columns.iter().position(|known| known.name == column).unwrap_or(self.columns.len());
        if index == self.columns.len() {
            self.columns.push(ColumnUses { name: column.to_owned(), uses: 0 });
        }
        &mut self.columns[index]
    }

    pub fn take_missed(&mut self) -> BTreeSet<Instant> {
        std::mem::take(&mut self.missed)
    }

    pub fn wants_sorted_copy(&self, base: Instant) -> bool {
        self.costly.get(&base).is_some_and(|uses| *uses >= USES_TO_BUILD)
    }

    /// Starts the count for a base anew, so that a copy which has made room for others is not built again at once.
    pub fn forget_costly(&mut self, base: Instant) {
        self.costly.remove(&base);
    }

    pub fn wanted_columns(&self) -> Vec<String> {
        let wanted = self.columns.iter().filter(|column| column.uses >= USES_TO_BUILD);
        wanted.map(|column| column.name.clone()).collect()
    }
}
