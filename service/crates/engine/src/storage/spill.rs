//! Numbered buckets of bytes in one unnamed scratch file, which the system removes when it is closed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::path::Path;

use parking_lot::Mutex;
use snapflight_core::{Error, ErrorKind, Result};

/// A bucket's buffer is written out when it has reached this size.
const BLOCK_BYTES: usize = 8 << 10;

/// A range of the scratch file that belongs to one bucket.
struct Block {
    offset: u64,
    length: u32,
}

/// Appends to buckets in any order.
pub struct SpillWriter {
    file: File,
    written_bytes: u64,
    /// For each bucket, the bytes that are not in the file yet.
    buffers: Vec<Vec<u8>>,
    /// For each bucket, its blocks in the order of writing.
    blocks: Vec<Vec<Block>>,
}

impl SpillWriter {
    pub fn new(folder: &Path) -> Result<Self> {
        let file = tempfile::tempfile_in(folder).map_err(failure)?;
        Ok(Self { file, written_bytes: 0, buffers: Vec::new(), blocks: Vec::new() })
    }

    pub fn append(&mut self, bucket: usize, parts: &[&[u8]]) -> Result<()> {
        if bucket >= self.buffers.len() {
            self.buffers.resize_with(bucket + 1, Vec::new);
            self.blocks.resize_with(bucket + 1, Vec::new);
        }
        let buffer = &mut self.buffers[bucket];
        for part in parts {
            buffer.extend_from_slice(part);
        }
        if buffer.len() >= BLOCK_BYTES {
            self.flush(bucket)?;
        }
        Ok(())
    }

    /// Writes out a bucket's buffer, and frees it. The bucket must have been appended to.
    pub fn flush(&mut self, bucket: usize) -> Result<()> {
        let buffer = std::mem::take(&mut self.buffers[bucket]);
        self.file.write_all(&buffer).map_err(failure)?;
        self.blocks[bucket].push(Block { offset: self.written_bytes, length: buffer.len() as u32 });
        self.written_bytes += buffer.len() as u64;
        Ok(())
    }

    pub fn finish(mut self) -> Result<Spill> {
        for bucket in 0..self.buffers.len() {
            self.flush(bucket)?;
        }
        Ok(Spill { file: Mutex::new(self.file), disk_bytes: self.written_bytes, blocks: self.blocks })
    }
}

/// The buckets that a [`SpillWriter`] has written.
pub struct Spill {
    file: Mutex<File>,
    pub disk_bytes: u64,
    blocks: Vec<Vec<Block>>,
}

impl Spill {
    /// Reads all that was appended to a bucket, which is nothing for an unknown one. The call blocks.
    pub fn read(&self, bucket: usize) -> Result<Vec<u8>> {
        let Some(blocks) = self.blocks.get(bucket) else { return Ok(Vec::new()) };
        let mut bytes = vec![0; blocks.iter().map(|block| block.length as usize).sum()];
        let mut file = self.file.lock();
        let mut start = 0;
        for block in blocks {
            let end = start + block.length as usize;
            file.seek(SeekFrom::Start(block.offset)).map_err(failure)?;
            file.read_exact(&mut bytes[start..end]).map_err(failure)?;
            start = end;
        }
        Ok(bytes)
    }
}

fn failure(error: std::io::Error) -> Error {
    ErrorKind::Unavailable.error(format!("cannot use scratch space: {error}; free some disk, or raise --memory"))
}
