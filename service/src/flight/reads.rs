//! GetFlightInfo, GetSchema and DoGet.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::{FlightData, FlightDescriptor, FlightInfo, SchemaAsIpc, SchemaResult, Ticket};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use snapflight_core::{Error, Result};
use snapflight_engine::read::{self, Answer, Receipt, Session};
use snapflight_engine::request::{Headers, Operation, Request, SnapshotRequest};
use snapflight_sql::Landed;
use tonic::{Request as Call, Response};

use super::command::Asked;
use super::framing::{self, Annotated};
use super::info::flight_info;
use super::{exchange, outcome, sql_catalog};
use crate::api::{Answered, Api, Replies, Subscription, headers};
use crate::protocol::sizing;

async fn answer(api: &Api, asked: &Asked, headers: &Headers) -> Result<Answered> {
    match asked {
        Asked::Request(request) => api.answer(request, headers).await,
        Asked::Outcome(ticket) => {
            let session = api.plain_session(headers).await?;
            let answer = outcome::answer(&session, ticket)?;
            Ok(Answered { session, answer })
        }
        Asked::Metadata(command) => {
            let session = api.plain_session(headers).await?;
            let batch = sql_catalog::answer(api.sql(), &session, (**command).clone()).boxed().await?;
            // Clients compare these schemas with the protocol's, so they carry no receipt.
            let answer = Answer { schema: batch.schema(), ..Answer::of_batch(batch, Receipt::new(&session)) };
            Ok(Answered { session, answer })
        }
    }
}

pub async fn get_flight_info(api: &Api, call: Call<FlightDescriptor>) -> Result<FlightInfo> {
    let headers = headers::read(&call)?;
    let descriptor = call.into_inner();
    let asked = Asked::of_descriptor(&descriptor)?;
    let Answered { session, answer } = answer(api, &asked, &headers).await?;
    let schema = Arc::clone(&answer.schema);
    let tickets = match asked.request() {
        Some(request) if snapflight_sql::is_repeatable(request) => pinned_tickets(&session, request).await?,
        Some(_) => vec![outcome::ticket(answer).await?],
        None => vec![descriptor.cmd.clone()],
    };
    flight_info(&schema, descriptor, tickets)
}

/// The tickets of a read, each pinned to the session's log versions, so that it gives the same rows every time.
async fn pinned_tickets(session: &Session, request: &Request) -> Result<Vec<Bytes>> {
    let Operation::Snapshot(snapshot @ SnapshotRequest { split: Some(most_splits), .. }) = &request.operation else {
        return Ok(vec![session.pinned(request).to_json()?.into()]);
    };
    let mut tickets = Vec::new();
    for split in read::split(session, snapshot, *most_splits).await? {
        let request = Request { operation: Operation::Snapshot(split), options: request.options.clone() };
        tickets.push(session.pinned(&request).to_json()?.into());
    }
    Ok(tickets)
}

pub async fn get_schema(api: &Api, call: Call<FlightDescriptor>) -> Result<SchemaResult> {
    let headers = headers::read(&call)?;
    let schema = schema(api, &Asked::of_descriptor(call.get_ref())?, &headers).await?;
    Ok(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()).try_into()?)
}

async fn schema(api: &Api, asked: &Asked, headers: &Headers) -> Result<SchemaRef> {
    if let Some(request) = asked.request() {
        match &request.operation {
            Operation::Lookup(_) => return Ok(exchange::open_lookup(api, request, headers).await?.schema),
            // SQL is only described, unless it is a query whose columns may hang on its parameters.
            Operation::Sql(sql) if sql.parameters.is_none() || !snapflight_sql::is_repeatable(request) => {
                return api.sql().describe(&api.session(&request.options, headers).await?, sql).await;
            }
            _ => {}
        }
    }
    Ok(answer(api, asked, headers).await?.answer.schema)
}

pub async fn do_get(api: &Api, call: Call<Ticket>) -> Result<Response<Replies<FlightData>>> {
    let asked = Asked::parse(&call.get_ref().ticket)?;
    let headers = headers::read(&call)?;
    if let Some(request) = asked.request() {
        match &request.operation {
            Operation::Stream(stream) if stream.follow => {
                return follow(api.follow(stream.clone(), request.options.clone(), headers).await?);
            }
            Operation::Snapshot(snapshot) if snapshot.split.is_some() => {
                return Err(Error::invalid("split is for GetFlightInfo, which gives a ticket for each partition"));
            }
            _ => {}
        }
    }
    let Answered { session, answer: Answer { schema, batches, .. } } = answer(api, &asked, &headers).await?;
    let batches = sizing::with_keepalives(Arc::clone(&schema), batches).map_ok(Annotated::plain);
    let wants_statistics = asked.request().is_some_and(|request| request.options.statistics);
    if !wants_statistics {
        return framing::response(&schema, batches.boxed());
    }
    // pyarrow refuses a message with no batch, so the statistics ride on an empty one.
    let empty = RecordBatch::new_empty(Arc::clone(&schema));
    let statistics = async move { Annotated::with_json(empty, session.statistics()) };
    framing::response(&schema, batches.chain(stream::once(statistics)).boxed())
}

/// Each set of rows ends with an empty batch, whose metadata is their receipt.
fn follow(subscription: Subscription) -> Result<Response<Replies<FlightData>>> {
    let Subscription { schema, landings } = subscription;
    let empty = RecordBatch::new_empty(Arc::clone(&schema));
    let batches = landings.map(move |landed| match landed? {
        Landed::Rows(batch) => Ok(Annotated::plain(batch)),
        Landed::End(receipt) => Annotated::with_json(empty.clone(), &receipt),
    });
    framing::response(&schema, batches.boxed())
}
