//! Names what a complete answer rests on, and words what is assumed or violated of it.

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

const PREMISES: usize = Premise::Verification as usize + 1;

/// How one premise stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PremiseStatus<'a> {
    Known,
    Assumed(Assumption),
    /// The premise is violated, and this is the first reason.
    Violated(&'a IncompletenessReason),
}

/// Something that is taken to be true without proof. It does not make an answer incomplete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assumption {
    /// Nothing shows that the table had rows before its first event, and nothing shows that it had none.
    StartedEmpty,
    /// A stored base does not say at which instant it was read. The start of its window is a configured margin.
    BaseWithinWindow {
        from: Instant,
        to: Instant,
    },
    /// No setting says when changes were first captured. `since` is `None` where that lies after the ceiling.
    ChangesBeginAtFirstEvent {
        since: Option<Instant>,
    },
    KeyIsId,
    Unverified,
}

impl Assumption {
    pub fn premise(self) -> Premise {
        match self {
            Self::StartedEmpty | Self::BaseWithinWindow { .. } => Premise::Base,
            Self::ChangesBeginAtFirstEvent { .. } => Premise::UnbrokenLog,
            Self::KeyIsId => Premise::Key,
            Self::Unverified => Premise::Verification,
        }
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StartedEmpty => formatter.write_str("it was empty before its first event"),
            Self::BaseWithinWindow { from, to } => {
                write!(formatter, "its export shows it as it was at some instant from {from} to {to}")
            }
            Self::ChangesBeginAtFirstEvent { since } => {
                write!(formatter, "every change was captured from the source's first event on{}", At(*since))
            }
            Self::KeyIsId => formatter.write_str("its primary key is the column id, as nothing declares one"),
            Self::Unverified => formatter.write_str("no change went unlogged, which no later export has verified"),
        }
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
            | Self::BeyondWatermark { .. } => Premise::Arrival,
            Self::NoKey { .. } => Premise::Key,
            Self::RejectedInput { .. } | Self::DefectiveEvent { .. } | Self::UndisclosedDefect => {
                Premise::AppliedEvents
            }
            Self::UnknownFill { .. } => Premise::ColumnValues,
            Self::Caveat { premise, .. } => *premise,
            Self::FailedVerification => Premise::Verification,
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
            Self::Caveat { reason, .. } => formatter.write_str(reason),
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

/// How each premise of an answer stands. It allocates nothing for a complete answer.
#[derive(Clone, Debug, Default)]
pub struct Completeness {
    /// Each premise has at most one assumption, at the premise's own index.
    assumptions: [Option<Assumption>; PREMISES],
    reasons: Vec<IncompletenessReason>,
}

impl Completeness {
    pub(super) fn assume(&mut self, assumption: Assumption) {
        self.assumptions[assumption.premise() as usize] = Some(assumption);
    }

    pub(super) fn violate(&mut self, reason: IncompletenessReason) {
        self.reasons.push(reason);
    }

    pub fn status(&self, premise: Premise) -> PremiseStatus<'_> {
        if let Some(reason) = self.reasons.iter().find(|reason| reason.premise() == premise) {
            return PremiseStatus::Violated(reason);
        }
        self.assumptions[premise as usize].map_or(PremiseStatus::Known, PremiseStatus::Assumed)
    }

    /// Why the answer is incomplete. There is no reason if it is complete, and one may come more than once.
    pub fn reasons(&self) -> impl Iterator<Item = &IncompletenessReason> {
        self.reasons.iter()
    }

    pub fn reason_texts(&self) -> Vec<String> {
        self.reasons().map(ToString::to_string).collect()
    }

    /// What is assumed of the premises that are not violated, in the order of the premises.
    pub fn assumptions(&self) -> impl Iterator<Item = Assumption> {
        let made = self.assumptions.iter().flatten().copied();
        made.filter(|assumption| self.status(assumption.premise()) == PremiseStatus::Assumed(*assumption))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violated_premise_is_not_also_listed_as_assumed() {
        let mut completeness = Completeness::default();
        completeness.assume(Assumption::KeyIsId);
        completeness.assume(Assumption::StartedEmpty);
        completeness.violate(IncompletenessReason::UnprovenEmptyStart);

        assert_eq!(Vec::from_iter(completeness.assumptions()), [Assumption::KeyIsId]);
        assert_eq!(
            completeness.status(Premise::Base),
            PremiseStatus::Violated(&IncompletenessReason::UnprovenEmptyStart)
        );
        assert_eq!(completeness.status(Premise::Arrival), PremiseStatus::Known);
    }
}
