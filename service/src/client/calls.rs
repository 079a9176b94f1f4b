//! Calls to a server. Their futures are boxed, so that those of the commands do not each hold tonic's.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use arrow::array::timezone::Tz;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::future::{BoxFuture, try_join_all};
use futures::{TryStreamExt, stream};
use jiff::Timestamp;
use snapflight_core::render::Renderer;
use snapflight_core::{Instant, literal};
use snapflight_engine::request::{Instants, Json, OneOrMany, Operation, Request, SqlRequest, to_json};
use snapflight_proto::v1::snapflight_service_client::SnapflightServiceClient;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;

use super::connection::Connection;
use super::errors::refusal;
use super::relative::Relative;
use super::rows::Rows;
use crate::protocol::actions::ActionName;
use crate::protocol::headers;

/// The fields of requests that hold instants.
const INSTANT_FIELDS: [&str; 5] = ["at", "from", "to", "before", "as_of"];

#[derive(Clone)]
pub struct Client {
    channel: Channel,
    connection: Connection,
    /// A ceiling that a harness has set beside the connection's own. The server keeps the lower.
    harness_ceiling: Option<String>,
    /// What `2 hours ago` counts from, so that it is one instant in all of a command's requests.
    started: Timestamp,
    /// The zone that the times of answers are shown in, if not UTC.
    shown_zone: Option<Arc<str>>,
}

impl Client {
    pub fn connect(connection: &Connection) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let channel = connection.open_channel().await?;
            Ok(Self {
                channel,
                connection: connection.clone(),
                harness_ceiling: None,
                started: Timestamp::now(),
                shown_zone: None,
            })
        })
    }

    /// The same client, except that it cannot read past `ceiling`.
    pub fn confined(self, ceiling: String) -> Self {
        Self { harness_ceiling: Some(ceiling), ..self }
    }

    /// The same client, except that the times of its answers are in the connection's time zone.
    pub fn showing_local_times(self) -> Self {
        let zone = self.connection.time_zone.as_deref().map(str::trim);
        Self { shown_zone: zone.filter(|zone| zone.parse::<Tz>().is_ok()).map(Arc::from), ..self }
    }

    /// The one instant that `instants` names. The server works it out, as it knows the time zone and the transactions.
    pub async fn instant_of(&self, instants: &Instants) -> Result<Instant> {
        let request = match instants {
            Instants::At(text) | Instants::Before(text) => {
                let parameters = Some(vec![to_json(&self.absolute(text).await?)?]);
                SqlRequest { parameters, ..SqlRequest::new("select cast(? as timestamp)") }
            }
            Instants::BeforeTransaction(id) => {
                SqlRequest { before_transaction: Some(id.clone()), ..SqlRequest::new("select now(6)") }
            }
            Instants::Now => SqlRequest::new("select now(6)"),
            _ => bail!("give one instant or one transaction"),
        };
        let [Some(micros)] = literal::micros(self.query(request).await?.column(0))?[..] else {
            bail!("that is no instant")
        };
        Ok(Instant(micros).plus(if matches!(instants, Instants::Before(_)) { -1 } else { 0 }))
    }

    /// Spells out an instant such as `yesterday 18:00`. Any other text stays as it is.
    async fn absolute(&self, instant: &str) -> Result<String> {
        let Some(relative) = Relative::parse(instant) else { return Ok(instant.to_owned()) };
        let today = async {
            let answer = self.query(SqlRequest::new("select current_date()")).await?;
            Ok(Renderer::new(answer.column(0))?.text(0).unwrap_or_default().parse()?)
        };
        relative.spell(self.started, today).await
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
            let call = self.call(Ticket::new(self.json(request).await?))?;
            Rows::open(self.flight().do_get(call).await.map_err(refusal)?.into_inner(), self.shown_zone.clone()).await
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
                .with_flight_descriptor(Some(FlightDescriptor::new_cmd(self.json(request).await?)))
                .with_schema(probes.schema());
            let messages: Vec<FlightData> = encoder.build(stream::iter([Ok(probes)])).try_collect().await?;
            let call = self.call(stream::iter(messages))?;
            Rows::open(self.flight().do_exchange(call).await.map_err(refusal)?.into_inner(), self.shown_zone.clone())
                .await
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

    /// A request as JSON, with the connection's database unless it names its own, and with absolute instants.
    async fn json(&self, request: &Request) -> Result<String> {
        let mut request = request.clone();
        if request.options.database.is_none() {
            request.options.database.clone_from(&self.connection.database);
        }
        let mut fields: BTreeMap<String, Json> = serde_json::from_str(&request.to_json()?)?;
        for (_, value) in fields.iter_mut().filter(|(name, _)| INSTANT_FIELDS.contains(&name.as_str())) {
            *value = match serde_json::from_str(value.get())? {
                OneOrMany::One(instant) => to_json(&self.absolute(&instant).await?)?,
                OneOrMany::Many(instants) => {
                    to_json(&try_join_all(instants.iter().map(|one| self.absolute(one))).await?)?
                }
            };
        }
        Ok(serde_json::to_string(&fields)?)
    }
}
