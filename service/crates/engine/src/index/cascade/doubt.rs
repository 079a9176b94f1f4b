//! Says from when, and why, a table's derived changes may be wrong or missing.

use snapflight_core::Instant;

/// The text quotes no row's values, and names no instant after `time`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Doubt {
    pub time: Instant,
    pub reason: String,
}

/// Keeps the earliest of the doubts that it is told of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FirstDoubt(pub Option<Doubt>);

impl FirstDoubt {
    /// Says whether the doubt is the earliest so far.
    pub fn note(&mut self, time: Instant, reason: impl FnOnce() -> String) -> bool {
        let is_earliest = self.0.as_ref().is_none_or(|first| time < first.time);
        if is_earliest {
            self.0 = Some(Doubt { time, reason: reason() });
        }
        is_earliest
    }

    pub fn merge(&mut self, other: &Self) {
        if let Some(doubt) = &other.0 {
            self.note(doubt.time, || doubt.reason.clone());
        }
    }
}

/// Why the effect of one trigger is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uncertainty {
    Collation,
    DeleteOrKeyChange,
    Order,
    ExportCut,
    ChecksOff,
    BeforeImage,
    NullKey,
    GeneratedColumn,
    Purged,
}

impl Uncertainty {
    pub fn describe(self, parent: &str) -> String {
        let problem = match self {
            Self::Collation => {
                "a row refers to a text that differs from the changed one only in case, accents or trailing spaces, \
                 and the collation is not known"
            }
            Self::DeleteOrKeyChange => "a delete and a create at one position may or may not be a change of the key",
            Self::Order => {
                "the order of the two tables' events within a transaction is not known; \
                 set binlog_transaction_compression=OFF"
            }
            Self::ExportCut => {
                "a cascade fell within an export's window, and its outcome depends on where that was cut"
            }
            Self::ChecksOff => "a later event shows that a cascade did not run, as with foreign_key_checks=0",
            Self::BeforeImage => {
                "an event of the parent has no old value for a referenced column; \
                 set binlog_row_image=FULL and keep the events' before images"
            }
            Self::GeneratedColumn => "a generated column is computed from a column that a cascade changed",
            Self::Purged => "the purge of an erased key has removed what one of its rows referred to",
            Self::NullKey => "a cascade would leave a row with no primary key",
        };
        unknown_cascades(parent, problem)
    }
}

pub fn unknown_cascades(parent: &str, problem: &str) -> String {
    format!("the changes that cascade from {parent} are not known: {problem}")
}
