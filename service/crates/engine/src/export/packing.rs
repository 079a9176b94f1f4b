//! Smaller forms for cached columns: codes for repeated text, and 64 bits for a decimal that fits.
//!
//! Arrow's kernels slice, filter and take these as they are. Only the rows that are left are unpacked.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array};
use arrow::compute::take;
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, UInt16Type};
use arrow::error::ArrowError;

/// The words that `codes` stand for, kept as codes where that saves memory.
pub fn coded(codes: &Int32Array, words: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_text = matches!(words.data_type(), DataType::Utf8 | DataType::Binary);
    if !is_text || words.len() > usize::from(u16::MAX) || words.len() > codes.len() / 2 {
        return take(&words, codes, Some(arrow::compute::TakeOptions { check_bounds: true })).map(narrowed);
    }
    Ok(Arc::new(DictionaryArray::try_new(codes.unary::<_, UInt16Type>(|code| code as u16), words)?))
}

pub fn narrowed(array: ArrayRef) -> ArrayRef {
    match (array.as_primitive_opt::<Decimal128Type>(), array.data_type()) {
        (Some(wide), DataType::Decimal128(precision @ ..=18, scale)) => {
            Arc::new(wide.unary::<_, Decimal64Type>(|value| value as i64).with_data_type(DataType::Decimal64(*precision, *scale)))
        }
        _ => array,
    }
}

/// An array that is not packed stays as it is.
pub fn unpacked(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    match (array.as_dictionary_opt::<UInt16Type>(), array.data_type()) {
        (Some(coded), _) => take(coded.values(), coded.keys(), None),
        (_, DataType::Decimal64(precision, scale)) => {
            let wide = array.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from);
            Ok(Arc::new(wide.with_data_type(DataType::Decimal128(*precision, *scale))))
        }
        _ => Ok(array),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, StringArray};

    use super::*;

    #[test]
    fn a_packed_column_is_smaller_and_unpacks_to_itself() {
        let words: ArrayRef = Arc::new(StringArray::from(vec!["submitted", "", "approved"]));
        let codes: Int32Array = (0..999).map(|row| (row % 4 < 3).then_some(row % 4)).collect();
        let prices = (0..999).map(|row| (row > 0).then_some(row - (10_i128.pow(18) - 1)));
        let prices: ArrayRef = Arc::new(prices.collect::<Decimal128Array>().with_precision_and_scale(18, 2).unwrap());
        let texts = take(&words, &codes, None).unwrap();
        for (packed, plain) in [(coded(&codes, words).unwrap(), texts), (narrowed(Arc::clone(&prices)), prices)] {
            assert!(packed.get_buffer_memory_size() < plain.get_buffer_memory_size() * 2 / 3);
            assert_eq!(&unpacked(packed.slice(5, 900)).unwrap(), &plain.slice(5, 900));
        }
    }
}
