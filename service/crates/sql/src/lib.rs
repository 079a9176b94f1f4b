//! SQL over the engine, on DataFusion. This is the only crate that knows DataFusion.
//!
//! A query is parsed, and each table in it is resolved to a read of the session before DataFusion sees it. DataFusion
//! gets no catalog, file format or statement other than those, so SQL can reach nothing that the session cannot.

mod dates;
mod dialect;
mod errors;
mod information;
mod mysql;
mod names;
mod parameters;
mod provider;
mod pushdown;
mod query;
mod series_aggregate;
mod travel;
mod using;

pub use dialect::split_statements;
pub use parameters::to_parameter;
pub use query::{Sql, count_parameters};
