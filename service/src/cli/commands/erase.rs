//! `erase`: removes a key for good, or lists those that were removed.

use anyhow::Result;
use snapflight_engine::request::{ErasuresRequest, Operation};

use crate::cli::output::terminal::print_line;
use crate::cli::route::Route;
use crate::protocol::actions::ActionName;

#[derive(clap::Args)]
pub struct Erase {
    /// With no table, the erased keys are listed
    #[arg(requires = "key")]
    table: Option<String>,
    /// One value for each column of the key, in its order
    #[arg(allow_negative_numbers = true)]
    key: Vec<String>,
    #[command(flatten)]
    route: Route,
}

impl Erase {
    pub async fn run(self) -> Result<()> {
        let Some(table) = self.table else {
            return self.route.show(Operation::Erasures(ErasuresRequest::default())).await;
        };
        let body = serde_json::json!({"table": table, "key": self.key, "database": self.route.connection.database});
        self.route.connect().await?.act(ActionName::Erase, body).await?;
        print_line("No answer has the key any more. `snapflight erase` shows when it is purged from the log.")
    }
}
