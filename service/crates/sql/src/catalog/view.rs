//! Views: a query under a name, planned anew within each query that reads it.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, TableName};
use snapflight_engine::managed::Document;

#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub name: TableName,
    /// The database of the bare names in its query.
    pub database: Option<String>,
    /// The names of its columns, if they are not those of its query.
    pub columns: Option<Vec<String>>,
    pub query: String,
    pub created: Instant,
    pub comment: Option<String>,
}

impl Document for View {
    const KIND: &'static str = "view";
}
