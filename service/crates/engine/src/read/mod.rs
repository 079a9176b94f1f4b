//! Reads: snapshots, lookups, changes, history and verification, each under a [`Session`].
//!
//! A read resolves its instants to schema epochs, which fixes its columns and its receipt, and only then loads rows.

mod access_policy;
mod answer;
mod batches;
mod bound_filter;
mod changes;
mod column_details;
mod comparisons;
mod coverage;
mod definition_history;
mod epoch;
mod erased;
mod filter;
mod history;
mod late_commit;
mod lineage;
mod lookup;
mod opener;
mod output_schema;
mod plan;
mod projection;
mod receipt;
mod replica;
mod requests;
mod resolve;
mod rows;
mod scan;
mod scope;
mod session;
mod spellings;
pub mod system_tables;
mod transaction;
mod transaction_bounds;
mod value_set;
mod verify;
mod when;

pub use answer::Answer;
pub use batches::{Batches, flags, listing, numbers, texts, timestamps};
pub use changes::{ACTION, ChangeFilters, ChangesQuery, Delta, IS_UPDATE, Offset, ROW_ID, changes, delta};
pub use column_details::{ColumnDetails, TableDetails, unique_keys};
pub use coverage::{Checked, CoverageRange, Description, TableSummary, check, coverage};
pub use definition_history::ColumnCollation;
pub(crate) use erased::{ErasedKeys, Erasure, Erasures};
pub use filter::{Condition, Filter, RowTest, Test};
pub use history::{HistoryQuery, history};
pub use lineage::{ColumnLineage, ColumnOrigin, Origins};
pub use lookup::{Lookup, LookupRows};
pub(crate) use opener::SessionOpener;
pub use plan::Plan;
pub use projection::{SNAPSHOT_TIMESTAMP, Selection, is_added, snapshot_timestamp_field};
pub use receipt::Receipt;
pub use requests::split;
pub(crate) use requests::{answer_changes, answer_history, answer_snapshots};
pub(crate) use resolve::{completeness_at, output_schema_between};
pub use scan::{COPIES, EqualRows, Scan, VISIBLE};
pub use scope::Scope;
pub use session::Session;
pub use spellings::twin_in_default_schema;
pub use transaction::find_transaction;
pub use transaction_bounds::TransactionBounds;
pub(crate) use verify::verify_base;
pub use when::When;

pub use crate::catalog::Table;
