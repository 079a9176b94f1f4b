//! `sql`: one query, a script on stdin, or a shell.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use arrow::array::RecordBatch;
use rustyline::error::ReadlineError;
use snapflight_core::render::Renderer;
use snapflight_engine::request::{Operation, Request, SessionOptions, SqlRequest, TransactionUse, to_json};
use snapflight_sql::{SessionChange, SessionSettings};

use crate::cli::output::terminal::{print_error, print_line};
use crate::cli::route::Route;
use crate::client::Client;

const BYTE_ORDER_MARK: char = '\u{feff}';
const HELP: &str = r"End a query with a semicolon. SHOW TABLES and DESCRIBE db.table list what there is.
\at INSTANT  read every table at that instant, and with no instant, the latest state
\q           leave";

#[derive(clap::Args)]
pub struct Sql {
    /// With none, queries are read from the terminal or stdin
    query: Option<String>,
    /// Run nothing, and list the statements of this script that would fail
    #[arg(long, value_name = "FILE", conflicts_with = "query")]
    check: Option<PathBuf>,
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
        if let Some(file) = &self.check {
            return check(&client, file).await;
        }
        let settings = SessionSettings { database: self.route.connection.database.clone(), time_zone: None };
        let mut shell = Shell { flags: self, client, settings, session: None, open_transaction: None };
        let outcome = match shell.flags.query.clone() {
            Some(sql) => shell.execute(&sql).await,
            None if std::io::stdin().is_terminal() => shell.interact().await,
            None => shell.run_script().await,
        };
        if shell.session.is_some() {
            // If this fails, the tables expire.
            shell
                .client
                .query(SqlRequest { session: shell.session, ..SqlRequest::new("discard temporary") })
                .await
                .ok();
        }
        let Some(transaction) = shell.open_transaction else { return outcome };
        let rollback = SqlRequest { transaction: TransactionUse::Within(transaction), ..SqlRequest::new("rollback") };
        shell.client.query(rollback).await.ok();
        outcome?;
        bail!("BEGIN has no COMMIT, so the transaction was rolled back")
    }
}

/// Prints `file:line: message` for each statement that would fail, and fails if there is any.
async fn check(client: &Client, file: &Path) -> Result<()> {
    let script = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let request = SqlRequest { check: true, ..SqlRequest::new(script.trim_start_matches(BYTE_ORDER_MARK)) };
    let findings: RecordBatch = client.query(request).await?;
    let [lines, _kinds, messages] = &Renderer::all(findings.columns())?[..] else {
        bail!("the server's answer is not that of a check");
    };
    for row in 0..findings.num_rows() {
        let line = lines.text(row).unwrap_or_default();
        print_line(&format!("{}:{line}: {}", file.display(), messages.text(row).unwrap_or_default()))?;
    }
    match findings.num_rows() {
        0 => print_line(&format!("{}: nothing was found that would fail", file.display())),
        1 => bail!("1 statement would fail"),
        count => bail!("{count} statements would fail"),
    }
}

/// What carries over from one statement to the next, as the server keeps nothing for a connection.
struct Shell {
    flags: Sql,
    client: Client,
    settings: SessionSettings,
    /// The id that the temporary tables belong to, from the first statement on that may have made one.
    session: Option<String>,
    open_transaction: Option<String>,
}

impl Shell {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        if let Some(change) = snapflight_sql::session_change(sql) {
            if matches!(change, SessionChange::TimeZone(_)) && self.open_transaction.is_some() {
                bail!("a transaction has one time zone; set it before BEGIN");
            }
            change.apply_to(&mut self.settings);
            return Ok(());
        }
        if self.session.is_none() {
            self.session = snapflight_sql::session_for(sql);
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
            session: self.session.clone(),
            ..SqlRequest::new(sql)
        });
        let options = SessionOptions {
            database: self.settings.database.clone(),
            time_zone: self.settings.time_zone.clone(),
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
        let statements = snapflight_sql::numbered_statements(script.trim_start_matches(BYTE_ORDER_MARK));
        if statements.len() > 1 && self.flags.route.output.is_file() {
            bail!("--output takes the answer of one query, and there are {}", statements.len());
        }
        for statement in &statements {
            let outcome = self.execute(statement.text).await;
            if statements.len() == 1 {
                return outcome;
            }
            outcome.with_context(|| format!("the statement on line {}", statement.line))?;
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
