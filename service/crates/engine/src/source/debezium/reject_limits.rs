//! Keeps the list of rejects short when a whole topic cannot be read, without losing what puts an answer in doubt.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use snapflight_core::{Result, TableName};

use super::batch::Delivery;
use crate::log::{Commit, Log, Reject, write_versioned};

/// Past this many rejects in a log, only those that put more in doubt are listed.
const MAX_LISTED_REJECTS: usize = 200;
/// A reject beyond that limit keeps this many characters of its text.
const SHORT_TEXT_CHARACTERS: usize = 100;

/// A file of the log's folder that keeps rejected messages, so that they can be read again.
#[derive(Default, Serialize, Deserialize)]
pub struct RejectedFile {
    #[serde(flatten)]
    pub delivery: Delivery,
    /// More such files, which no reject names any more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<String>,
}

/// A new path for a [`RejectedFile`].
pub fn rejected_path(origin: &str, first_offset: u64) -> String {
    format!("rejected/{origin}+{first_offset}+{}.json", uuid::Uuid::new_v4().simple())
}

fn origin_of(rejected_path: &str) -> &str {
    rejected_path.trim_start_matches("rejected/").rsplitn(3, '+').last().unwrap_or_default()
}

/// Of each table's rejects, the one that affects it soonest.
fn soonest_by_table<'a>(rejects: impl IntoIterator<Item = &'a Arc<Reject>>) -> Vec<&'a Reject> {
    let mut soonest: BTreeMap<Option<&TableName>, &Reject> = BTreeMap::new();
    for reject in rejects {
        let kept = soonest.entry(reject.table.as_ref()).or_insert(reject);
        if reject.safe_until < kept.safe_until {
            *kept = reject;
        }
    }
    soonest.into_values().collect()
}

/// Once the list is full, a change file adds one short reject for each table, which goes when the file is repaired.
pub fn shorten_file_rejects(log: &Log, commit: &mut Commit) {
    let mut listed = Vec::new();
    for of_file in commit.rejects.chunk_by(|left, right| left.file == right.file) {
        if log.state.rejects.len() + listed.len() < MAX_LISTED_REJECTS {
            listed.extend_from_slice(of_file);
            continue;
        }
        for reject in soonest_by_table(of_file) {
            let text = reject.text.chars().take(SHORT_TEXT_CHARACTERS).collect();
            listed.push(Arc::new(Reject { text, ..reject.clone() }));
        }
    }
    commit.rejects = listed;
}

/// Once the list is full, replaces the rejects of each origin's messages by one for each table. Those name a new file,
/// which lists the files that have the messages.
pub async fn join_message_rejects(log: &Log, commit: &mut Commit) -> Result<()> {
    if commit.rejects.is_empty() {
        return Ok(());
    }
    let stored: Vec<_> = log.state.rejects.iter().filter(|reject| reject.stored).collect();
    if stored.len() < MAX_LISTED_REJECTS {
        return Ok(());
    }
    let mut by_origin: BTreeMap<&str, Vec<&Arc<Reject>>> = BTreeMap::new();
    for reject in stored {
        by_origin.entry(origin_of(&reject.file)).or_default().push(reject);
    }
    for (origin, rejects) in by_origin {
        let files: BTreeSet<&String> = rejects.iter().map(|reject| &reject.file).collect();
        if files.len() == 1 {
            continue;
        }
        let path = rejected_path(origin, 0);
        let earlier: Vec<String> = files.into_iter().cloned().collect();
        commit.cleared.extend_from_slice(&earlier);
        let delivery = Delivery { origin: origin.to_owned(), messages: Vec::new() };
        write_versioned(log.folder(), &path, &RejectedFile { delivery, earlier }).await?;
        let joined = soonest_by_table(rejects).into_iter();
        commit.rejects.extend(joined.map(|reject| Arc::new(Reject { file: path.clone(), ..reject.clone() })));
    }
    Ok(())
}
