//! Managed tables: their definitions, and the statements that change their rows.

mod alteration;
mod column_edits;
mod column_types;
mod columns;
mod definition;
mod insert;
mod matching;
mod merge;
mod merge_clause;
mod renaming;
mod storage;
mod table_options;
mod target;
mod temporary;

pub use self::alteration::AlterTable;
pub use self::column_types::{column_type_of, parse_column_type};
pub use self::definition::{CreateTable, DropTable, Lifetime};
pub use self::insert::{Insert, Truncate};
pub use self::merge::Merge;
pub use self::target::{TargetTable, find_managed_table};
pub use self::temporary::{DiscardTemporary, claim_temporary_space, release_temporary_space};
