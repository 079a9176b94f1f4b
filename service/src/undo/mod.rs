//! `undo`: writes the SQL that takes a transaction back. It runs none of it.
//!
//! Each row that the transaction changed gives a `reversal`, the reversals get an `order` that foreign and unique keys
//! allow, and the `script` spells them.

mod order;
mod reversal;
mod script;

pub use script::UndoScript;
