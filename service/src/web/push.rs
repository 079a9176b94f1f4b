//! `POST /changes[/SOURCE]`, as Debezium Server's HTTP sink sends it. A 200 means that the events are durable.

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::Message;
use tonic::body::Body;

use crate::api::{Api, headers};
use crate::protocol::{http_reply, status};

const LARGEST_BODY: usize = 64 << 20;

pub async fn push(api: Api, request: Request<Body>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let source = source_in_path(&head)?;
    // Any web page can make its visitor's browser post to a loopback address.
    if head.headers.contains_key(header::ORIGIN) {
        return Err(ErrorKind::Denied.error("events are not taken from web pages"));
    }
    let session = api.engine.pushing_session(&headers::of_caller(&head.extensions)?).await?;
    let message = Message { value: read_body(body).await?, ..Message::default() };
    let version = api.engine.intake().push_through_spool(&session, source, message).await?;
    Ok(http_reply::ok("application/json", serde_json::json!({"log_version": version}).to_string()))
}

/// The source that the path names, if it names one. Any other path or method is an error.
fn source_in_path(head: &Parts) -> Result<Option<&str>> {
    let after_prefix = head.uri.path().trim_end_matches('/').strip_prefix("/changes");
    match (&head.method, after_prefix) {
        (&Method::POST, Some("")) => Ok(None),
        (&Method::POST, Some(rest)) if let Some(source) = rest.strip_prefix('/') => Ok(Some(source)),
        _ => Err(ErrorKind::NotFound.error("POST events to /changes, or to /changes/SOURCE")),
    }
}

async fn read_body(body: Body) -> Result<Bytes> {
    match Limited::new(body, LARGEST_BODY).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            let message = format!("a body may have {} MiB; send fewer events at once", LARGEST_BODY >> 20);
            Err(ErrorKind::TooLarge.error(message))
        }
        Err(error) => Err(status::unreadable_stream(error)),
    }
}
