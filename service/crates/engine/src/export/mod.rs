//! Aurora's exports: finding them, and reading their Parquet where it lies.

mod calendar;
mod column;
mod convert;
pub mod discover;
mod files;
mod manifest;
mod packing;

pub use column::{CHUNK_ROWS, Column, guarded, load_column};
pub use files::{ExportFiles, ValueRange};
pub use packing::unpacked;
