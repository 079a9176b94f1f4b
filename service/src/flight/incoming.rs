//! Reads the stream that a caller sends to DoPut or DoExchange.

use std::panic::AssertUnwindSafe;

use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::Result;
use snapflight_engine::read::Batches;
use tonic::Streaming;

use crate::api::first_message;
use crate::protocol::status::unreadable_stream;

pub struct Incoming {
    /// The command in the descriptor of the first message. It is empty if there is none.
    pub command: Bytes,
    pub batches: Batches,
}

impl Incoming {
    /// Waits for the first message.
    pub async fn open(mut sent: Streaming<FlightData>) -> Result<Self> {
        let mut first = first_message(&mut sent).await?;
        let command = first.flight_descriptor.take().unwrap_or_default().cmd;
        let messages = stream::iter([Ok(first)]).chain(sent);
        let with_ipc = messages.try_filter(|data| std::future::ready(!data.data_header.is_empty()));
        let batches =
            FlightRecordBatchStream::new_from_flight_data(with_ipc.map_err(Into::into)).map_err(unreadable_stream);
        // Arrow's reader trusts the lengths in a message, and panics where they are wrong.
        let batches = AssertUnwindSafe(batches)
            .catch_unwind()
            .map(|batch| batch.unwrap_or_else(|_panic| Err(unreadable_stream("it is not valid Arrow IPC"))));
        Ok(Self { command, batches: batches.boxed() })
    }
}
