//! The one mapping from error kinds to gRPC and HTTP codes.

use http::{HeaderMap, StatusCode};
use snapflight_core::{Error, ErrorKind};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// The header or trailer that has the kind of an error.
pub const KIND: &str = "snapflight-error";
const GRPC_MESSAGE: &str = "grpc-message";
const OVERLOADED: &str = "the server is overloaded; try again shortly";
/// A status travels in a header. Clients drop those above 8 KiB, and percent-encoding can triple the length.
const LONGEST_MESSAGE: usize = 2400;

/// Whether the cause lies with the server or its storage, and not with the request.
fn is_server_fault(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Damaged | ErrorKind::Unavailable | ErrorKind::Internal)
}

fn grpc_code(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::Invalid => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::Exists => Code::AlreadyExists,
        ErrorKind::OutOfRange => Code::OutOfRange,
        ErrorKind::Incomplete | ErrorKind::Unsettled => Code::FailedPrecondition,
        ErrorKind::Unauthenticated => Code::Unauthenticated,
        ErrorKind::Denied => Code::PermissionDenied,
        ErrorKind::Conflict => Code::Aborted,
        ErrorKind::TooLarge => Code::ResourceExhausted,
        ErrorKind::Damaged => Code::DataLoss,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::Internal => Code::Internal,
    }
}

pub fn http_code(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Denied => StatusCode::FORBIDDEN,
        ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Damaged | ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}

/// The gRPC status of an error. A fault of the server is also logged, unless it is only overloaded.
pub fn of(error: Error) -> Status {
    if is_server_fault(error.kind) && error.message != OVERLOADED {
        tracing::warn!(reason = ?error.message, "a request failed");
    }
    let kind = error.kind.name();
    let shown = &error.message[..error.message.floor_char_boundary(LONGEST_MESSAGE)];
    let ellipsis = if shown.len() < error.message.len() { "..." } else { "" };
    let mut status = Status::new(grpc_code(error.kind), format!("{kind}: {shown}{ellipsis}"));
    status.metadata_mut().insert(KIND, MetadataValue::from_static(kind));
    status
}

/// The trailers that end a stream with a status.
pub fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    if status.add_header(&mut trailers).is_err() {
        trailers.insert("grpc-status", (status.code() as i32).into());
    }
    trailers
}

/// The kind of the error that some headers or trailers report.
pub fn kind_in(headers: &HeaderMap) -> Option<ErrorKind> {
    let given = headers.get(KIND)?;
    ErrorKind::ALL.into_iter().find(|kind| given == kind.name())
}

/// Takes the text out of a status that may quote a file or a value in it. The server's log has it in full.
pub fn redact(headers: &mut HeaderMap) {
    let Some(kind) = kind_in(headers) else { return };
    if !is_server_fault(kind) || !headers.contains_key(GRPC_MESSAGE) {
        return;
    }
    let redacted = Status::unknown(format!("{}: the server's log has the cause", kind.name()));
    if let Some(message) = trailers(&redacted).remove(GRPC_MESSAGE) {
        headers.insert(GRPC_MESSAGE, message);
    }
}

/// The error for a call that the server has no room for.
pub fn overloaded() -> Error {
    ErrorKind::Unavailable.error(OVERLOADED)
}

/// The error for a stream that the caller sends, and that broke. The edge itself breaks one when it is overloaded.
pub fn unreadable_stream(problem: impl std::fmt::Display) -> Error {
    if problem.to_string().contains(OVERLOADED) {
        return overloaded();
    }
    Error::invalid(format!("the stream that was sent cannot be read: {problem}"))
}
