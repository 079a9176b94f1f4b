//! What the names, the clock and the parameters of a query mean.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::Expr;
use jiff::tz::TimeZone;
use snapflight_core::position::ReadBound;
use snapflight_core::{Instant, Result};
use snapflight_engine::Threads;
use snapflight_engine::read::{Session, TransactionBounds, When};

use crate::functions::rewriter::{IntWidth, Rewriter};
use crate::syntax::expressions::{arguments, null, text};
use crate::syntax::parameters::Parameters;
use crate::syntax::table_references::last_part;
use crate::syntax::walk::Tree;
use crate::types::Dialect;

/// What a query is planned for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Read,
    /// Only its columns are wanted. A null instant then stands for one that is not known yet.
    Describe,
    /// Its rows are for a statement that writes.
    Write,
}

/// It does not change while a query is planned. A view's query gets a scope of its own.
#[derive(Clone)]
pub struct QueryScope<'a> {
    /// The session that tables and views are read from.
    pub session: Session,
    /// The session that streams are read from. In a transaction it lacks that one's own writes, so that a stream's
    /// rows stay the same throughout.
    pub stream_session: Session,
    pub state: &'a SessionState,
    /// The value of `now()`.
    pub now: Instant,
    /// Where a table stands if the query says nothing of its time.
    pub default_time: When,
    /// The transaction of the request's `before_transaction`. Nothing from it on may be read, as under a ceiling.
    pub excluded_transaction: Option<TransactionBounds>,
    pub parameters: &'a Parameters,
    pub purpose: Purpose,
    /// Where the query runs if it is large. With `None` it runs on the threads of whoever asks for its rows.
    pub threads_if_large: Option<&'a Arc<Threads>>,
}

impl<'a> QueryScope<'a> {
    /// The scope of a query that only reads, outside any transaction and with no parameters.
    pub fn new(session: Session, state: &'a SessionState, default_time: When) -> Self {
        Self {
            now: now(&session, &default_time),
            stream_session: session.clone(),
            session,
            state,
            default_time,
            excluded_transaction: None,
            parameters: Parameters::NONE,
            purpose: Purpose::Read,
            threads_if_large: None,
        }
    }

    pub fn zone(&self) -> &TimeZone {
        &self.session.scope().zone
    }

    /// Whether a table that the query says nothing more of is read as it is now.
    pub fn reads_present(&self) -> bool {
        matches!(self.default_time, When::Now)
    }

    /// Whether each run must give the same rows in the same order.
    pub fn is_repeatable(&self) -> bool {
        self.purpose == Purpose::Read && self.session.scope().pin.is_some()
    }

    /// Refuses a bound that the query names, if it may take in the excluded transaction or anything after it.
    pub fn check_before_transaction(&self, bound: ReadBound) -> Result<()> {
        self.excluded_transaction.map_or(Ok(()), |excluded| excluded.require_later_than(bound))
    }

    /// The session in which the names of streams are looked up.
    pub fn stream_lookup_session(&self) -> Session {
        self.stream_session.in_database(self.session.scope().database.as_deref())
    }

    /// Puts the session's database in the place of each `DATABASE()`.
    pub fn name_database(&self, tree: &mut dyn Tree) -> Result<()> {
        let is_its_name = |name: &str| ["database", "schema"].iter().any(|own| name.eq_ignore_ascii_case(own));
        tree.edit_expressions(&mut |expr| {
            if matches!(expr, Expr::Function(call) if arguments(call).is_empty() && is_its_name(last_part(&call.name)))
            {
                *expr = self.session.scope().database.as_deref().map_or_else(null, text);
            }
            Ok(())
        })
    }

    /// Rewrites for Snowflake's meaning, which constants and whatever DataFusion plans have.
    pub fn rewriter(&self) -> Rewriter<'_> {
        let int_width = if self.purpose == Purpose::Write { IntWidth::Bits64 } else { IntWidth::Bits32 };
        Rewriter { dialect: Dialect::Snowflake, now: self.now, zone: self.zone(), int_width }
    }
}

/// The instant that a request names, else the end of the pinned log, else the clock's. It is never past the ceiling.
fn now(session: &Session, default_time: &When) -> Instant {
    let scope = session.scope();
    let requested = if let When::One(bound) = default_time { Some(bound.at) } else { scope.as_of };
    let now = requested.or_else(|| end_of_pinned_log(session)).unwrap_or_else(|| session.clock().now());
    now.min(scope.frozen_before.as_ref().map_or(scope.ceiling, |frozen| frozen.bounds.before.at))
}

/// Under a pin the clock stands here, so that a rerun sees the same `now()`.
fn end_of_pinned_log(session: &Session) -> Option<Instant> {
    session.scope().pin.as_ref()?;
    session.tables().iter().map(|table| session.now(table)).max()
}
