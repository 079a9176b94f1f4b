//! `transactions`, `transaction`, `undo` and `diff`: what was committed, and how to take it back.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
use arrow::array::{AsArray, RecordBatch};
use jiff::SignedDuration;
use snapflight_engine::request::{
    ChangeMode, ChangesRequest, Instants, Moment, Operation, Request, TransactionsRequest,
};

use crate::cli::output::diff::write_diff;
use crate::cli::output::terminal::{print_notes, printable};
use crate::cli::route::Route;
use crate::client::{Client, Connection};
use crate::undo::UndoScript;

#[derive(clap::Args)]
pub struct Transactions {
    /// The middle of the range, such as '2025-10-21 09:00' or '10 minutes ago'
    #[arg(long, value_name = "INSTANT", required_unless_present = "from", conflicts_with_all = ["from", "to"])]
    around: Option<String>,
    /// How far the range reaches to each side of --around
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    within: SignedDuration,
    /// Exclusive
    #[arg(long, value_name = "INSTANT")]
    from: Option<String>,
    /// Inclusive [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    #[command(flatten)]
    route: Route,
}

impl Transactions {
    pub async fn run(self) -> Result<()> {
        let client = self.route.connect().await?;
        let mut request = TransactionsRequest { id: "*".to_owned(), from: self.from, to: self.to };
        if let Some(around) = self.around {
            let middle = client.instant_of(&Instants::At(around)).await?;
            let reach = i64::try_from(self.within.abs().as_micros()).context("--within is too long")?;
            let present = client.instant_of(&Instants::Now).await?;
            request.from = Some(middle.plus(-reach).to_string());
            request.to = Some(middle.plus(reach)).filter(|end| *end < present).map(|end| end.to_string());
        }
        self.route.output.show(&client, Operation::Transactions(request).into()).await?;
        Ok(())
    }
}

/// One row for each table that a transaction changed, by itself or through a foreign key.
async fn writes_of(client: &Client, id: &str) -> Result<RecordBatch> {
    let request = TransactionsRequest { id: id.to_owned(), ..TransactionsRequest::default() };
    let mut answer = client.get(&Operation::Transactions(request).into()).await?;
    let listing = answer.rest().await?;
    print_notes(&answer);
    Ok(listing)
}

fn texts<'a>(listing: &'a RecordBatch, column: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    listing[column].as_string::<i32>().iter().flatten()
}

#[derive(clap::Args)]
pub struct Transaction {
    /// As `transactions`, `changes` and `history` name it
    id: String,
    #[command(flatten)]
    connection: Connection,
}

impl Transaction {
    pub async fn run(self) -> Result<()> {
        let client = Client::connect(&self.connection).await?.showing_local_times();
        let mut out = BufWriter::new(std::io::stdout());
        let writes = writes_of(&client, &self.id).await?;
        for line in texts(&writes, "statements").flat_map(str::lines) {
            writeln!(out, "-- {}", printable(line))?;
        }
        for table in texts(&writes, "table") {
            let request = ChangesRequest {
                table: table.to_owned(),
                from: Moment::BeforeTransaction(&self.id).to_string(),
                to: Some(Moment::AfterTransaction(&self.id).to_string()),
                mode: ChangeMode::All,
                ..ChangesRequest::default()
            };
            write_diff(table, client.get(&Operation::Changes(request).into()).await?, &mut out).await?;
        }
        Ok(out.flush()?)
    }
}

#[derive(clap::Args)]
pub struct Undo {
    /// As `transactions`, `changes` and `history` name it
    id: String,
    #[command(flatten)]
    connection: Connection,
}

impl Undo {
    pub async fn run(self) -> Result<()> {
        let client = Client::connect(&Connection { require_complete: true, ..self.connection }).await?;
        let tables: Vec<String> = texts(&writes_of(&client, &self.id).await?, "table").map(str::to_owned).collect();
        let script = UndoScript::of(client, &self.id, &tables).await?;
        let mut out = BufWriter::new(std::io::stdout());
        writeln!(out, "-- This takes back transaction {}.", printable(&self.id))?;
        for row in &script.changed_since {
            writeln!(out, "-- Changed again since: {}", printable(row))?;
        }
        for statement in &script.statements {
            writeln!(out, "{statement};")?;
        }
        out.flush()?;
        if !script.changed_since.is_empty() {
            let count = script.changed_since.len();
            eprintln!("warning: {count} of the rows have changed again since; the script's first lines name them");
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Diff {
    table: String,
    /// An instant, or 'before transaction ID'
    #[arg(long, value_name = "INSTANT")]
    from: String,
    /// An instant, or 'after transaction ID' [default: the latest state]
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    #[command(flatten)]
    route: Route,
}

impl Diff {
    pub async fn run(self) -> Result<()> {
        let Self { table, from, to, columns, route } = self;
        let changed = columns.clone();
        let request = ChangesRequest { table: table.clone(), from, to, columns, changed, ..ChangesRequest::default() };
        if !route.output.is_default() {
            return route.show(Operation::Changes(request)).await;
        }
        let changes = route.connect().await?.get(&Request::from(Operation::Changes(request))).await?;
        let mut out = BufWriter::new(std::io::stdout());
        if write_diff(&table, changes, &mut out).await? == 0 {
            eprintln!("Nothing differs.");
        }
        Ok(out.flush()?)
    }
}
