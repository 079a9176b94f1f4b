//! Single Avro records, as Kafka carries them after a registry's frame.

use std::sync::Arc;

use arrow::error::ArrowError;
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};

use super::arrow_json::json_rows;
use super::arrow_schema::connect_schema;
use crate::runtime::catch_decoder_panic;

/// Arrow's decoder reads only framed records, so a decoder's one schema is stored under this id.
const SCHEMA_ID: Fingerprint = Fingerprint::Id(1);
/// The Confluent frame that names [`SCHEMA_ID`].
const FRAME: [u8; 5] = [0, 0, 0, 0, 1];

/// Turns the records of one Avro schema into JSON.
pub struct AvroDecoder {
    /// The Connect schema of its records.
    pub schema: Option<Arc<str>>,
    store: SchemaStore,
}

impl AvroDecoder {
    /// A decoder for records that were written with `avro_schema`, or why that schema cannot be used.
    pub fn new(avro_schema: &str) -> Result<Self, String> {
        catch_decoder_panic(|| {
            let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
            store.set(SCHEMA_ID, AvroSchema::new(avro_schema.to_owned()))?;
            let arrow_schema = arrow_decoder(&store, 1)?.schema();
            let schema = connect_schema(arrow_schema.fields(), Some(avro_schema)).map(Arc::from);
            Ok(Self { schema, store })
        })
    }

    /// Each record as JSON, or what is wrong with it. The records have no frames.
    pub fn decode(&self, records: &[&[u8]]) -> Vec<Result<String, String>> {
        match self.decode_together(records) {
            Ok(rows) => rows.into_iter().map(Ok).collect(),
            Err(problem) if records.len() == 1 => vec![Err(problem)],
            // One bad record fails its whole batch, so each is tried alone.
            Err(_) => records.iter().flat_map(|record| self.decode(&[record])).collect(),
        }
    }

    fn decode_together(&self, records: &[&[u8]]) -> Result<Vec<String>, String> {
        catch_decoder_panic(|| {
            let mut decoder = arrow_decoder(&self.store, records.len())?;
            for record in records {
                let capacity_before = decoder.capacity();
                decoder.decode(&[&FRAME, *record].concat())?;
                let has_one_more_row = decoder.capacity() + 1 == capacity_before;
                if !has_one_more_row {
                    return Err("it is cut short".into());
                }
            }
            match decoder.flush()? {
                Some(batch) => Ok(json_rows(batch)?),
                None => Ok(Vec::new()),
            }
        })
    }
}

fn arrow_decoder(store: &SchemaStore, batch_rows: usize) -> Result<Decoder, ArrowError> {
    ReaderBuilder::new()
        .with_writer_schema_store(store.clone())
        .with_active_fingerprint(SCHEMA_ID)
        .with_batch_size(batch_rows)
        .build_decoder()
}
