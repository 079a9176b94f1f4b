//! Reads the change files and exports that have appeared in a source's folders.

use snapflight_core::Result;

use crate::catalog::SourceLog;
use crate::runtime::{Context, Progress};
use crate::source::{aurora, debezium};

/// `reread` names change files to read even if they have not changed. A failure in one folder does not hold up the
/// other, and what has been committed is published either way.
pub(super) async fn poll_folders(
    context: &Context,
    source_log: &SourceLog,
    progress: &Progress,
    reread: &[String],
) -> Result<()> {
    let source = source_log.source();
    // Listing takes long in a large lake, so it comes before the lock, which pushes need too.
    let change_files = match &source.changes {
        Some(folder) => Some(folder.list("").await),
        None => None,
    };
    let exports = match &source.exports {
        Some(folder) => Some(aurora::list_exports(folder, &source_log.catalog().state).await),
        None => None,
    };

    let mut log = source_log.lock().await;
    log.catch_up().await?;
    // Each outcome is an error, or a list of inputs that cannot be used yet.
    let mut outcomes: Vec<Result<Vec<String>>> = Vec::new();
    // Events go first, so that a new export is not published ahead of the changes within its window.
    if let (Some(folder), Some(listed)) = (&source.changes, change_files) {
        outcomes.push(match listed {
            Ok(files) => debezium::sync_change_files(context, folder, files, &mut log, progress, reread).await,
            Err(error) => Err(error),
        });
    }
    if let (Some(folder), Some(listed)) = (&source.exports, exports) {
        outcomes.push(match listed {
            Ok(listing) => aurora::sync_exports(folder, listing, &mut log).await,
            Err(error) => Err(error),
        });
    }
    source_log.publish(&log);
    source_log.set_problems(outcomes.iter().flatten().flatten().cloned().collect());
    for outcome in outcomes {
        outcome?;
    }
    Ok(())
}
