//! `ingest`: what became of each change file, and the events that were rejected.

use anyhow::{Result, bail};
use snapflight_engine::request::{IngestedRequest, Operation, RejectsRequest};

use crate::cli::route::Route;
use crate::protocol::actions::ActionName;
use crate::support::progress;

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
        match self.action {
            Action::History | Action::Rejects if self.file.is_some() => bail!("only retry and dismiss take a file"),
            Action::History => self.route.show(Operation::Ingested(IngestedRequest::default())).await,
            Action::Rejects => self.show_rejects().await,
            Action::Retry => self.settle_rejects(ActionName::RetryRejects).await,
            Action::Dismiss => self.settle_rejects(ActionName::DismissRejects).await,
        }
    }

    async fn show_rejects(&self) -> Result<()> {
        self.route.show(Operation::Rejects(RejectsRequest::default())).await
    }

    /// Performs the action, and shows the rejects that are left.
    async fn settle_rejects(&self, action: ActionName) -> Result<()> {
        let client = self.route.connect().await?;
        progress::while_waiting(client.act(action, serde_json::json!({"file": self.file}))).await?;
        self.show_rejects().await
    }
}
