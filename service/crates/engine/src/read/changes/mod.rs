//! The changes of a table between two instants, or between two offsets of a stream.
//!
//! Every kind of read here yields pairs of before and after images. They are then filtered, and written as Snowflake
//! writes them: an update is a DELETE and an INSERT, both flagged as an update.

mod between;
mod delta;
mod events;
mod offset;
mod pairs;
mod query;
mod reader;
mod renames;
mod writer;

pub use between::changes;
pub use delta::{Delta, delta};
pub use offset::Offset;
pub(super) use pairs::{Pairs, derived_field};
pub use query::{ChangeFilters, ChangesQuery};
pub use writer::{ACTION, IS_UPDATE, ROW_ID};
