//! The token that comes with a stream's rows. Committing it moves the stream past them.

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, ErrorKind, Instant, Result};
use snapflight_engine::managed::{MovedBy, Stream};
use snapflight_engine::read::Offset;

use crate::catalog::lookup::object_key;
use crate::catalog::stream::new_reader;

#[derive(Serialize, Deserialize)]
pub struct StreamToken {
    #[serde(rename = "stream")]
    stream_key: String,
    /// Who had last moved the stream when this reader began.
    #[serde(rename = "found")]
    previous_mover: MovedBy,
    /// This reader, and how many sets of rows it has been sent.
    #[serde(rename = "moved_by")]
    position: MovedBy,
    /// Where the stream stands after the rows that this reader has been sent.
    offsets: Vec<Offset>,
}

impl StreamToken {
    /// The token of a new reader, which has been sent nothing yet.
    pub fn for_new_reader(stream: &Stream) -> Self {
        Self {
            stream_key: object_key(&stream.name),
            previous_mover: stream.moved_by.clone(),
            position: new_reader(),
            offsets: Vec::new(),
        }
    }

    pub fn decode(text: &str) -> Result<Self> {
        let token = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
        token.ok_or_else(|| Error::invalid("that is no stream's token; commit the one in the receipt of its rows"))
    }

    pub fn encode(&self) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).map_err(Error::internal)?))
    }

    pub fn stream_key(&self) -> &str {
        &self.stream_key
    }

    pub fn offsets(&self) -> &[Offset] {
        &self.offsets
    }

    /// Notes that the reader is sent one more set of rows, after which the stream stands as `consumed`.
    pub fn advance(&mut self, consumed: &Stream) {
        self.position.steps += 1;
        self.offsets.clone_from(&consumed.offsets);
    }

    /// Returns the stored stream, unless it is gone or another reader has moved it.
    pub fn check_not_overtaken(&self, stored: Option<Stream>) -> Result<Stream> {
        let Some(stream) = stored else {
            return Err(ErrorKind::NotFound.error(format!("stream {} was dropped", self.stream_key)));
        };
        let last_move = &stream.moved_by;
        let is_unmoved = *last_move == self.previous_mover;
        let was_moved_by_this_reader = last_move.reader == self.position.reader;
        if !is_unmoved && !was_moved_by_this_reader {
            let name = &stream.name;
            return Err(ErrorKind::Conflict.error(format!("stream {name} was moved or replaced since; read it again")));
        }
        Ok(stream)
    }

    /// Whether this token, or a later one of the same reader, has moved the stream.
    pub fn is_committed_to(&self, stream: &Stream) -> bool {
        let last_move = &stream.moved_by;
        last_move.reader == self.position.reader && last_move.steps >= self.position.steps
    }

    /// Whether its offsets are in the same tables as those of a stream.
    pub fn has_tables_of(&self, stream: &Stream) -> bool {
        let mut pairs = self.offsets.iter().zip(&stream.offsets);
        self.offsets.len() == stream.offsets.len()
            && pairs.all(|(own, stored)| own.source == stored.source && own.table == stored.table)
    }

    /// The stream as it stands once this token is committed.
    pub fn apply_to(&self, stream: Stream, now: Instant) -> Stream {
        Stream {
            moved_by: self.position.clone(),
            offsets: self.offsets.clone(),
            consumed: now,
            shows_initial_rows: false,
            ..stream
        }
    }
}
