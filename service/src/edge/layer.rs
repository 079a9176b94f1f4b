//! The tower layer in front of every route, and the sweep that aborts answers which may not go on.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, header};
use parking_lot::Mutex;
use snapflight_core::ErrorKind;
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::admission::{Admission, Admitted, Limits};
use super::connection::Peer;
use super::gate::{Caller, Credentials, Gate, Identity};
use super::outgoing::{Outgoing, OutgoingBody};
use super::port::Port;
use crate::observe::{CallRecord, Recorder};
use crate::protocol::headers::presented_token;
use crate::protocol::status;

/// While reads wait for memory, an answer that lies unread is aborted after this long.
const IDLE_UNDER_PRESSURE: Duration = Duration::from_secs(5);
/// An answer may go on for this long after its token has expired, so that a short-lived token does not lose a long read.
const GRACE_SECONDS: i64 = 3600;
/// The list of open answers is pruned when its length reaches a multiple of this.
const PRUNED_AT: usize = 1024;

/// An answer that may still be on its way, with who it is for.
#[derive(Clone)]
struct OpenAnswer {
    outgoing: Weak<Mutex<Outgoing>>,
    credentials: Credentials,
    identity: Identity,
}

impl OpenAnswer {
    fn is_open(&self) -> bool {
        self.outgoing.strong_count() > 0
    }
}

/// What has happened around the edge since the last sweep.
#[derive(Clone, Copy)]
pub struct SweepConditions {
    pub is_short_of_memory: bool,
    pub has_access_file_changed: bool,
}

/// The state that the layers of all ports share.
pub struct Edge {
    pub gate: Gate,
    pub recorder: Arc<Recorder>,
    admission: Admission,
    idle_timeout: Duration,
    open_answers: Mutex<Vec<OpenAnswer>>,
}

impl Edge {
    pub fn new(gate: Gate, limits: Limits, recorder: Arc<Recorder>) -> Arc<Self> {
        let admission = Admission::new(limits);
        Arc::new(Self { gate, recorder, admission, idle_timeout: limits.idle, open_answers: Mutex::default() })
    }

    pub fn layer<S>(self: &Arc<Self>, port: Port) -> impl tower::Layer<S, Service = EdgeService<S>> + Clone + use<S> {
        let edge = Arc::clone(self);
        tower::layer::layer_fn(move |route| EdgeService { edge: Arc::clone(&edge), port, route })
    }

    /// Identifies and admits a call, hands it to its route, and watches the answer.
    async fn pass<S>(&self, port: Port, mut request: Request<Body>, route: S) -> Result<Response<Body>, S::Error>
    where
        S: Service<Request<Body>, Response = Response<Body>>,
    {
        if port.is_probe(request.uri().path()) {
            return route.oneshot(request).await;
        }
        let credentials = credentials_of(&request);
        let method = port.method(request.uri().path());
        let mut record = CallRecord::begin(&self.recorder, method, credentials.peer.address, request.headers());
        let (identity, admitted) = match self.admit(&credentials, &mut record).await {
            Ok(both) => both,
            Err(error) => {
                record.note_refusal(error.kind);
                return Ok(port.refusal(error));
            }
        };
        request.extensions_mut().insert(Caller { access: Arc::clone(&identity.access), audit: record.audit() });
        let request = request.map(|body| self.admission.metered(body, port, &admitted));

        let mut response = route.oneshot(request).await?;
        if port != Port::Grpc {
            record.note_http_response();
        }
        record.note_status(response.headers());
        record.log_activity();
        if identity.access.is_restricted() {
            status::redact(response.headers_mut());
        }
        Ok(response.map(|body| {
            let outgoing = Outgoing::new(body, record, admitted, &identity.access);
            self.watch(OpenAnswer { outgoing: Arc::downgrade(&outgoing), credentials, identity });
            Body::new(OutgoingBody(outgoing))
        }))
    }

    async fn admit(
        &self,
        credentials: &Credentials,
        record: &mut CallRecord,
    ) -> snapflight_core::Result<(Identity, Admitted)> {
        let identity = self.gate.identify(credentials).await?;
        record.note_caller(identity.name());
        let admitted = self.admission.admit(&identity).await?;
        Ok((identity, admitted))
    }

    fn watch(&self, answer: OpenAnswer) {
        let mut open_answers = self.open_answers.lock();
        if open_answers.len().is_multiple_of(PRUNED_AT) {
            open_answers.retain(OpenAnswer::is_open);
        }
        open_answers.push(answer);
    }

    /// Aborts the answers that lie unread, and those whose callers are no longer what they were.
    pub async fn sweep(&self, conditions: SweepConditions) {
        self.open_answers.lock().retain(OpenAnswer::is_open);
        let open_answers = self.open_answers.lock().clone();
        let now = jiff::Timestamp::now().as_second();
        for answer in open_answers {
            let has_expired = answer.identity.expires.is_some_and(|at| at.saturating_add(GRACE_SECONDS) < now);
            let has_other_access = conditions.has_access_file_changed && !self.has_same_access(&answer).await;
            let Some(outgoing) = answer.outgoing.upgrade() else { continue };
            if has_expired || has_other_access {
                let reason = ErrorKind::Unauthenticated.error("the caller's token or rights have ended or changed");
                outgoing.lock().abort(reason);
                continue;
            }
            // An answer that is locked is being polled, so it does not lie unread.
            let Some(mut outgoing) = outgoing.try_lock() else { continue };
            let unread_for = outgoing.unread_for();
            if unread_for > self.idle_timeout {
                outgoing.abort(ErrorKind::TooLarge.error("the answer lay unread for longer than idle_timeout"));
            } else if unread_for > IDLE_UNDER_PRESSURE && conditions.is_short_of_memory {
                outgoing.abort(ErrorKind::Unavailable.error("the answer lay unread while others waited for memory"));
            }
        }
    }

    /// Whether an answer's credentials would get the same access as when its call began.
    async fn has_same_access(&self, answer: &OpenAnswer) -> bool {
        self.gate.identify(&answer.credentials).await.is_ok_and(|identity| identity.access == answer.identity.access)
    }
}

fn credentials_of(request: &Request<Body>) -> Credentials {
    let authorization = request.headers().get(header::AUTHORIZATION);
    Credentials {
        token: authorization.and_then(|value| presented_token(value.as_bytes())),
        peer: request.extensions().get::<Peer>().cloned().unwrap_or_default(),
    }
}

/// A route behind the edge.
#[derive(Clone)]
pub struct EdgeService<S> {
    edge: Arc<Edge>,
    port: Port,
    route: S,
}

impl<S> Service<Request<Body>> for EdgeService<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Future: Send> + Clone + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let Self { edge, port, route } = self.clone();
        Box::pin(async move { edge.pass(port, request, route).await })
    }
}
