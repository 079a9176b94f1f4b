//! Serves the plain HTTP ports, behind the same layer as gRPC.

use std::convert::Infallible;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use snapflight_core::Result;
use tonic::body::Body;
use tower::{Layer, ServiceExt};

use super::layer::Edge;
use super::listener::Listener;
use crate::protocol::http_reply;

/// Answers the requests of one port. It is a trait object, so that hyper's server is compiled once for all ports.
type Handler = Arc<dyn Fn(Request<Body>) -> BoxFuture<'static, Result<Response<Body>>> + Send + Sync>;

/// Takes connections until it is dropped. Those that are open then stay so.
pub async fn serve_http(listener: Listener, edge: Arc<Edge>, handler: Handler) {
    let route = tower::service_fn(move |request| {
        handler(request).map(|outcome| Ok::<_, Infallible>(outcome.unwrap_or_else(http_reply::refusal)))
    });
    let service = edge.layer(listener.port).layer(route);
    let mut connections = listener.connections();
    while let Some(connection) = connections.next().await {
        let service = service.clone();
        let peer = connection.peer.clone();
        let call = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer.clone());
            service.clone().oneshot(request.map(Body::new))
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(connection), call));
    }
}
