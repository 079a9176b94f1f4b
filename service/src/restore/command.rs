//! The flags of `restore`, and the order of its work.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::dump::Dump;
use super::load::load;
use super::past::Past;
use super::server::TargetServer;
use super::target::Target;
use super::tenant::Tenant;
use crate::client::{Client, Connection, InstantFlags};
use crate::config::mysql_address;
use crate::support::progress;

#[derive(clap::Args)]
pub struct Flags {
    /// Whole databases, or single tables. With no instant, they are restored in their latest state
    #[arg(required = true, value_name = "DB[.TABLE]")]
    names: Vec<String>,
    #[command(flatten)]
    when: InstantFlags,
    /// The MySQL to create the tables in: mysql://USER@HOST:PORT. The password is taken from MYSQL_PWD
    #[arg(long, value_name = "URL", required_unless_present = "dump", conflicts_with = "dump")]
    into: Option<String>,
    /// A file that holds the password for --into
    #[arg(long, value_name = "FILE", requires = "into")]
    password_file: Option<PathBuf>,
    /// Write a file of SQL for the mysql client instead, or - for stdout
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Keep to these rows, to all that refer to them by foreign keys, and to what those refer to
    #[arg(long, value_name = "DB.TABLE.COLUMN=VALUE")]
    tenant: Option<Tenant>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(flags: Flags) -> Result<()> {
    let Flags { names, when, into, password_file, dump, tenant, connection } = flags;
    let address = into.map(|url| mysql_address(&url, password_file)).transpose()?;
    let client = Client::connect(&connection).await?;
    let past = progress::while_waiting(Past::open(client, &names, when.instants()?)).await?;
    for table in past.tables.iter().filter(|table| !table.is_from_ddl) {
        tracing::warn!(
            "the log has no DDL for {}, so it gets its columns and keys, and no default or other index",
            table.label
        );
    }
    let tenant_rows = match tenant {
        Some(tenant) => Some(progress::while_waiting(tenant.collect(&past)).await?),
        None => None,
    };
    let mut target: Box<dyn Target> = match (address, dump) {
        (Some(address), _) => Box::new(TargetServer::connect(address, &past.tables).await?),
        (None, path) => Box::new(Dump::create(path.context("give --into or --dump")?)?),
    };
    let rows = load(&past, tenant_rows.as_ref(), &mut *target).await?;
    eprintln!("Restored {} tables with {rows} rows.", past.tables.len());
    Ok(())
}
