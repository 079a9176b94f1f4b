//! Reads the change files and exports that have appeared in a source's folders.

use std::collections::BTreeMap;
use std::sync::Arc;

use snapflight_core::Result;

use crate::catalog::SourceLog;
use crate::log::State;
use crate::runtime::{Context, Progress};
use crate::source::aurora;
use crate::source::debezium::{ChangeListing, FileReading, Sweep};

/// `reread` names change files to read even if they have not changed. A failure in one folder does not hold up the
/// other, and what has been committed is published either way.
pub(super) async fn poll_folders(
    context: &Context,
    source_log: &SourceLog,
    progress: &Progress,
    reread: &[String],
) -> Result<()> {
    let source = source_log.source();
    let change_sweeps = &source.usage.change_sweeps;
    // Listing takes long in a large lake, so it comes before the lock, which pushes need too.
    let change_files = match &source.changes {
        Some(folder) => {
            if !reread.is_empty() {
                change_sweeps.forget();
            }
            Some(change_sweeps.list(context, folder, &source_log.catalog().state).await)
        }
        None => None,
    };
    let exports = match &source.exports {
        Some(folder) => Some(source.usage.export_sweeps.list(folder, &source_log.catalog().state).await),
        None => None,
    };

    let file_reading = Arc::clone(&source_log.lock().await.file_reading);
    let _only_reader = file_reading.lock().await;
    source_log.lock().await.catch_up().await?;
    // Each outcome is an error, or a list of inputs that cannot be used yet.
    let mut outcomes: Vec<Result<Vec<String>>> = Vec::new();
    // Events go first, so that a new export is not published ahead of the changes within its window.
    if let (Some(folder), Some(listed)) = (&source.changes, change_files) {
        outcomes.push(match listed {
            Ok(ChangeListing { files, sweep }) => {
                let reading = FileReading::begin(context, folder, files, &*source_log.lock().await, progress, reread);
                read_change_files(source_log, reading, sweep).await
            }
            Err(error) => Err(error),
        });
    }
    let mut log = source_log.lock().await;
    if let (Some(folder), Some(listed)) = (&source.exports, exports) {
        outcomes.push(match listed {
            Ok(listing) => aurora::sync_exports(folder, listing, &source.usage.export_sweeps, &mut log).await,
            Err(error) => Err(error),
        });
    }
    source_log.publish(&log);
    let problems = outcomes.iter().flatten().flatten().cloned();
    let unread_tables = source.usage.unread_tables.lock().values().cloned().collect::<Vec<_>>();
    source_log.set_problems(problems.chain(unread_tables).chain(tables_lost_to_rejects(&log.state)).collect());
    for outcome in outcomes {
        outcome?;
    }
    Ok(())
}

/// Holds the log's lock only for the commits. Returns what kept any files from being committed.
async fn read_change_files(
    source_log: &SourceLog,
    mut reading: FileReading,
    sweep: Option<Sweep>,
) -> Result<Vec<String>> {
    let usage = &source_log.source().usage;
    while let Some(files) = reading.read_next().await? {
        let mut log = source_log.lock().await;
        let is_committed = reading.commit(&mut log, &usage.sink_partitions, files).await?;
        if !is_committed {
            let problem = format!("another server writes to {}; run one writer for each --state", log.folder().url());
            return Ok(vec![problem]);
        }
    }
    match sweep {
        Some(sweep) => usage.change_sweeps.note_read(sweep),
        // The missing file may lie where the poll did not look.
        None if reading.has_found_hole => usage.change_sweeps.forget(),
        None => {}
    }
    Ok(Vec::new())
}

/// Says why a table is unknown if all its events were set aside, as there is no answer to carry that reason.
fn tables_lost_to_rejects(state: &State) -> impl Iterator<Item = String> {
    let mut reasons = BTreeMap::new();
    for reject in &state.rejects {
        if let Some(table) = reject.table.as_ref().filter(|table| !state.tables.contains_key(*table)) {
            reasons.entry(table).or_insert(&reject.reason);
        }
    }
    reasons.into_iter().map(|(table, reason)| format!("every event of {table} was set aside, the first as {reason}"))
}
