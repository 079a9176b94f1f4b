//! Any change file becomes events and rejects, and any value in it is decoded or refused, with no panic.
#![no_main]

use snapflight_core::column_type::ColumnType;
use snapflight_core::json;
use snapflight_core::wire::{self, Encoding};

const COLUMN_TYPES: [ColumnType; 12] = [
    ColumnType::Int32,
    ColumnType::Unsigned,
    ColumnType::Bits,
    ColumnType::Float,
    ColumnType::Decimal(12, 2),
    ColumnType::Decimal(65, 30),
    ColumnType::Date,
    ColumnType::Timestamp,
    ColumnType::Time,
    ColumnType::Json,
    ColumnType::Binary,
    ColumnType::Geometry,
];
const ENCODINGS: [Encoding; 4] = [Encoding::Plain, Encoding::Millis, Encoding::DecimalBytes(4), Encoding::Hex];

/// Decodes each value of a row image as every type, in every encoding.
fn decode_values(image: &str) {
    for (_, value) in json::members(image) {
        for column_type in COLUMN_TYPES {
            for encoding in ENCODINGS {
                wire::decode(column_type, encoding, value).ok();
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    snapflight_engine::count_events(file.to_vec().into()).expect("bad input is a reject, not an error");
    let Ok(text) = std::str::from_utf8(file) else { return };
    // Only valid JSON objects are stored as images, so nothing else is ever decoded.
    if text.starts_with('{') && serde_json::from_str::<serde_json::Value>(text).is_ok() {
        decode_values(text);
    }
});
