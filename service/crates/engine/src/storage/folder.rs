//! A folder on local disk or S3, with errors that name the file and what to do.

use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_stream::try_stream;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use snapflight_core::error::quoted;
use snapflight_core::{Error, ErrorKind, Result};

use super::odd_keys::{self, Depth, FULL_PAGE};
use super::s3;
use super::traffic::TRAFFIC;

const CONCURRENT_DELETES: usize = 16;

/// A prefix of an object store. Clones share the store's client.
#[derive(Clone, Debug)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    /// The same store, if it is a bucket of S3.
    bucket: Option<Arc<AmazonS3>>,
    root: Path,
    /// What messages write before a path: `s3://bucket`, or nothing on local disk.
    authority: Arc<str>,
}

/// Where a folder's URL points.
enum Location<'a> {
    S3 { bucket: &'a str, prefix: &'a str },
    Local(PathBuf),
}

impl<'a> Location<'a> {
    fn parse(url: &'a str) -> Result<Self> {
        match url.split_once("://") {
            Some(("s3" | "s3a", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                Ok(Self::S3 { bucket, prefix })
            }
            Some(("file", rest)) => {
                let decoded = url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok());
                Ok(Self::Local(decoded.unwrap_or_else(|| rest.into())))
            }
            Some(_) => Err(unusable(url, "give a local path, or a file:// or s3:// URL")),
            None => Ok(Self::Local(url.into())),
        }
    }
}

fn unusable(url: &str, problem: impl Display) -> Error {
    Error::invalid(format!("cannot use {}: {problem}", quoted(url)))
}

/// A text that changes when the file's content does: its ETag, or else its size and time.
pub fn file_version(file: &ObjectMeta) -> String {
    file.e_tag.clone().unwrap_or_else(|| format!("{}-{}", file.size, file.last_modified.timestamp_micros()))
}

impl Folder {
    /// Opens a local path, a `file://` URL or an `s3://` URL. A local folder must exist. S3 is not asked anything yet.
    pub fn open(url: &str) -> Result<Self> {
        match Location::parse(url)? {
            Location::S3 { bucket, prefix } => {
                let root = Path::parse(prefix).map_err(|error| unusable(url, error))?;
                let store = Arc::new(s3::open_bucket(bucket).map_err(|error| unusable(url, error.message))?);
                Ok(Self { bucket: Some(Arc::clone(&store)), store, root, authority: format!("s3://{bucket}").into() })
            }
            Location::Local(path) => {
                if !path.is_dir() {
                    return Err(unusable(url, "there is no such folder; create it, or correct the path"));
                }
                let root = Path::from_filesystem_path(&path).map_err(|error| unusable(url, error))?;
                Ok(Self {
                    store: Arc::new(LocalFileSystem::new().with_fsync(true)),
                    bucket: None,
                    root,
                    authority: "".into(),
                })
            }
        }
    }

    /// Like [`Self::open`], but makes a local folder that is missing.
    pub fn open_or_create(url: &str) -> Result<Self> {
        if let Location::Local(path) = Location::parse(url)? {
            std::fs::create_dir_all(path).map_err(|error| unusable(url, error))?;
        }
        Self::open(url)
    }

    /// The root of a store that the caller has opened. Messages call it `name`.
    pub fn of_store(store: Arc<dyn ObjectStore>, name: &str) -> Self {
        Self { store, bucket: None, root: Path::default(), authority: name.into() }
    }

    pub fn is_local(&self) -> bool {
        self.authority.is_empty()
    }

    /// The store's path of a file in this folder. `relative` is taken literally: dots and `%` mean nothing.
    pub fn path(&self, relative: &str) -> Result<Path> {
        let joined = format!("{}/{relative}", self.root);
        Path::parse(&joined).map_err(|error| Error::invalid(format!("{} is no usable path: {error}", quoted(&joined))))
    }

    pub fn child(&self, relative: &str) -> Result<Self> {
        Ok(Self { root: self.path(relative)?, ..self.clone() })
    }

    /// The inverse of [`Self::path`].
    pub fn relative<'a>(&self, path: &'a Path) -> &'a str {
        path.as_ref().strip_prefix(self.root.as_ref()).unwrap_or(path.as_ref()).trim_start_matches('/')
    }

    /// The path as users would write it.
    pub fn describe(&self, path: &Path) -> String {
        format!("{}/{path}", self.authority)
    }

    pub fn url(&self) -> String {
        self.describe(&self.root)
    }

    /// Lists every file below `relative`, in no order.
    pub async fn list(&self, relative: &str) -> Result<Vec<ObjectMeta>> {
        let path = self.path(relative)?;
        match self.counted_store().list(Some(&path)).try_collect().await {
            Ok(files) => Ok(files),
            Err(error) => Ok(self.list_despite(error, &path, Depth::All).await?.objects),
        }
    }

    /// Lists the files and folders directly in `relative`.
    pub async fn list_level(&self, relative: &str) -> Result<ListResult> {
        let path = self.path(relative)?;
        match self.counted_store().list_with_delimiter(Some(&path)).await {
            Ok(listing) => Ok(listing),
            Err(error) => self.list_despite(error, &path, Depth::OneLevel).await,
        }
    }

    /// Whether [`Self::list_pages`] works. A directory bucket of S3 Express lists its keys in no order.
    pub fn can_list_from_a_key(&self) -> bool {
        self.bucket.is_some() && !self.authority.ends_with("--x-s3")
    }

    /// Lists the files at any depth whose relative paths sort after `after`, in order. Each page is one request, which
    /// is made when the page is asked for. A page fails if it has a key that is no valid path.
    pub fn list_pages<'a>(
        &'a self,
        after: Option<&'a str>,
        first_page_keys: usize,
    ) -> BoxStream<'a, Result<Vec<ObjectMeta>>> {
        let pages = try_stream! {
            let bucket = self.bucket.as_ref().ok_or_else(|| Error::internal("only a bucket is listed in pages"))?;
            let prefix = if self.root.as_ref().is_empty() { String::new() } else { format!("{}/", self.root) };
            let mut options = PaginatedListOptions {
                offset: after.map(|after| format!("{prefix}{after}")),
                max_keys: Some(first_page_keys.min(FULL_PAGE)),
                ..PaginatedListOptions::default()
            };
            loop {
                self.count_traffic(&TRAFFIC.operations, 1);
                let page = bucket.list_paginated(Some(&prefix), options).await.map_err(|error| explain(&error))?;
                yield page.result.objects;
                let Some(token) = page.page_token else { break };
                options = PaginatedListOptions { page_token: Some(token), ..PaginatedListOptions::default() };
            }
        };
        pages.boxed()
    }

    /// Lists a folder once more if an odd key made the listing fail. Any other failure is returned.
    async fn list_despite(&self, error: object_store::Error, path: &Path, depth: Depth) -> Result<ListResult> {
        let listed = match &self.bucket {
            Some(bucket) if odd_keys::odd_key(&error).is_some() => odd_keys::list(bucket, path, depth).await,
            _ => Err(error),
        };
        listed.map_err(|error| self.failure(path, error))
    }

    pub async fn read(&self, path: &Path) -> Result<Bytes> {
        self.get(path, GetOptions::new()).await
    }

    pub async fn read_if_there(&self, relative: &str) -> Result<Option<Bytes>> {
        match self.read(&self.path(relative)?).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads part of a file from the store itself, past any cache. With `version`, a replaced file is an error.
    pub async fn fetch_range(&self, path: &Path, version: Option<&str>, range: Range<u64>) -> Result<Bytes> {
        self.get(path, GetOptions::new().with_if_match(version).with_range(Some(range))).await
    }

    /// Writes a file, or replaces it.
    pub async fn write(&self, relative: &str, bytes: Bytes) -> Result<()> {
        let path = self.path(relative)?;
        self.counted_store().put(&path, bytes.into()).await.map_err(|error| self.failure(&path, error))?;
        Ok(())
    }

    /// Writes a file unless it exists, and says whether it holds `bytes` afterwards. A conflict may be with an earlier
    /// try of this very write, so the file is read back. After an error, the write may or may not have landed.
    pub async fn create(&self, relative: &str, bytes: Bytes) -> Result<bool> {
        let path = self.path(relative)?;
        match self.counted_store().put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => match self.read_if_there(relative).await? {
                Some(stored) => Ok(stored == bytes),
                // S3 also answers 409 while another write of the key is under way, and that one may fail.
                None => {
                    let message = format!("{}: another write of it was under way; try again", self.describe(&path));
                    Err(ErrorKind::Unavailable.error(message))
                }
            },
            Err(error) => Err(self.failure(&path, error)),
        }
    }

    pub async fn delete(&self, relative: &str) -> Result<()> {
        let path = self.path(relative)?;
        self.counted_store().delete(&path).await.map_err(|error| self.failure(&path, error))
    }

    /// Deletes files side by side. A file that is gone already is no error.
    pub async fn delete_all(&self, files: Vec<String>) -> Result<()> {
        let deletes = stream::iter(files).map(|file| self.delete_if_there(file));
        deletes.buffer_unordered(CONCURRENT_DELETES).boxed().try_collect().await
    }

    async fn delete_if_there(&self, relative: String) -> Result<()> {
        match self.delete(&relative).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    async fn get(&self, path: &Path, options: GetOptions) -> Result<Bytes> {
        if self.bucket.is_some() && odd_keys::is_stand_in(path) {
            let problem =
                "its key has an empty part (//), a . or .. part, or a control character; copy it to a plain key";
            return Err(ErrorKind::Damaged.error(format!("{}: {problem}", self.describe(path))));
        }
        let response = self.counted_store().get_opts(path, options).await.map_err(|error| self.failure(path, error))?;
        let bytes = response.bytes().await.map_err(|error| self.failure(path, error))?;
        self.count_traffic(&TRAFFIC.bytes_read, bytes.len());
        Ok(bytes)
    }

    /// The store, for exactly one operation, which this call counts.
    fn counted_store(&self) -> &dyn ObjectStore {
        self.count_traffic(&TRAFFIC.operations, 1);
        &*self.store
    }

    fn count_traffic(&self, counter: &AtomicU64, amount: usize) {
        if !self.is_local() {
            counter.fetch_add(amount as u64, Ordering::Relaxed);
        }
    }

    /// Counts a failed operation, and names its file in the error.
    fn failure(&self, path: &Path, error: object_store::Error) -> Error {
        let explained = explain(&error);
        if explained.kind != ErrorKind::NotFound {
            self.count_traffic(&TRAFFIC.failures, 1);
        }
        explained.kind.error(format!("{}: {}", self.describe(path), explained.message))
    }
}

/// Says what a store's error means for a file, and what to do about it.
fn explain(error: &object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    let text = error.to_string();
    if text.contains("InvalidObjectState") {
        return ErrorKind::Damaged.error("it is archived; restore it from Glacier");
    }
    match error {
        NotFound { .. } => ErrorKind::NotFound.error("it does not exist; restore it, or correct the path"),
        Precondition { .. } => ErrorKind::Unavailable.error("it changed while it was read; try again"),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            ErrorKind::Unavailable.error(format!("access was denied; check the server's credentials ({text})"))
        }
        _ => ErrorKind::Unavailable.error(text),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// A link that leads nowhere acts as S3 does during another write of the key: it exists, and cannot be read.
    #[tokio::test]
    async fn a_conflict_with_a_write_that_never_lands_can_be_retried() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("nowhere", directory.path().join("commit")).unwrap();
        let folder = Folder::open(directory.path().to_str().unwrap()).unwrap();
        assert_eq!(folder.create("commit", "own".into()).await.unwrap_err().kind, ErrorKind::Unavailable);
    }
}
