//! An answer on its way out, which can be aborted from outside.
//!
//! A client that stops reading also stops the polling of its answer, so no timer within the answer could end it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use snapflight_core::Error;
use snapflight_core::access::Access;
use tonic::Status;
use tonic::body::Body;

use super::admission::Admitted;
use crate::observe::CallRecord;
use crate::protocol::status;

/// All that a call holds while its answer is being sent.
struct Sending {
    body: Body,
    record: CallRecord,
    _admitted: Admitted,
}

pub struct Outgoing {
    /// There is none once the answer has been aborted.
    sending: Option<Sending>,
    /// Why the answer was aborted, until the client has been told.
    abort_reason: Option<Error>,
    /// Whether the caller may not see errors that could quote data.
    is_restricted: bool,
    /// Since when the client has had a frame and asked for no other.
    unread_since: Option<Instant>,
    /// Wakes a client that waits for the next frame.
    waker: Option<Waker>,
}

impl Outgoing {
    pub fn new(body: Body, record: CallRecord, admitted: Admitted, access: &Access) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self {
            sending: Some(Sending { body, record, _admitted: admitted }),
            abort_reason: None,
            is_restricted: access.is_restricted(),
            unread_since: Some(Instant::now()),
            waker: None,
        }))
    }

    pub fn unread_for(&self) -> Duration {
        self.unread_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Stops the answer's work, and frees all that it holds.
    pub fn abort(&mut self, reason: Error) {
        let Some(mut sending) = self.sending.take() else { return };
        sending.record.note_failure(reason.kind);
        drop(sending);
        self.abort_reason = Some(reason);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// The response body through which the client reads an [`Outgoing`].
pub struct OutgoingBody(pub Arc<Mutex<Outgoing>>);

impl http_body::Body for OutgoingBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let outgoing = &mut *self.0.lock();
        let Some(sending) = &mut outgoing.sending else {
            let trailers = outgoing.abort_reason.take().map(|reason| status::trailers(&status::of(reason)));
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        let mut polled = Pin::new(&mut sending.body).poll_frame(context);
        sending.record.log_activity();
        if let Poll::Ready(Some(Ok(frame))) = &mut polled
            && let Some(trailers) = frame.trailers_mut()
        {
            sending.record.note_status(trailers);
            if outgoing.is_restricted {
                status::redact(trailers);
            }
        }
        outgoing.unread_since = polled.is_ready().then(Instant::now);
        outgoing.waker = polled.is_pending().then(|| context.waker().clone());
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().sending.as_ref().is_some_and(|sending| sending.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().sending.as_ref().map(|sending| sending.body.size_hint()).unwrap_or_default()
    }
}
