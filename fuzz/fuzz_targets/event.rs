//! Any change file becomes events and rejects, and any value in it is decoded or refused, with no panic.
#![no_main]

use snapflight_core::column_type::ColumnType::{self, *};
use snapflight_core::json;
use snapflight_core::wire::{self, Encoding};

const KINDS: [ColumnType; 12] =
    [Int32, Unsigned, Bits, Float, Decimal(12, 2), Decimal(65, 30), Date, Timestamp, Time, Json, Binary, Geometry];

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    snapflight_engine::count_events(file.to_vec().into()).expect("bad input is a reject, not an error");
    let Ok(image) = std::str::from_utf8(file) else { return };
    // Only valid JSON is stored, and so decoded.
    if image.starts_with('{') && serde_json::from_str::<serde_json::Value>(image).is_ok() {
        for (kind, (_, token)) in KINDS.into_iter().flat_map(|kind| std::iter::repeat(kind).zip(json::members(image))) {
            for encoding in [Encoding::Plain, Encoding::Millis, Encoding::DecimalBytes(4), Encoding::Hex] {
                wire::decode(kind, encoding, token).ok();
            }
        }
    }
});
