//! MySQL's JSON values: their spelling, their order, and paths into them.

pub mod document;
pub mod order;
pub mod path;
