//! Avro and Parquet files of events, read as lines of JSON.

use std::io::{self, Cursor, Read};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};

use super::arrow_json;
use crate::export::guarded;

const BATCH_ROWS: usize = 1024;

pub struct Container {
    /// The Connect schema of its records, unless they carry their own.
    pub schema: Option<String>,
    batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>>>,
    lines: Cursor<String>,
}

/// `None` for a file that is neither.
pub fn open(file: &Bytes) -> Option<Result<Container, String>> {
    let container = |schema, batches| Container { schema, batches, lines: Cursor::default() };
    let avro = || {
        let reader =
            arrow_avro::reader::ReaderBuilder::new().with_batch_size(BATCH_ROWS).build(Cursor::new(file.clone()))?;
        if !file.ends_with(&reader.avro_header().sync()) {
            return Err("it is cut short".into());
        }
        let written = reader.avro_header().get("avro.schema").map(String::from_utf8_lossy);
        Ok(container(arrow_json::connect_schema(reader.schema().fields(), written.as_deref()), Box::new(reader) as _))
    };
    let parquet = || {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(file.clone(), options)?;
        let mut about = builder.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let written = about.find(|entry| entry.key.ends_with("avro.schema")).and_then(|entry| entry.value.clone());
        let reader = builder.with_batch_size(BATCH_ROWS).build()?;
        Ok(container(arrow_json::connect_schema(reader.schema().fields(), written.as_deref()), Box::new(reader) as _))
    };
    match file[..] {
        [b'O', b'b', b'j', 1, ..] => {
            Some(guarded(avro).map_err(|problem| format!("the Avro data is damaged ({problem})")))
        }
        [b'P', b'A', b'R', b'1', ..] => {
            Some(guarded(parquet).map_err(|problem| format!("the Parquet data is damaged ({problem})")))
        }
        _ => None,
    }
}

impl Read for Container {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let count @ 1.. = self.lines.read(buffer)? {
                return Ok(count);
            }
            let next = guarded(|| Ok(self.batches.next().map(|batch| arrow_json::rows(batch?)).transpose()?));
            let Some(rows) = next.map_err(io::Error::other)? else { return Ok(0) };
            self.lines = Cursor::new(rows.into_iter().map(|row| row + "\n").collect());
        }
    }
}
