//! The tower layer in front of every route.

use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, header};
use parking_lot::Mutex;
use snapflight_core::{Error, ErrorKind};
use tonic::body::Body;
use tower::{Service, ServiceExt};

use super::admission::{Admission, Limits};
use super::gate::{Caller, Credentials, Gate, Identity, presented_token};
use super::listener::Peer;
use super::watched::{Outgoing, Watched};
use crate::api::status;
use crate::observe::{Record, Recorder};

/// While reads wait for memory, an answer that lies unread is cut off after this long.
const IDLE_UNDER_PRESSURE: Duration = Duration::from_secs(5);
/// So that a long read is not lost to a short-lived token.
const GRACE_SECONDS: i64 = 3600;
/// The list of live answers is pruned when it reaches a multiple of this.
const PRUNED_AT: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Grpc,
    Push,
    Status,
}

impl Port {
    /// These need no credentials, and say only whether the server is up.
    fn is_open(self, path: &str) -> bool {
        match self {
            Self::Grpc => path.starts_with("/grpc.health.v1.Health/"),
            Self::Push => false,
            Self::Status => matches!(path, "/livez" | "/readyz"),
        }
    }

    fn method(self, path: &str) -> &str {
        match self {
            Self::Grpc => path.rsplit('/').next().unwrap_or(path),
            Self::Push => "push",
            Self::Status if path == "/metrics" => "metrics",
            Self::Status => "status",
        }
    }

    fn refusal(self, error: Error) -> Response<Body> {
        if self == Self::Grpc { status::of(error).into_http() } else { super::refusal(error) }
    }
}

#[derive(Clone)]
struct Live {
    answer: Weak<Mutex<Outgoing>>,
    credentials: Credentials,
    identity: Identity,
}

pub struct Edge {
    pub gate: Gate,
    pub recorder: Arc<Recorder>,
    admission: Admission,
    idle: Duration,
    live: Mutex<Vec<Live>>,
}

impl Edge {
    pub fn new(gate: Gate, limits: Limits, recorder: Arc<Recorder>) -> Arc<Self> {
        Arc::new(Self { gate, recorder, admission: Admission::new(limits), idle: limits.idle, live: Mutex::default() })
    }

    pub fn layer<S>(self: &Arc<Self>, port: Port) -> impl tower::Layer<S, Service = Guarded<S>> + Clone + use<S> {
        let edge = Arc::clone(self);
        tower::layer::layer_fn(move |inner| Guarded { edge: Arc::clone(&edge), port, inner })
    }

    async fn pass<S>(&self, port: Port, mut request: Request<Body>, inner: S) -> Result<Response<Body>, S::Error>
    where
        S: Service<Request<Body>, Response = Response<Body>>,
    {
        if port.is_open(request.uri().path()) {
            return inner.oneshot(request).await;
        }
        let peer: Peer = request.extensions().get().cloned().unwrap_or_default();
        let mut record =
            Record::begin(&self.recorder, port.method(request.uri().path()), peer.address, request.headers());
        let token = request.headers().get(header::AUTHORIZATION).and_then(|value| presented_token(value.as_bytes()));
        let credentials = Credentials { token, peer };
        let admitted = async {
            let identity = self.gate.identify(&credentials).await?;
            record.caller = Some((identity.access.principal.clone(), identity.subject.clone()));
            self.admission.admit(&identity).await.map(|admitted| (identity, admitted))
        };
        let (identity, admitted) = match admitted.await {
            Ok(both) => both,
            Err(error) => {
                record.refuse(error.kind);
                return Ok(port.refusal(error));
            }
        };
        request.extensions_mut().insert(Caller { access: Arc::clone(&identity.access), audit: record.audit() });
        let request = request.map(|body| self.admission.metered(body, &admitted, port == Port::Grpc));
        let mut response = inner.oneshot(request).await?;
        record.note_response(&response, port == Port::Grpc);
        let is_restricted = identity.access.is_restricted();
        status::veil(response.headers_mut(), is_restricted);
        Ok(response.map(|body| {
            let (answer, mut live) = (Outgoing::new(body, record, admitted, is_restricted), self.live.lock());
            if live.len().is_multiple_of(PRUNED_AT) {
                live.retain(|live| live.answer.strong_count() > 0);
            }
            live.push(Live { answer: Arc::downgrade(&answer), credentials, identity });
            Body::new(Watched(answer))
        }))
    }

    /// Cuts off the answers that lie unread, and those whose callers are no longer what they were. `rules_changed`
    /// says that the access file has.
    pub async fn sweep(&self, is_short_of_memory: bool, rules_changed: bool) {
        self.live.lock().retain(|live| live.answer.strong_count() > 0);
        let (all, now) = (self.live.lock().clone(), jiff::Timestamp::now().as_second());
        for Live { answer, credentials, identity } in all {
            let has_expired = identity.expires.is_some_and(|expires| expires.saturating_add(GRACE_SECONDS) < now);
            let is_same =
                !rules_changed || self.gate.identify(&credentials).await.is_ok_and(|new| new.access == identity.access);
            let Some(answer) = answer.upgrade() else { continue };
            if has_expired || !is_same {
                answer
                    .lock()
                    .cut(ErrorKind::Unauthenticated.error("the caller's token or rights have ended or changed"));
            } else if let Some(mut answer) = answer.try_lock() {
                match answer.unread_for() {
                    unread if unread > self.idle => {
                        answer.cut(ErrorKind::TooLarge.error("the answer lay unread for longer than idle_timeout"))
                    }
                    unread if unread > IDLE_UNDER_PRESSURE && is_short_of_memory => {
                        answer
                            .cut(ErrorKind::Unavailable.error("the answer lay unread while others waited for memory"));
                    }
                    _ => {}
                }
            }
        }
    }
}

#[derive(Clone)]
pub struct Guarded<S> {
    edge: Arc<Edge>,
    port: Port,
    inner: S,
}

impl<S> Service<Request<Body>> for Guarded<S>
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
        let Self { edge, port, inner } = self.clone();
        Box::pin(async move { edge.pass(port, request, inner).await })
    }
}
