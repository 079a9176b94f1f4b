//! One handler for each method of Flight.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::{StreamExt, stream};
use tonic::{Request as Call, Response, Streaming};

use super::{actions, exchange, put, reads, tables};
use crate::api::{Api, Replies, Reply, headers, reply};
use crate::protocol::headers::presented_token;
use crate::protocol::status;

pub struct Flight {
    api: Api,
}

impl Flight {
    pub fn new(api: Api) -> Self {
        Self { api }
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// The edge has checked the caller. A client that logs in with a password sends on the token that it is given back.
    async fn handshake(&self, call: Call<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let token = call.metadata().get("authorization").and_then(|given| presented_token(given.as_encoded_bytes()));
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        if let Some(bearer) = token.and_then(|token| format!("Bearer {token}").parse().ok()) {
            response.metadata_mut().insert("authorization", bearer);
        }
        Ok(response)
    }

    async fn list_flights(&self, call: Call<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(async {
            let session = self.api.plain_session(&headers::read(&call)?).await?;
            Ok(tables::list(session, &call.get_ref().expression))
        })
        .await
    }

    async fn get_flight_info(&self, call: Call<FlightDescriptor>) -> Reply<FlightInfo> {
        reply(reads::get_flight_info(&self.api, call)).await
    }

    /// The first poll has the whole answer.
    async fn poll_flight_info(&self, call: Call<FlightDescriptor>) -> Reply<PollInfo> {
        let info = self.get_flight_info(call).await?.into_inner();
        Ok(Response::new(PollInfo { progress: Some(1.0), ..PollInfo::new().with_info(info) }))
    }

    async fn get_schema(&self, call: Call<FlightDescriptor>) -> Reply<SchemaResult> {
        reply(reads::get_schema(&self.api, call)).await
    }

    async fn do_get(&self, call: Call<Ticket>) -> Reply<Self::DoGetStream> {
        reads::do_get(&self.api, call).await.map_err(status::of)
    }

    async fn do_put(&self, call: Call<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        reply(put::do_put(&self.api, call)).await
    }

    async fn do_exchange(&self, call: Call<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        exchange::do_exchange(&self.api, call).await.map_err(status::of)
    }

    async fn do_action(&self, call: Call<Action>) -> Reply<Self::DoActionStream> {
        reply(async {
            let body = actions::perform(&self.api, call.get_ref(), &headers::read(&call)?).await?;
            Ok(stream::iter(body.map(|body| Ok(arrow_flight::Result::new(body)))).boxed())
        })
        .await
    }

    async fn list_actions(&self, _: Call<Empty>) -> Reply<Self::ListActionsStream> {
        Ok(Response::new(stream::iter(actions::all().map(Ok)).boxed()))
    }
}
