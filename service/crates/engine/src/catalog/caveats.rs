//! Things that happened to a table, after which its log may not give its rows.

use snapflight_core::Instant;
use snapflight_core::timeline::Base;

use super::premises::Premise;

/// Makes answers incomplete from `at` on, until a base that was read wholly after `until` takes over. Unlike a
/// discontinuity, it refuses no read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caveat {
    pub at: Instant,
    pub until: Instant,
    pub premise: Premise,
    /// What happened, and what the user can do. It quotes no row's values, and names no instant after `at`.
    pub reason: String,
}

impl Caveat {
    /// Whether the caveat bears on an answer at `instant` that is replayed on `base`.
    pub(super) fn concerns(&self, base: &Base, instant: Instant) -> bool {
        self.at <= instant && base.exposed_from() <= self.until
    }
}
