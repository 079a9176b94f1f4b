//! Settles input that could not be read as events: it is read again, or its loss is accepted.

use std::collections::BTreeSet;

use snapflight_core::{ErrorKind, Result};

use super::poll::poll_folders;
use crate::catalog::SourceLog;
use crate::log::{Commit, State, read_versioned};
use crate::runtime::{Context, Progress};
use crate::source::debezium::{Batch, RejectedFile, WatermarkClaim, append_batch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectAction {
    /// Reads the input again, as after a repair or an upgrade.
    Retry,
    /// Forgets the rejects, so that they no longer make answers incomplete.
    Dismiss,
}

/// Settles the rejects of one source, or only those of the input at `url`. Returns how many inputs that was.
pub(super) async fn settle_rejects(
    context: &Context,
    source_log: &SourceLog,
    url: Option<&str>,
    action: RejectAction,
) -> Result<usize> {
    let catalog = source_log.catalog();
    let mut change_files = BTreeSet::new();
    let mut stored_deliveries = BTreeSet::new();
    let mut tables = BTreeSet::new();
    for reject in &catalog.state.rejects {
        if url.is_none_or(|url| url == catalog.source.locate(reject)) {
            let inputs = if reject.stored { &mut stored_deliveries } else { &mut change_files };
            inputs.insert(reject.file.clone());
            tables.insert(reject.table.as_ref().map(ToString::to_string));
        }
    }
    let input_count = change_files.len() + stored_deliveries.len();
    match action {
        RejectAction::Dismiss if input_count == 0 => {}
        RejectAction::Dismiss => {
            let cleared: Vec<String> = change_files.into_iter().chain(stored_deliveries).collect();
            // The END markers count the lost events too, and would keep the answers flagged.
            let has_lost = |table: &str| tables.iter().any(|own| own.as_ref().is_none_or(|own| own == table));
            let dismiss = |state: &State| {
                Some(Commit {
                    cleared: cleared.clone(),
                    arrival: state.arrival.dismissal(has_lost),
                    ..Commit::default()
                })
            };
            source_log.commit(dismiss).await?;
        }
        RejectAction::Retry => {
            poll_folders(context, source_log, &Progress::default(), &Vec::from_iter(change_files)).await?;
            for file in stored_deliveries {
                retry_delivery(context, source_log, file).await?;
            }
        }
    }
    Ok(input_count)
}

/// Reads the messages of a stored file again, and those of the files that it lists. Its rejects go with the last.
async fn retry_delivery(context: &Context, source_log: &SourceLog, file: String) -> Result<()> {
    let folder = &source_log.source().log;
    let mut unread = vec![file.clone()];
    while let Some(next) = unread.pop() {
        let Some(RejectedFile { delivery, earlier }) = read_versioned(folder, &next).await? else {
            let message = format!("{}/{next}: it does not exist; restore it, or correct the path", folder.url());
            return Err(ErrorKind::NotFound.error(message));
        };
        unread.extend(earlier);
        if delivery.messages.is_empty() && !unread.is_empty() {
            continue;
        }
        let batch = Batch {
            deliveries: vec![delivery],
            // The events are old ones, so they do not move the watermark.
            claim: WatermarkClaim::UpTo(None),
            cleared: vec![if unread.is_empty() { file.clone() } else { next }],
            ..Batch::default()
        };
        let mut log = source_log.lock().await;
        append_batch(context, &mut log, &batch).await?;
        source_log.publish(&log);
    }
    Ok(())
}
