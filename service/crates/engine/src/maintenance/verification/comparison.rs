//! Compares one stored base with the file slice before it, and notes the outcome for the log and for the version store.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{self, Duration};

use snapflight_core::Result;

use super::pace::Pace;
use crate::catalog::{Catalog, Table};
use crate::index::open_file_slice;
use crate::index::versions::Fingerprint;
use crate::log::Verification;
use crate::read::{Session, verify_base};

/// A base that differed or could not be compared is tried again this often, as the cause may lie in another table.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(3600);
/// Outcomes are forgotten once there are this many, which only costs comparisons.
const MOST_OUTCOMES: usize = 100_000;

/// Remembers whether some inputs passed a check. A failure is forgotten after [`RETRY_INTERVAL`].
#[derive(Default)]
pub struct Outcomes {
    /// When the check of each fingerprint failed, or `None` if it passed.
    failed_at: HashMap<Fingerprint, Option<time::Instant>>,
}

impl Outcomes {
    pub fn has_passed(&self, inputs: Fingerprint) -> Option<bool> {
        match self.failed_at.get(&inputs)? {
            None => Some(true),
            Some(failed_at) => (failed_at.elapsed() < RETRY_INTERVAL).then_some(false),
        }
    }

    pub fn note(&mut self, inputs: Fingerprint, has_passed: bool) {
        if self.failed_at.len() >= MOST_OUTCOMES {
            self.failed_at.clear();
        }
        self.failed_at.insert(inputs, (!has_passed).then(time::Instant::now));
    }
}

/// Whether bases followed from the file slices before them, by the fingerprints of their takeovers.
///
/// The log's outcomes do not say under which settings or from which files they came, so no run rests on those.
pub type Takeovers = Outcomes;

/// One round of work on a source, at one version of its log.
pub struct Round<'a> {
    pub session: &'a Session,
    pub catalog: &'a Catalog,
    pub takeovers: &'a mut Takeovers,
    pub pace: &'a mut Pace,
    /// The outcomes that the log does not have yet.
    pub verifications: Vec<Verification>,
}

impl<'a> Round<'a> {
    pub fn new(session: &'a Session, catalog: &'a Catalog, takeovers: &'a mut Takeovers, pace: &'a mut Pace) -> Self {
        Self { session, catalog, takeovers, pace, verifications: Vec::new() }
    }

    /// Says whether the stored base was found to follow from the file slice before it.
    pub async fn compare(&mut self, table: &Arc<Table>, base: usize) -> Result<bool> {
        let Some(stored_base) = table.stored_base(base) else { return Ok(false) };
        let takeover = self.takeover_of(table, base).await;
        let verified = verify_base(self.session, table, base).await?;
        let differences = verified.difference_count;
        let follows = verified.is_compared && differences == 0;
        if let Some(takeover) = takeover {
            self.takeovers.note(takeover, follows);
        }
        // A range that is flagged already is expected to differ, and says nothing of the table's other ranges.
        if !verified.is_compared || (differences > 0 && verified.was_incomplete) {
            return Ok(false);
        }
        let events = table.manifest(base - 1).events();
        let is_known = table.verification(base).is_some_and(|known| {
            known.differences == differences && known.events == events && known.lacks_parts == verified.lacks_parts
        });
        if !is_known {
            if let Some(cause) = &verified.remark {
                let export = &verified.base;
                tracing::warn!("{}: {differences} rows differ in export {export}; likely {cause}", table.label);
            }
            self.verifications.push(Verification {
                table: table.name.clone(),
                export: stored_base.identity().id.to_owned(),
                events,
                differences,
                since: Some(table.timeline.bases()[base - 1].usable_from),
                lacks_parts: verified.lacks_parts,
            });
        }
        Ok(follows)
    }

    /// `None` if either file slice cannot be opened, which the comparison then reports.
    async fn takeover_of(&self, table: &Arc<Table>, base: usize) -> Option<Fingerprint> {
        let earlier = open_file_slice(self.session.context(), table, base - 1).await.ok()?;
        let later = open_file_slice(self.session.context(), table, base).await.ok()?;
        Some(Fingerprint::of_takeover(&earlier, &later))
    }
}
