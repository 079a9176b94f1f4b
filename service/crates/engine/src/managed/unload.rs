//! Turns a query's rows into Parquet files.

use async_stream::try_stream;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use snapflight_core::{Error, Result};

use crate::read::Batches;
use crate::runtime::Context;

pub struct ParquetFile {
    pub bytes: Bytes,
    pub rows: u64,
    pub is_last: bool,
}

fn unwritable(error: ParquetError) -> Error {
    Error::invalid(format!("the rows cannot be written as Parquet: {error}"))
}

/// A file ends with the first batch that takes it past `file_bytes`. No rows give no file.
pub(super) fn parquet_files(
    context: Context,
    batches: Batches,
    file_bytes: usize,
) -> BoxStream<'static, Result<ParquetFile>> {
    let files = try_stream! {
        let mut batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0));
        let mut next_batch = batches.try_next().await?;
        while let Some(first_batch) = &next_batch {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(Vec::new(), first_batch.schema(), Some(properties)).map_err(unwritable)?;
            let mut rows = 0;
            while let Some(batch) = next_batch.take() {
                rows += batch.num_rows() as u64;
                let write = move || {
                    writer.write(&batch).map_err(unwritable)?;
                    Ok(writer)
                };
                writer = context.compute(write).await?;
                next_batch = batches.try_next().await?;
                if writer.bytes_written() + writer.in_progress_size() >= file_bytes {
                    break;
                }
            }
            let bytes = context.compute(move || writer.into_inner().map_err(unwritable)).await?;
            yield ParquetFile { bytes: bytes.into(), rows, is_last: next_batch.is_none() };
        }
    };
    files.boxed()
}
