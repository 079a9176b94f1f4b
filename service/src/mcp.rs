//! An MCP server on stdio for an agent under test. To the agent, the instant that the harness chose is the present.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use snapflight_core::Instant;
use snapflight_core::render::json_rows;
use snapflight_engine::read::Receipt;
use snapflight_engine::request::{
    Conditions, DescribeRequest, InstantFields, Instants, Moment, OneOrMany, Operation, Request, SessionOptions,
    SnapshotRequest, SqlRequest,
};

use crate::client::{Client, Connection, bad_request};

#[derive(clap::Args)]
pub struct Flags {
    /// The agent's present. Nothing later can be read
    #[arg(long, value_name = "INSTANT", required_unless_present_any = ["before", "before_transaction"])]
    at: Option<String>,
    /// As --at, one microsecond earlier: the instant of the decision that the agent is to make
    #[arg(long, value_name = "INSTANT")]
    before: Option<String>,
    /// The state that a transaction found, which is exact even where the binlog has whole seconds
    #[arg(long, value_name = "ID")]
    before_transaction: Option<String>,
    /// Add each call, its answer and its receipt to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The most rows in one answer
    #[arg(long, value_name = "N", default_value_t = 200)]
    max_rows: u64,
    /// The most bytes of rows in one answer
    #[arg(long, value_name = "N", default_value_t = 60_000)]
    max_bytes: usize,
    #[command(flatten)]
    connection: Connection,
}

/// A call of one of the tools, with its arguments.
#[derive(Deserialize)]
#[serde(tag = "tool", content = "arguments", rename_all = "snake_case", deny_unknown_fields)]
enum Call {
    ListTables {},
    DescribeTable {
        table: String,
    },
    GetRows {
        table: String,
        #[serde(rename = "where")]
        filter: Option<Value>,
        columns: Option<Vec<String>>,
        limit: Option<u64>,
    },
    Query {
        sql: String,
    },
}

/// `properties` is the JSON Schema of each argument.
fn tool(name: &'static str, description: &'static str, properties: Value, required: &[&str]) -> Tool {
    let schema =
        json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
    let schema = Arc::new(schema.as_object().cloned().unwrap_or_default());
    Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(true))
}

fn tools() -> Vec<Tool> {
    let table = json!({"type": "string", "description": "As list_tables names it: database.table"});
    let get_rows = json!({
        "table": table,
        "where": {"type": "object", "description": "Column names, each with the value that it must have or a list of values"},
        "columns": {"type": "array", "items": {"type": "string"}, "description": "All, if left out"},
        "limit": {"type": "integer", "minimum": 0},
    });
    vec![
        tool("list_tables", "Lists the tables of the database.", json!({}), &[]),
        tool(
            "describe_table",
            "Gives a table's columns, their types, and which are its primary key.",
            json!({"table": table}),
            &["table"],
        ),
        tool(
            "get_rows",
            "Gives the rows of a table that have certain values, such as a primary key.",
            get_rows,
            &["table"],
        ),
        tool(
            "query",
            "Runs one read-only SQL query, in MySQL's dialect.",
            json!({"sql": {"type": "string"}}),
            &["sql"],
        ),
    ]
}

/// The database as the agent sees it.
struct Database {
    client: Client,
    /// The agent's present.
    now: Instant,
    /// It is `None` where the ceiling is a transaction, at which every read then stops.
    as_of: Option<String>,
    record: Option<Mutex<File>>,
    max_rows: u64,
    max_bytes: usize,
}

struct ToolAnswer {
    text: String,
    receipt: Option<Receipt>,
}

impl Database {
    /// The answer to a call, as a JSON object with the rows and what there is to say about them.
    async fn answer(&self, call: Value) -> Result<ToolAnswer> {
        let call: Call = serde_json::from_value(call)?;
        // The lists of tables and of columns have no way to be narrowed, so they are never truncated.
        let is_bounded = matches!(call, Call::GetRows { .. } | Call::Query { .. });
        // A snapshot's first column is its instant, which to the agent is always the present.
        let hidden_columns = usize::from(matches!(call, Call::GetRows { .. }));
        let mut rows = self.client.get(&self.request(call)?).await?;
        let mut objects = json_objects(&rows.rest().await?, hidden_columns)?;
        let kept = if is_bounded { self.count_fitting(&objects) } else { objects.len() };
        let is_truncated = kept < objects.len();
        objects.truncate(kept);

        let reasons = rows.incompleteness_reasons();
        let mut about = json!({"truncated": is_truncated, "complete": reasons.is_empty()});
        if is_truncated {
            about["note"] =
                format!("The answer is cut short after {kept} rows. Filter, aggregate or choose fewer columns.").into();
        }
        if !reasons.is_empty() {
            about["warning"] = format!("Some changes may be missing: {}", reasons.join("; ")).into();
        }
        // The rows are joined as text, so that decimals keep their digits. They go in after the opening brace.
        let text = format!(r#"{{"rows":[{}],{}"#, objects.join(","), &about.to_string()[1..]);
        Ok(ToolAnswer { text, receipt: rows.receipt })
    }

    /// The line has the fields that a recording of the Python package has, so that its `compare` reads both.
    fn record(&self, call: &Value, outcome: &Result<ToolAnswer>) -> std::io::Result<()> {
        let Some(file) = &self.record else { return Ok(()) };
        let line = match outcome {
            Ok(answer) => json!({"request": call, "answer": answer.text, "receipt": answer.receipt}),
            Err(error) => json!({"request": call, "error": format!("{error:#}")}),
        };
        file.lock().write_all(format!("{line}\n").as_bytes())
    }

    fn request(&self, call: Call) -> Result<Request> {
        // The row beyond the most tells that the answer is truncated.
        let row_limit = self.max_rows.saturating_add(1);
        let operation = match call {
            Call::ListTables {} => Operation::Sql(SqlRequest::new(
                "select concat(table_schema, '.', table_name) as `table` from information_schema.tables",
            )),
            Call::DescribeTable { table } => Operation::Describe(DescribeRequest { table, at: None }),
            Call::GetRows { table, filter, columns, limit } => {
                let filter = filter.map(|filter| serde_json::from_str::<Conditions>(&filter.to_string()));
                let filter = filter.transpose().context("where")?;
                let limit = Some(limit.map_or(row_limit, |limit| limit.min(row_limit)));
                Operation::Snapshot(SnapshotRequest { table, filter, columns, limit, ..SnapshotRequest::default() })
            }
            Call::Query { sql } => {
                Operation::Sql(SqlRequest { read_only: true, limit: Some(row_limit), ..SqlRequest::new(sql) })
            }
        };
        Ok(Request { operation, options: SessionOptions { as_of: self.as_of.clone(), ..SessionOptions::default() } })
    }

    /// How many of the first rows are within both limits.
    fn count_fitting(&self, objects: &[String]) -> usize {
        let mut bytes = 0;
        let fitting = objects.iter().take(self.max_rows as usize).take_while(|object| {
            bytes += object.len();
            bytes <= self.max_bytes
        });
        fitting.count()
    }
}

/// Each row as a JSON object, without its first `hidden_columns`.
fn json_objects(batch: &RecordBatch, hidden_columns: usize) -> Result<Vec<String>> {
    let names = batch.schema_ref().fields()[hidden_columns..].iter().map(|field| field.name().as_str());
    Ok(json_rows(names, &batch.columns()[hidden_columns..], batch.num_rows())?)
}

impl ServerHandler for Database {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("snapflight", env!("CARGO_PKG_VERSION")))
            .with_instructions(format!("Read-only access to a MySQL database. The time is {}.", self.now))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools()))
    }

    async fn call_tool(
        &self,
        asked: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = json!({"tool": asked.name, "arguments": asked.arguments.unwrap_or_default()});
        let outcome = self.answer(call.clone()).await;
        let unrecorded = |error| ErrorData::internal_error(format!("the call cannot be recorded: {error}"), None);
        self.record(&call, &outcome).map_err(unrecorded)?;
        let result = match outcome {
            Ok(answer) => CallToolResult::success(vec![ContentBlock::text(answer.text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }
}

pub async fn serve(flags: Flags) -> Result<()> {
    let Flags { at, before, before_transaction, record, max_rows, max_bytes, connection } = flags;
    let fields = InstantFields { at: at.map(OneOrMany::One), before, before_transaction, ..InstantFields::default() };
    let instants = Instants::try_from(fields).map_err(bad_request)?;
    let client = Client::connect(&connection).await?;
    let now = client.instant_of(&instants).await?;
    let (ceiling, as_of) = match &instants {
        Instants::BeforeTransaction(id) => (Moment::BeforeTransaction(id).to_string(), None),
        _ => (now.to_string(), Some(now.to_string())),
    };
    let open = |path: PathBuf| {
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let record = record.map(open).transpose()?.map(Mutex::new);
    let database = Database { client: client.confined(ceiling), now, as_of, record, max_rows, max_bytes };
    database.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
