//! Calls to a server. Their futures are boxed, so that those of the commands do not each hold tonic's.

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::future::BoxFuture;
use futures::{TryStreamExt, stream};
use snapflight_engine::request::{Operation, Request, SqlRequest};
use snapflight_proto::v1::snapflight_service_client::SnapflightServiceClient;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::connection::Connection;
use super::errors::refusal;
use super::rows::Rows;
use crate::protocol::actions::ActionName;
use crate::protocol::headers;

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    connection: Connection,
    /// A ceiling that a harness has set beside the connection's own. The server keeps the lower.
    harness_ceiling: Option<String>,
}

impl Client {
    pub fn connect(connection: &Connection) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let channel = connection.open_channel().await?;
            Ok(Self { channel, connection: connection.clone(), harness_ceiling: None })
        })
    }

    /// The same client, except that it cannot read past `ceiling`.
    pub fn confined(self, ceiling: String) -> Self {
        Self { harness_ceiling: Some(ceiling), ..self }
    }

    /// The typed API. Each of its messages must go through [`Self::call`].
    pub fn typed(&self) -> SnapflightServiceClient<Channel> {
        SnapflightServiceClient::new(self.channel.clone())
    }

    /// A message with the connection's headers.
    pub fn call<T>(&self, message: T) -> Result<tonic::Request<T>> {
        Ok(tonic::Request::from_parts(self.headers()?, http::Extensions::new(), message))
    }

    pub fn get<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            let call = self.call(Ticket::new(self.json(request)?))?;
            Rows::open(self.flight().do_get(call).await.map_err(refusal)?.into_inner()).await
        })
    }

    /// The whole answer to some SQL, as one batch and without its receipt.
    pub async fn query(&self, sql: SqlRequest) -> Result<RecordBatch> {
        self.get(&Operation::Sql(sql).into()).await?.rest().await
    }

    /// Performs an action, and drops its result.
    pub fn act(&self, name: ActionName, body: serde_json::Value) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let call = self.call(Action::new(name.as_str(), body.to_string()))?;
            self.flight().do_action(call).await.map_err(refusal)?;
            Ok(())
        })
    }

    /// One row for each of the probes, in their order.
    pub fn lookup<'a>(&'a self, request: &'a Request, probes: RecordBatch) -> BoxFuture<'a, Result<Rows>> {
        Box::pin(async move {
            let encoder = FlightDataEncoderBuilder::new()
                .with_flight_descriptor(Some(FlightDescriptor::new_cmd(self.json(request)?)))
                .with_schema(probes.schema());
            let messages: Vec<FlightData> = encoder.build(stream::iter([Ok(probes)])).try_collect().await?;
            let call = self.call(stream::iter(messages))?;
            Rows::open(self.flight().do_exchange(call).await.map_err(refusal)?.into_inner()).await
        })
    }

    fn flight(&self) -> FlightServiceClient<Channel> {
        FlightServiceClient::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
    }

    fn headers(&self) -> Result<MetadataMap> {
        let connection = &self.connection;
        let ceiling = connection.ceiling_header()?;
        let given = [
            (headers::PIN, connection.pin.as_deref()),
            (headers::TIME_ZONE, connection.time_zone.as_deref()),
            (headers::CEILING, ceiling.as_deref()),
            (headers::CEILING, self.harness_ceiling.as_deref()),
            (headers::REQUIRE_COMPLETE, connection.require_complete.then_some("true")),
        ];
        let mut metadata = MetadataMap::new();
        for (name, value) in given {
            let Some(value) = value else { continue };
            metadata.append(name, value.parse().ok().with_context(|| format!("{value:?} cannot be sent as {name}"))?);
        }
        if let Some(token) = &connection.token {
            let bearer = format!("Bearer {token}").parse().ok().context("the token cannot be sent in a header")?;
            metadata.insert("authorization", bearer);
        }
        Ok(metadata)
    }

    /// A request as JSON, with the connection's database unless it names its own.
    fn json(&self, request: &Request) -> Result<String> {
        let mut request = request.clone();
        if request.options.database.is_none() {
            request.options.database.clone_from(&self.connection.database);
        }
        Ok(request.to_json()?)
    }
}
