//! Where a session's temporary tables lie.
//!
//! They are managed tables in a hidden database, which one session holds at a time. The next session takes the same
//! database, so that the log does not gather a new name for each run of a task.

use serde::{Deserialize, Serialize};
use snapflight_core::instant::DAY;
use snapflight_core::{Instant, Result, TableName};
use snapflight_engine::managed::Document;
use snapflight_engine::read::Session;

/// A session that has created no temporary table for this long may have ended without saying so.
const LIFETIME: i64 = DAY;

/// It is stored under the name of its database.
#[derive(Serialize, Deserialize)]
pub struct TemporarySpace {
    pub database: String,
    /// The id of the session that holds it.
    pub owner: String,
    pub renewed: Instant,
    pub tables: Vec<TableName>,
}

impl Document for TemporarySpace {
    const KIND: &'static str = "space for temporary tables";
}

impl TemporarySpace {
    pub fn held_by(session: &Session, owner: &str) -> Result<Option<Self>> {
        Ok(session.documents().list::<Self>("")?.into_iter().find(|space| space.owner == owner))
    }

    pub fn has_expired(&self, now: Instant) -> bool {
        self.renewed.plus(LIFETIME) < now
    }
}

/// The same session, in which the temporary tables of `owner` can be named.
pub fn with_temporary_tables(session: &Session, owner: &str) -> Result<Session> {
    Ok(session.with_temporary_database(TemporarySpace::held_by(session, owner)?.map(|space| space.database)))
}
