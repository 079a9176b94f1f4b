//! `verify`: whether each export, with the changes after it, equals the next.

use anyhow::{Result, bail};
use arrow::array::AsArray;
use snapflight_engine::request::{Operation, VerifyRequest};

use crate::cli::route::Route;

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
        let table = self.table.unwrap_or_else(|| "*".into());
        let request = VerifyRequest { table, from: self.from, to: self.to };
        let rows = self.route.get_all(Operation::Verify(request)).await?;
        self.route.output.write(&rows)?;
        let outcomes: Vec<&str> = rows["outcome"].as_string::<i32>().iter().flatten().collect();
        if outcomes.iter().any(|outcome| outcome.starts_with("missing")) {
            bail!("the changes do not lead from one export to the next");
        }
        if !outcomes.contains(&"equal") {
            bail!("nothing could be compared; that takes two exports of a table, and the changes between them");
        }
        Ok(())
    }
}
