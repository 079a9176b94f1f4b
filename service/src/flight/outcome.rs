//! Tickets for statements that change something.
//!
//! A client may fetch a ticket twice, or never. Such a statement therefore runs at GetFlightInfo, and its ticket holds
//! the answer itself.

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::{Error, ErrorKind, Result};
use snapflight_engine::read::{Answer, Receipt, Session};

use crate::protocol::sizing::MESSAGE_BYTES;

/// Such a ticket is these bytes, and then an Arrow IPC stream.
const MARK: &[u8] = b"snapflight outcome\n";

/// Reads an answer to its end, and makes the ticket that holds it.
pub async fn ticket(mut answer: Answer) -> Result<Bytes> {
    let mut writer = StreamWriter::try_new(MARK.to_vec(), &answer.schema)?;
    while let Some(batch) = answer.batches.try_next().await? {
        writer.write(&batch)?;
        if writer.get_ref().len() > MESSAGE_BYTES {
            return Err(ErrorKind::TooLarge.error(
                "the script has run, but its last answer is too large for a ticket; send that query by itself",
            ));
        }
    }
    Ok(writer.into_inner()?.into())
}

pub fn is_ticket(ticket: &[u8]) -> bool {
    ticket.starts_with(MARK)
}

/// The answer that a ticket holds. The ticket comes from the caller, so it may be damaged in any way.
pub fn answer(session: &Session, ticket: &Bytes) -> Result<Answer> {
    let mut decoder = StreamDecoder::new();
    let mut rest = Buffer::from(&ticket[MARK.len()..]);
    let mut batches = Vec::new();
    let read = || {
        while !rest.is_empty() {
            batches.extend(decoder.decode(&mut rest)?);
        }
        Ok(decoder.schema().ok_or("it has no schema")?)
    };
    let schema = snapflight_engine::catch_decoder_panic(read).map_err(|_| Error::invalid("the ticket is damaged"))?;
    Ok(Answer { schema, receipt: Receipt::new(session), batches: stream::iter(batches).map(Ok).boxed() })
}
