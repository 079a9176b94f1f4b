//! Turns the syntax tree of a query on sources' tables into a DataFusion plan that has MySQL's meaning.
//!
//! DataFusion's own planner knows only Arrow's types, and so cannot tell a collation, an `ENUM` or JSON. This one
//! carries MySQL's type with each expression. The optimizer and the operators that run the plan are DataFusion's.
//!
//! Every column of a plan has a name that no other has, so names in the query are looked up here and nowhere else.
//! Subqueries become joins. Rows are sorted only under a `LIMIT` and at the very end.

mod binder;
mod clauses;
mod common_tables;
mod computed;
mod context;
mod decorrelation;
mod foreign;
mod from;
mod group_by;
mod grouping;
mod joins;
mod json_table;
mod literals;
mod nodes;
mod operations;
pub mod plan_size;
mod query;
mod relation;
mod scope;
mod select;
mod set_operations;
pub mod source_table;
mod special_calls;
mod statement;
mod subqueries;
mod windows;

pub use context::Inputs;
pub use statement::plan_statement;
