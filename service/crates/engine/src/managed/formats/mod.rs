//! Decodes a staged file: CSV and JSON as text, Parquet in its own types.

mod csv_advice;
mod csv_records;
mod csv_rows;
mod decoder;
mod documents;
mod rows;
mod text;

pub use csv_records::CsvSyntax;
pub use csv_rows::{CsvFormat, spelled_alike};
pub(super) use decoder::FileDecoder;
pub use decoder::{Format, ParquetRows, ReadOptions};
pub use rows::{FilePart, FileRows, Place};
pub use text::TextEncoding;
