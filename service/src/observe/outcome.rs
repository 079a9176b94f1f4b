//! How a call ended, in the words of the metrics, the traces and the access log.

use snapflight_core::ErrorKind;

/// The method that is recorded for a call that reached no handler.
pub const UNKNOWN_METHOD: &str = "unknown";

#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// The client left before the call had a status.
    Cancelled,
    /// The server has no such method.
    Unimplemented,
    /// The gRPC library refused the call, as for a message that it could not decode.
    Malformed,
    Failed(ErrorKind),
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Failed(kind) => kind.name(),
            other => other.into(),
        }
    }
}
