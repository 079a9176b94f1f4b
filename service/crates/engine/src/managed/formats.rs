//! Decodes a staged file: CSV and JSON as text, Parquet in its own types.

use std::io::{BufRead, BufReader, Read};
use std::iter::Peekable;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::{Buf, Bytes};
use csv::StringRecord;
use flate2::read::MultiGzDecoder;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::value::RawValue;
use snapflight_core::json;
use snapflight_core::render::json_rows;

const BATCH_ROWS: usize = 4096;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The name of the only column of a file whose rows are JSON texts.
const FIRST_COLUMN: &str = "$1";

#[derive(Clone, Debug)]
pub enum Format {
    Csv(CsvFormat),
    Json { strips_outer_array: bool },
    Parquet,
}

#[derive(Clone, Debug)]
pub struct CsvFormat {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub skipped_lines: u64,
    /// Whether the first record names the columns. Otherwise they are `$1`, `$2` and so on.
    pub has_names: bool,
    /// Whether space around a value is dropped.
    pub trims: bool,
    /// The texts that stand for null.
    pub nulls: Vec<String>,
}

/// How the rows of a Parquet file are given. Other formats have only one way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParquetRows {
    Columns,
    /// Each row is one JSON text, in the column `$1`.
    Json,
}

/// What is wrong with a file, in the words of whichever library read it.
type DecodeError = Box<dyn std::error::Error>;

/// A file that is being decoded. Each item of `batches` is the columns of some rows.
pub(super) struct FileDecoder {
    pub schema: Schema,
    pub batches: Box<dyn Iterator<Item = Result<Vec<ArrayRef>, DecodeError>> + Send>,
}

impl FileDecoder {
    pub fn open(file: Bytes, format: Format, parquet_rows: ParquetRows) -> Result<Self, DecodeError> {
        match format {
            Format::Csv(format) => Self::csv(file, format),
            Format::Json { strips_outer_array } => Self::json(file, strips_outer_array),
            Format::Parquet => Self::parquet(file, parquet_rows),
        }
    }

    fn csv(file: Bytes, format: CsvFormat) -> Result<Self, DecodeError> {
        let mut text = open_text(file)?;
        for _ in 0..format.skipped_lines {
            if text.skip_until(b'\n')? == 0 {
                break;
            }
        }
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(format.delimiter);
        builder.quoting(format.quote.is_some()).quote(format.quote.unwrap_or(b'"'));
        builder.trim(if format.trims { csv::Trim::All } else { csv::Trim::None });
        let mut records = builder.from_reader(text).into_records().peekable();
        let names = csv_column_names(&mut records, &format)?;
        let width = names.len();
        let batches = std::iter::from_fn(move || {
            records.peek()?;
            Some(csv_batch(records.by_ref().take(BATCH_ROWS), width, &format))
        });
        Ok(Self { schema: text_columns(names), batches: Box::new(batches) })
    }

    fn json(file: Bytes, strips_outer_array: bool) -> Result<Self, DecodeError> {
        let mut values = serde_json::Deserializer::from_reader(open_text(file)?).into_iter().peekable();
        let batches = std::iter::from_fn(move || {
            values.peek()?;
            Some(json_batch(values.by_ref().take(BATCH_ROWS), strips_outer_array))
        });
        Ok(Self { schema: text_columns([FIRST_COLUMN.to_owned()]), batches: Box::new(batches) })
    }

    fn parquet(file: Bytes, rows: ParquetRows) -> Result<Self, DecodeError> {
        let builder = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(BATCH_ROWS);
        let schema = match rows {
            ParquetRows::Columns => Schema::new(builder.schema().fields().clone()),
            ParquetRows::Json => text_columns([FIRST_COLUMN.to_owned()]),
        };
        Ok(Self { schema, batches: Box::new(builder.build()?.map(move |batch| parquet_batch(batch?, rows))) })
    }
}

fn text_columns(names: impl IntoIterator<Item = String>) -> Schema {
    Schema::new(names.into_iter().map(|name| Field::new(name, DataType::Utf8, true)).collect::<Vec<_>>())
}

/// Gives a file's text, unzipped and without a byte order mark.
fn open_text(file: Bytes) -> Result<impl BufRead + Send, DecodeError> {
    let bytes: Box<dyn Read + Send> = if file.starts_with(&GZIP_MAGIC) {
        Box::new(MultiGzDecoder::new(file.reader()))
    } else {
        Box::new(file.reader())
    };
    let mut text = BufReader::new(bytes);
    match text.fill_buf()? {
        [0xef, 0xbb, 0xbf, ..] => text.consume(3),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Err("it is UTF-16; save it as UTF-8".into()),
        _ => {}
    }
    Ok(text)
}

fn csv_column_names(
    records: &mut Peekable<impl Iterator<Item = csv::Result<StringRecord>>>,
    format: &CsvFormat,
) -> Result<Vec<String>, DecodeError> {
    if !format.has_names
        && let Some(Ok(first)) = records.peek()
    {
        return Ok((1..=first.len()).map(|number| format!("${number}")).collect());
    }
    // Here the first record is the header, or it cannot be read, or the file is empty.
    let header = records.next().transpose()?.unwrap_or_default();
    Ok(header.iter().map(|name| name.trim().to_owned()).collect())
}

fn csv_batch(
    records: impl Iterator<Item = csv::Result<StringRecord>>,
    width: usize,
    format: &CsvFormat,
) -> Result<Vec<ArrayRef>, DecodeError> {
    let mut columns: Vec<_> = (0..width).map(|_| StringBuilder::new()).collect();
    for record in records {
        let record = record?;
        if record.len() != width {
            let line = record.position().map_or(0, csv::Position::line) + format.skipped_lines;
            return Err(format!("line {line} has {} fields, and the first has {width}", record.len()).into());
        }
        for (column, value) in columns.iter_mut().zip(&record) {
            if format.nulls.iter().any(|null| null == value) {
                column.append_null();
            } else {
                column.append_value(value);
            }
        }
    }
    Ok(columns.iter_mut().map(|column| Arc::new(column.finish()) as ArrayRef).collect())
}

fn json_batch(
    values: impl Iterator<Item = serde_json::Result<Box<RawValue>>>,
    strips_outer_array: bool,
) -> Result<Vec<ArrayRef>, DecodeError> {
    let mut column = StringBuilder::new();
    for value in values {
        let value = value?;
        if strips_outer_array && value.get().starts_with('[') {
            column.extend(json::elements(value.get()).map(Some));
        } else {
            column.append_value(value.get());
        }
    }
    Ok(vec![Arc::new(column.finish())])
}

fn parquet_batch(batch: RecordBatch, rows: ParquetRows) -> Result<Vec<ArrayRef>, DecodeError> {
    let (schema, columns, row_count) = batch.into_parts();
    if rows == ParquetRows::Columns {
        return Ok(columns);
    }
    let objects = json_rows(schema.fields().iter().map(|field| field.name().as_str()), &columns, row_count)?;
    Ok(vec![Arc::new(StringArray::from(objects))])
}
