//! The shapes of a gRPC call's messages, both ways.

use futures::stream::BoxStream;
use snapflight_core::{Error, Result};
use tonic::{Status, Streaming};

use crate::protocol::status;

/// What a handler returns.
pub type Reply<T> = Result<tonic::Response<T>, Status>;
/// The messages of a streaming answer.
pub type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Runs the body of a unary call, or the start of a streaming one.
pub async fn reply<T>(work: impl Future<Output = Result<T>>) -> Reply<T> {
    work.await.map(tonic::Response::new).map_err(status::of)
}

/// The first message that a caller streams, which says what the call is for.
pub async fn first_message<T>(sent: &mut Streaming<T>) -> Result<T> {
    sent.message().await.map_err(status::unreadable_stream)?.ok_or_else(|| Error::invalid("the stream is empty"))
}
