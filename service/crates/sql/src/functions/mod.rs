//! The functions, casts and operators of MySQL and Snowflake, where DataFusion lacks them or means something else.
//!
//! Those that DataFusion's own can stand for are rewritten in the syntax tree. The others are registered with it.

mod dates;
pub mod json_path;
mod md5;
mod mysql;
mod operators;
pub mod registry;
pub mod rewriter;
mod snowflake;
