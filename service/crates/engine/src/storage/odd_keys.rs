//! Lists an S3 prefix that has keys which are no valid path, such as those with `//` in them.
//!
//! object_store fails a whole page of a listing for one such key, and cannot read it. Here the key is listed under a
//! stand-in path, and reading that is an error, so that the file counts as lost input and every other file is read.

use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::{self, Path};
use object_store::{ListResult, ObjectMeta, Result};

/// This stands for each part of a key that a path cannot have.
const STAND_IN: &str = "(unreadable)";
pub(super) const FULL_PAGE: usize = 1000;

/// Whether a listing has the files at every depth, or only the files and folders directly under its prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    All,
    OneLevel,
}

/// The key that a listing failed on, if that is why it failed.
pub(super) fn odd_key(error: &object_store::Error) -> Option<&str> {
    use path::Error::{BadSegment, EmptySegment};
    match error {
        object_store::Error::InvalidPath { source: EmptySegment { path } | BadSegment { path, .. } } => Some(path),
        _ => None,
    }
}

pub(super) fn is_stand_in(path: &Path) -> bool {
    path.as_ref().contains(STAND_IN)
}

/// A page that fails is asked for again at half the size, until the odd key is alone on it.
pub(super) async fn list(bucket: &AmazonS3, prefix: &Path, depth: Depth) -> Result<ListResult> {
    let prefix = if prefix.as_ref().is_empty() { String::new() } else { format!("{prefix}/") };
    let mut listing = ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
    let mut options =
        PaginatedListOptions { delimiter: (depth == Depth::OneLevel).then_some("/".into()), ..Default::default() };
    let mut page_size = FULL_PAGE;
    loop {
        options.max_keys = Some(page_size);
        let error = match bucket.list_paginated(Some(&prefix), options.clone()).await {
            Ok(page) => {
                listing.common_prefixes.extend(page.result.common_prefixes);
                listing.objects.extend(page.result.objects);
                let Some(token) = page.page_token else { return Ok(listing) };
                options.page_token = Some(token);
                page_size = FULL_PAGE.min(2 * page_size);
                continue;
            }
            Err(error) => error,
        };
        let Some(key) = odd_key(&error) else { return Err(error) };
        if page_size > 1 {
            page_size /= 2;
            continue;
        }
        let is_folder = key.ends_with('/');
        // A folder of one level stands for every key under it, all of which sort before the highest character.
        let after = if is_folder && depth == Depth::OneLevel { format!("{key}{}", char::MAX) } else { key.to_owned() };
        if options.offset.as_ref() == Some(&after) {
            return Err(error);
        }
        if !is_folder {
            listing.objects.push(stand_in(key)?);
        }
        options.offset = Some(after);
        options.page_token = None;
    }
}

fn stand_in(key: &str) -> Result<ObjectMeta> {
    let is_valid = |part: &str| !part.is_empty() && path::PathPart::parse(part).is_ok();
    let parts: Vec<&str> = key.split('/').map(|part| if is_valid(part) { part } else { STAND_IN }).collect();
    let location = Path::parse(parts.join("/"))?;
    Ok(ObjectMeta { location, last_modified: Default::default(), size: 0, e_tag: None, version: None })
}
