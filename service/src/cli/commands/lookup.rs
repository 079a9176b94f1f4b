//! `lookup`: one row for each case of a file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use snapflight_core::name::same_name;
use snapflight_engine::request::{LookupRequest, Operation, Request};
use snapflight_proto::v1::{Column, DescribeTableRequest, DescribeTableResponse, Scope};

use crate::cli::cases::{CaseFlags, Cases, KeyColumn};
use crate::cli::output::terminal::print_notes;
use crate::cli::route::Route;
use crate::client::{Client, Rows, refusal};
use crate::support::progress;

#[derive(clap::Args)]
pub struct Lookup {
    table: String,
    /// A CSV or Parquet file with the key's columns and as_of. Its other columns are carried along
    cases: PathBuf,
    /// The file's columns for the table's key, in its order [default: the key's own names]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    key: Option<Vec<String>>,
    /// Read each row just before its instant
    #[arg(long)]
    before: bool,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    #[command(flatten)]
    file: CaseFlags,
    #[command(flatten)]
    route: Route,
}

impl Lookup {
    pub async fn run(self) -> Result<()> {
        let client = self.route.connect().await?;
        let described = self.describe(&client).await?;
        let key = described.table.unwrap_or_default().key;
        let cases = self.file.read(&self.cases, &self.key_in_file(&key, &described.columns)?)?;

        let instant_name = match (self.file.names_transactions(), self.before) {
            (true, _) => "before_transaction",
            (false, true) => "before",
            (false, false) => "as_of",
        };
        let names = key.iter().map(String::as_str).chain([instant_name]);
        let probes = RecordBatch::try_from_iter(names.zip(cases.key.iter().chain([&cases.instants]).cloned()))?;
        let lookup = LookupRequest { table: self.table.clone(), columns: self.columns.clone(), provenance: false };
        let request = Request::from(Operation::Lookup(lookup));
        let rows = progress::while_waiting(client.lookup(&request, probes)).await?;
        self.write(&cases, rows).await
    }

    async fn describe(&self, client: &Client) -> Result<DescribeTableResponse> {
        let scope = Scope { database: self.route.connection.database.clone().unwrap_or_default(), ..Scope::default() };
        let call = client.call(DescribeTableRequest { scope: Some(scope), table: self.table.clone(), at: None })?;
        Ok(client.typed().describe_table(call).await.map_err(refusal)?.into_inner())
    }

    /// For each column of the table's key, its name in the file and its type in the table.
    fn key_in_file(&self, key: &[String], columns: &[Column]) -> Result<Vec<KeyColumn>> {
        let names_in_file = self.key.as_deref().unwrap_or(key);
        if names_in_file.len() != key.len() {
            bail!("--key needs one column for each of the key's ({})", key.join(", "));
        }
        let key_columns = names_in_file.iter().zip(key).map(|(in_file, in_table)| {
            let column = columns.iter().find(|column| column.name == *in_table);
            KeyColumn { name: in_file.clone(), data_type: column.and_then(|column| column.r#type.parse().ok()) }
        });
        Ok(key_columns.collect())
    }

    /// Writes each case's own columns, and after them the row that was found for it.
    async fn write(&self, cases: &Cases, mut rows: Rows) -> Result<()> {
        let total = cases.instants.len();
        let schema = output_schema(cases, &rows.schema);
        let mut sink = self.route.output.open(&schema)?;
        let bar = progress::rows(Some(total as u64));
        let mut done = 0;
        let mut missing = 0;
        while let Some(batch) = rows.next().await? {
            let carried = cases.carried.iter().map(|column| column.values.slice(done, batch.num_rows()));
            let columns = carried.chain(batch.columns().iter().cloned()).collect();
            sink.write(&RecordBatch::try_new(Arc::clone(&schema), columns)?)?;
            done += batch.num_rows();
            missing += batch["_found"].as_boolean().false_count();
            bar.set_position(done as u64);
        }
        bar.finish_and_clear();
        sink.finish()?;
        if missing > 0 {
            eprintln!("{missing} of {total} keys had no row at their instant.");
        }
        print_notes(&rows);
        Ok(())
    }
}

/// A column of the file gets the prefix `case_` where the answer has one of the same name.
fn output_schema(cases: &Cases, answer: &Schema) -> SchemaRef {
    let carried = cases.carried.iter().map(|column| {
        let is_taken = answer.fields().iter().any(|field| same_name(field.name(), &column.name));
        let name = if is_taken { format!("case_{}", column.name) } else { column.name.clone() };
        Arc::new(Field::new(name, column.values.data_type().clone(), true))
    });
    Arc::new(Schema::new(carried.chain(answer.fields().iter().cloned()).collect::<Vec<_>>()))
}
