//! Snowflake Scripting: procedures, their calls, and blocks with variables and control flow.
//!
//! A block is compiled to a list of steps with jumps, so that where a run stands is a number that can be stored.

pub mod call;
pub mod call_stack;
pub mod compiler;
mod definition;
pub mod program;
pub mod values;
pub mod variables;

pub use self::definition::{CreateProcedure, DropProcedure};
