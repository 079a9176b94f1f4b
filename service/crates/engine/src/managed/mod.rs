//! What SQL writes: managed tables, and the definitions and offsets around them.
//!
//! They share one log, which is read as any source's is. A write and the stream offsets that it consumed are therefore
//! one commit.

mod formats;
mod images;
mod objects;
mod stages;
mod streams;
mod transaction;
mod unload;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use snapflight_core::{Instant, Result};

pub use self::formats::{CsvFormat, Format};
pub use self::images::convert;
pub use self::objects::Document;
pub use self::stages::{Location, StagedFile};
pub use self::streams::{Retention, Stream, StreamMode};
pub use self::transaction::Transaction;
pub use self::writer::{Counts, Writer};
use crate::catalog::Source;
use crate::followed::SourceLog;
use crate::log::Log;
use crate::settings::{Settings, SourceSettings};
use crate::storage::Folder;

/// The log's name among the sources'. No source can be given it.
pub const SOURCE: &str = "$managed";
const FOLDER: &str = "managed";
/// Of a bare name, where the session has none.
pub const DEFAULT_DATABASE: &str = "public";
/// The key of a table that declares none.
pub const ROW_NUMBER: &str = "METADATA$ROW_NUMBER";

pub(crate) struct Managed {
    pub log: Arc<SourceLog>,
    stages: stages::Allowed,
    next_number: AtomicI64,
}

impl Managed {
    pub async fn open(state: &Folder, settings: &Settings, sources: &[Arc<SourceLog>]) -> Result<Self> {
        let log = Log::open(state.child(FOLDER)?).await?;
        let source = Source {
            settings: SourceSettings { name: SOURCE.into(), streamed: true, ..SourceSettings::new(None, None) },
            exports: None,
            changes: None,
            log: log.folder().clone(),
            one_of_many: false,
            is_managed: true,
        };
        let next_number = AtomicI64::new(number_at(log.state.watermark.unwrap_or_default().plus(1)));
        let stages = stages::Allowed::open(&settings.stage_locations, state, sources)?;
        Ok(Self { log: Arc::new(SourceLog::new(source, log)), stages, next_number })
    }

    /// The first of `count` numbers that no row or transaction has had. They follow the clock, so that writers need
    /// not agree on them.
    fn numbers(&self, now: Instant, count: usize) -> i64 {
        self.next_number.fetch_max(number_at(now), Ordering::Relaxed);
        self.next_number.fetch_add(count as i64, Ordering::Relaxed)
    }
}

/// Leaves room for more rows in a microsecond than can be written in one.
fn number_at(instant: Instant) -> i64 {
    instant.0.saturating_mul(1000)
}
