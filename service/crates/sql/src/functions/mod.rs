//! The functions, casts and operators of MySQL and Snowflake.
//!
//! | Step | Module | What happens to `left(name, 2)` |
//! |---|---|---|
//! | 1 | `rewriter`, `forms` | Any special syntax becomes a plain call, and an unknown name is refused |
//! | 2 | `calls`, `library` | The name finds a definition, which gives the result's type from those of the arguments |
//! | 3 | `scalar_udf`, `values` | For each row, the definition is given a `Call` and gives a `Value` |
//!
//! To add a function, add a line to the table at the top of its topic's file in `library`.

mod aggregates;
pub mod arguments;
mod built_ins;
mod call;
pub mod calls;
mod definition;
mod forms;
pub mod json;
pub mod json_path;
mod late_binding;
mod library;
pub mod limits;
#[cfg(test)]
mod manual;
mod operators;
mod outcome;
pub mod registry;
pub mod rewriter;
mod scalar_udf;
mod usage;
pub mod values;
