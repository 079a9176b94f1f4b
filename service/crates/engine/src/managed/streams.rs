//! A stream as it is stored, and when it goes stale. Cleanup keeps the versions of the log at which streams stand.

use serde::{Deserialize, Serialize};
use snapflight_core::instant::DAY;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Instant, Result, TableName};

use crate::catalog::Logs;
use crate::log::{Document, Documents, LogStore};
use crate::read::{Offset, Session};

/// Snowflake's default for `MAX_DATA_EXTENSION_TIME_IN_DAYS`.
const DEFAULT_EXTENSION_DAYS: u32 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamMode {
    Standard,
    AppendOnly,
    InsertOnly,
}

/// Who last moved a stream. It is stored as `[reader, steps]`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(String, u64)", into = "(String, u64)")]
pub struct MovedBy {
    pub reader: String,
    /// How many times that reader has moved it.
    pub steps: u64,
}

impl From<(String, u64)> for MovedBy {
    fn from((reader, steps): (String, u64)) -> Self {
        Self { reader, steps }
    }
}

impl From<MovedBy> for (String, u64) {
    fn from(moved_by: MovedBy) -> Self {
        (moved_by.reader, moved_by.steps)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub name: TableName,
    /// The name of the table or the view that the stream follows.
    pub on: String,
    /// For a stream on a view, the time at which the view was defined.
    pub view: Option<Instant>,
    pub mode: StreamMode,
    /// One offset for each table.
    pub offsets: Vec<Offset>,
    /// Whether the rows at the offsets are yet to be consumed.
    pub shows_initial_rows: bool,
    pub moved_by: MovedBy,
    pub created: Instant,
    pub consumed: Instant,
    pub comment: Option<String>,
}

impl Document for Stream {
    const KIND: &'static str = "stream";
}

impl Stream {
    /// Where the stream stands in the time of its tables.
    pub fn instant(&self) -> Instant {
        self.offsets.iter().map(|offset| offset.bound.at).max().unwrap_or(self.created)
    }

    /// A stream goes stale only if one of its tables has a retention.
    pub fn stale_after(&self, documents: Documents<'_>) -> Result<Option<Instant>> {
        let mut limits = Vec::new();
        for offset in &self.offsets {
            let retention: Option<Retention> = documents.get(&Retention::name(&offset.source, &offset.table))?;
            limits.extend(retention.and_then(|retention| retention.days_unread()));
        }
        let Some(days) = limits.into_iter().min() else { return Ok(None) };
        Ok(Some(self.consumed.plus(i64::from(days).saturating_mul(DAY))))
    }

    pub fn check_fresh(&self, session: &Session) -> Result<()> {
        if let Some(stale_after) = self.stale_after(session.documents())?
            && stale_after < session.clock().now()
        {
            let remedy = "create it anew, with AT for the changes that it missed";
            return Err(
                ErrorKind::OutOfRange.error(format!("stream {} is stale since {stale_after}; {remedy}", self.name))
            );
        }
        Ok(())
    }
}

/// How long the streams on a table may go unread. It deletes no row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Retention {
    pub days: Option<u32>,
    pub extension_days: Option<u32>,
}

impl Document for Retention {
    const KIND: &'static str = "retention";
}

impl Retention {
    /// The name under which a table's retention is stored.
    pub fn name(source: &str, table: &TableName) -> String {
        format!("{source}.{table}")
    }

    fn days_unread(&self) -> Option<u32> {
        Some(self.days?.max(self.extension_days.unwrap_or(DEFAULT_EXTENSION_DAYS)))
    }
}

/// Lists the versions of a source's log at which streams stand that are not stale at `now`.
pub(crate) fn versions_held_by_streams(logs: &Logs, source: &str, now: Instant) -> Result<Vec<Sequence>> {
    let managed = logs.managed.catalog();
    let documents = Documents::of(&managed.state);
    let mut versions = Vec::new();
    for stream in documents.list::<Stream>("")? {
        if stream.stale_after(documents)?.is_none_or(|stale_after| now <= stale_after) {
            let offsets = stream.offsets.iter().filter(|offset| offset.source == source);
            versions.extend(offsets.map(|offset| offset.version));
        }
    }
    Ok(versions)
}

/// Fails if cleanup may have passed an offset's version of the log, so that a stream cannot be moved to it.
pub async fn check_offset_kept(session: &Session, offset: &Offset) -> Result<()> {
    let table = offset.table_at_version(session).await?;
    let held = versions_held_by_streams(session.live_logs(), &offset.source, session.clock().now())?;
    if held.contains(&offset.version) {
        return Ok(());
    }
    if offset.version < LogStore::new(table.source.log.clone()).floor().await? {
        return Err(
            ErrorKind::NotFound.error(format!("log version {} has been cleaned up; read again", offset.version))
        );
    }
    Ok(())
}
