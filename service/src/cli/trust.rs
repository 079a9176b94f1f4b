//! `verify` and `ingest`: whether the inputs add up, and what became of each.

use anyhow::{Result, bail};
use arrow::array::AsArray;
use snapflight_engine::request::Request;

use super::progress;
use super::reads::Route;

#[derive(clap::Args)]
pub struct Verify {
    /// [default: all]
    table: Option<String>,
    /// Check every export from this instant on [default: only the newest]
    #[arg(long, value_name = "INSTANT")]
    from: Option<String>,
    #[arg(long, value_name = "INSTANT")]
    to: Option<String>,
    #[command(flatten)]
    route: Route,
}

impl Verify {
    pub async fn run(self) -> Result<()> {
        let verify = Some(self.table.unwrap_or_else(|| "*".into()));
        let request = Request { verify, from: self.from, to: self.to, ..Request::default() };
        let rows = progress::while_waiting(self.route.connect().await?.get(&request)).await?.rest().await?;
        self.route.output.write(&rows)?;
        let outcomes = || rows["outcome"].as_string::<i32>().iter().flatten();
        if outcomes().any(|outcome| outcome.starts_with("missing")) {
            bail!("the changes do not lead from one export to the next");
        }
        if !outcomes().any(|outcome| outcome == "equal") {
            bail!("nothing could be compared; that takes two exports of a table, and the changes between them");
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Ingest {
    #[arg(value_enum, default_value = "history")]
    action: Action,
    /// For retry and dismiss: one input, as `rejects` names it [default: all]
    file: Option<String>,
    #[command(flatten)]
    route: Route,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// List each change file, and what became of it
    History,
    /// List the events that were set aside
    Rejects,
    /// Read the inputs that have rejects again
    Retry,
    /// Accept the loss of rejected events, so that answers are no longer flagged
    Dismiss,
}

impl Ingest {
    pub async fn run(self) -> Result<()> {
        let action = match self.action {
            Action::History | Action::Rejects if self.file.is_some() => bail!("only retry and dismiss take a file"),
            Action::History => return self.route.show(Request { ingested: Some(true), ..Request::default() }).await,
            Action::Rejects => None,
            Action::Retry => Some("retry_rejects"),
            Action::Dismiss => Some("dismiss_rejects"),
        };
        if let Some(action) = action {
            progress::while_waiting(self.route.connect().await?.act(action, serde_json::json!({"file": self.file})))
                .await?;
        }
        self.route.show(Request { rejects: Some(true), ..Request::default() }).await
    }
}
