//! Single Avro records, as Kafka carries them after a registry's frame.

use std::sync::Arc;

use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};

use super::arrow_json;
use crate::export::guarded;

/// A Confluent frame for the one schema that a decoder has.
const FRAME: [u8; 5] = [0, 0, 0, 0, 1];

pub struct AvroDecoder {
    /// The Connect schema of its records.
    pub schema: Option<Arc<str>>,
    store: SchemaStore,
}

impl AvroDecoder {
    pub fn new(written: &str) -> Result<Self, String> {
        guarded(|| {
            let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
            store.set(Fingerprint::Id(1), AvroSchema::new(written.to_owned()))?;
            let mut decoder = Self { schema: None, store };
            decoder.schema =
                arrow_json::connect_schema(decoder.open(1)?.schema().fields(), Some(written)).map(Into::into);
            Ok(decoder)
        })
    }

    fn open(&self, rows: usize) -> Result<Decoder, arrow::error::ArrowError> {
        let builder = ReaderBuilder::new().with_writer_schema_store(self.store.clone());
        builder.with_active_fingerprint(Fingerprint::Id(1)).with_batch_size(rows).build_decoder()
    }

    fn together(&self, records: &[&[u8]]) -> Result<Vec<String>, String> {
        guarded(|| {
            let mut decoder = self.open(records.len())?;
            for record in records {
                let room = decoder.capacity();
                decoder.decode(&[&FRAME, *record].concat())?;
                if decoder.capacity() + 1 != room {
                    return Err("it is cut short".into());
                }
            }
            Ok(decoder.flush()?.map(arrow_json::rows).transpose()?.unwrap_or_default())
        })
    }

    /// Each record as JSON, or what is wrong with it.
    pub fn decode(&self, records: &[&[u8]]) -> Vec<Result<String, String>> {
        match self.together(records) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(problem) if records.len() == 1 => vec![Err(problem)],
            Err(_) => records.iter().flat_map(|record| self.decode(&[record])).collect(),
        }
    }
}
