//! Charges the bytes of requests to a budget that all callers share, as those bytes arrive.

use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tonic::Status;
use tonic::body::Body;

use super::port::Port;
use crate::protocol::status;

/// Each call may have this much of a message outside the shared budget, so that large ones cannot keep out the small.
const FREE_KIB: usize = 64;
/// A gRPC message begins with one byte of flags and four of length.
const PREFIX_BYTES: usize = 5;

/// The permits for the last message of a call's request. They go back at the next message, or when the call ends.
pub type HeldPermits = Arc<Mutex<Vec<OwnedSemaphorePermit>>>;

pub struct InboundBudget {
    kib: Arc<Semaphore>,
}

impl InboundBudget {
    pub fn new(bytes: u64) -> Self {
        Self { kib: Arc::new(Semaphore::new((bytes >> 10) as usize)) }
    }

    /// The same body, except that it fails once the requests of all callers would pass the budget.
    pub fn metered(&self, body: Body, port: Port, held: HeldPermits) -> Body {
        let mut account = Account { budget: Arc::clone(&self.kib), meter: Meter::new(port), held, paid_kib: FREE_KIB };
        let frames = body.into_stream().and_then(move |frame| std::future::ready(account.charge(frame)));
        Body::new(StreamBody::new(frames))
    }
}

/// What one call has taken from the budget for the message that is arriving.
struct Account {
    budget: Arc<Semaphore>,
    meter: Meter,
    held: HeldPermits,
    paid_kib: usize,
}

impl Account {
    fn charge(&mut self, frame: Frame<Bytes>) -> Result<Frame<Bytes>, Status> {
        let is_new_message = frame.data_ref().is_some_and(|data| self.meter.pass(data));
        if is_new_message {
            self.paid_kib = FREE_KIB;
            self.held.lock().clear();
        }
        let owed_kib = (self.meter.message_bytes >> 10).saturating_sub(self.paid_kib);
        if owed_kib > 0 {
            let Ok(permit) = Arc::clone(&self.budget).try_acquire_many_owned(owed_kib as u32) else {
                return Err(status::of(status::overloaded()));
            };
            self.held.lock().push(permit);
            self.paid_kib += owed_kib;
        }
        Ok(frame)
    }
}

/// Follows the messages of a request's body. A body that is not gRPC is a single message.
struct Meter {
    is_grpc: bool,
    /// What has arrived of a prefix that is not whole yet.
    prefix: Vec<u8>,
    /// How much of the last message is still to come, once its prefix is whole.
    missing_bytes: usize,
    /// How much of the last message has arrived, with its prefix.
    message_bytes: usize,
}

impl Meter {
    fn new(port: Port) -> Self {
        Self { is_grpc: port == Port::Grpc, prefix: Vec::new(), missing_bytes: 0, message_bytes: 0 }
    }

    /// Counts the next bytes of the body, and says whether a new message began in them.
    fn pass(&mut self, mut data: &[u8]) -> bool {
        self.message_bytes += data.len();
        if !self.is_grpc {
            return false;
        }
        let mut has_begun = false;
        while !data.is_empty() {
            if self.missing_bytes > 0 {
                let count = self.missing_bytes.min(data.len());
                self.missing_bytes -= count;
                data = &data[count..];
                continue;
            }
            if self.prefix.is_empty() {
                has_begun = true;
                self.message_bytes = data.len();
            }
            let (of_prefix, rest) = data.split_at((PREFIX_BYTES - self.prefix.len()).min(data.len()));
            self.prefix.extend(of_prefix);
            data = rest;
            if let Ok([_flags, length @ ..]) = <[u8; PREFIX_BYTES]>::try_from(&self.prefix[..]) {
                self.missing_bytes = u32::from_be_bytes(length) as usize;
                self.prefix.clear();
            }
        }
        has_begun
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_meter_counts_the_last_message_however_the_body_is_cut() {
        let body = [&[0, 0, 0, 0, 3][..], b"abc", &[0, 0, 0, 0, 0], &[0, 0, 0, 1, 0], &[7; 200]].concat();
        for size in [1, 2, 7, 1000] {
            let mut meter = Meter::new(Port::Grpc);
            assert!(body.chunks(size).map(|data| meter.pass(data)).fold(false, |any, began| any | began));
            assert_eq!((meter.message_bytes, meter.missing_bytes), (205, 56));
        }
    }
}
