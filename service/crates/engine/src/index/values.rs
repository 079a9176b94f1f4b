//! Names the fields that a read can ask of a part, and holds their values.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray, TimestampMicrosecondArray, UInt32Array, new_null_array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::{interleave, take};
use snapflight_core::Result;
use snapflight_core::column_type::{ColumnType, timestamp_type};

use crate::source::{CHUNK_ROWS, unpacked};

/// The loader of a row that an event wrote. A row of a base has the loader that the base names.
pub const CDC_LOADER: &str = "cdc";

/// Something that every row of a part has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadField {
    /// The schema field with this id.
    Stored(usize),
    /// The same field as it was last written by an event or a base, before any cascade gave the row another key.
    Original(usize),
    /// A column that does not exist at the instant, or that is masked. Its values are null.
    Absent(ColumnType),
    /// When the row's base was captured, or its event's source time.
    CapturedAt,
    /// The name of what loaded the row.
    Loader,
}

impl ReadField {
    pub fn field_id(&self) -> Option<usize> {
        match self {
            Self::Stored(field_id) | Self::Original(field_id) => Some(*field_id),
            Self::Absent(_) | Self::CapturedAt | Self::Loader => None,
        }
    }

    /// The field's values in a segment's row images, which are given by field id. An image has no time of capture.
    pub(super) fn values_in(self, images: &[ArrayRef]) -> Values {
        match self {
            Self::Stored(field_id) | Self::Original(field_id) => Values::Whole(Arc::clone(&images[field_id])),
            Self::Absent(column_type) => Values::nulls(column_type),
            Self::CapturedAt => Values::Constant(new_null_array(&timestamp_type(), 1)),
            Self::Loader => Values::text(CDC_LOADER),
        }
    }
}

/// The values of one field in one part.
pub enum Values {
    /// Each array but the last has [`CHUNK_ROWS`] rows.
    Chunks(Vec<ArrayRef>),
    Whole(ArrayRef),
    /// The array's one value stands for all rows.
    Constant(ArrayRef),
}

impl Values {
    pub(super) fn nulls(column_type: ColumnType) -> Self {
        Self::Constant(new_null_array(&column_type.data_type(), 1))
    }

    pub(super) fn text(value: &str) -> Self {
        Self::Constant(Arc::new(StringArray::from(vec![value])))
    }

    /// The values in one of the part's chunks of rows. They may be packed.
    pub fn chunk(&self, rows: &Range<usize>) -> Result<ArrayRef> {
        match self {
            Self::Chunks(chunks) => Ok(Arc::clone(&chunks[rows.start / CHUNK_ROWS])),
            Self::Whole(array) => Ok(array.slice(rows.start, rows.len())),
            Self::Constant(value) => repeat(value, rows.len()),
        }
    }

    /// The values in any of the part's rows, unpacked.
    pub fn take(&self, rows: &UInt32Array) -> Result<ArrayRef> {
        let taken = match self {
            Self::Chunks(chunks) => take_from_chunks(chunks, rows)?,
            Self::Whole(array) => take(array, rows, None)?,
            Self::Constant(value) => repeat(value, rows.len())?,
        };
        Ok(unpacked(taken)?)
    }
}

fn take_from_chunks(chunks: &[ArrayRef], rows: &UInt32Array) -> Result<ArrayRef> {
    let chunks: Vec<&dyn Array> = chunks.iter().map(AsRef::as_ref).collect();
    let rows = rows.values().iter().map(|row| *row as usize);
    let indices: Vec<_> = rows.map(|row| (row / CHUNK_ROWS, row % CHUNK_ROWS)).collect();
    Ok(interleave(&chunks, &indices)?)
}

/// An array that has the first value of `value` in each of `rows` rows.
pub fn repeat(value: &dyn Array, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from(vec![0; rows]), None)?)
}

pub fn timestamps(micros: ScalarBuffer<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::new(micros, None).with_data_type(timestamp_type()))
}
