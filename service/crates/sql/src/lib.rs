//! SQL over the engine, on DataFusion. This is the only crate that knows DataFusion.
//!
//! A query is parsed, and each table in it is resolved to a read of the session before DataFusion sees it. DataFusion
//! gets no catalog, file format or statement other than those, so SQL can reach nothing that the session cannot.
//! Every other statement is parsed here, and uses queries for its rows.
//!
//! Each module imports only from those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `errors` | Errors on their way into DataFusion and back |
//! | `syntax` | Text, tokens and syntax trees |
//! | `types` | MySQL's types and collations |
//! | `functions` | The functions, casts and operators of MySQL and Snowflake |
//! | `operators` | MySQL's comparisons, arithmetic and conversions |
//! | `planner` | From the syntax tree of a query on sources' tables to a plan with MySQL's meaning |
//! | `catalog` | Stored definitions and records, and finding them by name |
//! | `query` | One query, from its syntax tree to its rows |
//! | `statements` | All other statements, and scripts |
//! | `api` | [`Sql`], which answers requests |
//! | `scheduler` | [`Scheduler`], which runs tasks and pipes |

mod api;
mod catalog;
mod errors;
mod functions;
mod operators;
mod planner;
mod query;
mod scheduler;
mod statements;
mod syntax;
mod types;

pub use api::{
    Landed, Landings, Sql, columns_of, ends_transaction, is_repeatable, parameter_types, session_change, session_for,
    view_names,
};
pub use scheduler::{Failure, Scheduler};
pub use statements::environment::Warehouse;
pub use statements::statement::session_settings::{SessionChange, SessionSettings};
pub use syntax::parameters::{count_parameters, to_parameter};
pub use syntax::split::{numbered_statements, split_statements};
pub use types::parse_collation;
