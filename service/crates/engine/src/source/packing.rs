//! Smaller forms for cached columns: codes for repeated text, and 64 bits for a decimal that fits.
//!
//! Arrow's kernels slice, filter and take these as they are. Only the rows that are left are unpacked.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{TakeOptions, take};
use arrow::datatypes::{DataType, Decimal64Type, Decimal128Type, UInt16Type};
use arrow::error::ArrowError;

/// Larger dictionaries miss the processor's caches, so that unpacking them would slow every scan.
/// With four bytes of offset for each value, this limit also keeps every code within 16 bits.
const MAX_DICTIONARY_BYTES: usize = 64 << 10;
/// The most digits that a decimal of 64 bits holds.
const MAX_DECIMAL64_PRECISION: u8 = 18;
/// A text of up to this many bytes is copied as a block of exactly this size, which needs no call of `memcpy`.
const COPY_BLOCK_BYTES: usize = 32;

/// The values that `codes` pick from `dictionary`, kept as codes where that saves memory and costs little time.
pub fn dictionary_packed(codes: &Int32Array, dictionary: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let is_text = matches!(dictionary.data_type(), DataType::Utf8 | DataType::Binary);
    let is_small = dictionary.to_data().get_slice_memory_size()? <= MAX_DICTIONARY_BYTES;
    let is_repetitive = dictionary.len() <= codes.len() / 2;
    if !(is_text && is_small && is_repetitive) {
        let values = take(&dictionary, codes, Some(TakeOptions { check_bounds: true }))?;
        return Ok(decimal_packed(values));
    }
    let short_codes = codes.unary::<_, UInt16Type>(|code| code as u16);
    Ok(Arc::new(DictionaryArray::try_new(short_codes, dictionary)?))
}

/// An array of decimals in 64 bits, if their precision allows it. Any other array stays as it is.
pub fn decimal_packed(array: ArrayRef) -> ArrayRef {
    match *array.data_type() {
        DataType::Decimal128(precision, scale) if precision <= MAX_DECIMAL64_PRECISION => {
            let narrow = array.as_primitive::<Decimal128Type>().unary::<_, Decimal64Type>(|value| value as i64);
            Arc::new(narrow.with_data_type(DataType::Decimal64(precision, scale)))
        }
        _ => array,
    }
}

/// The plain form of a packed array. An array that is not packed stays as it is.
pub fn unpacked(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if let Some(coded) = array.as_dictionary_opt::<UInt16Type>() {
        return match coded.values().as_string_opt() {
            Some(texts) if coded.null_count() == 0 => Ok(Arc::new(take_texts(coded.keys().values(), texts)?)),
            _ => take(coded.values(), coded.keys(), None),
        };
    }
    if let DataType::Decimal64(precision, scale) = *array.data_type() {
        let wide = array.as_primitive::<Decimal64Type>().unary::<_, Decimal128Type>(i128::from);
        return Ok(Arc::new(wide.with_data_type(DataType::Decimal128(precision, scale))));
    }
    Ok(array)
}

/// Does what Arrow's `take` does for codes with no nulls, and more quickly: a short text is copied together with the
/// bytes after it, as one block, and the next text overwrites the excess.
fn take_texts(codes: &[u16], dictionary: &StringArray) -> Result<StringArray, ArrowError> {
    let dictionary_offsets = dictionary.value_offsets();
    let mut dictionary_bytes = Cow::from(dictionary.value_data());
    // Padding lets the last texts be copied as blocks too. It costs a copy, which pays only for a small dictionary.
    if dictionary_bytes.len() <= codes.len() {
        dictionary_bytes.to_mut().extend([0; COPY_BLOCK_BYTES]);
    }
    let dictionary_bytes = &dictionary_bytes[..];

    let mut offsets = vec![0; codes.len() + 1];
    let mut source_starts = vec![0; codes.len()];
    let mut total_bytes = 0;
    for ((code, end), source_start) in codes.iter().zip(&mut offsets[1..]).zip(&mut source_starts) {
        let code = usize::from(*code);
        total_bytes += dictionary_offsets[code + 1] - dictionary_offsets[code];
        *source_start = dictionary_offsets[code];
        *end = total_bytes;
    }

    let mut bytes = vec![0; total_bytes as usize + COPY_BLOCK_BYTES];
    for (source_start, bounds) in source_starts.iter().zip(offsets.windows(2)) {
        let source = &dictionary_bytes[*source_start as usize..];
        let target = &mut bytes[bounds[0] as usize..];
        let length = (bounds[1] - bounds[0]) as usize;
        match source.first_chunk::<COPY_BLOCK_BYTES>().zip(target.first_chunk_mut()) {
            Some((source_block, target_block)) if length <= COPY_BLOCK_BYTES => *target_block = *source_block,
            _ => target[..length].copy_from_slice(&source[..length]),
        }
    }
    bytes.truncate(total_bytes as usize);
    StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)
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
        for (packed, plain) in
            [(dictionary_packed(&codes, words).unwrap(), texts), (decimal_packed(Arc::clone(&prices)), prices)]
        {
            assert!(packed.get_buffer_memory_size() < plain.get_buffer_memory_size() * 2 / 3);
            for (first, rows) in [(5, 900), (4, 3)] {
                assert_eq!(&unpacked(packed.slice(first, rows)).unwrap(), &plain.slice(first, rows));
            }
        }
    }
}
