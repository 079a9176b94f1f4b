//! An answer as it arrives over Flight.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use bytes::Bytes;
use futures::TryStreamExt;
use snapflight_engine::read::Receipt;
use tonic::Streaming;

use super::errors::broken_stream;

pub struct Rows {
    pub schema: SchemaRef,
    /// The receipt so far. It is whole when the last batch has been read.
    pub receipt: Option<Receipt>,
    /// What the server said of the request's cost, if it was asked to.
    pub statistics: Option<Bytes>,
    messages: FlightDataDecoder,
}

impl Rows {
    /// Waits for the schema.
    pub(super) async fn open(messages: Streaming<FlightData>, shown_zone: Option<Arc<str>>) -> Result<Self> {
        let mut messages = FlightDataDecoder::new(messages.map_err(FlightError::from));
        messages.try_next().await.map_err(broken_stream)?;
        let schema = messages.schema().context("the server sent no schema")?;
        let schema = shown_zone.map_or_else(|| Arc::clone(schema), |zone| with_times_in(schema, &zone));
        let receipt = schema.metadata().get("receipt").and_then(|receipt| serde_json::from_str(receipt).ok());
        Ok(Self { schema, receipt, statistics: None, messages })
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(message) = self.messages.try_next().await.map_err(broken_stream)? {
            self.note_metadata(message.app_metadata());
            if let DecodedPayload::RecordBatch(batch) = message.payload {
                return Ok(Some(self.as_shown(&batch)?));
            }
        }
        Ok(None)
    }

    fn as_shown(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }

    /// All that is left, as one batch.
    pub async fn rest(&mut self) -> Result<RecordBatch> {
        let mut batches = Vec::new();
        while let Some(batch) = self.next().await? {
            batches.push(batch);
        }
        Ok(arrow::compute::concat_batches(&self.schema, &batches)?)
    }

    /// Why the answer may lack changes. A complete one has no reasons.
    pub fn incompleteness_reasons(&self) -> &[String] {
        self.receipt.as_ref().map_or(&[], |receipt| &receipt.reasons)
    }

    /// A message's metadata is a receipt for its rows, or else the statistics.
    fn note_metadata(&mut self, metadata: Bytes) {
        if metadata.is_empty() {
            return;
        }
        let Ok(of_message) = serde_json::from_slice::<Receipt>(&metadata) else {
            self.statistics = Some(metadata);
            return;
        };
        match &mut self.receipt {
            Some(receipt) => receipt.merge(&of_message),
            None => self.receipt = Some(of_message),
        }
    }
}

/// A time with no zone is what a clock showed, and stays as it is.
fn with_times_in(schema: &Schema, zone: &Arc<str>) -> SchemaRef {
    let shown = |field: &FieldRef| match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            Arc::new(field.as_ref().clone().with_data_type(DataType::Timestamp(*unit, Some(Arc::clone(zone)))))
        }
        _ => Arc::clone(field),
    };
    Arc::new(Schema::new_with_metadata(
        schema.fields().iter().map(shown).collect::<Vec<_>>(),
        schema.metadata().clone(),
    ))
}
