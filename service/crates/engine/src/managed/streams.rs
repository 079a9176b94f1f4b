//! A stream as it is stored, and when it goes stale. The log keeps the versions at which streams stand.

use serde::{Deserialize, Serialize};
use snapflight_core::instant::DAY;
use snapflight_core::position::Sequence;
use snapflight_core::{ErrorKind, Instant, Result, TableName};

use super::Document;
use crate::Engine;
use crate::log::State;
use crate::read::{Offset, Session};

const DEFAULT_EXTENSION_DAYS: u32 = 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StreamMode {
    Standard,
    AppendOnly,
    InsertOnly,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    pub name: TableName,
    /// The table's or the view's name.
    pub on: String,
    /// For a stream on a view: when that was defined.
    pub view: Option<Instant>,
    pub mode: StreamMode,
    /// One for each table.
    pub offsets: Vec<Offset>,
    /// Whether the rows at the offsets are yet to be consumed.
    pub shows_initial_rows: bool,
    /// The reader that last moved it, and how many steps that one has made.
    pub moved_by: (String, u64),
    pub created: Instant,
    pub consumed: Instant,
    pub comment: Option<String>,
}

impl Stream {
    /// Where it stands in the time of its tables.
    pub fn instant(&self) -> Instant {
        self.offsets.iter().map(|offset| offset.bound.at).max().unwrap_or(self.created)
    }
}

impl Document for Stream {
    const KIND: &'static str = "stream";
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
    /// What a table's is stored under.
    pub fn name(source: &str, table: &TableName) -> String {
        format!("{source}.{table}")
    }
}

fn stale_after(state: &State, stream: &Stream) -> Result<Option<Instant>> {
    let mut limits = Vec::new();
    for offset in &stream.offsets {
        let Retention { days, extension_days } =
            state.object(&Retention::name(&offset.source, &offset.table))?.unwrap_or_default();
        limits.extend(days.map(|days| days.max(extension_days.unwrap_or(DEFAULT_EXTENSION_DAYS))));
    }
    Ok(limits.into_iter().min().map(|days| stream.consumed.plus(i64::from(days).saturating_mul(DAY))))
}

impl Session {
    /// `None` unless one of the stream's tables has a retention.
    pub fn stale_after(&self, stream: &Stream) -> Result<Option<Instant>> {
        stale_after(&self.managed().state, stream)
    }

    pub fn check_fresh(&self, stream: &Stream) -> Result<()> {
        match self.stale_after(stream)?.filter(|stale| *stale < self.engine().clock().now()) {
            Some(stale) => Err(ErrorKind::OutOfRange.error(format!(
                "stream {} is stale since {stale}; create it anew, with AT for the changes that it missed",
                stream.name
            ))),
            None => Ok(()),
        }
    }
}

impl Engine {
    pub(crate) fn held_by_streams(&self, source: &str) -> Result<Vec<Sequence>> {
        let (catalog, mut held) = (self.managed.log.catalog(), Vec::new());
        for stream in catalog.state.objects::<Stream>("")? {
            if stale_after(&catalog.state, &stream)?.is_none_or(|stale| self.clock().now() <= stale) {
                held.extend(
                    stream.offsets.iter().filter(|offset| offset.source == source).map(|offset| offset.version),
                );
            }
        }
        Ok(held)
    }
}
