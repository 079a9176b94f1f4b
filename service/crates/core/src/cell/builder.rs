//! Gathers cells into an Arrow array.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryBuilder, BooleanArray, NullBufferBuilder, PrimitiveArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DECIMAL128_MAX_PRECISION, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType,
    Float32Type, Float64Type, Int32Type, Int64Type, TimestampMicrosecondType, UInt64Type, i256,
};

use super::value::Cell;
use crate::column_type::ColumnType;
use crate::error::{ErrorKind, Result};

/// The most bytes that the 32-bit offsets of a text or binary array can address.
const MAX_ARRAY_BYTES: usize = i32::MAX as usize;

/// The values so far, as wide as a [`Cell`] holds them. They are narrowed when the array is built.
enum Values {
    Ints(Vec<i64>),
    Decimals(Vec<i256>),
    Floats(Vec<f64>),
    Bytes(BinaryBuilder),
}

/// Gathers the cells of one column. It trusts that each was made for the column's type.
pub struct ColumnBuilder {
    column_type: ColumnType,
    values: Values,
    nulls: NullBufferBuilder,
    /// Whether the values passed [`MAX_ARRAY_BYTES`]. [`Self::finish`] reports it, so that a push cannot fail.
    overflowed: bool,
}

impl ColumnBuilder {
    /// An empty builder with room for `rows` cells. It grows if more are pushed.
    pub fn new(column_type: ColumnType, rows: usize) -> Self {
        let values = match column_type {
            ColumnType::Decimal(..) => Values::Decimals(Vec::with_capacity(rows)),
            ColumnType::Float | ColumnType::Double => Values::Floats(Vec::with_capacity(rows)),
            ColumnType::Text | ColumnType::Json | ColumnType::Binary | ColumnType::Geometry => {
                Values::Bytes(BinaryBuilder::with_capacity(rows, 0))
            }
            _ => Values::Ints(Vec::with_capacity(rows)),
        };
        Self { column_type, values, nulls: NullBufferBuilder::new(rows), overflowed: false }
    }

    /// Builds the array of `cells` in one call.
    pub fn collect<'a>(column_type: ColumnType, cells: impl IntoIterator<Item = Cell<'a>>) -> Result<ArrayRef> {
        let cells = cells.into_iter();
        let mut builder = Self::new(column_type, cells.size_hint().0);
        cells.for_each(|cell| builder.push(&cell));
        builder.finish()
    }

    pub fn rows(&self) -> usize {
        self.nulls.len()
    }

    #[inline]
    pub fn push(&mut self, cell: &Cell<'_>) {
        self.nulls.append(!matches!(cell, Cell::Null));
        match (&mut self.values, cell) {
            (Values::Ints(values), Cell::Int(value)) => values.push(*value),
            (Values::Decimals(values), Cell::Decimal(value)) => values.push(*value),
            (Values::Floats(values), Cell::Float(value)) => values.push(*value),
            (Values::Bytes(values), Cell::Bytes(value)) => {
                self.overflowed |= values.values_slice().len() + value.len() > MAX_ARRAY_BYTES;
                values.append_value(if self.overflowed { &[] } else { &value[..] });
            }
            // A null takes up a value too.
            (Values::Ints(values), _) => values.push(0),
            (Values::Decimals(values), _) => values.push(i256::ZERO),
            (Values::Floats(values), _) => values.push(0.0),
            (Values::Bytes(values), _) => values.append_null(),
        }
    }

    /// Builds an array of the column type's Arrow type, with no spare capacity.
    pub fn finish(self) -> Result<ArrayRef> {
        let Self { column_type, values, mut nulls, overflowed } = self;
        if overflowed {
            return Err(ErrorKind::TooLarge.error("one batch of a column holds more than 2 GiB"));
        }
        let mut array = match values {
            Values::Ints(values) => int_array(column_type, values, nulls.finish()),
            Values::Decimals(values) => decimal_array(column_type, values, nulls.finish()),
            Values::Floats(values) => float_array(column_type, values, nulls.finish()),
            Values::Bytes(values) => byte_array(column_type, values)?,
        };
        array.shrink_to_fit();
        Ok(array)
    }
}

fn int_array(column_type: ColumnType, values: Vec<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
    match column_type {
        ColumnType::Int32 => primitive::<Int32Type>(column_type, converted(&values, |value| value as i32), nulls),
        ColumnType::Date => primitive::<Date32Type>(column_type, converted(&values, |value| value as i32), nulls),
        ColumnType::Int64 => primitive::<Int64Type>(column_type, values, nulls),
        ColumnType::Timestamp => primitive::<TimestampMicrosecondType>(column_type, values, nulls),
        ColumnType::Time => primitive::<DurationMicrosecondType>(column_type, values, nulls),
        ColumnType::Boolean => Arc::new(BooleanArray::new(values.iter().map(|value| *value != 0).collect(), nulls)),
        _ => primitive::<UInt64Type>(column_type, converted(&values, i64::cast_unsigned), nulls),
    }
}

fn decimal_array(column_type: ColumnType, values: Vec<i256>, nulls: Option<NullBuffer>) -> ArrayRef {
    if matches!(column_type, ColumnType::Decimal(..=DECIMAL128_MAX_PRECISION, _)) {
        return primitive::<Decimal128Type>(column_type, converted(&values, i256::as_i128), nulls);
    }
    primitive::<Decimal256Type>(column_type, values, nulls)
}

fn float_array(column_type: ColumnType, values: Vec<f64>, nulls: Option<NullBuffer>) -> ArrayRef {
    if column_type == ColumnType::Float {
        return primitive::<Float32Type>(column_type, converted(&values, |value| value as f32), nulls);
    }
    primitive::<Float64Type>(column_type, values, nulls)
}

/// Takes the nulls from `values`, which tracks its own. Fails on text that is not UTF-8.
fn byte_array(column_type: ColumnType, mut values: BinaryBuilder) -> Result<ArrayRef> {
    let bytes = values.finish();
    if matches!(column_type, ColumnType::Text | ColumnType::Json) {
        return Ok(Arc::new(StringArray::try_from_binary(bytes)?));
    }
    Ok(Arc::new(bytes))
}

fn primitive<T: ArrowPrimitiveType>(
    column_type: ColumnType,
    values: Vec<T::Native>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(column_type.data_type()))
}

fn converted<Held: Copy, Native>(values: &[Held], convert: impl Fn(Held) -> Native) -> Vec<Native> {
    values.iter().copied().map(convert).collect()
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::cell::error::ValueError;

    fn shown(column_type: ColumnType, text: &str) -> Result<String, ValueError> {
        let array = ColumnBuilder::collect(column_type, [Cell::parse(column_type, text)?]).unwrap();
        Ok(array_value_to_string(&array, 0).unwrap())
    }

    #[test]
    fn text_forms_are_read_exactly() {
        let long = "-12345678901234567890123456789012345.123456789012345678901234567890";
        for (column_type, text, expected) in [
            (ColumnType::Unsigned, "18446744073709551615", "18446744073709551615"),
            (ColumnType::Decimal(65, 30), long, long),
            (ColumnType::Decimal(12, 2), "1.5E+3", "1500.00"),
            (ColumnType::Decimal(4, 4), "-.0585", "-0.0585"),
            (ColumnType::Int32, "7.0", "7"),
            (ColumnType::Float, "3.140000104904175", "3.14"),
            (ColumnType::Date, "1000-01-01", "1000-01-01"),
            (ColumnType::Date, "2024-05-00", ""),
            (ColumnType::Timestamp, "0000-00-00 00:00:00", ""),
            (ColumnType::Timestamp, "9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59.999999Z"),
        ] {
            assert_eq!(shown(column_type, text).as_deref(), Ok(expected), "{text}");
        }
        assert_eq!(Cell::parse(ColumnType::Time, "-838:59:58.5"), Ok(Cell::Int(-3_020_398_500_000)));
    }

    #[test]
    fn nothing_is_rounded_or_wrapped_to_fit() {
        for (column_type, text) in
            [(ColumnType::Int32, "2147483648"), (ColumnType::Unsigned, "-1"), (ColumnType::Decimal(4, 2), "1.005")]
        {
            assert_eq!(shown(column_type, text), Err(ValueError::OutOfRange), "{text}");
        }
        for (column_type, text) in
            [(ColumnType::Int32, "seven"), (ColumnType::Timestamp, "2024-05-01 noon"), (ColumnType::Time, "1:61")]
        {
            assert_eq!(shown(column_type, text), Err(ValueError::Malformed), "{text}");
        }
    }
}
