//! Finds out how a field's texts are spelled in a file slice. Each part is gone through once.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use snapflight_cache::{Admission, Weigh};
use snapflight_core::Result;
use snapflight_core::spelling::Spelling;

use super::file_slice::FileSlice;
use super::gather::PARTS_AT_ONCE;
use super::parts::{fields_digest, load_values, reserve_to_load};
use super::values::ReadField;
use crate::runtime::{CacheKey, Context};
use crate::source::unpacked;

struct PartSpelling(Spelling);

impl Weigh for PartSpelling {
    fn bytes(&self) -> usize {
        size_of::<Self>()
    }
}

/// The spelling of every version of every row, whenever it is visible.
pub async fn spelling_in_parts(context: &Context, file_slice: &Arc<FileSlice>, field_id: usize) -> Result<Spelling> {
    let of_part = |part| {
        let key = CacheKey::Spelling(fields_digest(file_slice, part, &[field_id]));
        context.cached(key, Admission::Keep, move |context| examine(context, Arc::clone(file_slice), part, field_id))
    };
    let mut parts = stream::iter(0..file_slice.parts()).map(of_part).buffered(PARTS_AT_ONCE).boxed();
    let mut spelling = Spelling::default();
    // The other parts cannot make up for one that has an irregular text.
    while spelling.is_plain()
        && let Some(part) = parts.try_next().await?
    {
        spelling = spelling.with(part.0);
    }
    Ok(spelling)
}

async fn examine(context: Context, file_slice: Arc<FileSlice>, part: usize, field_id: usize) -> Result<PartSpelling> {
    let fields = [ReadField::Stored(field_id)];
    let admission =
        context.admission((0..file_slice.parts()).map(|part| file_slice.decoded_bytes(part, &fields)).sum());
    let _memory = reserve_to_load(&context, &file_slice, part, &fields).await;
    let values = load_values(&context, &file_slice, part, &fields, admission).await?.remove(0);
    let go_through = move || {
        let mut spelling = Spelling::default();
        for rows in file_slice.chunks(part) {
            spelling = spelling.with(Spelling::of(&unpacked(values.chunk(&rows)?)?));
        }
        Ok(PartSpelling(spelling))
    };
    context.compute(go_through).await
}
