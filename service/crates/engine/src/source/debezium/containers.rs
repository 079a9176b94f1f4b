//! Avro and Parquet files of events, read as lines of JSON.

use std::io::{self, Cursor, Read};

use arrow::array::RecordBatchReader;
use arrow_avro::reader::ReaderBuilder;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::arrow_json::json_rows;
use super::arrow_schema::connect_schema;
use crate::runtime::catch_decoder_panic;

const BATCH_ROWS: usize = 1024;
const AVRO_MAGIC: &[u8] = b"Obj\x01";
const PARQUET_MAGIC: &[u8] = b"PAR1";

type DecodeResult<T> = Result<T, Box<dyn std::error::Error>>;

/// An open Avro or Parquet file. Reading it gives a line of JSON for each row.
pub struct Container {
    /// The Connect schema of its records, unless they carry their own.
    pub schema: Option<String>,
    batches: Box<dyn RecordBatchReader>,
    /// The lines of the current batch.
    lines: Cursor<String>,
}

impl Container {
    /// Returns `None` for a file that is neither Avro nor Parquet.
    pub fn open(file: &Bytes) -> Result<Option<Self>, String> {
        if file.starts_with(AVRO_MAGIC) {
            let opened = catch_decoder_panic(|| Self::open_avro(file));
            return opened.map(Some).map_err(|problem| format!("the Avro data is damaged ({problem})"));
        }
        if file.starts_with(PARQUET_MAGIC) {
            let opened = catch_decoder_panic(|| Self::open_parquet(file));
            return opened.map(Some).map_err(|problem| format!("the Parquet data is damaged ({problem})"));
        }
        Ok(None)
    }

    fn open_avro(file: &Bytes) -> DecodeResult<Self> {
        let reader = ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(Cursor::new(file.clone()))?;
        // The header and every block end in the file's sync marker.
        if !file.ends_with(&reader.avro_header().sync()) {
            return Err("it is cut short".into());
        }
        let avro_schema = reader.avro_header().get("avro.schema").map(String::from_utf8_lossy);
        let schema = connect_schema(reader.schema().fields(), avro_schema.as_deref());
        Ok(Self { schema, batches: Box::new(reader), lines: Cursor::default() })
    }

    fn open_parquet(file: &Bytes) -> DecodeResult<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options)?;
        // A sink that writes Parquet by way of Avro keeps the Avro schema in the footer.
        let mut entries = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let avro_entry = entries.find(|entry| entry.key.ends_with("avro.schema"));
        let avro_schema = avro_entry.and_then(|entry| entry.value.clone());
        let reader = builder.with_batch_size(BATCH_ROWS).build()?;
        let schema = connect_schema(reader.schema().fields(), avro_schema.as_deref());
        Ok(Self { schema, batches: Box::new(reader), lines: Cursor::default() })
    }

    /// The lines of the next batch, or `None` at the end of the file.
    fn next_lines(&mut self) -> DecodeResult<Option<String>> {
        let Some(batch) = self.batches.next() else { return Ok(None) };
        Ok(Some(json_rows(batch?)?.into_iter().map(|row| row + "\n").collect()))
    }
}

impl Read for Container {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let bytes = self.lines.read(buffer)?;
            if bytes > 0 {
                return Ok(bytes);
            }
            match catch_decoder_panic(|| self.next_lines()).map_err(io::Error::other)? {
                Some(lines) => self.lines = Cursor::new(lines),
                None => return Ok(0),
            }
        }
    }
}
