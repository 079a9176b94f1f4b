//! A folder on local disk or S3, with errors that name the file and what to do.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey, AwsCredentialProvider};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    ClientConfigKey, GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use snapflight_core::error::quoted;
use snapflight_core::{Error, ErrorKind, Result};

use crate::context::{Context, count};

#[derive(Clone, Debug)]
pub struct Folder {
    store: Arc<dyn ObjectStore>,
    root: Path,
    /// `s3://bucket`, or nothing on local disk.
    authority: Arc<str>,
}

/// What this process has asked of S3.
pub struct Traffic {
    pub operations: AtomicU64,
    pub failures: AtomicU64,
    pub bytes_read: AtomicU64,
}

pub static TRAFFIC: Traffic =
    Traffic { operations: AtomicU64::new(0), failures: AtomicU64::new(0), bytes_read: AtomicU64::new(0) };

/// What changes when a file's content does.
pub fn file_version(file: &ObjectMeta) -> String {
    file.e_tag.clone().unwrap_or_else(|| format!("{}-{}", file.size, file.last_modified.timestamp_micros()))
}

impl Folder {
    /// Opens a local path, `file://` or `s3://`. With `create`, a missing local folder is made.
    pub fn open(url: &str, create: bool) -> Result<Self> {
        let bad = |problem: &dyn std::fmt::Display| Error::invalid(format!("cannot use {}: {problem}", quoted(url)));
        let local = match url.split_once("://") {
            Some(("s3" | "s3a", rest)) => {
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let root = Path::parse(prefix).map_err(|error| bad(&error))?;
                let store = Arc::new(s3(bucket).map_err(|error| bad(&error))?);
                return Ok(Self { store, root, authority: format!("s3://{bucket}").into() });
            }
            Some(("file", rest)) => {
                url::Url::parse(url).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| rest.into())
            }
            Some(_) => return Err(bad(&"give a local path, or a file:// or s3:// URL")),
            None => PathBuf::from(url),
        };
        if create {
            std::fs::create_dir_all(&local).map_err(|error| bad(&error))?;
        }
        if !local.is_dir() {
            return Err(bad(&"there is no such folder; create it, or correct the path"));
        }
        let root = Path::from_filesystem_path(&local).map_err(|error| bad(&error))?;
        Ok(Self { store: Arc::new(LocalFileSystem::new().with_fsync(true)), root, authority: "".into() })
    }

    /// The root of a store that the caller has opened. Messages call it `name`.
    pub fn of_store(store: Arc<dyn ObjectStore>, name: &str) -> Self {
        Self { store, root: Path::default(), authority: name.into() }
    }

    pub fn is_local(&self) -> bool {
        self.authority.is_empty()
    }

    /// `relative` is taken literally: dots and `%` mean nothing.
    pub fn path(&self, relative: &str) -> Result<Path> {
        let joined = format!("{}/{relative}", self.root);
        Path::parse(&joined).map_err(|error| Error::invalid(format!("{} is no usable path: {error}", quoted(&joined))))
    }

    pub fn child(&self, relative: &str) -> Result<Self> {
        Ok(Self { root: self.path(relative)?, ..self.clone() })
    }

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

    fn failure(&self, path: &Path, error: object_store::Error) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
        let (kind, problem) = match &error {
            _ if error.to_string().contains("InvalidObjectState") => {
                (ErrorKind::Damaged, "it is archived; restore it from Glacier".to_owned())
            }
            NotFound { .. } => (ErrorKind::NotFound, "it does not exist; restore it, or correct the path".to_owned()),
            Precondition { .. } => (ErrorKind::Unavailable, "it changed while it was read; try again".to_owned()),
            PermissionDenied { .. } | Unauthenticated { .. } => {
                (ErrorKind::Unavailable, format!("access was denied; check the server's credentials ({error})"))
            }
            _ => (ErrorKind::Unavailable, error.to_string()),
        };
        count(&TRAFFIC.failures, usize::from(!self.is_local() && kind != ErrorKind::NotFound));
        kind.error(format!("{}: {problem}", self.describe(path)))
    }

    /// The store, for one operation.
    fn store(&self) -> &dyn ObjectStore {
        count(&TRAFFIC.operations, usize::from(!self.is_local()));
        &*self.store
    }

    async fn get(&self, path: &Path, options: GetOptions) -> Result<Bytes> {
        let fetched = async { self.store().get_opts(path, options).await?.bytes().await };
        let bytes = fetched.await.map_err(|error| self.failure(path, error))?;
        count(&TRAFFIC.bytes_read, if self.is_local() { 0 } else { bytes.len() });
        Ok(bytes)
    }

    /// Every file below `relative`, in no order.
    pub async fn list(&self, relative: &str) -> Result<Vec<ObjectMeta>> {
        let path = self.path(relative)?;
        self.store().list(Some(&path)).try_collect().await.map_err(|error| self.failure(&path, error))
    }

    /// The files and folders directly in `relative`.
    pub async fn list_level(&self, relative: &str) -> Result<ListResult> {
        let path = self.path(relative)?;
        self.store().list_with_delimiter(Some(&path)).await.map_err(|error| self.failure(&path, error))
    }

    pub async fn read(&self, path: &Path) -> Result<Bytes> {
        self.get(path, GetOptions::new()).await
    }

    pub async fn read_if_there(&self, relative: &str) -> Result<Option<Bytes>> {
        match self.read(&self.path(relative)?).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }

    /// Part of a file that never changes, through the disk tier. With `version`, a replaced file is an error.
    pub async fn read_range(
        &self,
        context: &Context,
        path: &Path,
        version: Option<&str>,
        range: Range<u64>,
    ) -> Result<Bytes> {
        let disk = context.resources.disk.as_ref().filter(|_| !self.is_local());
        let disk = disk.map(|disk| (disk, format!("{} {version:?} {range:?}", self.describe(path))));
        if let Some((disk, name)) = &disk
            && let Some(bytes) = disk.get(name).await
        {
            count(&context.statistics.disk_cache_hits, 1);
            return Ok(bytes);
        }
        let options = GetOptions::new().with_if_match(version).with_range(Some(range));
        let bytes = self.get(path, options).await?;
        count(&context.statistics.storage_requests, 1);
        count(&context.statistics.bytes_fetched, bytes.len());
        if let Some((disk, name)) = disk {
            disk.put(name, bytes.clone()).await;
        }
        Ok(bytes)
    }

    pub async fn write(&self, relative: &str, bytes: Bytes) -> Result<()> {
        let path = self.path(relative)?;
        self.store().put(&path, bytes.into()).await.map(drop).map_err(|error| self.failure(&path, error))
    }

    /// Writes a file unless it exists, and says whether it now holds `bytes`. A conflict may be with an earlier try
    /// of this very write, so the file is read back. After an error, the write may or may not have landed.
    pub async fn create(&self, relative: &str, bytes: Bytes) -> Result<bool> {
        let path = self.path(relative)?;
        match self.store().put_opts(&path, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(self.read(&path).await? == bytes),
            Err(error) => Err(self.failure(&path, error)),
        }
    }

    pub async fn delete(&self, relative: &str) -> Result<()> {
        let path = self.path(relative)?;
        self.store().delete(&path).await.map_err(|error| self.failure(&path, error))
    }

    /// A file that is gone already is no error.
    pub async fn delete_all(&self, files: Vec<String>) -> Result<()> {
        let delete = async |file: String| {
            self.delete(&file)
                .await
                .or_else(|error| if error.kind == ErrorKind::NotFound { Ok(()) } else { Err(error) })
        };
        futures::stream::iter(files).map(delete).buffer_unordered(16).boxed().try_collect().await
    }
}

/// The credentials that S3 is read with, for other services of AWS.
pub fn aws_credentials() -> Result<AwsCredentialProvider> {
    s3("any").map(|store| Arc::clone(store.credentials())).map_err(|error| Error::invalid(error.to_string()))
}

fn s3(bucket: &str) -> Result<AmazonS3, Box<dyn std::error::Error>> {
    use AmazonS3ConfigKey::{
        AccessKeyId, Client, ContainerCredentialsFullUri, ContainerCredentialsRelativeUri, Endpoint,
        WebIdentityTokenFile,
    };
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
    // The client's timeout covers the body too, and the default is too short for a large column chunk.
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Client(ClientConfigKey::Timeout), "300s");
    }
    let credentials = [AccessKeyId, WebIdentityTokenFile, ContainerCredentialsRelativeUri, ContainerCredentialsFullUri];
    let no_metadata = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    if no_metadata && credentials.iter().all(|key| builder.get_config_value(key).is_none()) {
        return Err("AWS_EC2_METADATA_DISABLED is set and there are no other credentials; set AWS_ACCESS_KEY_ID".into());
    }
    if builder.get_config_value(&Endpoint).is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    Ok(builder.build()?)
}
