//! The rules of snapflight, with no I/O, runtime or clock: how instants and intervals are read, how change events are
//! ordered, how MySQL values become Arrow values, and which rows an instant holds.

pub mod access;
pub mod cell;
pub mod column_index;
pub mod column_type;
pub mod conversion;
pub mod ddl;
pub mod declaration;
pub mod error;
pub mod generation;
pub mod instant;
pub mod interval;
pub mod json;
pub mod key;
pub mod key_index;
pub mod literal;
pub mod name;
pub mod order;
pub mod position;
pub mod render;
pub mod schedule;
pub mod schema;
pub mod size;
pub mod spelling;
pub mod sql_text;
pub mod timeline;
pub mod version_map;
pub mod visibility;
pub mod wire;

pub use error::{Error, ErrorKind, Result};
pub use instant::Instant;
pub use name::TableName;
