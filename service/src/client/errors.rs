//! The server's errors, as a user is shown them.

use arrow_flight::error::FlightError;
use tonic::Status;

use crate::protocol::status;

/// Only the message of a status, which begins with the kind of the error.
pub fn refusal(status: Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}

/// A fault that the client finds in its own request, worded as the server would word it.
pub fn bad_request(error: snapflight_core::Error) -> anyhow::Error {
    refusal(status::of(error))
}

/// An error in the middle of an answer, which is the server's or the decoder's.
pub fn broken_stream(error: FlightError) -> anyhow::Error {
    match error {
        FlightError::Tonic(status) => refusal(*status),
        other => other.into(),
    }
}
