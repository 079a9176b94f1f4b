//! The responses of the plain HTTP ports.

use http::{HeaderValue, Response, StatusCode, header};
use snapflight_core::Error;
use tonic::body::Body;

use super::status;

/// A 200 with some text.
pub fn ok(content_type: &'static str, text: String) -> Response<Body> {
    let mut response = Response::new(Body::new(text));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// An error as JSON, with its kind in a header too.
pub fn refusal(error: Error) -> Response<Body> {
    let code = status::http_code(error.kind);
    let kind = error.kind.name();
    let mut response = ok("application/json", serde_json::json!({"error": kind, "message": error.message}).to_string());
    *response.status_mut() = code;
    let headers = response.headers_mut();
    headers.insert(status::KIND, HeaderValue::from_static(kind));
    if code == StatusCode::SERVICE_UNAVAILABLE {
        headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if code == StatusCode::UNAUTHORIZED {
        headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Basic realm="snapflight""#));
    }
    response
}
