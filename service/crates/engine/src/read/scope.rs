//! The limits and defaults under which one caller reads.

use std::sync::Arc;

use jiff::tz::TimeZone;
use snapflight_core::access::{Access, Right};
use snapflight_core::instant::parse_zoned;
use snapflight_core::interval::Interval;
use snapflight_core::position::ReadBound;
use snapflight_core::{ErrorKind, Instant, Result};

use super::transaction_bounds::TransactionBounds;
use crate::catalog::CallerLimits;
use crate::request::{AuditRecord, Moment};

/// A transaction that serves as a ceiling.
#[derive(Clone, Debug)]
pub struct FrozenBefore {
    pub id: String,
    pub bounds: TransactionBounds,
}

#[derive(Clone, Debug)]
pub struct Scope {
    /// Nothing later than this can be read or learned of. [`Instant::MAX`] is no ceiling.
    pub ceiling: Instant,
    /// With this, `ceiling` is the last instant before the transaction began. A read that names no instant goes on to
    /// the transaction's own place in the log, and so shows what was committed within that same second.
    pub frozen_before: Option<FrozenBefore>,
    /// Whether the caller has a ceiling besides the one that the server sets for everybody.
    pub has_own_ceiling: bool,
    /// The instant of a read that names none.
    pub as_of: Option<Instant>,
    pub zone: TimeZone,
    /// The time zone as the caller named it, if it did.
    pub zone_name: Option<String>,
    /// The database of bare table names.
    pub database: Option<String>,
    pub require_complete: bool,
    pub pin: Option<String>,
    pub access: Arc<Access>,
    pub audit: Option<Arc<AuditRecord>>,
}

impl Scope {
    pub fn has_ceiling(&self) -> bool {
        self.ceiling != Instant::MAX
    }

    /// The ceiling as a request would name it.
    pub fn ceiling_text(&self) -> Option<String> {
        match &self.frozen_before {
            Some(frozen) => Some(Moment::BeforeTransaction(&frozen.id).to_string()),
            None => self.has_ceiling().then(|| self.ceiling.to_string()),
        }
    }

    /// The latest time of an event that a read which stops at a position may take in.
    pub(super) fn ceiling_for_positions(&self) -> Instant {
        let stop = self.frozen_before.as_ref().and_then(|frozen| frozen.bounds.before.before);
        stop.map_or(self.ceiling, |stop| stop.ceiling)
    }

    /// Where a read stops that names no instant, if that is at a transaction.
    pub fn frozen_present(&self) -> Option<TransactionBounds> {
        self.frozen_before.as_ref().filter(|_| self.as_of.is_none()).map(|frozen| frozen.bounds)
    }

    pub(super) fn lower_ceiling(&mut self, ceiling: Instant) {
        self.has_own_ceiling = true;
        self.ceiling = self.ceiling.min(ceiling);
        self.frozen_before.take_if(|frozen| ceiling < frozen.bounds.began);
        if let Some(frozen) = &mut self.frozen_before {
            frozen.bounds = frozen.bounds.under(ceiling);
        }
    }

    /// The transaction must have been found within this scope, so that it is no later than any ceiling so far.
    pub(super) fn freeze_before(&mut self, id: &str, bounds: TransactionBounds) {
        self.has_own_ceiling = true;
        self.ceiling = self.ceiling.min(bounds.began.plus(-1));
        self.frozen_before = Some(FrozenBefore { id: id.to_owned(), bounds });
    }

    /// Refuses a bound that reaches past the ceiling.
    pub(super) fn check_bound(&self, bound: ReadBound) -> Result<()> {
        match &self.frozen_before {
            Some(frozen) if bound.before.is_some() => frozen.bounds.require_later_than(bound),
            _ => self.check(bound.at),
        }
    }

    /// Refuses an instant that is after the ceiling.
    pub fn check(&self, instant: Instant) -> Result<()> {
        let ceiling = self.ceiling;
        if instant > ceiling {
            let message = format!("{instant} is after the ceiling; ask for {ceiling} or earlier");
            return Err(ErrorKind::Denied.error(message));
        }
        Ok(())
    }

    pub fn check_no_ceiling(&self, action: &str) -> Result<()> {
        if self.has_ceiling() {
            return Err(ErrorKind::Denied.error(format!("a caller under a ceiling cannot {action}")));
        }
        Ok(())
    }

    /// Refuses a caller that has a ceiling of its own. The server's ceiling alone does not stand in the way.
    pub(crate) fn check_no_own_ceiling(&self, action: &str) -> Result<()> {
        if self.has_own_ceiling { self.check_no_ceiling(action) } else { Ok(()) }
    }

    /// Guards an action that concerns the whole server as it is now, which a caller under a ceiling must not learn of.
    pub fn require_admin(&self, action: &str) -> Result<()> {
        self.access.require(Right::Admin, action)?;
        self.check_no_ceiling(action)
    }

    pub(crate) fn caller_limits(&self) -> CallerLimits {
        let ceiling = self.frozen_before.as_ref().map_or(self.ceiling, |frozen| frozen.bounds.before.at);
        CallerLimits { ceiling, is_restricted: self.access.is_restricted() }
    }

    /// Parses an instant in the caller's time zone, if one is given.
    pub fn instant(&self, text: Option<&str>) -> Result<Option<Instant>> {
        text.map(|text| Instant::parse(text, &self.zone)).transpose()
    }

    /// Lists the instants of a series. Calendar arithmetic uses the caller's time zone if it named one, and otherwise
    /// the offset of `from`.
    pub fn series(&self, from: &str, to: &str, interval: &str) -> Result<Vec<Instant>> {
        let mut from = parse_zoned(from, &self.zone)?;
        let to = parse_zoned(to, &self.zone)?;
        if self.zone_name.is_some() {
            from = from.with_time_zone(self.zone.clone());
        }
        Interval::parse(interval)?.series(&from, &to)
    }
}
