//! Writes the demo's files, serves them, and says what to try.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::shop;
use crate::config::{Config, DEFAULT_ADDRESS, ServeFlags};
use crate::server::Server;

#[derive(clap::Args)]
pub struct Flags {
    /// Port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
    /// Listen beyond loopback
    #[arg(long)]
    allow_unauthenticated: bool,
    /// Where to serve probes, metrics and the status page
    #[arg(long, value_name = "ADDR")]
    status_listen: Option<String>,
    /// A new or empty folder in which to keep the files [default: a temporary one]
    #[arg(long, value_name = "FOLDER")]
    folder: Option<PathBuf>,
}

/// The commands that a new user is shown.
const REQUESTS: [&str; 5] = [
    "tables",
    "get shop.invoices --at '2025-10-21 09:00 +0900' --where status=submitted",
    "get shop.customers --where id=7 --from 2025-08-01 --to 2025-11-01 --interval 'end of month'",
    "history shop.invoices 1500",
    "sql --as-of 2025-09-15 'select status, count(*), sum(amount) from shop.invoices group by 1'",
];

fn welcome(address: &str) -> String {
    let program = std::env::args_os().next().unwrap_or_default();
    let server = if address == DEFAULT_ADDRESS { String::new() } else { format!(" --server grpc://{address}") };
    let commands = REQUESTS.map(|request| format!("  {} {request}{server}", program.display())).join("\n");
    format!(
        r#"snapflight is ready at grpc://{address}, with a shop's tables from August to October 2025.

Paste these into another terminal:

{commands}

Or from Python, with pyarrow:

  from pyarrow import flight
  ticket = flight.Ticket('{{"table": "shop.invoices", "at": "2025-10-21 09:00 +0900"}}')
  print(flight.connect("grpc://{address}").do_get(ticket).read_all())

Ctrl-C stops the demo."#
    )
}

pub async fn serve(flags: Flags) -> Result<()> {
    let temporary = tempfile::Builder::new().prefix("snapflight-demo-").tempdir()?;
    let folder = flags.folder.unwrap_or_else(|| temporary.path().to_owned());
    if folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        bail!("{} is not empty; give --folder a new one", folder.display());
    }
    shop::write(&folder).with_context(|| format!("cannot write the demo under {}", folder.display()))?;
    let flags = ServeFlags {
        exports: Some(folder.join("exports").display().to_string()),
        changes: Some(folder.join("changes").display().to_string()),
        state: Some(folder.join("state").display().to_string()),
        listen: Some(flags.listen),
        allow_unauthenticated: Some(flags.allow_unauthenticated),
        status_listen: flags.status_listen,
        ..ServeFlags::default()
    };
    let server = Server::start(Config::load(&flags)?).await?;
    let welcome = welcome(&server.address().to_string());
    server.run(&welcome).await
}
