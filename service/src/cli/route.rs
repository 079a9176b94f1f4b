//! The flags that most commands share: where a request goes, and where its answer does.

use anyhow::Result;
use arrow::array::RecordBatch;
use snapflight_engine::request::{Operation, Request};

use super::output::Output;
use crate::client::{Client, Connection, Rows};
use crate::support::progress;

#[derive(clap::Args)]
pub struct Route {
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub connection: Connection,
}

impl Route {
    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(&self.connection).await?.showing_local_times())
    }

    /// Sends a request, and writes its answer.
    pub async fn show(&self, operation: Operation) -> Result<()> {
        self.output.show(&self.connect().await?, operation.into()).await?;
        Ok(())
    }

    /// Sends a request, and leaves its answer to the command.
    pub async fn get(&self, operation: Operation) -> Result<Rows> {
        progress::while_waiting(self.connect().await?.get(&Request::from(operation))).await
    }

    /// The whole answer to a request, as one batch and without its receipt.
    pub async fn get_all(&self, operation: Operation) -> Result<RecordBatch> {
        self.get(operation).await?.rest().await
    }
}
