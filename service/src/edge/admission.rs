//! Bounds what callers can have under way: their calls, and the bytes of their requests.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use snapflight_core::{ErrorKind, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::body::Body;

use super::gate::Identity;
use super::inbound::{HeldPermits, InboundBudget};
use super::port::Port;
use crate::observe::CallerName;
use crate::protocol::status;

/// How long a call may wait for its turn.
const LONGEST_QUEUE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Limits {
    /// How many calls may run at once. As many again may wait.
    pub requests: usize,
    /// How many bytes the requests of all calls may take together.
    pub inbound_bytes: u64,
    /// How long a caller may leave an answer unread.
    pub idle: Duration,
}

type CallsByCaller = Arc<Mutex<HashMap<CallerName, usize>>>;

/// Counts as one of a caller's own calls until it is dropped.
struct CountedCall {
    counts: CallsByCaller,
    caller: CallerName,
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        let mut counts = self.counts.lock();
        if let Some(count @ 2..) = counts.get_mut(&self.caller) {
            *count -= 1;
        } else {
            counts.remove(&self.caller);
        }
    }
}

/// What an admitted call holds until it ends.
pub struct Admitted {
    _counted: Option<CountedCall>,
    _running: OwnedSemaphorePermit,
    inbound: HeldPermits,
}

pub struct Admission {
    running: Arc<Semaphore>,
    waiting: Semaphore,
    inbound: InboundBudget,
    calls_by_caller: CallsByCaller,
}

impl Admission {
    pub fn new(limits: Limits) -> Self {
        Self {
            running: Arc::new(Semaphore::new(limits.requests)),
            waiting: Semaphore::new(limits.requests),
            inbound: InboundBudget::new(limits.inbound_bytes),
            calls_by_caller: CallsByCaller::default(),
        }
    }

    /// Waits a little for the call's turn, unless the queue is full or the caller is at its own limit.
    pub async fn admit(&self, identity: &Identity) -> Result<Admitted> {
        let counted = identity.max_requests.map(|most| self.count(identity.name(), most)).transpose()?;
        let running = self.wait_for_turn().await.ok_or_else(status::overloaded)?;
        Ok(Admitted { _counted: counted, _running: running, inbound: HeldPermits::default() })
    }

    /// The same body, except that it fails once the requests of all callers would pass their budget.
    pub fn metered(&self, body: Body, port: Port, admitted: &Admitted) -> Body {
        self.inbound.metered(body, port, Arc::clone(&admitted.inbound))
    }

    fn count(&self, caller: CallerName, most: usize) -> Result<CountedCall> {
        let mut counts = self.calls_by_caller.lock();
        if counts.get(&caller).copied().unwrap_or(0) >= most {
            let message = format!("principal {:?} may have {most} calls at once; end one first", caller.principal);
            return Err(ErrorKind::TooLarge.error(message));
        }
        *counts.entry(caller.clone()).or_default() += 1;
        Ok(CountedCall { counts: Arc::clone(&self.calls_by_caller), caller })
    }

    async fn wait_for_turn(&self) -> Option<OwnedSemaphorePermit> {
        let _waiting = self.waiting.try_acquire().ok()?;
        tokio::time::timeout(LONGEST_QUEUE, Arc::clone(&self.running).acquire_owned()).await.ok()?.ok()
    }
}
