//! The ON_ERROR option of a load, and the bad rows of a file that it has let pass.

use snapflight_core::error::quoted;
use snapflight_core::{Error, Result};
use snapflight_engine::managed::Place;

use crate::syntax::options::Options;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    AbortStatement,
    /// Bad rows are left out.
    Continue,
    /// A file is skipped if it has this many bad rows. Fewer are left out.
    SkipFileAtCount(u64),
    /// A file is skipped if more than this percentage of its rows are bad.
    SkipFileAbovePercentage(u64),
}

impl OnError {
    pub const SKIP_FILE: Self = Self::SkipFileAtCount(1);

    pub fn from_option(options: &Options) -> Result<Option<Self>> {
        let Some(text) = options.text("ON_ERROR")? else { return Ok(None) };
        let choices = "ABORT_STATEMENT, CONTINUE, SKIP_FILE, SKIP_FILE_<rows> or 'SKIP_FILE_<percentage>%'";
        let unknown = || Error::invalid(format!("ON_ERROR is {choices}, not {}", quoted(text)));
        Self::parse(&text.to_ascii_uppercase()).map(Some).ok_or_else(unknown)
    }

    fn parse(upper_case: &str) -> Option<Self> {
        match upper_case {
            "ABORT_STATEMENT" => return Some(Self::AbortStatement),
            "CONTINUE" => return Some(Self::Continue),
            "SKIP_FILE" => return Some(Self::SKIP_FILE),
            _ => {}
        }
        let limit = upper_case.strip_prefix("SKIP_FILE_")?;
        match limit.strip_suffix('%') {
            Some(percentage) => percentage.parse().ok().filter(|it| *it <= 100).map(Self::SkipFileAbovePercentage),
            None => limit.parse().ok().filter(|count| *count > 0).map(Self::SkipFileAtCount),
        }
    }

    /// Whether a file may be loaded without some of its rows.
    pub fn skips_bad_rows(self) -> bool {
        self != Self::AbortStatement && self != Self::SKIP_FILE
    }
}

/// Counts the rows of one file, and the bad ones among them.
pub struct RowTally {
    on_error: OnError,
    pub rows: u64,
    pub bad_rows: u64,
    pub first_error: Option<Error>,
}

impl RowTally {
    pub fn new(on_error: OnError) -> Self {
        Self { on_error, rows: 0, bad_rows: 0, first_error: None }
    }

    /// Notes a bad row. It fails with the file's first error if that makes too many.
    pub fn reject(&mut self, place: Place, error: Error) -> Result<()> {
        self.rows += 1;
        self.bad_rows += 1;
        self.first_error.get_or_insert(error.within(place));
        self.fail_if(match self.on_error {
            OnError::AbortStatement => true,
            OnError::SkipFileAtCount(count) => self.bad_rows >= count,
            OnError::Continue | OnError::SkipFileAbovePercentage(_) => false,
        })
    }

    /// Fails with the first error if, at the file's end, too many of its rows are bad, or all.
    pub fn check_whole_file(&self) -> Result<()> {
        let is_above_percentage = matches!(self.on_error, OnError::SkipFileAbovePercentage(percentage)
            if self.bad_rows * 100 > self.rows * percentage);
        self.fail_if(is_above_percentage || self.bad_rows == self.rows)
    }

    pub fn fail_if(&self, has_too_many: bool) -> Result<()> {
        match &self.first_error {
            Some(error) if has_too_many => Err(error.clone()),
            _ => Ok(()),
        }
    }
}
