//! The server's ports, and what differs between them at the edge.

use http::Response;
use snapflight_core::Error;
use tonic::body::Body;

use crate::protocol::{http_reply, status};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    /// Flight and the typed API, over HTTP/2.
    Grpc,
    /// Pushed events, over HTTP/1.
    Push,
    /// Probes, metrics and the status page, over HTTP/1.
    Status,
}

impl Port {
    /// The flag that gives the port its address.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Grpc => "--listen",
            Self::Push => "--http-listen",
            Self::Status => "--status-listen",
        }
    }

    /// Whether a path is a probe. Probes need no credentials, and say only whether the server is up.
    pub(super) fn is_probe(self, path: &str) -> bool {
        match self {
            Self::Grpc => path.starts_with("/grpc.health.v1.Health/"),
            Self::Push => false,
            Self::Status => matches!(path, "/livez" | "/readyz"),
        }
    }

    /// The name under which a call to a path is recorded.
    pub(super) fn method(self, path: &str) -> &str {
        match self {
            Self::Grpc => path.rsplit('/').next().unwrap_or(path),
            Self::Push => "push",
            Self::Status if path == "/metrics" => "metrics",
            Self::Status => "status",
        }
    }

    /// An error as a response in the port's protocol.
    pub(super) fn refusal(self, error: Error) -> Response<Body> {
        match self {
            Self::Grpc => status::of(error).into_http(),
            Self::Push | Self::Status => http_reply::refusal(error),
        }
    }
}
