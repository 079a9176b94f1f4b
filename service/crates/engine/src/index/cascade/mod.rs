//! Derives the changes that `CASCADE` and `SET NULL` make to child rows, for which MySQL logs no event.
//!
//! A *trigger* is a parent's event that deletes a row or changes its referenced columns. When a child's file slice is
//! opened, [`family`] finds the file slices of its ancestors, and [`triggers`] lists their triggers. [`tracking`] picks
//! the child rows that those may concern, and [`simulation`] replays just these rows. A derived event can be a trigger
//! in its turn, so [`derivation`] repeats this until nothing changes, which also covers cycles.
//!
//! Nothing is stored, so a late event or a new base corrects what was derived. What cannot be derived for sure becomes
//! a [`doubt`], which flags the answers from its time on.

mod collation;
mod derivation;
mod doubt;
mod family;
mod images;
mod matching;
mod open;
mod parent_log;
mod simulation;
mod tracking;
mod triggers;
mod value;
mod window;

pub use family::has_acting_foreign_keys;
pub use open::open_file_slice;
