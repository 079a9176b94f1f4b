//! Stores small segments together, so that the objects that a commit writes do not grow with its tables.
//!
//! A pack is the Parquet files of some segments, one after the other. Each segment's summary says where its own lies.
//! A segment can be taken out later, to its own path. The pack then has zeros in its place, or is gone.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use snapflight_core::Result;

use super::segment::{PackPlace, Segment};
use crate::storage::Folder;

/// A segment whose file is larger than this is worth an object of its own.
const MAX_PACKED_BYTES: u64 = 256 << 10;
/// A pack is full when it has reached this length.
const FULL_PACK_BYTES: usize = 16 << 20;
const CONCURRENT_OBJECTS: usize = 16;

/// Whether a segment is small enough to wait in memory for others, and to share a pack with them.
pub fn fits_in_pack(segment: &Segment) -> bool {
    segment.file_bytes <= MAX_PACKED_BYTES
}

struct NewObject {
    path: String,
    content: Bytes,
}

/// Writes the files of those of `segments` that are not stored yet, and notes in each summary where its file is.
pub async fn store_segments(log: &Folder, segments: &mut [Arc<Segment>]) -> Result<()> {
    let writes =
        stream::iter(arrange(segments)).map(|object| async move { log.write(&object.path, object.content).await });
    writes.buffer_unordered(CONCURRENT_OBJECTS).boxed().try_collect().await
}

fn arrange(segments: &mut [Arc<Segment>]) -> Vec<NewObject> {
    let mut unstored: Vec<&mut Segment> =
        segments.iter_mut().filter(|segment| segment.unstored_file.is_some()).map(Arc::make_mut).collect();
    let has_several_small = unstored.iter().filter(|segment| fits_in_pack(segment)).count() > 1;
    let mut objects = Vec::new();
    let mut pack = OpenPack::new();
    for segment in &mut unstored {
        let content = segment.unstored_file.take().unwrap_or_default();
        if !has_several_small || !fits_in_pack(segment) {
            objects.push(NewObject { path: segment.path(), content });
            continue;
        }
        segment.pack = Some(pack.append(&content));
        if pack.content.len() >= FULL_PACK_BYTES {
            objects.extend(std::mem::replace(&mut pack, OpenPack::new()).close());
        }
    }
    objects.extend(pack.close());
    objects
}

struct OpenPack {
    id: String,
    content: Vec<u8>,
}

impl OpenPack {
    fn new() -> Self {
        Self { id: Segment::new_id(), content: Vec::new() }
    }

    fn append(&mut self, file: &[u8]) -> PackPlace {
        let place = PackPlace { id: self.id.clone(), offset: self.content.len() as u64 };
        self.content.extend_from_slice(file);
        place
    }

    fn close(self) -> Option<NewObject> {
        let path = PackPlace { id: self.id, offset: 0 }.path();
        (!self.content.is_empty()).then(|| NewObject { path, content: self.content.into() })
    }
}

/// What becomes of a pack from which segments are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PackFate {
    /// It stays for its other segments, with zeros where these were.
    Blanked,
    /// It is left as it is, for the caller to delete.
    Abandoned,
}

/// Gives each of `segments` that lies in a pack a file at its own path. It can be done again after a failure.
pub(super) async fn take_out_of_packs(log: &Folder, segments: &[Arc<Segment>], fate: PackFate) -> Result<()> {
    let mut by_pack: BTreeMap<String, Vec<Arc<Segment>>> = BTreeMap::new();
    for segment in segments {
        if let Some(place) = &segment.pack {
            by_pack.entry(place.path()).or_default().push(Arc::clone(segment));
        }
    }
    let work = stream::iter(by_pack).map(|(path, members)| take_out(log, path, members, fate));
    work.buffer_unordered(CONCURRENT_OBJECTS).boxed().try_collect().await
}

async fn take_out(log: &Folder, pack_path: String, members: Vec<Arc<Segment>>, fate: PackFate) -> Result<()> {
    let Some(pack) = log.read_if_there(&pack_path).await? else { return Ok(()) };
    let mut taken: Vec<Range<usize>> = Vec::new();
    for segment in members {
        let start = segment.pack.as_ref().map_or(0, |place| place.offset as usize);
        let range = start..start + segment.file_bytes as usize;
        let Some(file) = pack.get(range.clone()) else { continue };
        let was_taken_before = file.iter().all(|byte| *byte == 0);
        if !was_taken_before {
            // A file that is there already may have been purged since, and must not be overwritten.
            log.create(&segment.path(), pack.slice(range.clone())).await?;
            taken.push(range);
        }
    }
    if taken.is_empty() || fate == PackFate::Abandoned {
        return Ok(());
    }
    let mut blanked = pack.to_vec();
    for range in taken {
        blanked[range].fill(0);
    }
    log.write(&pack_path, blanked.into()).await
}
