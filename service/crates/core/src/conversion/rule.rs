//! Computes a column's new values from its old ones.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, DataType, Date32Type, Decimal256Type, DecimalType, Float64Type, Int64Type, i256,
};

use crate::cell::{Cell, ColumnBuilder};
use crate::column_type::ColumnType;
use crate::error::Result;
use crate::instant::HOUR;

/// How a value that is not null is changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Rule {
    /// The value stays, though its Arrow type may change.
    Same,
    /// An exact number is rounded to the new scale and clamped to this range of unscaled values.
    Clamp(RangeInclusive<i256>),
    /// The value is printed and cut to so many characters.
    Cut { characters: usize, strips_spaces: bool },
    /// Bytes are cut to a length, and perhaps padded to it with zeros.
    Resize { bytes: usize, pads: bool },
    /// A label that is not among these becomes the empty text.
    Labels(Vec<String>),
}

/// A change of type that is computed. Applying it to its own results changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conversion {
    pub(super) rule: Rule,
    pub(super) to: ColumnType,
    /// Whether a null becomes the type's zero, whatever the column's default.
    pub(super) fills_nulls: bool,
}

impl Conversion {
    /// The type of the converted values.
    pub fn column_type(&self) -> ColumnType {
        self.to
    }

    /// Converts an array of the old column's values.
    pub fn apply(&self, old: &ArrayRef) -> Result<ArrayRef> {
        let mut new = ColumnBuilder::new(self.to, old.len());
        let null = if self.fills_nulls { self.zero() } else { Cell::Null };
        let mut push = |cell: Option<Cell<'_>>| new.push(cell.as_ref().unwrap_or(&null));
        match self.to {
            ColumnType::Text | ColumnType::Json => {
                let texts = cast(old, &DataType::Utf8)?;
                texts.as_string::<i32>().iter().for_each(|text| push(text.map(|text| self.text(text))));
            }
            ColumnType::Binary | ColumnType::Geometry => {
                let values = cast(old, &DataType::Binary)?;
                values.as_binary::<i32>().iter().for_each(|bytes| push(bytes.map(|bytes| self.bytes(bytes))));
            }
            ColumnType::Float | ColumnType::Double => {
                let numbers = cast(old, &DataType::Float64)?;
                numbers.as_primitive::<Float64Type>().iter().for_each(|number| push(number.map(Cell::Float)));
            }
            ColumnType::Timestamp if *old.data_type() == DataType::Date32 => {
                let midnight = |days: i32| Cell::Int(i64::from(days) * 24 * HOUR);
                old.as_primitive::<Date32Type>().iter().for_each(|days| push(days.map(midnight)));
            }
            ColumnType::Date | ColumnType::Timestamp | ColumnType::Time => {
                let counts = cast(old, &DataType::Int64)?;
                counts.as_primitive::<Int64Type>().iter().for_each(|count| push(count.map(Cell::Int)));
            }
            _ => {
                let scale = scale_of(old.data_type());
                let numbers = cast(old, &DataType::Decimal256(DECIMAL256_MAX_PRECISION, scale))?;
                for unscaled in numbers.as_primitive::<Decimal256Type>() {
                    push(unscaled.map(|unscaled| self.exact_number(unscaled, scale)));
                }
            }
        }
        new.finish()
    }

    fn zero(&self) -> Cell<'static> {
        match self.to {
            // The zero date is served as null.
            ColumnType::Date | ColumnType::Timestamp => Cell::Null,
            ColumnType::Text => self.text(""),
            ColumnType::Json => self.text("null"),
            ColumnType::Binary | ColumnType::Geometry => self.bytes(&[]),
            ColumnType::Float | ColumnType::Double => Cell::Float(0.0),
            ColumnType::Decimal(..) => Cell::Decimal(i256::ZERO),
            _ => Cell::Int(0),
        }
    }

    fn text<'a>(&self, text: &'a str) -> Cell<'a> {
        let kept = match &self.rule {
            Rule::Cut { characters, strips_spaces } => {
                let cut = text.char_indices().nth(*characters).map_or(text, |(end, _)| &text[..end]);
                if *strips_spaces { cut.trim_end_matches(' ') } else { cut }
            }
            Rule::Labels(labels) if !labels.iter().any(|label| label == text) => "",
            _ => text,
        };
        Cell::text(kept.into())
    }

    fn bytes<'a>(&self, old: &'a [u8]) -> Cell<'a> {
        let Rule::Resize { bytes, pads } = self.rule else { return Cell::Bytes(old.into()) };
        let mut new = Cow::from(&old[..old.len().min(bytes)]);
        if pads && new.len() < bytes {
            new.to_mut().resize(bytes, 0);
        }
        Cell::Bytes(new)
    }

    fn exact_number(&self, unscaled: i256, scale: i8) -> Cell<'static> {
        let new_scale = scale_of(&self.to.data_type());
        let saturated = if unscaled.is_negative() { i256::MIN } else { i256::MAX };
        let mut number = round_decimal(unscaled, i32::from(new_scale) - i32::from(scale)).unwrap_or(saturated);
        if let Rule::Clamp(range) = &self.rule {
            number = number.clamp(*range.start(), *range.end());
        }
        match self.to {
            ColumnType::Decimal(..) => Cell::Decimal(number),
            // An unsigned value is held as its bit pattern.
            _ => Cell::Int(number.as_i128() as i64),
        }
    }
}

fn scale_of(data_type: &DataType) -> i8 {
    match data_type {
        DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale) => *scale,
        _ => 0,
    }
}

/// Multiplies `value` by 10^`exponent` and rounds half away from zero, as MySQL does. `None` on overflow.
pub fn round_decimal(value: i256, exponent: i32) -> Option<i256> {
    let factor = i256::from_i128(10).checked_pow(exponent.unsigned_abs())?;
    if exponent >= 0 {
        return value.checked_mul(factor);
    }
    let half = factor / i256::from_i128(2) * value.signum();
    Some(value.checked_add(half)? / factor)
}

/// The greatest unscaled value of a decimal.
pub(super) fn greatest_decimal(precision: u8) -> i256 {
    Decimal256Type::MAX_FOR_EACH_PRECISION[usize::from(precision)]
}
