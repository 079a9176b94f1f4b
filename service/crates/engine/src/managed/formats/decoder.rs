//! Opens a staged file in its format.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::Schema;
use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use snapflight_core::render::json_rows;

use super::csv_advice::advice;
use super::csv_rows::{CsvFormat, CsvRows};
use super::documents::{DocumentLines, documents, has_document_lines};
use super::rows::{BATCH_ROWS, DecodeError, FilePart, FileParts, FileRows, Place, text_columns};
use super::text::{TextEncoding, open_text};

/// The name of the only column of a file whose rows are JSON texts.
const FIRST_COLUMN: &str = "$1";

#[derive(Clone, Debug)]
pub enum Format {
    Csv(CsvFormat),
    Json { strips_outer_array: bool },
    Parquet,
}

/// How the rows of a Parquet file are given. Other formats have only one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParquetRows {
    Columns,
    /// Each row is one JSON text, in the column `$1`.
    Json,
}

/// How a file is read, and what its rows are for.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    pub format: Format,
    pub parquet_rows: ParquetRows,
    /// The names of the table's columns that are filled.
    pub columns: Vec<String>,
    /// Whether the fields of CSV fill those columns in order, and so must be as many.
    pub is_positional: bool,
    /// Whether the reader goes on after a bad row.
    pub skips_bad_rows: bool,
}

/// A file that is being decoded.
pub(crate) struct FileDecoder {
    pub schema: Schema,
    /// Which options would suit the file better, for an error to say.
    pub advice: Option<String>,
    pub parts: FileParts,
}

impl FileDecoder {
    pub fn open(file: Bytes, options: &ReadOptions) -> Result<Self, DecodeError> {
        match &options.format {
            Format::Csv(format) => Self::csv(&file, format, options),
            Format::Json { strips_outer_array } => Ok(Self::json(&file, *strips_outer_array, options)),
            Format::Parquet => Self::parquet(file, options.parquet_rows),
        }
    }

    fn csv(file: &Bytes, format: &CsvFormat, options: &ReadOptions) -> Result<Self, DecodeError> {
        let positional_columns = options.is_positional.then_some(&options.columns[..]);
        let open = || open_text(file.clone(), format.encoding);
        let mut rows = CsvRows::open(open(), format.clone(), positional_columns)?;
        Ok(Self {
            schema: text_columns(rows.names.clone()),
            advice: advice(&open, format, &options.columns),
            parts: Box::new(std::iter::from_fn(move || rows.next_part().transpose())),
        })
    }

    fn json(file: &Bytes, strips_outer_array: bool, options: &ReadOptions) -> Self {
        let open = || open_text(file.clone(), TextEncoding::default());
        let parts: FileParts = if options.skips_bad_rows && has_document_lines(open()) {
            let mut lines = DocumentLines::new(open(), strips_outer_array);
            Box::new(std::iter::from_fn(move || lines.next_part().transpose()))
        } else {
            documents(open(), strips_outer_array)
        };
        Self { schema: text_columns([FIRST_COLUMN.to_owned()]), advice: None, parts }
    }

    fn parquet(file: Bytes, rows: ParquetRows) -> Result<Self, DecodeError> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS);
        let schema = match rows {
            ParquetRows::Columns => Schema::new(builder.schema().fields().clone()),
            ParquetRows::Json => text_columns([FIRST_COLUMN.to_owned()]),
        };
        let mut rows_before = 0;
        let parts = builder.build()?.map(move |batch| parquet_part(batch?, rows, &mut rows_before));
        Ok(Self { schema, advice: None, parts: Box::new(parts) })
    }
}

fn parquet_part(batch: RecordBatch, rows: ParquetRows, rows_before: &mut u64) -> Result<FilePart, DecodeError> {
    let (schema, mut columns, row_count) = batch.into_parts();
    if rows == ParquetRows::Json {
        let objects = json_rows(schema.fields().iter().map(|field| field.name().as_str()), &columns, row_count)?;
        columns = vec![Arc::new(StringArray::from(objects))];
    }
    let numbers = *rows_before + 1..=*rows_before + row_count as u64;
    *rows_before = *numbers.end();
    Ok(FilePart::Rows(FileRows { columns, places: numbers.map(Place::Row).collect() }))
}
