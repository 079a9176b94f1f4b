//! The server's errors, as a user is shown them.

use arrow_flight::error::FlightError;
use tonic::Status;

/// Only the message of a status, which begins with the kind of the error.
pub fn refusal(status: Status) -> anyhow::Error {
    anyhow::anyhow!("{}", status.message())
}

/// An error in the middle of an answer, which is the server's or the decoder's.
pub fn broken_stream(error: FlightError) -> anyhow::Error {
    match error {
        FlightError::Tonic(status) => refusal(*status),
        other => other.into(),
    }
}
