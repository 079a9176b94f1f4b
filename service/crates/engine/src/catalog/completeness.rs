//! Says what is known and what is assumed about a table at an instant, and why an answer may be incomplete.

use std::ops::RangeInclusive;

use snapflight_core::Instant;
use snapflight_core::timeline::{Base, Provenance};

use super::arrival::{Arrival, arrival};
use super::connector;
use super::findings::{DefectiveEvent, KeyBasis, SliceFindings};
use super::premises::{Assumption, Completeness, IncompletenessReason, Premise};
use super::table::Table;
use crate::runtime::Clock;

/// What a caller may be told.
#[derive(Clone, Copy, Debug)]
pub struct CallerLimits {
    /// No instant after this may be mentioned.
    pub ceiling: Instant,
    /// Whether the caller may see only some of the data, and so no input.
    pub is_restricted: bool,
}

/// Goes through the premises of an answer about `table` at `instants`, all of which `base` serves.
///
/// It judges as for a read of the latest state: see [`Completeness::require_whole_transactions`].
/// Without `findings` it judges by the log's summaries alone, and cannot know of defective events or unknown values.
pub fn completeness(
    table: &Table,
    base: usize,
    instants: RangeInclusive<Instant>,
    limits: CallerLimits,
    findings: Option<&SliceFindings<'_>>,
) -> Completeness {
    let (earliest, latest) = instants.into_inner();
    let (replayed, replayed_base) = table.resolve(base);
    let mut assessment = Assessment { table, base, replayed, replayed_base, limits, result: Completeness::default() };

    // A premise that holds at both ends holds between them.
    assessment.check_log_at(latest);
    if earliest < latest {
        assessment.check_log_at(earliest);
    }
    if !table.source.is_managed {
        assessment.check_base();
        assessment.check_verification();
    }
    match findings {
        Some(findings) => {
            assessment.check_key(findings.key);
            assessment.check_events_applied(findings.first_defect, latest);
            assessment.check_column_values(&findings.unknown_fills);
        }
        None => assessment.check_key(key_basis_from_summaries(table, latest)),
    }
    assessment.result
}

fn key_basis_from_summaries(table: &Table, instant: Instant) -> KeyBasis {
    if table.declared_key(instant).is_some() {
        KeyBasis::Declared
    } else if table.is_bag(instant) {
        KeyBasis::Bag
    } else if table.key_from_summaries(instant).is_empty() {
        KeyBasis::Missing
    } else {
        KeyBasis::Guessed
    }
}

struct Assessment<'a> {
    table: &'a Table,
    base: usize,
    /// The table and the base whose log is replayed. They differ from those above only after a rename.
    replayed: &'a Table,
    replayed_base: usize,
    limits: CallerLimits,
    result: Completeness,
}

impl Assessment<'_> {
    /// Checks the premises that the log's summaries decide. Reasons are listed in the order of these checks.
    fn check_log_at(&mut self, instant: Instant) {
        if self.table.source.is_managed {
            // The log of a managed table is the table, so it can lack nothing but the future.
            if instant > self.table.latest() && instant > Clock::System.now() {
                self.result.violate(IncompletenessReason::InstantInFuture { instant });
            }
            return;
        }
        self.check_inputs_readable(instant);
        self.check_start_of_topics();
        self.check_arrival(instant);
        self.check_base_meets_changes(instant);
        self.check_caveats(instant);
    }

    fn check_caveats(&mut self, instant: Instant) {
        let window = self.window();
        let mut caveats: Vec<_> =
            self.replayed.caveats.iter().filter(|caveat| caveat.concerns(&window, instant)).collect();
        // Each missing file and each outage is a caveat, and all of a kind give the same reason.
        caveats.dedup_by_key(|caveat| &caveat.reason);
        for caveat in caveats {
            self.result
                .violate(IncompletenessReason::Caveat { premise: caveat.premise, reason: caveat.reason.clone() });
        }
        if self.table.snapshots.outages.iter().any(|outage| outage.last_sign < instant && instant < outage.from) {
            self.result.assume(Assumption::CONNECTOR_STILL_RAN);
        }
    }

    fn window(&self) -> Base {
        self.replayed.timeline.bases()[self.replayed_base]
    }

    /// `None` for an instant that the caller may not learn of.
    fn disclosed(&self, instant: Instant) -> Option<Instant> {
        (instant <= self.limits.ceiling).then_some(instant)
    }

    fn check_inputs_readable(&mut self, instant: Instant) {
        let Some(blocking) = &self.replayed.blocking_reject else { return };
        if instant <= blocking.safe_until {
            return;
        }
        if self.limits.is_restricted {
            return self.result.violate(IncompletenessReason::UndisclosedDefect);
        }
        let reject = &blocking.reject;
        self.result.violate(IncompletenessReason::RejectedInput {
            file: self.table.source.locate(reject),
            line: reject.line,
            problem: reject.reason.clone(),
            is_stored: reject.stored,
        });
    }

    /// A gap with a known start needs no check here, as no base serves the instants that it affects.
    fn check_start_of_topics(&mut self) {
        let operator_vouches_for_start = self.table.source.settings.changes_since.is_some();
        if operator_vouches_for_start {
            return;
        }
        if self.table.changes_since.is_some() && !self.table.source.follows_binlog {
            self.result.assume(Assumption::CHANGES_BEGIN_AT_FIRST_EVENT);
        }
        let replay_from = self.window().replay_from;
        for gap in self.replayed.gaps.unread_starts.iter().filter(|gap| replay_from <= gap.until) {
            self.result.violate(IncompletenessReason::UnreadStart { origin: gap.origin.clone() });
        }
    }

    /// From when the source's changes were captured, up to its watermark. `None` until it has both.
    fn captured_changes(&self) -> Option<RangeInclusive<Instant>> {
        Some(self.table.changes_since?..=self.table.state.watermark?)
    }

    fn check_arrival(&mut self, instant: Instant) {
        let Some(captured) = self.captured_changes() else {
            return self.result.violate(self.why_no_watermark());
        };
        let watermark = *captured.end();
        if instant > watermark {
            return self.result.violate(IncompletenessReason::BeyondWatermark { watermark });
        }
        match arrival(self.table.summaries(), instant) {
            Arrival::Whole => {}
            Arrival::Unproven => self.result.assume(Assumption::NEWEST_TRANSACTION_WHOLE),
            Arrival::Partial(reason) => self.result.violate(IncompletenessReason::PartialArrival { reason }),
        }
    }

    fn why_no_watermark(&self) -> IncompletenessReason {
        if self.replayed.segments.is_empty() {
            IncompletenessReason::NoEvents
        } else if self.table.state.newest.is_some() {
            IncompletenessReason::NotCaughtUp
        } else {
            IncompletenessReason::UnfinishedSnapshot
        }
    }

    fn check_base(&mut self) {
        match self.window().provenance {
            Provenance::Export(_) => self.result.assume(Assumption::BASE_WITHIN_WINDOW),
            Provenance::PresumedEmpty => self.result.assume(Assumption::STARTED_EMPTY),
            Provenance::Snapshot(index) => {
                if self.replayed.snapshots.whole[index].is_empty && !connector::is_known(self.table.summaries()) {
                    self.result.assume(Assumption::FOUND_EMPTY);
                }
            }
            Provenance::Empty | Provenance::Renamed(_) => {}
        }
    }

    /// Checks that no change can lie between the base and the first changes that were captured.
    fn check_base_meets_changes(&mut self, instant: Instant) {
        // Without a watermark, the check of arrival has said all that there is to say.
        let Some(captured) = self.captured_changes() else { return };
        let since = *captured.start();
        let changes_begin = self.disclosed(since);
        let window = self.window();

        if let Some(stored) = self.replayed.stored_base(self.replayed_base) {
            if window.replay_from < since {
                let base = stored.name().to_owned();
                self.result.violate(IncompletenessReason::BaseBeforeChanges { base, changes_begin });
            }
            return;
        }
        if window.provenance != Provenance::PresumedEmpty {
            return;
        }
        // A source that has stored bases had rows before its changes were captured, and so may this table.
        if self.table.source.has_stored_bases() {
            self.result.violate(IncompletenessReason::UnprovenEmptyStart);
        } else if instant < since {
            self.result.violate(IncompletenessReason::InstantBeforeChanges { changes_begin });
        }
    }

    fn check_verification(&mut self) {
        let next = self.base + 1;
        match self.table.verification(next) {
            Some(verification) if verification.differences > 0 => {
                self.result.violate(IncompletenessReason::FailedVerification);
            }
            // A base after the ceiling would tell the caller that nothing was lost until then.
            Some(_) if self.table.timeline.bases()[next].usable_from <= self.limits.ceiling => return,
            _ => {}
        }
        if let Some(stored) = self.table.stored_base(self.base)
            && self.table.verification(self.base).is_some_and(|verification| verification.lacks_parts)
            && !self.table.is_confirmed(next)
        {
            self.result.violate(IncompletenessReason::MissingParts { base: stored.name().to_owned() });
        }
        self.assume_what_verifying_would_show();
    }

    fn assume_what_verifying_would_show(&mut self) {
        self.result.assume(Assumption::UNVERIFIED);
        if self.table.source.follows_binlog {
            return;
        }
        if self.table.follows_parents {
            self.result.assume(Assumption::FOREIGN_KEYS_CHECKED);
        }
        if !connector::is_known(self.table.summaries()) {
            self.result.assume(Assumption::CONNECTOR_SENDS_ALL);
        }
        for text in self.table.source.settings.assumptions() {
            self.result.assume(Assumption { premise: Premise::UnbrokenLog, text: text.to_owned().into() });
        }
    }

    fn check_key(&mut self, key: KeyBasis) {
        match key {
            KeyBasis::Declared | KeyBasis::Bag => {}
            KeyBasis::Guessed => self.result.assume(Assumption::KEY_IS_ID),
            KeyBasis::Missing => self.result.violate(self.table.missing_key()),
        }
    }

    fn check_events_applied(&mut self, first_defect: Option<&DefectiveEvent>, instant: Instant) {
        let Some(defect) = first_defect else { return };
        if instant < defect.time {
            return;
        }
        if self.limits.is_restricted {
            return self.result.violate(IncompletenessReason::UndisclosedDefect);
        }
        self.result.violate(IncompletenessReason::DefectiveEvent { description: defect.description.clone() });
    }

    fn check_column_values(&mut self, unknown_fills: &[&str]) {
        for column in unknown_fills {
            self.result.violate(IncompletenessReason::UnknownFill { column: (*column).to_owned() });
        }
    }
}
