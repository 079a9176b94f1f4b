//! Smaller forms for cached columns: codes for repeated text, and 64 bits for a decimal that fits.
//!
//! Arrow's kernels slice, filter and take these as they are. Only the rows that are left are unpacked.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, StringArray, UInt16Array};
use arrow::buffer::OffsetBuffer;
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
        (Some(wide), DataType::Decimal128(precision @ ..=18, scale)) => Arc::new(
            wide.unary::<_, Decimal64Type>(|value| value as i64)
                .with_data_type(DataType::Decimal64(*precision, *scale)),
        ),
        _ => array,
    }
}

/// As `take`, in half the time: a short word is copied with the bytes after it, as a block of fixed size.
fn spelled(codes: &UInt16Array, words: &StringArray) -> Result<StringArray, ArrowError> {
    const BLOCK: usize = 32;
    let (starts, text) = (words.value_offsets(), words.value_data());
    let bounds = |row: usize| match usize::from(codes.values()[row]) {
        code if codes.is_valid(row) => starts[code] as usize..starts[code + 1] as usize,
        _ => 0..0,
    };
    let padded;
    let text = if text.len() > 64 * BLOCK {
        text
    } else {
        padded = [text, &[0; BLOCK]].concat();
        &padded
    };
    let offsets = OffsetBuffer::<i32>::from_lengths((0..codes.len()).map(|row| bounds(row).len()));
    let length = offsets[codes.len()] as usize;
    let mut bytes = vec![0; length + BLOCK];
    for (row, at) in offsets[..codes.len()].iter().enumerate() {
        let (word, out) = (bounds(row), &mut bytes[*at as usize..]);
        match text[word.start..].first_chunk::<BLOCK>().zip(out.first_chunk_mut()) {
            Some((block, out)) if word.len() <= BLOCK => *out = *block,
            _ => out[..word.len()].copy_from_slice(&text[word]),
        }
    }
    bytes.truncate(length);
    StringArray::try_new(offsets, bytes.into(), codes.nulls().cloned())
}

/// An array that is not packed stays as it is.
pub fn unpacked(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    match (array.as_dictionary_opt::<UInt16Type>(), array.data_type()) {
        (Some(coded), _) if let Some(words) = coded.values().as_string_opt() => {
            Ok(Arc::new(spelled(coded.keys(), words)?))
        }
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
    use arrow::array::Decimal128Array;

    use super::*;

    #[test]
    fn a_packed_column_is_smaller_and_unpacks_to_itself() {
        let words: ArrayRef = Arc::new(StringArray::from(vec!["submitted".repeat(9), String::new(), "承認".into()]));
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
