//! The flags of a command that works at one point of the past.

use anyhow::Result;
use snapflight_engine::request::{InstantFields, Instants, OneOrMany};

use super::errors::bad_request;

#[derive(clap::Args, Clone)]
pub struct InstantFlags {
    /// The state at an instant
    #[arg(long, value_name = "INSTANT")]
    at: Option<String>,
    /// Just before an instant
    #[arg(long, value_name = "INSTANT")]
    before: Option<String>,
    /// Just before a transaction, as `changes` and `history` name it
    #[arg(long, value_name = "ID")]
    before_transaction: Option<String>,
}

impl InstantFlags {
    /// With none of the flags, it is the latest state.
    pub fn instants(&self) -> Result<Instants> {
        let Self { at, before, before_transaction } = self.clone();
        let fields =
            InstantFields { at: at.map(OneOrMany::One), before, before_transaction, ..InstantFields::default() };
        Instants::try_from(fields).map_err(bad_request)
    }
}
