//! What collectors have read, on its way into the log's folder and into a commit.

use snapflight_core::Result;

use super::batch::Delivery;
use super::end_markers::{EndCounts, add_counts};
use super::reject_limits::RejectedFile;
use super::shortfalls::note_shortfalls;
use crate::log::{Commit, Log, store_segments, write_versioned};
use crate::runtime::Context;
use crate::storage::Folder;

/// All that a collector has read. None of it is stored yet.
pub struct Collected {
    pub part: CommitPart,
    pub rejected: Vec<RejectedMessages>,
}

/// Some inputs' part of a commit.
pub struct CommitPart {
    pub commit: Commit,
    /// What the inputs' END markers count, which is not stored.
    pub ends: EndCounts,
}

/// Messages that rejects refer to, and the path in the log's folder at which they are kept.
pub struct RejectedMessages {
    pub path: String,
    pub delivery: Delivery,
}

impl Collected {
    /// Writes the files that the commit refers to.
    pub async fn store(mut self, log_folder: &Folder) -> Result<CommitPart> {
        for RejectedMessages { path, delivery } in self.rejected {
            write_versioned(log_folder, &path, &RejectedFile { delivery, earlier: Vec::new() }).await?;
        }
        store_segments(log_folder, &mut self.part.commit.segments).await?;
        Ok(self.part)
    }
}

/// Makes the commit that adds stored parts to the log as it is now.
pub async fn join_parts(context: &Context, log: &Log, parts: Vec<CommitPart>) -> Result<Commit> {
    let mut commits = Vec::new();
    let mut ends = EndCounts::new();
    for part in parts {
        commits.push(part.commit);
        add_counts(&mut ends, part.ends);
    }
    let mut commit = Commit::merge(commits);
    Box::pin(note_shortfalls(context, log, ends, &mut commit)).await?;
    Ok(commit)
}
