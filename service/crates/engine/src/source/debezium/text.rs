//! The text of a change file, read bit by bit out of whatever the file is packed in.

use std::io::{ErrorKind, Read};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use memchr::memchr_iter;

use super::containers::Container;
use crate::log::Prefix;

/// How much text is read at a time, unless a record needs more.
pub const READ_BYTES: usize = 256 << 10;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// The reason why nothing that was read from a file can be trusted.
pub struct Corrupt(pub String);

/// A buffer that moves through a file's text, and keeps count of what has been consumed.
pub struct FileText<'a> {
    reader: Box<dyn Read + 'a>,
    read_bytes: usize,
    schema: Option<String>,
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet consumed.
    start: usize,
    end: usize,
    has_ended: bool,
    is_cut_short: bool,
    /// The checksum covers all the text before `buffer[checksummed..]`.
    checksum: crc32fast::Hasher,
    checksummed: usize,
    consumed_bytes: u64,
    consumed_lines: u32,
}

impl<'a> FileText<'a> {
    pub fn open(file: &'a Bytes) -> Result<Self, Corrupt> {
        if let Some(mut container) = Container::open(file).map_err(Corrupt)? {
            let schema = container.schema.take();
            return Ok(Self { schema, ..Self::new(Box::new(container), READ_BYTES) });
        }
        if file.starts_with(GZIP_MAGIC) {
            return Ok(Self::new(Box::new(MultiGzDecoder::new(&file[..])), READ_BYTES));
        }
        // A small file gets a small buffer, with one byte to spare so that the first fill finds the end.
        Ok(Self::new(Box::new(&file[..]), READ_BYTES.min(file.len() + 1)))
    }

    fn new(reader: Box<dyn Read + 'a>, read_bytes: usize) -> Self {
        Self {
            reader,
            read_bytes,
            schema: None,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            has_ended: false,
            is_cut_short: false,
            checksum: crc32fast::Hasher::new(),
            checksummed: 0,
            consumed_bytes: 0,
            consumed_lines: 0,
        }
    }

    /// The Connect schema of all the records, if the file is a container that has one.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The text that has been read and not yet consumed.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Whether no text follows the buffered text.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// Whether the text ended because its gzip data broke off.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }

    pub fn is_at_start(&self) -> bool {
        self.consumed_bytes == 0
    }

    /// The line on which the buffered text starts, counted from 1.
    pub fn line(&self) -> u32 {
        self.consumed_lines.saturating_add(1)
    }

    /// Reads more text, and returns whether there was any. It reads at least as much as is buffered already, so that a
    /// long record is parsed only a few times.
    pub fn fill(&mut self) -> Result<bool, Corrupt> {
        self.discard_consumed();
        let buffered_bytes = self.end;
        let wanted = buffered_bytes + self.read_bytes.max(buffered_bytes);
        if self.buffer.len() < wanted {
            self.buffer.resize(wanted, 0);
        }
        while !self.has_ended && self.end < wanted {
            match self.reader.read(&mut self.buffer[self.end..wanted]) {
                Ok(0) => self.has_ended = true,
                Ok(bytes) => self.end += bytes,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.has_ended = true;
                    self.is_cut_short = true;
                }
                // Only a container gives errors of this kind.
                Err(error) if error.kind() == ErrorKind::Other => {
                    return Err(Corrupt(format!("its data is damaged ({error})")));
                }
                Err(error) => return Err(Corrupt(format!("the gzip data is damaged ({error})"))),
            }
        }
        Ok(self.end > buffered_bytes)
    }

    /// Returns whether any text is left, and reads some if none is buffered.
    pub fn has_more(&mut self) -> Result<bool, Corrupt> {
        Ok(!self.buffered().is_empty() || self.fill()?)
    }

    /// Moves past the first `bytes` of the buffered text.
    pub fn consume(&mut self, bytes: usize) {
        let lines = memchr_iter(b'\n', &self.buffered()[..bytes]).count();
        self.consumed_lines = self.consumed_lines.saturating_add(lines as u32);
        self.consumed_bytes += bytes as u64;
        self.start += bytes;
    }

    /// Consumes the text up to `offset`, or all of it if it is shorter.
    pub fn skip_to(&mut self, offset: u64) -> Result<(), Corrupt> {
        while self.consumed_bytes < offset && self.has_more()? {
            let bytes = (offset - self.consumed_bytes).min(self.buffered().len() as u64);
            self.consume(bytes as usize);
        }
        Ok(())
    }

    /// The length and the checksum of all the text that has been consumed.
    pub fn consumed(&mut self) -> Prefix {
        self.update_checksum();
        Prefix { bytes: self.consumed_bytes, lines: self.consumed_lines, checksum: self.checksum.clone().finalize() }
    }

    fn update_checksum(&mut self) {
        self.checksum.update(&self.buffer[self.checksummed..self.start]);
        self.checksummed = self.start;
    }

    /// Moves the buffered text to the start of the buffer.
    fn discard_consumed(&mut self) {
        self.update_checksum();
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        self.checksummed = 0;
    }
}
