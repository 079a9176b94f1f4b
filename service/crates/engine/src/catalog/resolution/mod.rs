//! Settles the schema changes that have a meaning only together with others, which may have arrived in any order.
//!
//! The result is a view of the log for reading tables. It is never stored.

mod creations;
mod databases;
mod dump;
mod keys;
mod letter_case;
mod renames;
mod resolve;
mod reuse;
mod view;

pub(super) use letter_case::folded_names;
pub(super) use reuse::Resolution;
