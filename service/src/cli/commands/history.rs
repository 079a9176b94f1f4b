//! `history`: the versions of one row, as a diff.

use std::io::Write;

use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use snapflight_core::render::Renderer;
use snapflight_engine::request::{HistoryRequest, Operation, to_json};

use crate::cli::output::terminal::{print_notes, printable};
use crate::cli::route::Route;

/// The last column of the history of a table whose rows can be changed by foreign keys.
const DERIVED: &str = "_derived";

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

impl History {
    pub async fn run(self) -> Result<()> {
        let operation = Operation::History(HistoryRequest {
            table: self.table,
            key: to_json(&self.key)?,
            from: self.from,
            to: self.to,
            columns: self.columns,
            ..HistoryRequest::default()
        });
        if !self.route.output.is_default() {
            return self.route.show(operation).await;
        }
        let mut rows = self.route.get(operation).await?;
        let versions = rows.rest().await?;
        if versions.num_rows() == 0 {
            eprintln!("No row had this key in that time.");
        }
        write_diff(&versions, &mut std::io::stdout())?;
        print_notes(&rows);
        Ok(())
    }
}

/// Writes a line for each version, and under it the columns that differ from the version before.
fn write_diff(versions: &RecordBatch, out: &mut impl Write) -> Result<()> {
    let renderers = Renderer::all(versions.columns())?;
    let has_derived = versions.schema_ref().fields().last().is_some_and(|field| field.name() == DERIVED);
    let (renderers, derived) = renderers.split_at(renderers.len() - usize::from(has_derived));
    let [columns @ .., valid_from, _valid_to, operation, transaction, _changed_columns] = renderers else {
        bail!("the server sent a history without its own columns");
    };
    let fields = versions.schema_ref().fields().iter().take(columns.len());
    let names: Vec<String> = fields.map(|field| printable(field.name())).collect();
    let width = names.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let mut previous: Option<Vec<String>> = None;
    for row in 0..versions.num_rows() {
        let operation = text_at(operation, row);
        let heading = format!("{}  {operation}  {}", text_at(valid_from, row), text_at(transaction, row));
        let is_derived = derived.first().is_some_and(|derived| text_at(derived, row) == "true");
        writeln!(out, "{}{}", heading.trim_end(), if is_derived { "  (by a foreign key)" } else { "" })?;
        if matches!(operation.as_str(), "delete" | "truncate") {
            previous = None;
            continue;
        }
        let values: Vec<String> = columns.iter().map(|column| printable(&column.json(row))).collect();
        for (index, (name, new)) in names.iter().zip(&values).enumerate() {
            match previous.as_ref().map(|previous| &previous[index]) {
                None => writeln!(out, "    {name:width$}  {new}")?,
                Some(old) if old != new => writeln!(out, "    {name:width$}  {old} -> {new}")?,
                Some(_) => {}
            }
        }
        previous = Some(values);
    }
    Ok(())
}

fn text_at(column: &Renderer<'_>, row: usize) -> String {
    printable(&column.text(row).unwrap_or_default())
}
