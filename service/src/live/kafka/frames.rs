//! The frames that name a message's schema: Confluent's, and AWS Glue's.

use std::fmt;
use std::io::Read;

use bytes::Bytes;
use flate2::read::ZlibDecoder;

/// A compressed record may inflate to this many bytes.
const LARGEST_RECORD: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum SchemaId {
    Confluent(u32),
    /// The UUID of a version of a schema.
    Glue([u8; 16]),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Confluent(id) => id.fmt(out),
            Self::Glue(id) => uuid::Uuid::from_bytes(*id).fmt(out),
        }
    }
}

/// The schema and the record of a message. `None` if it has no frame, or its record cannot be inflated.
///
/// Confluent's frame is a 0 and four bytes of id. Glue's is a 3, then 0 or 5 for zlib, and sixteen bytes of id.
pub fn unframe(message: &Bytes) -> Option<(SchemaId, Bytes)> {
    let (id, record) = match &message[..] {
        [0, rest @ ..] => {
            rest.split_first_chunk().map(|(id, record)| (SchemaId::Confluent(u32::from_be_bytes(*id)), record))?
        }
        [3, 0 | 5, rest @ ..] => rest.split_first_chunk().map(|(id, record)| (SchemaId::Glue(*id), record))?,
        _ => return None,
    };
    if !message.starts_with(&[3, 5]) {
        return Some((id, message.slice_ref(record)));
    }
    let mut inflated = Vec::new();
    let length = ZlibDecoder::new(record).take(LARGEST_RECORD).read_to_end(&mut inflated).ok()?;
    ((length as u64) < LARGEST_RECORD).then(|| (id, inflated.into()))
}
