//! Lookups over DoExchange: probes in, rows out, in order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::FlightData;
use futures::{StreamExt, TryStreamExt};
use snapflight_core::size::batch_bytes;
use snapflight_core::{Error, Result};
use snapflight_engine::Task;
use snapflight_engine::read::{Batches, Lookup, LookupRows};
use snapflight_engine::request::{Headers, Operation, Request};
use tokio::sync::{Semaphore, mpsc};
use tonic::{Request as Call, Response, Streaming};

use super::framing::{self, Annotated};
use super::incoming::Incoming;
use crate::api::{Api, Replies, headers};

/// Many callers send all of their probes before they read a row. This much is taken from them without an answer.
const READ_AHEAD_KIB: usize = 32 << 10;
/// A larger batch of probes is answered in parts.
const PROBES_AT_ONCE: usize = 32_768;
const BATCHES_AT_ONCE: usize = 3;

/// The schema is sent before any instant is known, so each batch has a receipt of its own in its `app_metadata`.
pub async fn do_exchange(api: &Api, call: Call<Streaming<FlightData>>) -> Result<Response<Replies<FlightData>>> {
    let headers = headers::read(&call)?;
    let Incoming { command, batches: probes } = Incoming::open(call.into_inner()).await?;
    let lookup = Arc::new(open_lookup(api, &Request::parse(&command)?, &headers).await?);
    let schema = Arc::clone(&lookup.schema);
    let answers = read_ahead(probes).map_ok(move |probes| Task::spawn(answer(Arc::clone(&lookup), probes)));
    framing::response(&schema, answers.try_buffered(BATCHES_AT_ONCE).boxed())
}

pub async fn open_lookup(api: &Api, request: &Request, headers: &Headers) -> Result<Lookup> {
    let Operation::Lookup(lookup) = &request.operation else {
        return Err(Error::invalid(r#"DoExchange takes a command such as {"lookup": "shop.invoices"}"#));
    };
    let session = api.session(&request.options, headers).await?;
    Lookup::new(&session, lookup).await
}

async fn answer(lookup: Arc<Lookup>, probes: RecordBatch) -> Result<Annotated> {
    let LookupRows { batch, receipt } = lookup.answer(&probes).await?;
    Annotated::with_json(batch, &receipt)
}

/// Takes batches from the caller in a task of their own, up to [`READ_AHEAD_KIB`], and gives them on in parts.
fn read_ahead(mut batches: Batches) -> Batches {
    let room = Arc::new(Semaphore::new(READ_AHEAD_KIB));
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let reader = Task::spawn(async move {
        while let Some(batch) = batches.try_next().await? {
            let kib = (1 + batch_bytes(&batch) / 1024).min(READ_AHEAD_KIB);
            let permit = Arc::clone(&room).acquire_many_owned(kib as u32).await;
            sender.send((batch, permit)).ok();
        }
        Ok(())
    });
    let received = async_stream::try_stream! {
        while let Some((batch, _permit)) = receiver.recv().await {
            for first in (0..batch.num_rows()).step_by(PROBES_AT_ONCE) {
                yield batch.slice(first, PROBES_AT_ONCE.min(batch.num_rows() - first));
            }
        }
        reader.await?;
    };
    received.boxed()
}
