//! The rows with which a load says what became of each file, and what a pipe learns from them.

use arrow::array::{AsArray, RecordBatch};
use snapflight_core::Result;
use snapflight_engine::managed::StagedFile;
use snapflight_engine::read::listing;

use super::on_error::OnError;
use crate::catalog::listing::Rows;
use crate::catalog::loaded_file::LoadedFile;

/// A pipe commits after this many files.
pub const FILES_PER_TURN: usize = 100;

const SKIPPED: &str = "LOAD_SKIPPED";
const CHANGED_SINCE_LOAD: &str = "it has changed since it was loaded; COPY INTO with FORCE = TRUE loads it again";
const COLUMNS_OF_WHOLE_FILES: &[usize] = &[0, 1, 2, 3];
const FILE_COLUMN: usize = 0;
const STATUS_COLUMN: usize = 1;

struct FileOutcome {
    path: String,
    status: &'static str,
    rows: u64,
    rows_parsed: u64,
    bad_rows: u64,
    error: Option<String>,
}

/// The files that were tried, and after them those that were skipped.
#[derive(Default)]
pub struct LoadReport(Vec<FileOutcome>);

impl LoadReport {
    pub fn add_tried(&mut self, file: &StagedFile, record: LoadedFile) {
        self.0.push(FileOutcome {
            path: file.path.clone(),
            status: record.status(),
            rows: record.rows,
            rows_parsed: record.rows_parsed(),
            bad_rows: record.bad_rows,
            error: record.first_error().map(str::to_owned),
        });
    }

    /// `skipped` has the files that were loaded before, and have been written again since. Rows are counted in more
    /// columns only if `on_error` may leave some out.
    pub fn finish(mut self, skipped: &[StagedFile], on_error: OnError) -> Result<RecordBatch> {
        for file in skipped {
            let error = Some(CHANGED_SINCE_LOAD.to_owned());
            let path = file.path.clone();
            self.0.push(FileOutcome { path, status: SKIPPED, rows: 0, rows_parsed: 0, bad_rows: 0, error });
        }
        let rows = Rows(&self.0);
        let report = listing([
            ("file", rows.text(|file| &file.path)),
            ("status", rows.text(|file| file.status)),
            ("rows_loaded", rows.number(|file| file.rows)),
            ("first_error", rows.optional_text(|file| file.error.as_ref())),
            ("rows_parsed", rows.number(|file| file.rows_parsed)),
            ("errors_seen", rows.number(|file| file.bad_rows)),
        ])?;
        Ok(if on_error.skips_bad_rows() { report } else { report.project(COLUMNS_OF_WHOLE_FILES)? })
    }
}

/// How one turn of a pipe has gone.
pub struct PipeProgress {
    /// Whether it took as many files as a turn may, so that more may be waiting.
    pub may_have_more: bool,
    /// Why it did not load, or why it skipped a file.
    pub problem: Option<String>,
}

impl PipeProgress {
    pub fn from_report(report: &RecordBatch) -> Self {
        let paths = report.column(FILE_COLUMN).as_string::<i32>();
        let statuses = report.column(STATUS_COLUMN).as_string::<i32>();
        let first_skipped = statuses.iter().position(|status| status == Some(SKIPPED));
        let tried = first_skipped.unwrap_or(report.num_rows());
        Self {
            may_have_more: tried >= FILES_PER_TURN,
            problem: first_skipped.map(|row| format!("{}: {CHANGED_SINCE_LOAD}", paths.value(row))),
        }
    }
}
