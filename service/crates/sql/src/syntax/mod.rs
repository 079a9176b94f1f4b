//! SQL as text, tokens and syntax trees. Nothing here knows a session, or what a name refers to.

mod argument;
mod dialect;
pub mod expansion;
pub mod expressions;
pub mod flatten;
pub mod join_using;
pub mod letter_case;
mod mysql_forms;
mod mysql_phrases;
pub mod name;
pub mod options;
pub mod parameter_uses;
pub mod parameters;
pub mod parser;
pub mod snippet;
mod snowflake_escapes;
pub mod split;
pub mod table_references;
pub mod tokens;
pub mod walk;
