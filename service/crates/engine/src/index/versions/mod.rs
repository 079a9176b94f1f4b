//! The version store: each version of a row once, typed and sorted, as Parquet in the state folder.
//!
//! A *run* is consecutive file slices whose bases are verified to follow from one another. Its first base and the
//! changes of them all are written out sorted by key, and again for each column that filters name. A read of a few rows
//! then takes a few small row groups, whichever day it asks for.
//!
//! The store is derived. A run records a fingerprint of each file slice that it was made from, and serves only a file
//! slice that has the same one. Late events, pins and settings therefore need no care of their own: a read that finds
//! no match, or a file that is missing or damaged, takes its own file slice and gets the same rows.

mod build;
mod demand;
mod description;
mod layout;
mod reads;
mod run;
mod search;
mod sort_values;
mod sorted;
mod sorter;
mod store;
mod validity;
mod versions_of_slice;
mod writer;

pub use build::{ErasedRows, RunInputs, write_by_column, write_by_key};
pub use description::{Fingerprint, RunDescription};
pub use layout::Layout;
pub use reads::{SliceVersions, WantedValues};
pub use run::Run;
pub use search::StoredChanges;
pub use store::{TableVersions, VersionStore};
pub use versions_of_slice::has_only_row_changes;
