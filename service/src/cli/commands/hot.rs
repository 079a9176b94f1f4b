//! `hot`: what is kept decoded in memory.

use anyhow::Result;
use indicatif::HumanBytes;
use snapflight_proto::v1::update_hot_tier_request::Change;
use snapflight_proto::v1::{GetHotTierRequest, HotTier, UpdateHotTierRequest};

use crate::cli::output::terminal::print_line;
use crate::client::{Client, Connection, refusal};
use crate::support::progress;

#[derive(clap::Args)]
pub struct Hot {
    #[command(subcommand)]
    action: Option<HotAction>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum HotAction {
    /// Keep a table's newest exports. Zero days lifts the rule
    Keep { table: String, days: u32 },
    /// Keep the exports that serve a date
    Pin { table: String, date: String },
    /// Stop keeping a date
    Unpin { table: String, date: String },
    /// Load a date's exports, or the newest, with no promise to keep them
    Load { table: String, date: Option<String> },
}

impl HotAction {
    fn into_request(self) -> UpdateHotTierRequest {
        let (table, change) = match self {
            Self::Keep { table, days } => (table, Change::KeepNewestDays(days)),
            Self::Pin { table, date } => (table, Change::PinDate(date)),
            Self::Unpin { table, date } => (table, Change::UnpinDate(date)),
            Self::Load { table, date } => (table, Change::LoadDate(date.unwrap_or_default())),
        };
        UpdateHotTierRequest { table, change: Some(change) }
    }
}

impl Hot {
    pub async fn run(self) -> Result<()> {
        let client = Client::connect(&self.connection).await?;
        let tier = match self.action {
            Some(action) => {
                let call = client.call(action.into_request())?;
                let updated = progress::while_waiting(client.typed().update_hot_tier(call)).await;
                updated.map_err(refusal)?.into_inner().hot_tier
            }
            None => {
                let call = client.call(GetHotTierRequest {})?;
                client.typed().get_hot_tier(call).await.map_err(refusal)?.into_inner().hot_tier
            }
        };
        print_tier(&tier.unwrap_or_default())
    }
}

fn print_tier(tier: &HotTier) -> Result<()> {
    print_line(&format!(
        "cache    {} of {}, of which {} is hot",
        HumanBytes(tier.cached_bytes),
        HumanBytes(tier.capacity_bytes),
        HumanBytes(tier.hot_bytes)
    ))?;
    for rule in &tier.rules {
        if rule.newest_days > 0 {
            print_line(&format!("rule     {}: the newest {} days", rule.table, rule.newest_days))?;
        }
        for date in &rule.dates {
            print_line(&format!("rule     {}: {date}", rule.table))?;
        }
    }
    for held in &tier.held {
        print_line(&format!("held     {}: {}, {}", held.table, held.export, HumanBytes(held.bytes)))?;
    }
    for problem in &tier.problems {
        print_line(&format!("problem  {problem}"))?;
    }
    Ok(())
}
