//! Says how a field's values are spelled in events: by the event's own schema, or else as was settled for the field.

use snapflight_core::column_type::ColumnType;
use snapflight_core::schema::VersionColumn;
use snapflight_core::wire::{Encoding, Hint};
use snapflight_core::{ErrorKind, Result};

use super::quirks::FieldTreatment;

/// How to read a field's values where an event's own schema does not say.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum EncodingChoice {
    /// The values are as Debezium writes them by default, given the column's declared digits.
    Declared,
    Fixed(Encoding),
    /// The values cannot be read. The message says which setting would settle it.
    Unsettled(String),
    /// The values are encoded as the inner choice says, and may have Debezium's quirks, which managed tables have not.
    Captured(Box<Self>, FieldTreatment),
}

impl EncodingChoice {
    /// The encoding of a column in a segment that gives `hint` for it. `None` if the values cannot be read.
    pub fn encoding(&self, column: &VersionColumn, hint: Option<Hint>) -> Option<Encoding> {
        if let Some(hinted) = hinted_encoding(column.column_type, hint) {
            return Some(hinted);
        }
        match self {
            Self::Declared => Some(default_encoding(column).unwrap_or(Encoding::Plain)),
            Self::Fixed(encoding) => Some(*encoding),
            Self::Unsettled(_) => None,
            Self::Captured(choice, _) => choice.encoding(column, hint),
        }
    }

    pub fn treatment(&self) -> Option<&FieldTreatment> {
        match self {
            Self::Captured(_, treatment) => Some(treatment),
            Self::Declared | Self::Fixed(_) | Self::Unsettled(_) => None,
        }
    }

    pub fn check_settled(&self) -> Result<()> {
        match self {
            Self::Unsettled(message) => Err(ErrorKind::Unsettled.error(message)),
            Self::Declared | Self::Fixed(_) => Ok(()),
            Self::Captured(choice, _) => choice.check_settled(),
        }
    }
}

/// The hint's encoding, if it answers the question that values of `column_type` raise.
pub fn hinted_encoding(column_type: ColumnType, hint: Option<Hint>) -> Option<Encoding> {
    let encoding = hint?.encoding;
    let answers_the_question = match column_type {
        _ if encoding == Encoding::Exact => true,
        ColumnType::Timestamp | ColumnType::Time => {
            matches!(encoding, Encoding::Millis | Encoding::Micros | Encoding::Nanos)
        }
        ColumnType::Binary | ColumnType::Geometry => encoding == Encoding::Base64,
        _ => true,
    };
    answers_the_question.then_some(encoding)
}

/// Debezium's default encoding of a column. `None` if the column has no special one, or its digits are not known.
pub fn default_encoding(column: &VersionColumn) -> Option<Encoding> {
    match (column.column_type, column.digits) {
        (ColumnType::Timestamp, Some(..=3)) => Some(Encoding::Millis),
        (ColumnType::Timestamp, Some(_)) | (ColumnType::Time, _) => Some(Encoding::Micros),
        (ColumnType::Decimal(..), Some(scale)) => Some(Encoding::DecimalBytes(scale)),
        (ColumnType::Unsigned, _) => Some(Encoding::DecimalBytes(0)),
        _ => None,
    }
}
