//! The disk cache: ranges fetched from S3, kept on local disk across restarts under a budget of their own.
//!
//! A file holds the range's bytes, then its full name, then a CRC-32 of both. Anything else is a miss.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use snapflight_core::{Error, Result};

const RANGE_SUFFIX: &str = ".range";
const UNFINISHED_PREFIX: &str = ".unfinished";
const CHECKSUM_BYTES: usize = size_of::<u32>();

/// A cache of named byte ranges that evicts the least recently used. Clones share it.
#[derive(Clone)]
pub struct DiskCache {
    folder: Arc<Path>,
    files: Arc<Mutex<LruFiles>>,
}

impl DiskCache {
    /// Takes over the ranges that `folder` holds, and makes the folder if it is missing.
    pub fn open(folder: &Path, budget_bytes: u64) -> Result<Self> {
        let files = LruFiles::scan(folder, budget_bytes)
            .map_err(|error| Error::invalid(format!("disk cache {}: {error}", folder.display())))?;
        Ok(Self { folder: folder.into(), files: Arc::new(Mutex::new(files)) })
    }

    pub async fn get(&self, name: &str) -> Option<Bytes> {
        let cache = self.clone();
        let name = name.to_owned();
        tokio::task::spawn_blocking(move || cache.read(&name)).await.ok()?
    }

    /// Stores a range. A write that fails is only logged, because it costs no more than a later fetch.
    pub async fn put(&self, name: String, range: Bytes) {
        let cache = self.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || cache.write(&name, &range)).await {
            tracing::warn!("cannot write to the disk cache {}: {error}", self.folder.display());
        }
    }

    /// The file of a range. Two names may share one, which is why the file repeats the name.
    fn file(&self, name: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        self.folder.join(format!("{:016x}{RANGE_SUFFIX}", hasher.finish()))
    }

    fn read(&self, name: &str) -> Option<Bytes> {
        let path = self.file(name);
        let stored = Bytes::from(fs::read(&path).ok()?);
        let (checked, checksum) = stored.split_last_chunk::<CHECKSUM_BYTES>()?;
        let range = checked.strip_suffix(name.as_bytes())?;
        if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
            return None;
        }
        // The file's time carries its recency over a restart.
        File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).ok();
        self.files.lock().touch(path, stored.len() as u64);
        Some(stored.slice_ref(range))
    }

    fn write(&self, name: &str, range: &[u8]) -> io::Result<()> {
        let mut checksum = crc32fast::Hasher::new();
        let mut unfinished = tempfile::Builder::new().prefix(UNFINISHED_PREFIX).tempfile_in(&self.folder)?;
        for part in [range, name.as_bytes()] {
            checksum.update(part);
            unfinished.write_all(part)?;
        }
        unfinished.write_all(&checksum.finalize().to_le_bytes())?;
        let path = self.file(name);
        unfinished.persist(&path)?;
        self.files.lock().touch(path, (range.len() + name.len() + CHECKSUM_BYTES) as u64);
        Ok(())
    }
}

/// The cache's files in the order of their last use.
#[derive(Default)]
struct LruFiles {
    by_path: HashMap<PathBuf, Usage>,
    by_last_use: BTreeMap<u64, PathBuf>,
    total_bytes: u64,
    budget_bytes: u64,
    /// How many uses there have been. Each use takes the next number.
    uses: u64,
}

struct Usage {
    last_use: u64,
    bytes: u64,
}

impl LruFiles {
    /// Finds the ranges of an earlier process, and deletes the files that it left unfinished.
    fn scan(folder: &Path, budget_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.ends_with(RANGE_SUFFIX) {
                let metadata = entry.metadata()?;
                found.push((metadata.modified()?, entry.path(), metadata.len()));
            } else if name.starts_with(UNFINISHED_PREFIX) {
                fs::remove_file(entry.path())?;
            }
        }
        found.sort();
        let mut files = Self { budget_bytes, ..Self::default() };
        for (_modified, path, bytes) in found {
            files.touch(path, bytes);
        }
        Ok(files)
    }

    /// Marks a file as just used, and deletes the least recently used ones that no longer fit.
    fn touch(&mut self, path: PathBuf, bytes: u64) {
        self.uses += 1;
        if let Some(earlier) = self.by_path.insert(path.clone(), Usage { last_use: self.uses, bytes }) {
            self.by_last_use.remove(&earlier.last_use);
            self.total_bytes -= earlier.bytes;
        }
        self.by_last_use.insert(self.uses, path);
        self.total_bytes += bytes;
        while self.total_bytes > self.budget_bytes
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.total_bytes -= self.by_path.remove(&oldest).map_or(0, |usage| usage.bytes);
            fs::remove_file(oldest).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ranges_survive_a_restart_within_the_budget_and_damage_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::open(folder.path(), 250).unwrap();
        for name in ["a", "b", "c"] {
            cache.put(name.into(), Bytes::from(name.repeat(100))).await;
        }
        let mut damaged = std::fs::read(cache.file("b")).unwrap();
        damaged[7] ^= 1;
        std::fs::write(cache.file("b"), damaged).unwrap();
        let reopened = DiskCache::open(folder.path(), 250).unwrap();
        let found = [reopened.get("a").await, reopened.get("b").await, reopened.get("c").await];
        assert_eq!(found, [None, None, Some(Bytes::from("c".repeat(100)))]);
    }
}
