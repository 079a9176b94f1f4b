//! Flight SQL's prepared statements. A handle is the JSON request itself, so the server keeps nothing.

use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, Command, DoPutPreparedStatementResult, ProstMessageExt};
use arrow_flight::{IpcMessage, PutResult, SchemaAsIpc};
use bytes::Bytes;
use futures::TryStreamExt;
use prost::Message;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::read::Batches;
use snapflight_engine::request::{Headers, Request};

use super::flight_sql;
use crate::api::Api;

fn encoded(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

pub async fn create(api: &Api, body: &[u8], headers: &Headers) -> Result<Bytes> {
    let Some(Command::ActionCreatePreparedStatementRequest(asked)) = flight_sql(body) else {
        return Err(Error::invalid("the action's body is no ActionCreatePreparedStatementRequest"));
    };
    let count = snapflight_sql::count_parameters(&asked.query)?;
    let request = Request { sql: Some(asked.query), ..Request::default() };
    let dataset_schema = match api.sql.describe(&api.session(&request, headers).await?, &request).await {
        Ok(schema) => encoded(&schema)?,
        // The columns may hang on a parameter. What is really wrong shows when the statement runs.
        Err(error) if count > 0 && error.kind != ErrorKind::NotFound => Bytes::new(),
        Err(error) => return Err(error),
    };
    // Values of any type are taken. Text is what every client can turn a value into.
    let parameters: Vec<Field> =
        (1..=count).map(|number| Field::new(format!("${number}"), DataType::Utf8, true)).collect();
    let result = ActionCreatePreparedStatementResult {
        prepared_statement_handle: request.to_json()?.into(),
        dataset_schema,
        parameter_schema: encoded(&Schema::new(parameters))?,
    };
    Ok(result.as_any().encode_to_vec().into())
}

/// Answers with a new handle, which holds the parameters.
pub async fn bind(command: Command, mut batches: Batches) -> Result<PutResult> {
    let Command::CommandPreparedStatementQuery(query) = command else {
        return Err(Error::invalid("the tables are read-only; only queries can be run"));
    };
    let mut request = Request { parameters: None, ..Request::parse(&query.prepared_statement_handle)? };
    while let Some(batch) = batches.try_next().await? {
        match batch.num_rows() {
            0 => {}
            1 if request.parameters.is_none() => {
                let values = batch.columns().iter().map(|column| snapflight_sql::to_parameter(column));
                request.parameters = Some(values.collect::<Result<_>>()?);
            }
            _ => return Err(Error::invalid("bind one row of parameters at a time; for many keys, use a lookup")),
        }
    }
    let result = DoPutPreparedStatementResult { prepared_statement_handle: Some(request.to_json()?.into()) };
    Ok(PutResult { app_metadata: result.encode_to_vec().into() })
}
