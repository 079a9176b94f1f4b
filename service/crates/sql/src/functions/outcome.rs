//! How the work on one row ends when it has no value.

use snapflight_core::Error;

/// Why a function has no value for a row. MySQL gives null for most arguments that make no sense, so `?` passes a
/// null on as it does an error.
pub enum NoValue {
    Null,
    Error(Error),
}

pub type Outcome<T> = Result<T, NoValue>;

impl From<Error> for NoValue {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// Fails the query.
pub fn invalid<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Error::invalid(message).into())
}

/// Makes the function's value null unless a condition holds.
pub fn null_unless(condition: bool) -> Outcome<()> {
    if condition { Ok(()) } else { Err(NoValue::Null) }
}

pub trait OrNull<T> {
    /// Makes the function's value null if there is nothing here.
    fn or_null(self) -> Outcome<T>;
}

impl<T> OrNull<T> for Option<T> {
    fn or_null(self) -> Outcome<T> {
        self.ok_or(NoValue::Null)
    }
}

/// Turns a null back into `None`, for a caller that goes on without the value.
pub fn optional<T>(outcome: Outcome<T>) -> Result<Option<T>, Error> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(NoValue::Null) => Ok(None),
        Err(NoValue::Error(error)) => Err(error),
    }
}
