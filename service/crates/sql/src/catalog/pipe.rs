//! Pipes: a COPY INTO that the server runs whenever its stage has new files.

use serde::{Deserialize, Serialize};
use snapflight_core::{Instant, TableName};
use snapflight_engine::managed::Document;

#[derive(Clone, Serialize, Deserialize)]
pub struct Pipe {
    pub name: TableName,
    /// The database of the bare names in its statement.
    pub database: Option<String>,
    /// The text that follows COPY INTO.
    pub copy: String,
    /// The value of AUTO_INGEST. Without it, the pipe loads only when it is refreshed.
    pub is_automatic: bool,
    pub is_paused: bool,
    /// What kept its last turn from loading.
    pub problem: Option<String>,
    pub created: Instant,
    pub comment: Option<String>,
}

impl Document for Pipe {
    const KIND: &'static str = "pipe";
}

impl Pipe {
    pub fn is_running(&self) -> bool {
        self.is_automatic && !self.is_paused
    }
}
