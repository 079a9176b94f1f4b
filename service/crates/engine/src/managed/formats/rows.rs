//! What a staged file is decoded into: rows that know where they stood, and rows that could not be read.

use std::fmt;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};

pub(super) const BATCH_ROWS: usize = 4096;

/// What is wrong with a file as a whole, in the words of whichever library read it.
pub(crate) type DecodeError = Box<dyn std::error::Error>;
pub(crate) type FileParts = Box<dyn Iterator<Item = Result<FilePart, DecodeError>> + Send>;

/// Where a row stands in its file, counted from one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The line on which the row begins.
    Line(u64),
    /// The row's number, in a format whose rows are not lines.
    Row(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(formatter, "line {number}"),
            Self::Row(number) => write!(formatter, "row {number}"),
        }
    }
}

pub struct FileRows {
    pub columns: Vec<ArrayRef>,
    /// The place of each row.
    pub places: Vec<Place>,
}

/// The parts of a file come in the order in which they are written.
pub enum FilePart {
    Rows(FileRows),
    /// One row that cannot be read, though those after it can.
    BadRow {
        place: Place,
        problem: String,
    },
}

pub(super) fn text_columns(names: impl IntoIterator<Item = String>) -> Schema {
    Schema::new(names.into_iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>())
}
