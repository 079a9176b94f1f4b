//! Flight SQL's prepared statements and updates. A handle is the JSON request itself, so the server keeps nothing.

use std::collections::HashMap;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::sum;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit, UInt64Type};
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::sql::{
    ActionCreatePreparedStatementResult, Command, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{IpcMessage, PutResult, SchemaAsIpc};
use bytes::Bytes;
use futures::{FutureExt, TryStreamExt};
use prost::Message;
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::read::Batches;
use snapflight_engine::request::{Headers, Json, Operation, Request, SqlRequest};

use super::command::flight_sql;
use crate::api::Api;

fn schema_as_ipc(schema: &Schema) -> Result<Bytes> {
    Ok(IpcMessage::try_from(SchemaAsIpc::new(schema, &IpcWriteOptions::default()))?.0)
}

/// The result of CreatePreparedStatement. An empty `dataset_schema` says that the columns are not known.
pub async fn create(api: &Api, body: &[u8], headers: &Headers) -> Result<Bytes> {
    let Some(Command::ActionCreatePreparedStatementRequest(asked)) = flight_sql(body) else {
        return Err(Error::invalid("the action's body is no ActionCreatePreparedStatementRequest"));
    };
    let count = snapflight_sql::count_parameters(&asked.query)?;
    let statement = SqlRequest::new(asked.query);
    let session = api.plain_session(headers).await?;
    let dataset_schema = match api.sql().describe(&session, &statement).await {
        Ok(schema) if schema.fields().is_empty() => Bytes::new(),
        Ok(schema) => schema_as_ipc(&schema)?,
        // The columns may hang on a parameter. What is really wrong shows when the statement runs.
        Err(error) if count > 0 && error.kind != ErrorKind::NotFound => Bytes::new(),
        Err(error) => return Err(error),
    };
    // Values of any type are taken. Text is what every client can turn a value into, but JDBC's driver does not.
    let mut types = HashMap::new();
    if headers.has_typed_parameters {
        types = snapflight_sql::parameter_types(api.sql(), &session, &statement.sql).boxed().await?;
    }
    let field = |number| Field::new(format!("${number}"), types.get(&number).map_or(DataType::Utf8, bound_as), true);
    let parameters: Vec<Field> = (1..=count).map(field).collect();
    let result = ActionCreatePreparedStatementResult {
        prepared_statement_handle: Request::from(Operation::Sql(statement)).to_json()?.into(),
        dataset_schema,
        parameter_schema: schema_as_ipc(&Schema::new(parameters))?,
    };
    Ok(result.as_any().encode_to_vec().into())
}

/// The type in which JDBC's driver binds values for a column rightly.
fn bound_as(column: &DataType) -> DataType {
    match column {
        integer if integer.is_integer() => DataType::Int64,
        // The driver takes a decimal only with the very scale, and a double holds this many digits exactly.
        DataType::Decimal128(precision, _) if u32::from(*precision) <= f64::DIGITS => DataType::Float64,
        DataType::Float32 => DataType::Float64,
        // It writes the milliseconds of a clock's reading, whatever the unit and the zone.
        DataType::Timestamp(..) => DataType::Timestamp(TimeUnit::Millisecond, None),
        DataType::Boolean | DataType::Float64 | DataType::Decimal128(..) | DataType::Date32 | DataType::Binary => {
            column.clone()
        }
        _ => DataType::Utf8,
    }
}

fn parameters(batch: &RecordBatch, row: usize) -> Result<Vec<Json>> {
    batch.columns().iter().map(|column| snapflight_sql::to_parameter(&column.slice(row, 1))).collect()
}

/// The statement in a handle. A handle comes from the caller, so it may be any other request.
fn statement_in(handle: &mut Request) -> Result<&mut SqlRequest> {
    match &mut handle.operation {
        Operation::Sql(statement) => Ok(statement),
        _ => Err(Error::invalid("the handle is not that of a prepared statement")),
    }
}

/// Answers with a new handle, which holds the parameters.
async fn bind(handle: &[u8], mut batches: Batches) -> Result<Vec<u8>> {
    let mut request = Request::parse(handle)?;
    let statement = statement_in(&mut request)?;
    statement.parameters = None;
    while let Some(batch) = batches.try_next().await? {
        match batch.num_rows() {
            0 => {}
            1 if statement.parameters.is_none() => statement.parameters = Some(parameters(&batch, 0)?),
            _ => return Err(Error::invalid("bind one row of parameters at a time; for many keys, use a lookup")),
        }
    }
    Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(request.to_json()?.into()) }.encode_to_vec())
}

/// Runs a statement, and says how many rows it changed.
async fn run_update(api: &Api, request: &Request, headers: &Headers) -> Result<i64> {
    let mut batches = api.answer(request, headers).await?.answer.batches;
    let mut count = 0;
    while let Some(batch) = batches.try_next().await? {
        count += changed_rows(&batch) as i64;
    }
    Ok(count)
}

/// The sum of the columns in which DML and COPY INTO count rows.
fn changed_rows(batch: &RecordBatch) -> u64 {
    let named = batch.schema_ref().fields().iter().zip(batch.columns());
    let counts = named.filter(|(field, _)| field.name().starts_with("number of rows") || field.name() == "rows_loaded");
    counts.filter_map(|(_, column)| sum(column.as_primitive_opt::<UInt64Type>()?)).sum()
}

/// Runs a statement once for each row of parameters, or once if there is none. Each run commits by itself.
async fn update_for_each_row(
    api: &Api,
    mut request: Request,
    headers: &Headers,
    mut batches: Batches,
) -> Result<Vec<u8>> {
    let mut count = None;
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            statement_in(&mut request)?.parameters = Some(parameters(&batch, row)?);
            *count.get_or_insert(0) += run_update(api, &request, headers).await?;
        }
    }
    let record_count = match count {
        Some(count) => count,
        None => run_update(api, &request, headers).await?,
    };
    Ok(DoPutUpdateResult { record_count }.encode_to_vec())
}

/// Answers a DoPut whose command is one of Flight SQL's.
pub async fn put(api: &Api, command: Command, headers: &Headers, batches: Batches) -> Result<PutResult> {
    let result = match command {
        Command::CommandPreparedStatementQuery(query) => bind(&query.prepared_statement_handle, batches).await?,
        Command::CommandPreparedStatementUpdate(prepared) => {
            update_for_each_row(api, Request::parse(&prepared.prepared_statement_handle)?, headers, batches).await?
        }
        Command::CommandStatementUpdate(statement) => {
            update_for_each_row(api, Request::from(Operation::Sql(SqlRequest::new(statement.query))), headers, batches)
                .await?
        }
        _ => return Err(Error::invalid("DoPut takes parameters or an update; to load many rows, use COPY INTO")),
    };
    Ok(PutResult { app_metadata: result.into() })
}
