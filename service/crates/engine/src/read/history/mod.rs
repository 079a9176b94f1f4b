//! The versions of one row over time.

mod route;
mod row_history;

pub use row_history::{HistoryQuery, history};
