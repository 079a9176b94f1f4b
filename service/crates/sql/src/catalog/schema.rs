//! The schemas that CREATE SCHEMA has made within a database.

use serde::{Deserialize, Serialize};
use snapflight_core::Instant;
use snapflight_engine::managed::Document;

/// It is stored under `database.schema` in lower case, and makes `schema.table` a name within that database.
#[derive(Serialize, Deserialize)]
pub struct Schema {
    pub created: Instant,
}

impl Document for Schema {
    const KIND: &'static str = "schema";
}

/// The database of `database.schema`, or of a database alone.
pub fn without_schema(qualifier: &str) -> &str {
    qualifier.split_once('.').map_or(qualifier, |(database, _)| database)
}
