//! What Debezium was told, and what that means for the events that it writes.
//!
//! Only the meaning of the settings is kept. Passwords, salts and all other values go no further than the parser.

mod concerns;
mod description;
mod patterns;
mod properties;
mod transforms;

pub use concerns::{Concern, Severity};
pub use description::{Alteration, ColumnAlteration, Connector};
