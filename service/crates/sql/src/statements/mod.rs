//! Every statement but a query: how it is parsed, what it does, and how a script runs statements in transactions.
//!
//! DataFusion sees none of these. Where one needs rows, it puts a query together and runs that.

mod change;
mod context;
pub mod dispatch;
pub mod environment;
pub mod listing;
mod listing_columns;
mod listing_rows;
mod objects;
pub mod script;
pub mod stages;
pub mod statement;
mod streams;
mod tables;
mod tasks;
mod views;
