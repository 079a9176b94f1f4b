//! `sandbox`: keeps a MySQL at an instant of the past, and moves it as stdin says.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use snapflight_engine::request::Instants;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::cli::output::diff::write_diff;
use crate::cli::output::terminal::{print_error, print_line};
use crate::client::{Client, Connection, InstantFlags};
use crate::config::mysql_address;
use crate::sandbox::{Host, MysqldFlags, Sandbox, Writes};
use crate::server::stop_signal;

const HELP: &str = "write at INSTANT, before INSTANT, before transaction ID or writes";

#[derive(clap::Args)]
pub struct Flags {
    /// The database
    name: String,
    /// [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    tables: Vec<String>,
    #[command(flatten)]
    first: InstantFlags,
    /// A MySQL to make the database in, in place of a private one: mysql://USER@HOST:PORT
    #[arg(long, env = "SNAPFLIGHT_SCRATCH", hide_env_values = true, value_name = "URL")]
    scratch: Option<String>,
    /// A file that holds the password for --scratch [default: MYSQL_PWD]
    #[arg(long, value_name = "FILE", requires = "scratch")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    mysqld: MysqldFlags,
    /// Answer each line of stdin with one line of JSON
    #[arg(long, conflicts_with = "command")]
    json: bool,
    /// Run this with DATABASE_URL set, show what it wrote, and end
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

impl Flags {
    pub async fn run(self) -> Result<()> {
        let first = Some(self.first.instants()?).filter(|first| *first != Instants::Now);
        ensure!(first.is_some() || self.command.is_empty(), "give --at, --before or --before-transaction");
        let mut stopped = stop_signal()?;
        let source = Client::connect(&self.connection).await?;
        let host = tokio::select! {
            host = self.open_host() => host?,
            () = &mut stopped => return Ok(()),
        };
        let mut sandbox = Sandbox::new(source, self.name.clone(), self.tables.clone(), host);
        let outcome = tokio::select! {
            biased;
            outcome = self.drive(&mut sandbox, first) => outcome,
            () = stopped => Ok(()),
        };
        let closed = sandbox.close().await;
        outcome.and(closed)
    }

    async fn open_host(&self) -> Result<Host> {
        let database = self.name.rsplit('.').next().unwrap_or_default();
        match &self.scratch {
            Some(url) => Host::scratch(mysql_address(url, self.password_file.clone())?, database).await,
            None => Host::private(&self.mysqld, database).await,
        }
    }

    async fn drive(&self, sandbox: &mut Sandbox, first: Option<Instants>) -> Result<()> {
        if let Some(first) = first {
            sandbox.move_to(first).await?;
        }
        if let [program, arguments @ ..] = &self.command[..] {
            let mut command = tokio::process::Command::new(program);
            let status = command.args(arguments).env("DATABASE_URL", sandbox.url()).kill_on_drop(true).status().await?;
            show_writes(&sandbox.writes().await?).await?;
            ensure!(status.success(), "{} failed ({status})", program.display());
            return Ok(());
        }
        if self.json {
            print_json(&json!({"url": sandbox.url()}))?;
        } else {
            print_line(&sandbox.url())?;
            eprintln!("To go on, {HELP}. Ctrl-D removes the sandbox.");
        }
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Some(line) = lines.next_line().await? {
            match self.obey(sandbox, line.trim()).await {
                Ok(answer) if self.json => print_json(&answer)?,
                Err(error) if self.json => print_json(&json!({"error": format!("{error:#}")}))?,
                Ok(_) => {}
                Err(error) => print_error(&error),
            }
        }
        Ok(())
    }

    async fn obey(&self, sandbox: &mut Sandbox, line: &str) -> Result<Value> {
        if line == "writes" {
            let writes = sandbox.writes().await?;
            if !self.json {
                show_writes(&writes).await?;
            }
            return Ok(serde_json::to_value(writes)?);
        }
        let instants = match (line.strip_prefix("before transaction "), line.split_once(' ')) {
            (Some(id), _) => Instants::BeforeTransaction(id.to_owned()),
            (None, Some(("before", instant))) => Instants::Before(instant.to_owned()),
            (None, Some(("at", instant))) => Instants::At(instant.to_owned()),
            _ => bail!("{HELP}"),
        };
        let now = sandbox.move_to(instants).await?;
        if !self.json {
            print_line(&format!("NOW() is {now}."))?;
        }
        Ok(json!({"now": now.to_string()}))
    }
}

fn print_json(answer: &Value) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{answer}")?)
}

async fn show_writes(writes: &Writes) -> Result<()> {
    let mut count = 0;
    for (table, written) in writes.past.tables.iter().zip(&writes.tables) {
        let changes = writes.past.changes(table, &writes.from, Some(&writes.to)).await?;
        count += write_diff(&written.name_in_source, changes, &mut std::io::stdout()).await?;
    }
    if count == 0 {
        eprintln!("Nothing was written.");
    }
    Ok(())
}
