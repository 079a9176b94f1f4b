//! Works out a table's columns over one file slice, from its schema changes, its export and its events.
//!
//! A [`SchemaField`] is one column's storage for the whole file slice: it keeps its values through renames, and has
//! the widest type that the column takes. A change that rewrites the values starts a new field, which is derived from
//! the old one where the change is computed. A [`SchemaVersion`] maps the column names of one range of the log to fields.

mod evidence;
mod export;
mod field;
mod linking;
mod slice;
mod version;

pub use evidence::{BaseColumns, Evidence, Observed};
pub use field::{BaseLineage, Derivation, SchemaField};
pub use slice::SliceSchema;
pub use version::{SchemaVersion, VersionColumn, VersionStart};
