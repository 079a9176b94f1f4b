//! Aurora's exports: finding them, and reading their Parquet where it lies.
//!
//! `listing` finds the export tasks, and `discover` records what their `manifest`s say in the log. `base` offers each
//! recorded table as a stored base, which opens as the `files` of that table. `copying` holds back a table whose
//! files are still coming, and `parts` sees to it that none goes later.

mod base;
mod calendar;
mod convert;
mod copying;
mod decode;
mod discover;
mod files;
mod listing;
mod manifest;
mod parquet_file;
mod parts;

pub(super) use base::export_bases;
pub use discover::{check_exports, sync_exports};
pub(super) use files::ExportLake;
pub use listing::SweepSchedule;
pub use parts::PartsWatch;
