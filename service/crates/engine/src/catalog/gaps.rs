//! Picks out the gaps in a source's topics that may have cost one table some events.

use std::collections::HashMap;
use std::sync::Arc;

use snapflight_core::timeline::Discontinuity;
use snapflight_core::{Instant, TableName};

use super::input_owner::{Owner, owner_of};
use crate::log::State;

/// The gaps in a table's own topic, and in any topic that is no table's, such as that of schema changes.
#[derive(Default)]
pub struct TableGaps {
    /// The gaps past which the log does not give the table's rows, in the order in which they were found.
    pub discontinuities: Vec<Discontinuity>,
    /// A gap with no start lies before everything that was read, so it makes answers incomplete and refuses none.
    pub unread_starts: Vec<UnreadStart>,
}

/// The messages of a partition that were gone before it was first read.
pub struct UnreadStart {
    pub origin: String,
    pub until: Instant,
}

impl TableGaps {
    pub fn of(state: &State, table: &TableName) -> Self {
        let mut gaps = Self::default();
        // An origin has no reason if it is another table's.
        let mut reasons: HashMap<&str, Option<Arc<str>>> = HashMap::new();
        for gap in state.gaps.iter() {
            let reason = reasons.entry(&gap.origin).or_insert_with(|| {
                let is_own = owner_of(&gap.origin, table, state) != Owner::AnotherTable;
                is_own.then(|| format!("{} lost events that began", gap.origin).into())
            });
            let Some(reason) = reason else { continue };
            match gap.from {
                Some(at) => gaps.discontinuities.push(Discontinuity { at, until: gap.to, reason: Arc::clone(reason) }),
                None => gaps.unread_starts.push(UnreadStart { origin: gap.origin.clone(), until: gap.to }),
            }
        }
        gaps
    }
}
