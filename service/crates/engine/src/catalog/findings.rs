//! What is known of a file slice only once it has been opened and indexed.

use snapflight_core::Instant;

/// What opening and indexing a file slice has shown, which the log's summaries cannot.
pub struct SliceFindings<'a> {
    pub key: KeyBasis,
    pub first_defect: Option<&'a DefectiveEvent>,
    /// The columns that are read, and whose values in rows older than the column are not known.
    pub unknown_fills: Vec<&'a str>,
}

/// How a table's key is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyBasis {
    Declared,
    Guessed,
    /// It has none, and needs none: its base has an exact position, so its events are applied to a bag of rows.
    Bag,
    Missing,
}

/// An event that could not be applied in full.
pub struct DefectiveEvent {
    /// The event's effective time.
    pub time: Instant,
    /// Where the event is and what is wrong with it. The text may quote its values.
    pub description: String,
}
