//! Verifies new bases in the background. The outcomes go into the log, where a difference flags the instants before it.

use std::sync::Arc;

use snapflight_core::{Instant, Result};

use crate::catalog::{SourceLog, Table};
use crate::log::{Commit, Verification};
use crate::read::{Session, newest_verifiable_base, verify_base};

/// Verifies each table's newest stored base, and any base that differed and that more events have reached since.
pub(crate) async fn verify_new_bases(session: &Session, source_log: &SourceLog) -> Result<()> {
    let catalog = source_log.catalog();
    for table in catalog.tables().filter_map(|table| session.table(&table.label).ok()) {
        let newest = newest_verifiable_base(session, &table, Instant::MAX);
        for base in 1..table.timeline.bases().len() {
            let is_due = match table.verification(base) {
                Some(earlier) => earlier.differences > 0 && earlier.events != events_before(&table, base),
                None => newest == Some(base),
            };
            if is_due {
                verify_and_record(session, source_log, &table, base).await?;
            }
        }
    }
    Ok(())
}

/// Counts the events that lead from the base before to `base`.
fn events_before(table: &Table, base: usize) -> u64 {
    table.manifest(base - 1).events()
}

async fn verify_and_record(session: &Session, source_log: &SourceLog, table: &Arc<Table>, base: usize) -> Result<()> {
    let Some(stored_base) = table.stored_base(base) else { return Ok(()) };
    let verified = verify_base(session, table, base).await?;
    if !verified.is_compared {
        return Ok(());
    }
    let differences = verified.difference_count;
    if let Some(cause) = &verified.remark {
        tracing::warn!("{}: {differences} rows differ in export {}; likely {cause}", table.label, verified.base);
    }
    let verification = Verification {
        table: table.name.clone(),
        export: stored_base.identity().id.to_owned(),
        events: events_before(table, base),
        differences,
        since: None,
        lacks_parts: false,
    };
    source_log.commit(|_| Some(Commit { verifications: vec![verification.clone()], ..Commit::default() })).await?;
    Ok(())
}
