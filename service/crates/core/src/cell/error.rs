//! The ways in which a value can fail to fit its column.

/// Why a value does not fit its column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueError {
    /// The value is not of the column's type.
    Malformed,
    /// The value is of the column's type, but beyond its range or scale.
    OutOfRange,
}
