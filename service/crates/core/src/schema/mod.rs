//! Works out a table's columns over one file slice, from its schema changes, its export and its events.
//!
//! A [`SchemaField`] is one column's storage for the whole file slice: it keeps its values through renames, and has
//! the widest type that the column takes. A [`SchemaVersion`] maps the column names of one range of the log to fields.

mod evidence;
mod export;
mod slice;
mod version;

pub use evidence::{Evidence, Observed};
pub use slice::{SchemaField, SliceSchema};
pub use version::{SchemaVersion, VersionColumn};
