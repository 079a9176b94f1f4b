//! What an answer was made from, and how far it can be trusted.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;

use serde::{Deserialize, Serialize};
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Instant, Result};

use super::session::Session;
use crate::catalog::{Completeness, Table};

/// A receipt travels in a message's metadata, so its lists are bounded.
const LISTED_SKIPS: usize = 10_000;
const LISTED_REASONS: usize = 20;
const LISTED_GAPS: usize = 20;
const LISTED_ASSUMPTIONS: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub complete: bool,
    /// Why the answer may be incomplete.
    pub reasons: Vec<String>,
    /// Whether the answer is complete, and each range of a source's table that it read is confirmed by the next base.
    #[serde(default)]
    pub verified: bool,
    /// What could not be checked, each with the setting or input that would settle it.
    #[serde(default)]
    pub assumes: BTreeSet<Cow<'static, str>>,
    /// The names of the export tasks that were read.
    pub exports: BTreeSet<String>,
    /// The version of each log that was read, by source.
    pub log_versions: BTreeMap<String, Sequence>,
    /// The instant up to which changes are known to have arrived, by table.
    pub watermarks: BTreeMap<String, String>,
    /// The ranges of time whose changes are known to be lost, each with its table.
    pub gaps: BTreeSet<String>,
    /// The instants of a series that could not be served.
    pub skipped: Vec<String>,
    pub pin: Option<String>,
    pub ceiling: Option<String>,
    /// The token that a reader of a stream commits in order to move the stream past these rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The transaction that is still open after the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<String>,
}

impl Receipt {
    /// Starts the receipt of an answer that has read no table yet.
    pub fn new(session: &Session) -> Self {
        let scope = session.scope();
        Self {
            complete: true,
            reasons: Vec::new(),
            verified: true,
            assumes: BTreeSet::new(),
            exports: BTreeSet::new(),
            log_versions: session.log_versions(),
            watermarks: BTreeMap::new(),
            gaps: BTreeSet::new(),
            skipped: Vec::new(),
            pin: scope.pin.clone(),
            ceiling: scope.has_ceiling().then(|| scope.ceiling.to_string()),
            token: None,
            transaction: None,
        }
    }

    /// Starts the receipt of a read of `table`, with its watermark and its gaps up to the ceiling.
    pub(super) fn of_table(session: &Session, table: &Table) -> Self {
        let mut receipt = Self::new(session);
        if let Some(watermark) = session.watermark(table) {
            receipt.watermarks.insert(table.label.clone(), watermark.to_string());
        }
        let ceiling = session.scope().ceiling;
        let gaps = table.lost_times().filter(|lost| *lost.start() <= ceiling);
        let gaps = gaps.map(|lost| format!("{}: {} to {}", table.label, lost.start(), ceiling.min(*lost.end())));
        receipt.gaps.extend(gaps.take(LISTED_GAPS));
        receipt
    }

    /// Adds what is known of one range of a table that the answer reads.
    pub(super) fn add_completeness(&mut self, table: &Table, completeness: &Completeness) {
        for reason in completeness.reasons() {
            self.flag_incomplete(table, reason);
        }
        self.verified &= completeness.is_verified();
        self.add_assumptions(completeness.assumptions().map(|assumption| &assumption.text));
    }

    fn add_assumptions<'a>(&mut self, texts: impl Iterator<Item = &'a Cow<'static, str>>) {
        for text in texts {
            if self.assumes.len() < LISTED_ASSUMPTIONS {
                self.assumes.insert(text.clone());
            }
        }
    }

    pub(super) fn flag_incomplete(&mut self, table: &Table, reason: impl Display) {
        self.add_reason(format!("{}: {reason}", table.label));
    }

    fn add_reason(&mut self, reason: String) {
        self.complete = false;
        self.verified = false;
        if self.reasons.len() < LISTED_REASONS && !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    pub(super) fn skip(&mut self, instants: &[Instant], first_refusal: &str) {
        self.add_reason(format!("{} of the instants are left out; {first_refusal}", instants.len()));
        self.skipped.extend(instants.iter().take(LISTED_SKIPS).map(Instant::to_string));
    }

    /// Adds the receipt of another read that the answer draws on.
    pub fn merge(&mut self, other: &Self) {
        for reason in &other.reasons {
            self.add_reason(reason.clone());
        }
        self.verified &= other.verified;
        self.add_assumptions(other.assumes.iter());
        self.exports.extend(other.exports.iter().cloned());
        self.watermarks.extend(other.watermarks.clone());
        self.gaps.extend(other.gaps.clone());
        self.skipped.extend(other.skipped.iter().take(LISTED_SKIPS - self.skipped.len()).cloned());
    }

    /// Refuses an incomplete answer, if the session asks for that.
    pub(super) fn enforce(&self, session: &Session) -> Result<()> {
        if self.complete || !session.scope().require_complete {
            return Ok(());
        }
        let rule = if self.pin.is_some() { "a pinned read" } else { "require_complete" };
        let reasons = self.reasons.join("; ");
        Err(ErrorKind::Incomplete.error(format!("the answer would be incomplete, which {rule} refuses: {reasons}")))
    }

    /// Gives the receipt as the metadata of an answer's schema.
    pub fn metadata(&self) -> HashMap<String, String> {
        let mut metadata = HashMap::from([
            ("complete".to_owned(), self.complete.to_string()),
            ("receipt".to_owned(), serde_json::to_string(self).unwrap_or_default()),
        ]);
        if !self.complete {
            metadata.insert("reason".to_owned(), self.reasons.join("; "));
        }
        metadata
    }
}
