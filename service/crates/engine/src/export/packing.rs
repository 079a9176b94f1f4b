//! Smaller forms for cached columns: codes for repeated text, and 64 bits for a decimal that fits.
//!
//! Arrow's kernels slice, filter and take these as they are. Only the rows that are left are unpacked.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, UInt16Type};
use arrow::error::ArrowError;

/// Larger dictionaries miss the processor's caches, so that spelling them out again would slow every scan.
/// With four bytes of offset for each word, this also keeps every code within 16 bits.
const LARGEST_DICTIONARY: usize = 64 << 10;

/// The words that `codes` stand for, kept as codes where that saves memory and costs little time.
pub fn coded(codes: &Int32Array, words: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_text = matches!(words.data_type(), DataType::Utf8 | DataType::Binary);
    let is_small = words.to_data().get_slice_memory_size()? <= LARGEST_DICTIONARY;
    if !is_text || !is_small || words.len() > codes.len() / 2 {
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

/// As `take` with no nulls, and quicker: a short word is copied with the bytes after it, as a block of fixed size.
fn spelled(codes: &[u16], words: &StringArray) -> Result<StringArray, ArrowError> {
    const BLOCK: usize = 32;
    let (starts, mut text) = (words.value_offsets(), Cow::from(words.value_data()));
    if text.len() <= codes.len() {
        text.to_mut().extend([0; BLOCK]);
    }
    let (mut offsets, mut sources, mut length) = (vec![0; codes.len() + 1], vec![0; codes.len()], 0);
    for ((code, end), source) in codes.iter().map(|code| usize::from(*code)).zip(&mut offsets[1..]).zip(&mut sources) {
        length += starts[code + 1] - starts[code];
        (*source, *end) = (starts[code], length);
    }
    let (text, mut bytes) = (&text[..], vec![0; length as usize + BLOCK]);
    for (source, ends) in sources.iter().zip(offsets.windows(2)) {
        let (word, out, length) =
            (&text[*source as usize..], &mut bytes[ends[0] as usize..], (ends[1] - ends[0]) as usize);
        match word.first_chunk::<BLOCK>().zip(out.first_chunk_mut()) {
            Some((block, out)) if length <= BLOCK => *out = *block,
            _ => out[..length].copy_from_slice(&word[..length]),
        }
    }
    bytes.truncate(length as usize);
    StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)
}

/// An array that is not packed stays as it is.
pub fn unpacked(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    match (array.as_dictionary_opt::<UInt16Type>(), array.data_type()) {
        (Some(coded), _) if let (Some(words), 0) = (coded.values().as_string_opt(), coded.null_count()) => {
            Ok(Arc::new(spelled(coded.keys().values(), words)?))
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
            for (first, rows) in [(5, 900), (4, 3)] {
                assert_eq!(&unpacked(packed.slice(first, rows)).unwrap(), &plain.slice(first, rows));
            }
        }
    }
}
