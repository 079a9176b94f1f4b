//! The one error type. A kind exists only where a caller would act differently.

use std::fmt;

use arrow::error::ArrowError;
use strum::{EnumCount, IntoStaticStr, VariantArray};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as far as a caller needs to know in order to react.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    /// The request or the configuration is wrong.
    Invalid,
    /// The table, column, pin or transaction does not exist.
    NotFound,
    /// A name is taken.
    Exists,
    /// The instant cannot be served.
    OutOfRange,
    /// The answer would be incomplete, and the caller asked for a refusal instead.
    Incomplete,
    /// The inputs leave a key, unit or scale open, and a setting must settle it.
    Unsettled,
    /// The caller has not shown who it is.
    Unauthenticated,
    /// The request reaches past its ceiling, or its principal's rights.
    Denied,
    /// Another writer changed what this one had read. Nothing was written, and a new try may succeed.
    Conflict,
    /// A stated limit is exceeded.
    TooLarge,
    /// An input or state file is damaged.
    Damaged,
    /// Storage did not answer. A retry may succeed.
    Unavailable,
    /// The fault is in snapflight itself.
    Internal,
}

impl ErrorKind {
    /// Every kind, in the order of declaration.
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("the compiler evaluates this");

    /// The stable spelling that clients match on, such as `not_found`. Renaming a variant changes it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into() }
    }
}

/// A failure, with a kind for programs and a message for people.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        ErrorKind::Invalid.error(message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        ErrorKind::Internal.error(format!("internal error: {message}"))
    }

    /// Puts `context`, which says where the error arose, ahead of the message. The kind stays.
    pub fn within(self, context: impl fmt::Display) -> Self {
        self.kind.error(format!("{context}: {}", self.message))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::internal(error)
    }
}

/// Prepares a user's text for a message: quoted, escaped and shortened to a readable length.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_names_that_clients_match_on_are_stable() {
        let expected = "invalid not_found exists out_of_range incomplete unsettled unauthenticated denied conflict \
                        too_large damaged unavailable internal";
        assert_eq!(ErrorKind::ALL.map(ErrorKind::name).join(" "), expected);
    }
}
