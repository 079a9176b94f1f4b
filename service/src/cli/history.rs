//! `history`: the versions of one row, as a diff.

use std::io::Write;

use anyhow::Result;
use arrow::array::RecordBatch;
use snapflight_core::render::Renderer;
use snapflight_engine::request::{Request, to_json};

use super::output::{printable, warn};
use super::progress;
use super::reads::Route;

/// `_valid_from`, `_valid_to`, `_operation`, `_transaction` and `_changed_columns` follow the table's columns.
const ADDED_COLUMNS: usize = 5;

#[derive(clap::Args)]
pub struct History {
    table: String,
    /// One value for each column of the key, in its order
    #[arg(required = true, allow_negative_numbers = true)]
    key: Vec<String>,
    /// [default: the first instant that can be served]
    #[arg(long, value_name = "INSTANT")]
    from: Option<String>,
    /// [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    #[command(flatten)]
    route: Route,
}

fn diff(versions: &RecordBatch, out: &mut impl Write) -> Result<()> {
    let columns = Renderer::all(versions.columns())?;
    let (own, added) = columns.split_at(columns.len().saturating_sub(ADDED_COLUMNS));
    let names: Vec<String> =
        versions.schema_ref().fields().iter().take(own.len()).map(|field| printable(field.name())).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let mut previous: Option<Vec<String>> = None;
    for row in 0..versions.num_rows() {
        let [since, operation, transaction] =
            [0, 2, 3].map(|index| printable(&added[index].text(row).unwrap_or_default()));
        writeln!(out, "{}", format!("{since}  {operation}  {transaction}").trim_end())?;
        let is_gone = matches!(operation.as_str(), "delete" | "truncate");
        let values = (!is_gone).then(|| own.iter().map(|column| printable(&column.json(row))).collect::<Vec<_>>());
        for (index, (name, new)) in names.iter().zip(values.iter().flatten()).enumerate() {
            match previous.as_ref().map(|previous| &previous[index]) {
                None => writeln!(out, "    {name:width$}  {new}")?,
                Some(old) if old != new => writeln!(out, "    {name:width$}  {old} -> {new}")?,
                Some(_) => {}
            }
        }
        previous = values;
    }
    Ok(())
}

impl History {
    pub async fn run(self) -> Result<()> {
        let key = Some(to_json(&self.key)?);
        let request = Request {
            history: Some(self.table),
            key,
            from: self.from,
            to: self.to,
            columns: self.columns,
            ..Request::default()
        };
        if !self.route.output.is_default() {
            return self.route.show(request).await;
        }
        let mut rows = progress::while_waiting(self.route.connect().await?.get(&request)).await?;
        let versions = rows.rest().await?;
        if versions.num_rows() == 0 {
            eprintln!("No row had this key in that time.");
        }
        diff(&versions, &mut std::io::stdout())?;
        warn(&rows);
        Ok(())
    }
}
