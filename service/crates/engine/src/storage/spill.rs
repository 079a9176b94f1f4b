//! Numbered buckets of bytes in one unnamed scratch file, which the system removes when it is closed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use parking_lot::Mutex;
use snapflight_core::{Error, ErrorKind, Result};

const BLOCK_BYTES: usize = 8 << 10;

fn failure(error: std::io::Error) -> Error {
    ErrorKind::Unavailable.error(format!("cannot use scratch space: {error}; free some disk, or raise --memory"))
}

pub struct SpillWriter {
    file: File,
    written: u64,
    pending: Vec<Vec<u8>>,
    blocks: Vec<Vec<(u64, u32)>>,
}

impl SpillWriter {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder).map_err(failure)?, written: 0, pending: vec![], blocks: vec![] })
    }

    pub fn append(&mut self, bucket: usize, parts: &[&[u8]]) -> Result<()> {
        if bucket >= self.pending.len() {
            self.pending.resize_with(bucket + 1, Vec::new);
            self.blocks.resize_with(bucket + 1, Vec::new);
        }
        parts.iter().for_each(|part| self.pending[bucket].extend_from_slice(part));
        if self.pending[bucket].len() >= BLOCK_BYTES { self.flush(bucket) } else { Ok(()) }
    }

    /// Writes out what a bucket has pending, and frees its buffer.
    pub fn flush(&mut self, bucket: usize) -> Result<()> {
        let block = std::mem::take(&mut self.pending[bucket]);
        self.file.write_all(&block).map_err(failure)?;
        self.blocks[bucket].push((self.written, block.len() as u32));
        self.written += block.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Spill> {
        (0..self.pending.len()).try_for_each(|bucket| self.flush(bucket))?;
        Ok(Spill { file: Mutex::new(self.file), disk_bytes: self.written, blocks: self.blocks })
    }
}

pub struct Spill {
    file: Mutex<File>,
    pub disk_bytes: u64,
    blocks: Vec<Vec<(u64, u32)>>,
}

impl Spill {
    pub fn read(&self, bucket: usize) -> Result<Vec<u8>> {
        let blocks = self.blocks.get(bucket).map_or(&[][..], Vec::as_slice);
        let mut bytes = vec![0; blocks.iter().map(|(_, length)| *length as usize).sum()];
        let (mut file, mut rest) = (self.file.lock(), &mut bytes[..]);
        for (offset, length) in blocks {
            let (block, later) = rest.split_at_mut(*length as usize);
            file.seek(SeekFrom::Start(*offset)).and_then(|_| file.read_exact(block)).map_err(failure)?;
            rest = later;
        }
        Ok(bytes)
    }
}
