//! Reads single values of key columns, so that a parent's can be compared with a child's and written into it.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, Int32Type,
    Int64Type, TimestampMicrosecondType, UInt64Type, i256,
};
use snapflight_core::cell::Cell;
use snapflight_core::column_type::ColumnType;

use super::collation::push_folded;

/// One value, apart from its array. The integer types of all widths have one form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    Null,
    Int(i64),
    Decimal(Box<i256>),
    /// The bits of a double.
    Float(u64),
    Text(Box<str>),
    Binary(Box<[u8]>),
}

/// The values of some columns in one row.
pub type Tuple = Box<[Value]>;

impl Value {
    pub fn of(array: &dyn Array, row: usize) -> Self {
        if array.is_null(row) {
            return Self::Null;
        }
        match array.data_type() {
            DataType::Int32 => Self::Int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::UInt64 => Self::Int(array.as_primitive::<UInt64Type>().value(row).cast_signed()),
            DataType::Date32 => Self::Int(array.as_primitive::<Date32Type>().value(row).into()),
            DataType::Timestamp(..) => Self::Int(array.as_primitive::<TimestampMicrosecondType>().value(row)),
            DataType::Duration(_) => Self::Int(array.as_primitive::<DurationMicrosecondType>().value(row)),
            DataType::Boolean => Self::Int(array.as_boolean().value(row).into()),
            DataType::Decimal128(..) => {
                Self::Decimal(Box::new(i256::from_i128(array.as_primitive::<Decimal128Type>().value(row))))
            }
            DataType::Decimal256(..) => Self::Decimal(Box::new(array.as_primitive::<Decimal256Type>().value(row))),
            DataType::Float32 => Self::Float(f64::from(array.as_primitive::<Float32Type>().value(row)).to_bits()),
            DataType::Float64 => Self::Float(array.as_primitive::<Float64Type>().value(row).to_bits()),
            DataType::Utf8 => Self::Text(array.as_string::<i32>().value(row).into()),
            DataType::Binary => Self::Binary(array.as_binary::<i32>().value(row).into()),
            // No column type has another Arrow type.
            _ => Self::Null,
        }
    }

    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            Self::Int(value) => Cell::Int(*value),
            Self::Decimal(value) => Cell::Decimal(**value),
            Self::Float(bits) => Cell::Float(f64::from_bits(*bits)),
            Self::Text(text) => Cell::Bytes(text.as_bytes().into()),
            Self::Binary(bytes) => Cell::Bytes(bytes[..].into()),
        }
    }
}

pub fn tuple_at(columns: &[ArrayRef], row: usize) -> Tuple {
    columns.iter().map(|column| Value::of(column, row)).collect()
}

/// The values of some fields in one of the images that are given by field id.
pub fn tuple_of_image(images: &[ArrayRef], field_ids: &[usize], row: usize) -> Tuple {
    field_ids.iter().map(|field_id| Value::of(&images[*field_id], row)).collect()
}

/// Whether equal values of two types are the same [`Value`].
pub fn are_comparable(left: ColumnType, right: ColumnType) -> bool {
    use ColumnType::{Decimal, Int32, Int64, Unsigned};
    match (left, right) {
        (Int32 | Int64 | Unsigned, Int32 | Int64 | Unsigned) => true,
        (Decimal(_, left_scale), Decimal(_, right_scale)) => left_scale == right_scale,
        _ => left == right,
    }
}

/// Bytes that are the same for any two tuples that MySQL may take for equal.
pub type Fingerprint = Vec<u8>;

/// `None` if a value is null, as such a tuple refers to nothing.
pub fn fingerprint<'a>(values: impl IntoIterator<Item = &'a Value>) -> Option<Fingerprint> {
    let mut bytes = Vec::new();
    values.into_iter().all(|value| push_fingerprint(value, &mut bytes)).then_some(bytes)
}

/// Appends one value of a fingerprint. Returns false for a null.
pub fn push_fingerprint(value: &Value, bytes: &mut Fingerprint) -> bool {
    /// No text has this byte.
    const END: u8 = 0xff;
    match value {
        Value::Null => return false,
        Value::Int(value) => bytes.extend(value.to_le_bytes()),
        Value::Decimal(value) => bytes.extend(value.to_le_bytes()),
        Value::Float(bits) => bytes.extend(bits.to_le_bytes()),
        Value::Text(text) => {
            push_folded(text, bytes);
            bytes.push(END);
        }
        Value::Binary(data) => {
            bytes.extend(data);
            bytes.push(END);
            bytes.extend(data.len().to_le_bytes());
        }
    }
    true
}
