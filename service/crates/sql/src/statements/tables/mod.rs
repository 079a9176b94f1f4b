//! Managed tables: their definitions, and the statements that change their rows.

mod column_types;
mod columns;
mod definition;
mod insert;
mod matching;
mod merge;
mod merge_clause;
mod target;

pub use self::definition::{AlterTable, CreateTable, DropTable};
pub use self::insert::{Insert, Truncate};
pub use self::merge::Merge;
pub use self::target::{TargetTable, find_managed_table};
