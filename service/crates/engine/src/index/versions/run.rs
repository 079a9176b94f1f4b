//! One stored run, with its versions in each order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use snapflight_core::{Error, ErrorKind, Result};

use super::description::RunDescription;
use super::sorted::SortedVersions;
use crate::storage::Folder;

/// Which of a run's orders is meant.
#[derive(Clone, Copy)]
pub enum SortedBy {
    Key,
    /// The field with this id.
    Column(usize),
}

impl SortedBy {
    /// The folder of the order's files, within that of its run.
    pub fn folder(self, run: &Folder) -> Result<Folder> {
        match self {
            Self::Key => run.child("by-key"),
            Self::Column(field_id) => run.child(&format!("by-column-{field_id}")),
        }
    }
}

pub struct Run {
    pub description: RunDescription,
    pub(super) folder: Folder,
    pub(super) by_key: Arc<SortedVersions>,
    /// These are in the order of the description's.
    by_column: Vec<Arc<SortedVersions>>,
    is_broken: AtomicBool,
}

impl Run {
    /// `table` is the folder of all of the table's runs. No I/O happens here.
    pub(super) fn new(table: &Folder, description: RunDescription) -> Result<Self> {
        let folder = table.child(&description.folder)?;
        let schema = description.layout.file_schema();
        let sorted = |by: SortedBy, described, sort_columns| -> Result<_> {
            Ok(Arc::new(SortedVersions::new(by.folder(&folder)?, described, Arc::clone(&schema), sort_columns)))
        };
        let by_key = sorted(SortedBy::Key, description.by_key.clone(), description.layout.key.clone())?;
        let mut by_column = Vec::new();
        for column in &description.by_column {
            by_column.push(sorted(SortedBy::Column(column.field_id), column.sorted.clone(), vec![column.field_id])?);
        }
        Ok(Self { description, folder, by_key, by_column, is_broken: AtomicBool::new(false) })
    }

    pub(super) fn sorted(&self, by: SortedBy) -> Option<&Arc<SortedVersions>> {
        let SortedBy::Column(field_id) = by else { return Some(&self.by_key) };
        let index = self.description.by_column.iter().position(|column| column.field_id == field_id)?;
        self.by_column.get(index)
    }

    pub fn is_sorted_by_column(&self, field_id: usize) -> bool {
        self.sorted(SortedBy::Column(field_id)).is_some()
    }

    /// Whether a file has turned out to be missing or damaged. Reads then pass the run by, and it is built anew.
    pub fn is_broken(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed)
    }

    /// Takes account of a failure to read the run. One that a retry may mend leaves it in use.
    pub(super) fn note_failure(&self, error: &Error) {
        let may_pass = error.kind == ErrorKind::Unavailable && !self.folder.is_local();
        if may_pass || self.is_broken.swap(true, Ordering::Relaxed) {
            return;
        }
        // A run's files are deleted when another takes its place.
        if error.kind != ErrorKind::NotFound {
            tracing::warn!("a run of the version store cannot be read, and is passed over: {error}");
        }
    }
}
