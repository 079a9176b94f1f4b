//! An MCP server on stdio for an agent under test. To the agent, the instant that the harness chose is the present.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::Deserialize;
use serde_json::{Value, json};
use snapflight_core::render::json_rows;
use snapflight_core::{Instant, literal};
use snapflight_engine::request::{
    Conditions, DescribeRequest, Operation, Request, SessionOptions, SnapshotRequest, SqlRequest, to_json,
};

use crate::client::{Client, Connection};

#[derive(clap::Args)]
pub struct Flags {
    /// The agent's present. Nothing later can be read
    #[arg(long, value_name = "INSTANT", required_unless_present = "before", conflicts_with = "before")]
    at: Option<String>,
    /// As --at, one microsecond earlier: the instant of the decision that the agent is to make
    #[arg(long, value_name = "INSTANT")]
    before: Option<String>,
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
            "Runs one read-only SQL query, in MySQL's dialect. Text compares case-sensitively.",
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
    max_rows: u64,
    max_bytes: usize,
}

impl Database {
    /// The answer to a call, as a JSON object with the rows and what there is to say about them.
    async fn answer(&self, call: Value) -> Result<String> {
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
        Ok(format!(r#"{{"rows":[{}],{}"#, objects.join(","), &about.to_string()[1..]))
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
        Ok(Request {
            operation,
            options: SessionOptions { as_of: Some(self.now.to_string()), ..SessionOptions::default() },
        })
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
        let result = match self.answer(call).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(error) => CallToolResult::error(vec![ContentBlock::text(format!("{error:#}"))]),
        };
        Ok(result.into())
    }
}

/// The agent's present. The server parses it, as it knows the time zone. From then on the instant is exact.
async fn present(client: &Client, flags: &Flags) -> Result<Instant> {
    let parameters = Some(vec![to_json(&flags.at.as_ref().or(flags.before.as_ref()))?]);
    let request = SqlRequest { parameters, ..SqlRequest::new("select cast(? as timestamp)") };
    let [Some(micros)] = literal::micros(client.query(request).await?.column(0))?[..] else {
        bail!("--at is no instant")
    };
    if flags.before.is_some() {
        return Ok(Instant(micros).plus(-1));
    }
    Ok(Instant(micros))
}

pub async fn serve(flags: Flags) -> Result<()> {
    let client = Client::connect(&flags.connection).await?;
    let now = present(&client, &flags).await?;
    let client = client.confined(now.to_string());
    let database = Database { client, now, max_rows: flags.max_rows, max_bytes: flags.max_bytes };
    database.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
