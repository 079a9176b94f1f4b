//! One handler for each method of the typed API.

use futures::TryStreamExt;
use futures::stream::MapOk;
use snapflight_core::Result;
use snapflight_engine::read::{self, Description, Session, TableSummary};
use snapflight_engine::request::{Headers, Request, StreamRequest};
use snapflight_proto::v1::snapflight_service_server::SnapflightService;
use snapflight_proto::v1::{self, Chunk};
use tonic::{Request as Call, Streaming};

use super::{chunks, lookups, messages, requests};
use crate::api::{Api, Replies, Reply, headers, reply};

/// A stream of chunks, each within the response message of one method.
type Chunks<T> = MapOk<Replies<Chunk>, fn(Chunk) -> T>;

/// Only this last step differs between the methods that stream rows, so all before it is compiled once.
fn wrapped<T>(chunks: Reply<Replies<Chunk>>, wrap: fn(Chunk) -> T) -> Reply<Chunks<T>> {
    Ok(chunks?.map(|chunks| chunks.map_ok(wrap)))
}

/// The headers of a call, and its message. A bad header is reported only after the message's own faults.
fn open<T>(call: Call<T>) -> (Result<Headers>, T) {
    (headers::read(&call), call.into_inner())
}

pub struct Grpc {
    api: Api,
}

impl Grpc {
    pub fn new(api: Api) -> Self {
        Self { api }
    }

    async fn session(&self, headers: Result<Headers>, scope: Option<v1::Scope>) -> Result<Session> {
        self.api.session(&requests::session_options(scope)?, &headers?).await
    }

    async fn answer(&self, headers: Result<Headers>, encoding: i32, request: Result<Request>) -> Reply<Replies<Chunk>> {
        reply(async {
            let answered = self.api.answer(&request?, &headers?).await?;
            chunks::of_answer(answered.answer, chunks::encoding(encoding)?)
        })
        .await
    }

    async fn follow(&self, headers: Result<Headers>, asked: v1::ReadStreamRequest) -> Reply<Replies<Chunk>> {
        reply(async {
            let request = StreamRequest { stream: asked.stream, follow: true, wait: None };
            let subscription = self.api.follow(request, requests::session_options(asked.scope)?, headers?).await?;
            chunks::of_subscription(subscription, chunks::encoding(asked.encoding)?)
        })
        .await
    }
}

#[tonic::async_trait]
impl SnapflightService for Grpc {
    type StreamSnapshotsStream = Chunks<v1::StreamSnapshotsResponse>;
    type LookupStream = Replies<v1::LookupResponse>;
    type StreamChangesStream = Chunks<v1::StreamChangesResponse>;
    type StreamHistoryStream = Chunks<v1::StreamHistoryResponse>;
    type QueryStream = Chunks<v1::QueryResponse>;
    type ReadStreamStream = Chunks<v1::ReadStreamResponse>;

    async fn list_tables(&self, call: Call<v1::ListTablesRequest>) -> Reply<v1::ListTablesResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let session = self.session(headers, asked.scope).await?;
            let tables =
                session.tables().iter().map(|table| messages::table(TableSummary::of(&session, table))).collect();
            Ok(v1::ListTablesResponse { tables, problems: session.problems() })
        })
        .await
    }

    async fn describe_table(&self, call: Call<v1::DescribeTableRequest>) -> Reply<v1::DescribeTableResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let session = self.session(headers, asked.scope).await?;
            let at = session.scope().instant(requests::optional_instant(asked.at)?.as_deref())?;
            let description = Description::of(&session, &session.table(&asked.table)?, at).await?;
            Ok(v1::DescribeTableResponse {
                table: Some(messages::table(description.summary)),
                columns: messages::columns(&description.schema),
            })
        })
        .await
    }

    async fn get_coverage(&self, call: Call<v1::GetCoverageRequest>) -> Reply<v1::GetCoverageResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let table = requests::given(asked.table).unwrap_or_else(|| "*".into());
            let session = self.session(headers, asked.scope).await?;
            let tables = session.tables_named(&[table])?;
            let ranges = tables.iter().flat_map(|table| read::coverage(&session, table));
            Ok(v1::GetCoverageResponse { stretches: ranges.map(messages::coverage_range).collect() })
        })
        .await
    }

    async fn check_instants(&self, call: Call<v1::CheckInstantsRequest>) -> Reply<v1::CheckInstantsResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let instants = requests::instants(asked.instants)?;
            let tables = requests::listed(asked.tables).unwrap_or_else(|| vec!["*".into()]);
            let session = self.session(headers, asked.scope).await?;
            let checked = read::check(&session, &tables, &instants).await?;
            Ok(v1::CheckInstantsResponse { gaps: checked.into_iter().filter_map(messages::gap).collect() })
        })
        .await
    }

    async fn stream_snapshots(&self, call: Call<v1::StreamSnapshotsRequest>) -> Reply<Self::StreamSnapshotsStream> {
        let (headers, asked) = open(call);
        let chunks = self.answer(headers, asked.encoding, requests::snapshots(asked)).await;
        wrapped(chunks, |chunk| v1::StreamSnapshotsResponse { chunk: Some(chunk) })
    }

    async fn get_rows(&self, call: Call<v1::GetRowsRequest>) -> Reply<v1::GetRowsResponse> {
        let (headers, asked) = open(call);
        reply(async { lookups::get_rows(&self.api, &headers?, asked).await }).await
    }

    async fn lookup(&self, call: Call<Streaming<v1::LookupRequest>>) -> Reply<Self::LookupStream> {
        let (headers, sent) = open(call);
        reply(async { lookups::lookup(&self.api, &headers?, sent).await }).await
    }

    async fn stream_changes(&self, call: Call<v1::StreamChangesRequest>) -> Reply<Self::StreamChangesStream> {
        let (headers, asked) = open(call);
        let chunks = self.answer(headers, asked.encoding, requests::changes(asked)).await;
        wrapped(chunks, |chunk| v1::StreamChangesResponse { chunk: Some(chunk) })
    }

    async fn stream_history(&self, call: Call<v1::StreamHistoryRequest>) -> Reply<Self::StreamHistoryStream> {
        let (headers, asked) = open(call);
        let chunks = self.answer(headers, asked.encoding, requests::history(asked)).await;
        wrapped(chunks, |chunk| v1::StreamHistoryResponse { chunk: Some(chunk) })
    }

    async fn query(&self, call: Call<v1::QueryRequest>) -> Reply<Self::QueryStream> {
        let (headers, asked) = open(call);
        let chunks = self.answer(headers, asked.encoding, requests::query(asked)).await;
        wrapped(chunks, |chunk| v1::QueryResponse { chunk: Some(chunk) })
    }

    async fn read_stream(&self, call: Call<v1::ReadStreamRequest>) -> Reply<Self::ReadStreamStream> {
        let (headers, asked) = open(call);
        let chunks = if asked.follow {
            self.follow(headers, asked).await
        } else {
            self.answer(headers, asked.encoding, requests::stream(asked)).await
        };
        wrapped(chunks, |chunk| v1::ReadStreamResponse { chunk: Some(chunk) })
    }

    async fn commit_stream(&self, call: Call<v1::CommitStreamRequest>) -> Reply<v1::CommitStreamResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let session = self.session(headers, None).await?;
            self.api.sql().commit_stream(&session, &asked.token).await?;
            Ok(v1::CommitStreamResponse {})
        })
        .await
    }

    async fn create_pin(&self, call: Call<v1::CreatePinRequest>) -> Reply<v1::CreatePinResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let session = self.session(headers, asked.scope).await?;
            let pin = self.api.engine.pins().create(&session, &asked.name).await?;
            Ok(v1::CreatePinResponse { pin: Some(messages::pin(pin)) })
        })
        .await
    }

    async fn list_pins(&self, call: Call<v1::ListPinsRequest>) -> Reply<v1::ListPinsResponse> {
        reply(async {
            let session = self.session(headers::read(&call), None).await?;
            let pins = self.api.engine.pins().list(&session).await?;
            Ok(v1::ListPinsResponse { pins: pins.into_iter().map(messages::pin).collect() })
        })
        .await
    }

    async fn drop_pin(&self, call: Call<v1::DropPinRequest>) -> Reply<v1::DropPinResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let session = self.session(headers, None).await?;
            self.api.engine.pins().remove(&session, &asked.name).await?;
            Ok(v1::DropPinResponse {})
        })
        .await
    }

    async fn get_hot_tier(&self, call: Call<v1::GetHotTierRequest>) -> Reply<v1::GetHotTierResponse> {
        reply(async {
            let session = self.session(headers::read(&call), None).await?;
            let status = self.api.engine.hot_tier().status(&session).await?;
            Ok(v1::GetHotTierResponse { hot_tier: Some(messages::hot_tier(status)) })
        })
        .await
    }

    async fn update_hot_tier(&self, call: Call<v1::UpdateHotTierRequest>) -> Reply<v1::UpdateHotTierResponse> {
        let (headers, asked) = open(call);
        reply(async {
            let change = requests::hot_change(asked)?;
            let session = self.session(headers, None).await?;
            let status = self.api.engine.hot_tier().change(&session, change).await?;
            Ok(v1::UpdateHotTierResponse { hot_tier: Some(messages::hot_tier(status)) })
        })
        .await
    }
}
