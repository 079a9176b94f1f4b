//! A `mysqld` in a temporary folder, on loopback. Both go when it is dropped.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use snapflight_engine::connect_to_mysql;
use snapflight_engine::settings::MysqlAddress;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// The data is thrown away, so nothing waits for the disk.
const NO_DURABILITY: [&str; 4] = [
    "--sync-binlog=0",
    "--innodb-flush-log-at-trx-commit=0",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=off",
];
const SETTINGS: [&str; 7] = [
    "--bind-address=127.0.0.1",
    "--mysqlx=off",
    "--sysdate-is-now",
    "--default-time-zone=+00:00",
    "--binlog-row-metadata=full",
    "--innodb-buffer-pool-size=1G",
    "--secure-file-priv=NULL",
];
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct MysqldFlags {
    /// The program to start
    #[arg(long, value_name = "FILE", default_value = "mysqld")]
    mysqld: PathBuf,
    /// A flag for it, such as --sql-mode=. Repeat it for more
    #[arg(long = "mysqld-flag", value_name = "FLAG", allow_hyphen_values = true)]
    mysqld_flags: Vec<String>,
}

pub struct Mysqld {
    process: Child,
    /// It names the account `root`.
    pub address: MysqlAddress,
    folder: TempDir,
}

pub fn new_password() -> String {
    format!("{:032x}-Aa1", rand::random::<u128>())
}

impl Mysqld {
    pub async fn start(flags: &MysqldFlags) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("snapflight-mysqld-").tempdir()?;
        let file = |flag: &str, name: &str| format!("--{flag}={}", folder.path().join(name).display());
        let command = |own_flags: &[String]| {
            let mut command = Command::new(&flags.mysqld);
            // mysqld passes over `--user` unless root starts it, and does not run for root without it.
            command.args(["--no-defaults", "--user=root", &file("datadir", "data"), &file("log-error", "log")]);
            command.args(NO_DURABILITY).args(own_flags).args(&flags.mysqld_flags);
            command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).spawn()
        };
        let cannot_run = || format!("cannot run {}; install MySQL, or name a scratch server", flags.mysqld.display());
        if !command(&["--initialize-insecure".to_owned()]).with_context(cannot_run)?.wait().await?.success() {
            bail!("mysqld could not make its files: {}", last_error(&folder));
        }

        let password = new_password();
        let start_up =
            format!("ALTER USER root@localhost IDENTIFIED BY '{password}';\nALTER INSTANCE DISABLE INNODB REDO_LOG;\n");
        std::fs::write(folder.path().join("data/start.sql"), start_up)?;
        let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut own_flags =
            vec![format!("--port={port}"), file("socket", "socket"), file("init-file", "data/start.sql")];
        own_flags.extend(SETTINGS.map(str::to_owned));
        let process = command(&own_flags).with_context(cannot_run)?;
        let address = MysqlAddress::parse(&format!("mysql://root:{password}@127.0.0.1:{port}"))?;
        let mut mysqld = Self { process, address, folder };
        while connect_to_mysql(&mysqld.address).await.is_err() {
            if mysqld.process.try_wait()?.is_some() {
                bail!("mysqld did not start: {}", last_error(&mysqld.folder));
            }
            tokio::time::sleep(PAUSE_BETWEEN_TRIES).await;
        }
        Ok(mysqld)
    }

    /// Waits for the process to end, so that it writes nothing more into its folder.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }
}

fn last_error(folder: &TempDir) -> String {
    let log = std::fs::read_to_string(folder.path().join("log")).unwrap_or_default();
    log.lines().find(|line| line.contains("[ERROR]")).unwrap_or("it gave no reason").to_owned()
}
