//! Names what a complete answer rests on, and words what is assumed or violated of it.

use std::borrow::Cow;
use std::fmt;

use snapflight_core::{Instant, TableName};

/// Something that must hold for an answer to have exactly the rows that the source's table had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Premise {
    /// The base is the table's whole state at some instant of its window.
    Base,
    /// The log lacks no event from the start of the base's window on.
    UnbrokenLog,
    /// All changes up to the instant have arrived.
    Arrival,
    /// The table has a key, by which changes are applied.
    Key,
    /// Every input could be read, and every event applied in full.
    AppliedEvents,
    /// Each column's value is known in every row.
    ColumnValues,
    /// The next stored base agrees with this base and the changes after it.
    Verification,
}

/// How one premise stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PremiseStatus<'a> {
    Known,
    Assumed(&'a Assumption),
    /// The premise is violated, and this is the first reason.
    Violated(&'a IncompletenessReason),
}

/// Something that is taken to be true without proof. It does not make an answer incomplete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assumption {
    pub premise: Premise,
    /// What is assumed, and the setting or input that would settle it. It names no instant, so any caller may see it.
    pub text: Cow<'static, str>,
}

impl Assumption {
    pub(super) const STARTED_EMPTY: Self = Self::new(
        Premise::Base,
        "a table was empty before its first event; an export, a snapshot or its CREATE TABLE event would settle it",
    );
    pub(super) const FOUND_EMPTY: Self = Self::new(
        Premise::Base,
        "a table of which the snapshot sent no row was empty, and not left out; --connector would settle it",
    );
    pub(super) const BASE_WITHIN_WINDOW: Self = Self::new(
        Premise::Base,
        "an export was cut at most export_margin before its task began; a wider export_margin makes that safer",
    );
    pub(super) const CHANGES_BEGIN_AT_FIRST_EVENT: Self = Self::new(
        Premise::UnbrokenLog,
        "every change was captured from the source's first event on; changes_since would settle it",
    );
    pub(super) const CONNECTOR_STILL_RAN: Self = Self::new(
        Premise::UnbrokenLog,
        "a connector that later began anew missed nothing in the minute after its last event; \
         keeping its offsets would settle it",
    );
    pub(super) const CONNECTOR_SENDS_ALL: Self = Self::new(
        Premise::UnbrokenLog,
        "the connector sends every change and value as it is; --connector would settle it",
    );
    pub(super) const FOREIGN_KEYS_CHECKED: Self = Self::new(
        Premise::AppliedEvents,
        "foreign_key_checks was on whenever a parent row was deleted or rekeyed; a later export would settle it",
    );
    pub(super) const NEWEST_TRANSACTION_WHOLE: Self = Self::new(
        Premise::Arrival,
        "the newest transaction has arrived whole; provide.transaction.metadata=true or a later event would settle it",
    );
    pub(super) const KEY_IS_ID: Self = Self::new(
        Premise::Key,
        "a table's primary key is its column id; --primary-key, --schema or schema-change events would settle it",
    );
    pub(super) const UNVERIFIED: Self = Self::new(
        Premise::Verification,
        "no change was kept out of the binlog or lost on the way; verifying a later export would settle it",
    );

    const fn new(premise: Premise, text: &'static str) -> Self {
        Self { premise, text: Cow::Borrowed(text) }
    }
}

/// Why an answer may lack changes or values. An instant is `None` where it lies after the caller's ceiling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IncompletenessReason {
    /// The instant of a read of a managed table lies in the future.
    InstantInFuture {
        instant: Instant,
    },
    /// An input could not be read as events. `is_stored` says that the log keeps a copy, which can be retried.
    RejectedInput {
        file: String,
        line: u32,
        problem: String,
        is_stored: bool,
    },
    /// An event was set aside, or applied only in part.
    DefectiveEvent {
        description: String,
    },
    /// This stands in for either of those two where the caller may not see inputs, which they can quote.
    UndisclosedDefect,
    /// A Kafka partition had lost its first messages by the time it was first read.
    UnreadStart {
        origin: String,
    },
    NoEvents,
    NotCaughtUp,
    UnfinishedSnapshot,
    BeyondWatermark {
        watermark: Instant,
    },
    /// The instant is that of the newest transaction, and nothing shows that all of it has arrived.
    UnprovenTransaction,
    /// Some events up to the instant are known to be missing, as the text says.
    PartialArrival {
        reason: String,
    },
    /// A reader has not yet taken up what the writer did to a managed table.
    ReplicaLags,
    /// The read stops at a transaction that was open when the next base took over, and neither base can serve it.
    OpenAtTakeover,
    /// The window of a stored base opens before changes were captured.
    BaseBeforeChanges {
        base: String,
        changes_begin: Option<Instant>,
    },
    UnprovenEmptyStart,
    InstantBeforeChanges {
        changes_begin: Option<Instant>,
    },
    /// The text says what puts the premise in doubt.
    Caveat {
        premise: Premise,
        reason: String,
    },
    FailedVerification,
    /// A stored base has fewer files than the one before it, and lacks rows that no event removed.
    MissingParts {
        base: String,
    },
    NoKey {
        table: TableName,
    },
    /// A column was added, and nothing says what it holds in the rows that were there.
    UnknownFill {
        column: String,
    },
}

impl IncompletenessReason {
    pub fn premise(&self) -> Premise {
        match self {
            Self::UnprovenEmptyStart | Self::InstantBeforeChanges { .. } => Premise::Base,
            Self::UnreadStart { .. } | Self::BaseBeforeChanges { .. } => Premise::UnbrokenLog,
            Self::InstantInFuture { .. }
            | Self::NoEvents
            | Self::NotCaughtUp
            | Self::UnfinishedSnapshot
            | Self::UnprovenTransaction
            | Self::PartialArrival { .. }
            | Self::ReplicaLags
            | Self::BeyondWatermark { .. } => Premise::Arrival,
            Self::NoKey { .. } => Premise::Key,
            Self::RejectedInput { .. } | Self::DefectiveEvent { .. } | Self::UndisclosedDefect => {
                Premise::AppliedEvents
            }
            Self::OpenAtTakeover => Premise::Base,
            Self::UnknownFill { .. } => Premise::ColumnValues,
            Self::Caveat { premise, .. } => *premise,
            Self::FailedVerification | Self::MissingParts { .. } => Premise::Verification,
        }
    }
}

impl fmt::Display for IncompletenessReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InstantInFuture { instant } => write!(formatter, "{instant} has not come yet"),
            Self::RejectedInput { file, line, problem, is_stored } => {
                let remedy = if *is_stored { "retry it" } else { "repair the file" };
                write!(formatter, "{file}, line {line}, was set aside: {problem}; ")?;
                write!(formatter, "{remedy}, or accept the loss with snapflight ingest dismiss")
            }
            Self::Caveat { reason, .. } | Self::PartialArrival { reason } => formatter.write_str(reason),
            Self::DefectiveEvent { description } => formatter.write_str(description),
            Self::UndisclosedDefect => {
                formatter.write_str("an event could not be applied in full; an admin can see why")
            }
            Self::UnreadStart { origin } => {
                write!(formatter, "the start of {origin} was gone before it was first read")
            }
            Self::NoEvents => {
                formatter.write_str("there are no change events, so the answer is the export as it was cut")
            }
            Self::NotCaughtUp => formatter.write_str("the changes have not caught up yet"),
            Self::UnfinishedSnapshot => formatter.write_str("only rows of an unfinished snapshot have arrived"),
            Self::BeyondWatermark { watermark } => {
                write!(formatter, "changes are known to have arrived only up to {watermark}")
            }
            Self::UnprovenTransaction => formatter.write_str(
                "nothing shows yet that the transaction at that instant has arrived whole; \
                 wait for a later event, or set provide.transaction.metadata=true",
            ),
            Self::OpenAtTakeover => formatter.write_str(
                "the transaction was still open when the next export or snapshot took over; \
                 read at an instant, or turn GTIDs on",
            ),
            Self::ReplicaLags => formatter.write_str("this reader was behind the writer; ask again"),
            Self::MissingParts { base } => {
                write!(formatter, "export {base} has fewer files than the one before it, and lacks rows ")?;
                formatter.write_str("that no event removed; restore its files, or remove its task's folder")
            }
            Self::BaseBeforeChanges { base, changes_begin } => {
                write!(formatter, "export {base} may have been cut before changes begin{}", At(*changes_begin))
            }
            Self::UnprovenEmptyStart => {
                formatter.write_str("no export, snapshot or CREATE TABLE event shows that it started empty")
            }
            Self::InstantBeforeChanges { changes_begin } => {
                write!(formatter, "the instant is before changes begin{}", At(*changes_begin))
            }
            Self::FailedVerification => {
                formatter.write_str("verifying found that changes are missing since its export; run snapflight verify")
            }
            Self::NoKey { table } => {
                formatter.write_str("it has no known primary key, so changes cannot be applied; ")?;
                write!(formatter, "name one with --primary-key {table}=COLUMNS")
            }
            Self::UnknownFill { column } => {
                write!(formatter, "nothing says what column {column:?} holds in rows older than it ")?;
                formatter.write_str("or than its last change, so they have null")
            }
        }
    }
}

/// Ends a sentence with an instant, if there is one to tell.
struct At(Option<Instant>);

impl fmt::Display for At {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(instant) => write!(formatter, ", at {instant}"),
            None => Ok(()),
        }
    }
}

/// How each premise of an answer stands.
#[derive(Clone, Debug, Default)]
pub struct Completeness {
    assumptions: Vec<Assumption>,
    reasons: Vec<IncompletenessReason>,
}

impl Completeness {
    pub(super) fn assume(&mut self, assumption: Assumption) {
        self.assumptions.push(assumption);
    }

    pub(crate) fn violate(&mut self, reason: IncompletenessReason) {
        self.reasons.push(reason);
    }

    /// Holds the answer to what a read that names its instant needs. A read of the latest state shows all that has
    /// arrived, and may assume that this is whole. One that names an instant is promised the rows of that instant.
    pub(crate) fn require_whole_transactions(&mut self) {
        if self.assumptions.contains(&Assumption::NEWEST_TRANSACTION_WHOLE) {
            self.violate(IncompletenessReason::UnprovenTransaction);
        }
    }

    pub fn status(&self, premise: Premise) -> PremiseStatus<'_> {
        if let Some(reason) = self.reasons.iter().find(|reason| reason.premise() == premise) {
            return PremiseStatus::Violated(reason);
        }
        let assumption = self.assumptions.iter().find(|assumption| assumption.premise == premise);
        assumption.map_or(PremiseStatus::Known, PremiseStatus::Assumed)
    }

    /// Whether the answer is complete, and the next base has confirmed the range that it lies in.
    pub fn is_verified(&self) -> bool {
        self.reasons.is_empty() && self.status(Premise::Verification) == PremiseStatus::Known
    }

    /// Why the answer is incomplete. There is no reason if it is complete, and one may come more than once.
    pub fn reasons(&self) -> impl Iterator<Item = &IncompletenessReason> {
        self.reasons.iter()
    }

    pub fn reason_texts(&self) -> Vec<String> {
        self.reasons().map(ToString::to_string).collect()
    }

    /// What is assumed of the premises that are not violated. One may come more than once.
    pub fn assumptions(&self) -> impl Iterator<Item = &Assumption> {
        let is_violated = |premise| self.reasons.iter().any(|reason| reason.premise() == premise);
        self.assumptions.iter().filter(move |assumption| !is_violated(assumption.premise))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violated_premise_is_not_also_listed_as_assumed() {
        let mut completeness = Completeness::default();
        completeness.assume(Assumption::KEY_IS_ID);
        completeness.assume(Assumption::STARTED_EMPTY);
        completeness.violate(IncompletenessReason::UnprovenEmptyStart);

        assert_eq!(Vec::from_iter(completeness.assumptions()), [&Assumption::KEY_IS_ID]);
        assert_eq!(
            completeness.status(Premise::Base),
            PremiseStatus::Violated(&IncompletenessReason::UnprovenEmptyStart)
        );
        assert_eq!(completeness.status(Premise::Arrival), PremiseStatus::Known);
    }
}
