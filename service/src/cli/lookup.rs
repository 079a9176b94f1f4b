//! `lookup`: one row for each case of a file.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{Field, Schema};
use snapflight_core::name::same_name;
use snapflight_engine::request::Request;
use snapflight_proto::v1::{DescribeTableRequest, Scope};

use super::cases::{CaseFlags, KeyColumn};
use super::output::warn;
use super::progress;
use super::reads::Route;
use crate::client::refusal;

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
        let scope =
            Some(Scope { database: self.route.connection.database.clone().unwrap_or_default(), ..Scope::default() });
        let call = client.call(DescribeTableRequest { scope, table: self.table.clone(), at: None })?;
        let described = client.typed().describe_table(call).await.map_err(refusal)?.into_inner();
        let key = described.table.unwrap_or_default().key;
        let in_file = self.key.unwrap_or_else(|| key.clone());
        if in_file.len() != key.len() {
            bail!("--key needs one column for each of the key's ({})", key.join(", "));
        }
        let data_type = |name: &String| {
            described.columns.iter().find(|column| column.name == *name).and_then(|column| column.r#type.parse().ok())
        };
        let wanted: Vec<KeyColumn> =
            in_file.into_iter().zip(&key).map(|(name, own)| KeyColumn { name, data_type: data_type(own) }).collect();
        let cases = self.file.read(&self.cases, &wanted)?;

        let instants = (if self.before { "before" } else { "as_of" }.to_owned(), Arc::clone(&cases.instants));
        let probes = RecordBatch::try_from_iter(key.into_iter().zip(cases.key).chain([instants]))?;
        let (total, request) =
            (probes.num_rows(), Request { lookup: Some(self.table), columns: self.columns, ..Request::default() });
        let mut rows = progress::while_waiting(client.lookup(&request, probes)).await?;

        let carried = cases.carried.iter().map(|(name, column)| {
            let is_taken = rows.schema.fields().iter().any(|field| same_name(field.name(), name));
            Arc::new(Field::new(
                if is_taken { format!("case_{name}") } else { name.clone() },
                column.data_type().clone(),
                true,
            ))
        });
        let schema = Arc::new(Schema::new(carried.chain(rows.schema.fields().iter().cloned()).collect::<Vec<_>>()));
        let (mut sink, bar) = (self.route.output.open(&schema)?, progress::rows(Some(total as u64)));
        let (mut done, mut missing) = (0, 0);
        while let Some(batch) = rows.next().await? {
            let carried = cases.carried.iter().map(|(_, column)| column.slice(done, batch.num_rows()));
            sink.write(&RecordBatch::try_new(
                Arc::clone(&schema),
                carried.chain(batch.columns().iter().cloned()).collect(),
            )?)?;
            (done, missing) = (done + batch.num_rows(), missing + batch["_found"].as_boolean().false_count());
            bar.set_position(done as u64);
        }
        bar.finish_and_clear();
        sink.finish()?;
        if missing > 0 {
            eprintln!("{missing} of {total} keys had no row at their instant.");
        }
        warn(&rows);
        Ok(())
    }
}
