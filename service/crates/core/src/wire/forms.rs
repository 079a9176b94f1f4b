//! Records what a field's JSON values look like, which is the evidence for its type when no schema gives one.

use serde::{Deserialize, Serialize};

use crate::json;

/// Two days. Applications use instants this near 1970 to mean "none", whatever the unit.
const FIRST_DAYS_IN_MICROS: u64 = 172_800_000_000;
const LAST_DATE_IN_MILLIS: u64 = 253_402_300_799_999;

/// The set of forms that a field's values have taken. The bits are stored, so their meanings must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ValueForms(u16);

impl ValueForms {
    /// A boolean, or an integer that `i64` holds.
    pub const INTEGER: Self = Self(1);
    /// Any other number that `f64` holds.
    pub const FRACTION: Self = Self(1 << 1);
    /// A number that neither `i64` nor `f64` holds.
    pub const LONG_NUMBER: Self = Self(1 << 2);
    pub const STRING: Self = Self(1 << 3);
    /// An object or an array.
    pub const OBJECT: Self = Self(1 << 4);
    /// A string that is decimal text and cannot be base64.
    pub const ONLY_DECIMAL: Self = Self(1 << 5);
    /// A string that is not decimal text.
    pub const NOT_DECIMAL: Self = Self(1 << 6);
    /// A string that is not lower-case hex.
    pub const NOT_HEX: Self = Self(1 << 7);
    /// An integer that is a date of MySQL's range both as milliseconds and as microseconds, other than in 1970's first
    /// days.
    pub const MILLIS_OR_MICROS: Self = Self(1 << 8);
    /// An integer that is no date of MySQL's range as milliseconds.
    pub const BEYOND_MILLIS: Self = Self(1 << 9);

    /// Whether the set has any of `forms`.
    pub fn has(self, forms: Self) -> bool {
        self.0 & forms.0 != 0
    }

    /// The union of two sets.
    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Adds the forms of one JSON value. A null and an empty string add none.
    #[inline]
    pub fn note(&mut self, token: &str) {
        let forms = match token.as_bytes() {
            [] | [b'n', ..] | b"\"\"" => return,
            // The field is known to hold other text, so its further strings need no scan.
            [b'"', ..] if self.has(Self::NOT_DECIMAL) && self.has(Self::NOT_HEX) => return,
            [b'"', content @ .., _] => Self::of_string(content),
            [b'{' | b'[', ..] => Self::OBJECT,
            [b't' | b'f', ..] => Self::INTEGER,
            _ => Self::of_number(token),
        };
        *self = self.with(forms);
    }

    #[inline]
    fn of_number(token: &str) -> Self {
        match token.parse::<i64>().map(i64::unsigned_abs) {
            Ok(..FIRST_DAYS_IN_MICROS) => Self::INTEGER,
            Ok(..=LAST_DATE_IN_MILLIS) => Self::INTEGER.with(Self::MILLIS_OR_MICROS),
            Ok(_) => Self::INTEGER.with(Self::BEYOND_MILLIS),
            Err(_) if json::significant_digits(token) > json::F64_DIGITS => Self::LONG_NUMBER,
            Err(_) => Self::FRACTION,
        }
    }

    /// The forms of a string, given what stands between its quotes.
    #[inline]
    fn of_string(content: &[u8]) -> Self {
        let forms = match DecimalSpelling::of(content) {
            DecimalSpelling::Text => Self::STRING.with(Self::ONLY_DECIMAL),
            DecimalSpelling::TextOrBase64 => Self::STRING,
            DecimalSpelling::NotText => Self::STRING.with(Self::NOT_DECIMAL),
        };
        let is_hex = content.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        if is_hex { forms } else { forms.with(Self::NOT_HEX) }
    }
}

/// How a string could spell a decimal, judged by its characters alone.
#[derive(PartialEq, Eq)]
pub(super) enum DecimalSpelling {
    /// The string can only be decimal text, as `12.50` is.
    Text,
    /// The string is digits in groups of four, as `1250` is, and so is valid base64 too.
    TextOrBase64,
    NotText,
}

impl DecimalSpelling {
    pub(super) fn of(content: &[u8]) -> Self {
        if content.iter().all(u8::is_ascii_digit) && content.len().is_multiple_of(4) {
            Self::TextOrBase64
        } else if content.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-')) {
            Self::Text
        } else {
            Self::NotText
        }
    }
}
