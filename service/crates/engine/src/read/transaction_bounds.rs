//! Where a source's transaction lies in the log, so that a read can stop just before it or just after it in every table.

use snapflight_core::position::{PositionBound, ReadBound};
use snapflight_core::{ErrorKind, Instant, Result};

#[derive(Clone, Copy, Debug)]
pub struct TransactionBounds {
    pub before: ReadBound,
    pub after: ReadBound,
    /// The earliest source time of any of its events. Without GTIDs, each statement has a time of its own.
    pub began: Instant,
}

impl TransactionBounds {
    /// Whether a read up to `bound` is sure to leave out this transaction and all that follows it.
    pub fn follows(&self, bound: ReadBound) -> bool {
        match (bound.before, self.before.before) {
            (Some(asked), Some(limit)) => asked.position <= limit.position,
            _ => bound.at < self.began,
        }
    }

    /// Refuses a bound that may take in this transaction or anything after it.
    pub fn require_later_than(&self, bound: ReadBound) -> Result<()> {
        if self.follows(bound) {
            return Ok(());
        }
        let latest = self.began.plus(-1);
        Err(ErrorKind::Denied
            .error(format!("{} is not before before_transaction; ask for {latest} or earlier", bound.at)))
    }

    /// The same bounds, which also leave out what is later than `ceiling`.
    pub(super) fn under(self, ceiling: Instant) -> Self {
        let lowered = |bound: ReadBound| ReadBound {
            at: bound.at.min(ceiling),
            before: bound.before.map(|stop| PositionBound { ceiling: stop.ceiling.min(ceiling), ..stop }),
        };
        Self { before: lowered(self.before), after: lowered(self.after), ..self }
    }
}
