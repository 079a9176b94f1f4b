//! The objects that are neither tables, streams, stages nor tasks, and the clauses that all kinds of object share.

pub mod account_objects;
mod clauses;
pub mod databases;
pub mod inventory;
pub mod procedures;

pub use self::clauses::{CreateClause, DropObject, ExistingName, Stored, TABLE_KIND, check_no_other_kind_has_name};
