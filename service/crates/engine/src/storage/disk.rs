//! The local-disk tier: ranges fetched from S3, kept across restarts under a budget of their own.
//!
//! A file holds the range's bytes, then its full name, then a CRC-32 of both. Anything else is a miss.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use parking_lot::Mutex;
use snapflight_core::{Error, Result};

const SUFFIX: &str = ".range";
const UNFINISHED: &str = ".unfinished";

#[derive(Clone)]
pub struct DiskCache {
    folder: Arc<Path>,
    budget: u64,
    ledger: Arc<Mutex<Ledger>>,
}

/// The files by recency.
#[derive(Default)]
struct Ledger {
    files: HashMap<PathBuf, (u64, u64)>,
    by_age: BTreeMap<u64, PathBuf>,
    bytes: u64,
    tick: u64,
}

impl Ledger {
    /// Marks a file as just used, and removes the least recent ones that no longer fit.
    fn touch(&mut self, file: PathBuf, bytes: u64, budget: u64) {
        self.tick += 1;
        if let Some((tick, bytes)) = self.files.insert(file.clone(), (self.tick, bytes)) {
            self.by_age.remove(&tick);
            self.bytes -= bytes;
        }
        self.by_age.insert(self.tick, file);
        self.bytes += bytes;
        while self.bytes > budget
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.bytes -= self.files.remove(&oldest).map_or(0, |(_, bytes)| bytes);
            std::fs::remove_file(oldest).ok();
        }
    }
}

impl DiskCache {
    pub fn open(folder: &Path, budget: u64) -> Result<Self> {
        let scan = || -> std::io::Result<Ledger> {
            std::fs::create_dir_all(folder)?;
            let mut found = Vec::new();
            for entry in std::fs::read_dir(folder)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if name.ends_with(SUFFIX) {
                    let about = entry.metadata()?;
                    found.push((about.modified()?, entry.path(), about.len()));
                } else if name.starts_with(UNFINISHED) {
                    std::fs::remove_file(entry.path())?;
                }
            }
            found.sort();
            let mut ledger = Ledger::default();
            found.into_iter().for_each(|(_, file, bytes)| ledger.touch(file, bytes, budget));
            Ok(ledger)
        };
        let ledger = scan().map_err(|error| Error::invalid(format!("disk cache {}: {error}", folder.display())))?;
        Ok(Self { folder: folder.into(), budget, ledger: Arc::new(Mutex::new(ledger)) })
    }

    fn file(&self, name: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        self.folder.join(format!("{:016x}{SUFFIX}", hasher.finish()))
    }

    pub async fn get(&self, name: &str) -> Option<Bytes> {
        let (cache, name) = (self.clone(), name.to_owned());
        let read = move || {
            let file = cache.file(&name);
            let stored = Bytes::from(std::fs::read(&file).ok()?);
            let (checked, checksum) = stored.split_last_chunk::<4>()?;
            let range = checked.strip_suffix(name.as_bytes())?;
            (crc32fast::hash(checked) == u32::from_le_bytes(*checksum)).then_some(())?;
            std::fs::File::open(&file).and_then(|file| file.set_modified(SystemTime::now())).ok();
            cache.ledger.lock().touch(file, stored.len() as u64, cache.budget);
            Some(stored.slice_ref(range))
        };
        tokio::task::spawn_blocking(read).await.ok()?
    }

    /// A write that fails only costs a later fetch.
    pub async fn put(&self, name: String, range: Bytes) {
        let cache = self.clone();
        let write = move || -> std::io::Result<()> {
            let mut checksum = crc32fast::Hasher::new();
            let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(&cache.folder)?;
            for part in [&range[..], name.as_bytes()] {
                checksum.update(part);
                file.write_all(part)?;
            }
            file.write_all(&checksum.finalize().to_le_bytes())?;
            file.persist(cache.file(&name))?;
            cache.ledger.lock().touch(cache.file(&name), (range.len() + name.len() + 4) as u64, cache.budget);
            Ok(())
        };
        if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
            tracing::warn!("cannot write to the disk cache {}: {error}", self.folder.display());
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
