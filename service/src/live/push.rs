//! `POST /changes[/SOURCE]`, as Debezium Server's HTTP sink sends it. A 200 means that the events are durable.

use std::convert::Infallible;

use bytes::Bytes;
use http::{Method, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use snapflight_core::position::Sequence;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::Message;
use snapflight_engine::request::{Headers, Request};
use tokio::net::TcpListener;

use crate::api::Api;

const LARGEST_BODY: usize = 64 << 20;

async fn push(api: &Api, request: http::Request<Incoming>) -> Result<Sequence> {
    let (head, body) = request.into_parts();
    let source = match (&head.method, head.uri.path().trim_end_matches('/').strip_prefix("/changes")) {
        (&Method::POST, Some("")) => None,
        (&Method::POST, Some(rest)) if rest.starts_with('/') => Some(&rest[1..]),
        _ => return Err(ErrorKind::NotFound.error("POST events to /changes, or to /changes/SOURCE")),
    };
    // Any web page can make its visitor's browser post to a loopback address.
    if head.headers.contains_key(header::ORIGIN) {
        return Err(ErrorKind::Denied.error("events are not taken from web pages"));
    }
    let body =
        Limited::new(body, LARGEST_BODY).collect().await.map_err(|error| match error.is::<LengthLimitError>() {
            true => ErrorKind::TooLarge
                .error(format!("a body may have {} MiB; send fewer events at once", LARGEST_BODY >> 20)),
            false => Error::invalid(format!("the body cannot be read: {error}")),
        })?;
    let session = api.session(&Request::default(), &Headers::default()).await?;
    api.engine.push(&session, source, Message { value: body.to_bytes(), ..Message::default() })?.await
}

fn response(outcome: Result<Sequence>) -> Response<Full<Bytes>> {
    let (status, body) = match outcome {
        Ok(version) => (StatusCode::OK, serde_json::json!({"log_version": version})),
        Err(error) => (
            crate::api::status::in_http(error.kind),
            serde_json::json!({"error": error.kind.name(), "message": error.message}),
        ),
    };
    let mut response = Response::new(Full::from(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(header::RETRY_AFTER, 1.into());
    }
    response
}

pub async fn serve_pushes(api: Api, listener: TcpListener) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(super::PAUSE_AFTER_FAILURE).await;
            continue;
        };
        socket.set_nodelay(true).ok();
        let api = api.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(response(push(&api, request).await))
            });
            http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await.ok();
        });
    }
}
