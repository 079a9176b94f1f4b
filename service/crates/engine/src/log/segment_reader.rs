//! Reads the Parquet file of a segment, and checks it against its summary.

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use snapflight_core::{ErrorKind, Result};

use super::events::Events;
use super::segment::Segment;
use super::segment_writer::{REPLACEMENT_TRAILER_BYTES, replacement_file};
use super::versioned::damaged_state;
use crate::runtime::Context;
use crate::storage::Folder;

/// Fetches a segment from the log's folder, and hands its events to `work` off the I/O threads.
pub async fn read_segment<T: Send + 'static>(
    context: &Context,
    log: &Folder,
    segment: &Segment,
    work: impl FnOnce(Events) -> Result<T> + Send + 'static,
) -> Result<T> {
    let file = SegmentFile::fetch(context, log, segment).await?;
    let dating_span = segment.content().dating_span.copied();
    let decode_and_work = move || {
        let mut events = file.decode()?;
        if let Some(span) = &dating_span {
            events.headers.date_by(span);
        }
        work(events)
    };
    context.compute(decode_and_work).await
}

/// A segment's Parquet whose checksum has been checked.
struct SegmentFile {
    parquet: Bytes,
    /// How many events the summary says that there are.
    rows: usize,
    url: String,
}

impl SegmentFile {
    async fn fetch(context: &Context, log: &Folder, segment: &Segment) -> Result<Self> {
        let rows = segment.rows as usize;
        if let Some(file) = &segment.unstored_file {
            return Ok(Self { parquet: file.clone(), rows, url: segment.path() });
        }
        let Some(place) = &segment.pack else { return Self::fetch_own(context, log, segment).await };
        let path = log.path(&place.path())?;
        let url = log.describe(&path);
        let range = place.offset..place.offset + segment.file_bytes;
        let not_in_pack = match context.read_range(log, &path, None, range).await {
            Ok(parquet) if crc32fast::hash(&parquet) == segment.checksum => return Ok(Self { parquet, rows, url }),
            Ok(_) => damaged_state(&url, "the checksum of a segment in it differs"),
            Err(error) if error.kind == ErrorKind::NotFound => error,
            Err(error) => return Err(error),
        };
        // A purge or a cleanup may have taken the segment out of its pack.
        match Self::fetch_own(context, log, segment).await {
            Err(error) if error.kind == ErrorKind::NotFound => Err(not_in_pack),
            outcome => outcome,
        }
    }

    async fn fetch_own(context: &Context, log: &Folder, segment: &Segment) -> Result<Self> {
        let path = log.path(&segment.path())?;
        let url = log.describe(&path);
        let mut parquet = context.read_range(log, &path, None, 0..segment.file_bytes).await?;
        if crc32fast::hash(&parquet) != segment.checksum {
            // An erasure may have replaced the file, by one of another length.
            let stored = log.read(&path).await?;
            parquet =
                parquet_of_replacement(segment, &stored).ok_or_else(|| damaged_state(&url, "its checksum differs"))?;
        }
        Ok(Self { parquet, rows: segment.rows as usize, url })
    }

    fn decode(self) -> Result<Events> {
        decode_events(self.parquet, self.rows)
            .ok_or_else(|| damaged_state(&self.url, "it is not the segment that its commit describes"))
    }
}

/// Returns the Parquet within `stored`, if that is an intact [`replacement_file`] for this segment.
fn parquet_of_replacement(segment: &Segment, stored: &Bytes) -> Option<Bytes> {
    let parquet = stored.slice(..stored.len().checked_sub(REPLACEMENT_TRAILER_BYTES)?);
    (replacement_file(segment, &parquet) == *stored).then_some(parquet)
}

fn decode_events(parquet: Bytes, rows: usize) -> Option<Events> {
    let mut reader = ParquetRecordBatchReader::try_new(parquet, rows).ok()?;
    let batch = reader.next()?.ok()?;
    if batch.num_rows() != rows {
        return None;
    }
    Events::from_batch(&batch)
}
