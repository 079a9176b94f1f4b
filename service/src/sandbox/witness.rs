//! A snapflight that follows a sandbox's database, and so can tell what was written there, cascades included.

use std::process::Stdio;

use anyhow::{Context, Result};
use snapflight_engine::settings::MysqlAddress;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::client::{Client, Connection};

const MEMORY: &str = "1GiB";

/// Its process and its state go when it is dropped.
pub struct Witness {
    process: Child,
    pub server: String,
    pub client: Client,
    _state: TempDir,
}

impl Witness {
    /// Returns once the database has been read.
    pub async fn start(followed: &MysqlAddress) -> Result<Self> {
        let state = tempfile::Builder::new().prefix("snapflight-witness-").tempdir()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--listen", "127.0.0.1:0", "--memory", MEMORY, "--state"]).arg(state.path());
        // The caller's variables are meant for the source's server.
        command.env_clear().env("SNAPFLIGHT_MYSQL", followed.url_with_password()).env("SNAPFLIGHT_LOG", "warn");
        let mut process = command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let stdout = process.stdout.take().context("the server has no stdout")?;
        let ready_line = BufReader::new(stdout).lines().next_line().await?.unwrap_or_default();
        let server = ready_line.split_whitespace().find(|word| word.starts_with("grpc://"));
        let server = server.context("the sandbox's MySQL cannot be followed")?.to_owned();
        let client = Client::connect(&Connection { server: server.clone(), ..Connection::default() }).await?;
        Ok(Self { process, server, client, _state: state })
    }

    pub async fn stop(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }
}
