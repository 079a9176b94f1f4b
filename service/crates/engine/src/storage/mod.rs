//! Bytes at rest: folders on local disk or S3, the disk cache in front of S3, and scratch space.

mod credentials;
mod disk_cache;
mod folder;
mod odd_keys;
mod s3;
mod spill;
mod traffic;

pub use disk_cache::DiskCache;
pub use folder::{Folder, file_version};
pub use s3::aws_credentials;
pub use spill::{Spill, SpillWriter};
pub use traffic::TRAFFIC;
