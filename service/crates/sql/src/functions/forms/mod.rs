//! Turns each way of writing a function into a plain call with positional arguments.

pub mod aggregates;
pub mod casts;
pub mod dates;
pub mod named_calls;
pub mod special_syntax;
