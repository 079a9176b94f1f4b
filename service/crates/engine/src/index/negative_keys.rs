//! Finds the negative values in a key that became unsigned. Without strict mode MySQL makes them zero, with no event.

use arrow::array::AsArray;
use arrow::compute::{cast, min};
use arrow::datatypes::{DataType, Float64Type};
use snapflight_cache::Admission;
use snapflight_core::key::Key;
use snapflight_core::schema::SchemaVersion;
use snapflight_core::{Instant, Result};

use super::file_slice::FileSlice;
use super::parts::{load_values, reserve_to_load};
use super::values::ReadField;
use crate::catalog::DefectiveEvent;
use crate::runtime::Context;
use crate::source::unpacked;

/// From when a schema change may have given rows other keys by that. It reads rows only if a key became unsigned.
pub async fn negative_key_doubt(context: &Context, file_slice: &FileSlice) -> Result<Option<DefectiveEvent>> {
    for field_id in file_slice.key().iter().copied() {
        if let Some(time) = becomes_unsigned_at(file_slice, field_id)
            && has_negative_value(context, file_slice, field_id).await?
        {
            let name = &file_slice.schema().fields[field_id].name;
            let description = format!("key column {name:?} had negative values, and became unsigned");
            return Ok(Some(DefectiveEvent { time, description }));
        }
    }
    Ok(None)
}

fn becomes_unsigned_at(file_slice: &FileSlice, field_id: usize) -> Option<Instant> {
    let is_unsigned = |version: &SchemaVersion| {
        let column = version.column_of_field(field_id);
        column.and_then(|column| column.declared.as_ref()).is_some_and(|declared| declared.unsigned)
    };
    let mut pairs = file_slice.schema().versions.windows(2);
    let pair = pairs.find(|pair| !is_unsigned(&pair[0]) && is_unsigned(&pair[1]))?;
    Some(pair[1].begins?.time)
}

async fn has_negative_value(context: &Context, file_slice: &FileSlice, field_id: usize) -> Result<bool> {
    let fields = [ReadField::Stored(field_id)];
    for part in 0..file_slice.parts() {
        if file_slice.bounds(part, field_id).is_some_and(|range| matches!(range.min, Key::Int(0..))) {
            continue;
        }
        let _memory = reserve_to_load(context, file_slice, part, &fields).await;
        let values = load_values(context, file_slice, part, &fields, Admission::Keep).await?;
        for rows in file_slice.chunks(part) {
            let numbers = cast(&unpacked(values[0].chunk(&rows)?)?, &DataType::Float64)?;
            if min(numbers.as_primitive::<Float64Type>()).is_some_and(|least| least < 0.0) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
