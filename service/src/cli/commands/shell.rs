//! `sql`: one query, a script on stdin, or a shell.

use std::io::IsTerminal;

use anyhow::{Result, bail};
use rustyline::error::ReadlineError;
use snapflight_engine::request::{Operation, Request, SessionOptions, SqlRequest, TransactionUse, to_json};

use crate::cli::output::terminal::print_error;
use crate::cli::route::Route;
use crate::client::Client;

const HELP: &str = r"End a query with a semicolon. SHOW TABLES and DESCRIBE db.table list what there is.
\at INSTANT  read every table at that instant, and with no instant, the latest state
\q           leave";

#[derive(clap::Args)]
pub struct Sql {
    /// With none, queries are read from the terminal or stdin
    query: Option<String>,
    /// Every table and now() stand at this instant
    #[arg(long, visible_alias = "at", value_name = "INSTANT")]
    as_of: Option<String>,
    /// Every table stands just before this transaction
    #[arg(long, value_name = "ID")]
    before_transaction: Option<String>,
    /// The text for the next ? of the query
    #[arg(long = "parameter", value_name = "VALUE", allow_hyphen_values = true)]
    parameters: Vec<String>,
    #[arg(long, value_name = "ROWS")]
    limit: Option<u64>,
    /// Say on stderr what each query cost
    #[arg(long)]
    statistics: bool,
    #[command(flatten)]
    route: Route,
}

impl Sql {
    pub async fn run(self) -> Result<()> {
        let client = self.route.connect().await?;
        let mut shell = Shell { flags: self, client, database: None, open_transaction: None };
        let outcome = match shell.flags.query.clone() {
            Some(sql) => shell.execute(&sql).await,
            None if std::io::stdin().is_terminal() => shell.interact().await,
            None => shell.run_script().await,
        };
        let Some(transaction) = shell.open_transaction else { return outcome };
        let rollback = SqlRequest { transaction: TransactionUse::Within(transaction), ..SqlRequest::new("rollback") };
        shell.client.query(rollback).await.ok();
        outcome?;
        bail!("BEGIN has no COMMIT, so the transaction was rolled back")
    }
}

/// What carries over from one statement to the next, as the server keeps nothing for a connection.
struct Shell {
    flags: Sql,
    client: Client,
    /// The database that the last USE named.
    database: Option<String>,
    open_transaction: Option<String>,
}

impl Shell {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        if let Some(database) = snapflight_sql::database_used(sql) {
            self.database = database.or(self.database.take());
            return Ok(());
        }
        // A COMMIT ends the transaction even if it fails.
        let open_transaction = if snapflight_sql::ends_transaction(sql) {
            self.open_transaction.take()
        } else {
            self.open_transaction.clone()
        };
        let flags = &self.flags;
        let more_may_follow = flags.query.is_none();
        let transaction = match open_transaction {
            Some(id) => TransactionUse::Within(id),
            None if more_may_follow => TransactionUse::KeepOpen,
            None => TransactionUse::SelfContained,
        };
        let operation = Operation::Sql(SqlRequest {
            transaction,
            before_transaction: flags.before_transaction.clone(),
            parameters: Some(flags.parameters.iter().map(to_json).collect::<Result<_, _>>()?),
            limit: flags.limit,
            ..SqlRequest::new(sql)
        });
        let options = SessionOptions {
            database: self.database.clone(),
            as_of: flags.as_of.clone(),
            statistics: flags.statistics,
            ..SessionOptions::default()
        };
        let receipt = flags.route.output.show(&self.client, Request { operation, options }).await?;
        self.open_transaction = receipt.and_then(|receipt| receipt.transaction);
        Ok(())
    }

    /// Runs the statements on stdin, up to the first that fails.
    async fn run_script(&mut self) -> Result<()> {
        let script = std::io::read_to_string(std::io::stdin())?;
        let (statements, rest) = snapflight_sql::split_statements(script.trim_start_matches('\u{feff}'));
        let statements: Vec<&str> = statements.into_iter().chain(rest).collect();
        if statements.len() > 1 && self.flags.route.output.is_file() {
            bail!("--output takes the answer of one query, and there are {}", statements.len());
        }
        for sql in statements {
            self.execute(sql).await?;
        }
        Ok(())
    }

    /// Reads statements from the terminal. Ctrl-C drops what has been typed, or stops what is running.
    async fn interact(&mut self) -> Result<()> {
        let mut editor = rustyline::DefaultEditor::new()?;
        let mut typed = String::new();
        eprintln!("{HELP}");
        loop {
            let prompt = if typed.is_empty() {
                format!("{}> ", self.flags.as_of.as_deref().unwrap_or("latest"))
            } else {
                "  -> ".into()
            };
            let line = match tokio::task::block_in_place(|| editor.readline(&prompt)) {
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => {
                    typed.clear();
                    continue;
                }
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(error.into()),
            };
            editor.add_history_entry(&line)?;
            match line.trim().trim_end_matches(';') {
                r"\q" | "exit" | "quit" if typed.is_empty() => return Ok(()),
                command if let Some(instant) = command.strip_prefix(r"\at") => {
                    let instant = instant.trim().trim_matches('\'');
                    self.flags.as_of = (!instant.is_empty()).then(|| instant.to_owned());
                }
                command if typed.is_empty() && (command.starts_with('\\') || command == "help") => eprintln!("{HELP}"),
                _ => typed += &(line + "\n"),
            }
            typed = self.execute_finished(&typed).await;
        }
    }

    /// Runs the statements that have their semicolon, and gives the text after them.
    async fn execute_finished(&mut self, typed: &str) -> String {
        let (statements, rest) = snapflight_sql::split_statements(typed);
        for sql in statements {
            tokio::select! {
                outcome = self.execute(sql) => outcome.unwrap_or_else(|error| print_error(&error)),
                _ = tokio::signal::ctrl_c() => break,
            }
        }
        rest.unwrap_or_default().to_owned()
    }
}
