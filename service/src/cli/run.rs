//! Parses the command line, and runs its command.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use futures::future::LocalBoxFuture;
use tracing_subscriber::EnvFilter;

use super::commands::{
    doctor, erase, history, hot, incidents, ingest, instants, lookup, pins, reads, sandbox, shell, tasks, verify,
};
use super::output::terminal::print_error;
use crate::config::{Config, LogFormat, ServeFlags};
use crate::server::Server;
use crate::{demo, mcp, restore};

/// Planning a query recurses as deep as its expressions nest.
const THREAD_STACK_BYTES: usize = 64 << 20;
/// Each thread that reads files keeps some free memory to itself, so there are few of them.
const BLOCKING_THREADS: usize = 32;

/// Any table of a MySQL or Aurora database, as it was at any past instant
#[derive(Parser)]
#[command(name = "snapflight", version)]
enum Command {
    /// Serve the past of a MySQL, or of Aurora exports and Debezium changes, over Arrow Flight, Flight SQL and gRPC
    Serve(Box<ServeFlags>),
    /// Try the MySQL, buckets, Kafka and files that a config names, and say what to fix
    Doctor(Box<ServeFlags>),
    /// Make a small database with three months of history, and serve it
    Demo(demo::Flags),
    /// List the tables, with the instants at which they can be read
    Tables(reads::Tables),
    /// Show a table's columns
    Describe(reads::Describe),
    /// Read a table at an instant, or at a series of instants
    Get(reads::Get),
    /// List what changed between two instants
    Changes(reads::Changes),
    /// Run a SQL query or a script, or open a shell
    Sql(shell::Sql),
    /// Read one row for each case of a CSV or Parquet file, at the case's own instant
    Lookup(lookup::Lookup),
    /// Show how one row changed over time
    History(history::History),
    /// Write databases or tables as they were at an instant into a MySQL, or as a dump
    Restore(restore::Flags),
    /// Keep a MySQL at an instant of the past, for an application to read and write
    Sandbox(Box<sandbox::Flags>),
    /// List what was committed around an instant, with tables and row counts
    Transactions(incidents::Transactions),
    /// Show what one transaction changed
    Transaction(incidents::Transaction),
    /// Print the SQL that takes a transaction back. It runs nothing
    Undo(incidents::Undo),
    /// Show how a table differs between two instants
    Diff(incidents::Diff),
    /// Show which stretches of time can be served, and which are complete
    Coverage(reads::Coverage),
    /// List the instants of a series or a case file, and check them for gaps
    Instants(instants::Instants),
    /// Check that each export, with the changes after it, equals the next
    Verify(verify::Verify),
    /// Show what became of each change file, and settle rejected events
    Ingest(ingest::Ingest),
    /// Show each graph of tasks as a tree, with its last runs
    Tasks(tasks::Tasks),
    /// Remove a key from every answer and from the log, for good
    Erase(erase::Erase),
    /// Name a version of the log, so that a run can be repeated
    Pin(pins::Pins),
    /// Show or change what is kept decoded in memory
    Hot(hot::Hot),
    /// Give an agent tools that read the database as it was at one instant
    Mcp(mcp::Flags),
}

impl Command {
    /// Each command has a box of its own, as one future that held them all would be slow to compile.
    fn into_work(self) -> LocalBoxFuture<'static, Result<()>> {
        match self {
            Self::Serve(flags) => Box::pin(serve(flags)),
            Self::Doctor(flags) => Box::pin(async move { doctor::run(Config::load(&flags)?).await }),
            Self::Demo(flags) => Box::pin(demo::serve(flags)),
            Self::Tables(command) => Box::pin(command.run()),
            Self::Describe(command) => Box::pin(command.run()),
            Self::Get(command) => Box::pin(command.run()),
            Self::Changes(command) => Box::pin(command.run()),
            Self::Sql(command) => Box::pin(command.run()),
            Self::Lookup(command) => Box::pin(command.run()),
            Self::History(command) => Box::pin(command.run()),
            Self::Restore(flags) => Box::pin(restore::run(flags)),
            Self::Sandbox(command) => Box::pin(command.run()),
            Self::Transactions(command) => Box::pin(command.run()),
            Self::Transaction(command) => Box::pin(command.run()),
            Self::Undo(command) => Box::pin(command.run()),
            Self::Diff(command) => Box::pin(command.run()),
            Self::Coverage(command) => Box::pin(command.run()),
            Self::Instants(command) => Box::pin(command.run()),
            Self::Verify(command) => Box::pin(command.run()),
            Self::Ingest(command) => Box::pin(command.run()),
            Self::Tasks(command) => Box::pin(command.run()),
            Self::Erase(command) => Box::pin(command.run()),
            Self::Pin(command) => Box::pin(command.run()),
            Self::Hot(command) => Box::pin(command.run()),
            Self::Mcp(flags) => Box::pin(mcp::serve(flags)),
        }
    }

    fn run(self) -> Result<()> {
        // A server starts logging once its config has said in which format.
        if !matches!(self, Self::Serve(_)) {
            start_logging(LogFormat::Text);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(THREAD_STACK_BYTES)
            .max_blocking_threads(BLOCKING_THREADS)
            .build()?;
        let outcome = runtime.block_on(self.into_work());
        runtime.shutdown_background();
        outcome
    }
}

fn start_logging(format: LogFormat) {
    let filter = EnvFilter::try_from_env("SNAPFLIGHT_LOG").unwrap_or_else(|_| EnvFilter::new("warn,snapflight=info"));
    let builder = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    // A line that cannot be written, as on a full disk, is dropped. Reporting that on stderr would panic.
    let builder = builder.log_internal_errors(false);
    match format {
        LogFormat::Json => builder.json().flatten_event(true).init(),
        LogFormat::Text => builder.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

async fn serve(flags: Box<ServeFlags>) -> Result<()> {
    let config = Config::load(&flags)?;
    start_logging(config.log_format);
    let server = Server::start(config).await?;
    let ready_line = server.ready_line().to_owned();
    server.run(&ready_line).await
}

/// Whether the reader of stdout has left, as `head` does. That is no failure.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Runs the command that the process's arguments name.
pub fn run() -> ExitCode {
    match Command::parse().run() {
        Err(error) if !is_broken_pipe(&error) => {
            print_error(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
