//! Reads MySQL's DDL, from whichever source it comes.
//!
//! `tokens` splits a text, `statement` says what it did to whole tables, and `clauses`, `column` and `default` read what
//! it says of one table. `dump` reads a file of such statements, and `restatement` rewrites them to be run again.

mod clauses;
mod column;
mod default;
mod dump;
mod restatement;
mod statement;
mod tokens;

pub use clauses::Clauses;
pub use column::{ColumnClause, ColumnPlace};
pub use default::{DefaultValue, fill};
pub use dump::SchemaDump;
pub use restatement::Restatement;
pub use statement::{DatabaseStatement, Statement, TableAction, merge_definitions};
pub use tokens::TokenCursor;
