//! The flags that say where an answer goes, and in which format.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use indicatif::ProgressBar;
use snapflight_engine::read::Receipt;
use snapflight_engine::request::{ChangesRequest, Operation, Request, SnapshotRequest, SqlRequest};

use super::sink::{Destination, Format, Formulas, Sink};
use super::terminal::print_notes;
use crate::client::Client;
use crate::support::progress;

/// A terminal is shown this many rows, unless a limit is given.
const SCREENFUL: u64 = 100;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// A .csv, .jsonl, .parquet or .xlsx file to write. It appears only when it is whole
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: by the file's extension, else table]
    #[arg(long)]
    format: Option<Format>,
    /// In CSV, put no apostrophe before text that a spreadsheet would run as a formula
    #[arg(long)]
    verbatim: bool,
}

impl Output {
    /// Whether neither a file nor a format was asked for.
    pub fn is_default(&self) -> bool {
        self.output.is_none() && self.format.is_none()
    }

    pub fn is_file(&self) -> bool {
        self.output.is_some()
    }

    pub fn open(&self, schema: &SchemaRef) -> Result<Sink> {
        let format = self.format()?;
        if matches!(format, Format::Parquet | Format::Xlsx) && self.is_on_terminal() {
            bail!("that format is not for a terminal; add --output FILE");
        }
        let destination = match &self.output {
            Some(path) => Destination::file(path).with_context(|| format!("cannot write {}", path.display()))?,
            None => Destination::stdout(),
        };
        let formulas = if self.verbatim { Formulas::Keep } else { Formulas::Escape };
        Sink::new(destination, schema, format, formulas)
    }

    /// Writes one batch as a whole answer.
    pub fn write(&self, batch: &RecordBatch) -> Result<()> {
        let mut sink = self.open(batch.schema_ref())?;
        sink.write(batch)?;
        sink.finish()
    }

    /// Asks for rows, writes them, and gives their receipt.
    pub async fn show(&self, client: &Client, mut request: Request) -> Result<Option<Receipt>> {
        let is_table_on_terminal = self.format()? == Format::Table && self.is_on_terminal();
        let mut rows_left = u64::MAX;
        if is_table_on_terminal && let Some(limit @ None) = limit_of_long_answer(&mut request.operation) {
            rows_left = SCREENFUL;
            // The row beyond the screenful tells that there are more.
            *limit = Some(SCREENFUL + 1);
        }
        let mut rows = progress::while_waiting(client.get(&request)).await?;
        let mut sink = self.open(&rows.schema)?;
        let bar = if self.is_on_terminal() { ProgressBar::hidden() } else { progress::rows(None) };
        let mut has_more = false;
        while let Some(batch) = rows.next().await? {
            let shown = rows_left.min(batch.num_rows() as u64);
            rows_left -= shown;
            has_more |= shown < batch.num_rows() as u64;
            sink.write(&batch.slice(0, shown as usize))?;
            bar.inc(shown);
        }
        bar.finish_and_clear();
        sink.finish()?;
        if has_more {
            eprintln!("These are the first {SCREENFUL} rows. For more, give --limit or --output.");
        }
        print_notes(&rows);
        Ok(rows.receipt)
    }

    fn format(&self) -> Result<Format> {
        if let Some(format) = self.format {
            return Ok(format);
        }
        let Some(path) = &self.output else { return Ok(Format::Table) };
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => Ok(Format::Csv),
            "jsonl" | "ndjson" | "json" => Ok(Format::Jsonl),
            "xlsx" => Ok(Format::Xlsx),
            "parquet" => Ok(Format::Parquet),
            _ => bail!("{} is not a .csv, .jsonl, .parquet or .xlsx file; add --format", path.display()),
        }
    }

    fn is_on_terminal(&self) -> bool {
        self.output.is_none() && std::io::stdout().is_terminal()
    }
}

/// The limit of an operation whose answer can be longer than anyone reads on a terminal.
fn limit_of_long_answer(operation: &mut Operation) -> Option<&mut Option<u64>> {
    match operation {
        Operation::Snapshot(SnapshotRequest { limit, .. })
        | Operation::Changes(ChangesRequest { limit, .. })
        | Operation::Sql(SqlRequest { limit, .. }) => Some(limit),
        _ => None,
    }
}
