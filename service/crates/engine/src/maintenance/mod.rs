//! Work that changes no table's rows: compaction, cleanup, pins, the hot tier, erasure and verification.

mod binlog_bases;
mod erasure;
mod hot_tier;
mod log_maintenance;
mod outages;
mod pins;
mod purge;
mod verification;
mod written_bases;

pub use erasure::erase;
pub(crate) use erasure::list_erasures;
pub use hot_tier::{Held, HotChange, HotStatus, HotTier};
pub(crate) use log_maintenance::maintain_logs;
pub(crate) use outages::date_outages;
pub use pins::PinRegistry;
pub(crate) use purge::Purger;
pub(crate) use verification::Verifier;
