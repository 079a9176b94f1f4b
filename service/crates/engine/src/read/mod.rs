//! Reads: snapshots, lookups, changes and history, all under a [`Session`].

mod answer;
mod audit;
mod changes;
mod coverage;
mod events;
mod facts;
mod filter;
mod history;
mod lookup;
mod plan;
mod policy;
mod projection;
mod receipt;
mod scan;
mod session;
mod split;
mod stream;
mod transaction;
mod verify;

pub use answer::{Answer, Batches};
pub use audit::{AuditRecord, TableRead};
pub use changes::{ACTION, ChangesQuery, IS_UPDATE, ROW_ID};
pub use coverage::{Checked, CoverageRange, Description, TableSummary};
pub use facts::{flags, numbers, table as listing, texts};
pub use filter::{Condition, Filter, RowTest, Test};
pub use history::GivenKey;
pub use lookup::Lookup;
pub use plan::{Plan, When};
pub use projection::{SNAPSHOT_TIMESTAMP, Selection, is_added, stamp_field, timestamps};
pub use receipt::Receipt;
pub use scan::{COPIES, Scan, VISIBLE};
pub use session::{Scope, Session};
pub use stream::{Delta, Offset};

pub use crate::table::Table;
