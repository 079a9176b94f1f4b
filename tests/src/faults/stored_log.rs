//! Reads and extends a stored log without the engine, in the format that `docs/state.md` describes.
//!
//! The engine's reads drop a duplicate by its position, so only the files show whether an event was stored twice.

use std::collections::BTreeMap;
use std::ops::Range;

use arrow::array::AsArray;
use bytes::Bytes;
use flate2::read::GzDecoder;
use futures::TryStreamExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value as Json;
use snapflight_core::TableName;

use super::ledger::EventId;

const ROOT: &str = "sources/main";
const EMPTY_COMMIT: &str = r#"{"format": 2, "content": {}}"#;

/// What the newest checkpoint and the commits after it add up to.
#[derive(Default)]
pub struct StoredLog {
    /// The segments that no compaction has replaced.
    pub segments: Vec<StoredSegment>,
}

#[derive(PartialEq)]
pub struct StoredSegment {
    id: String,
    table: String,
    /// The id of the pack that it was written into, and its bytes there.
    pack: Option<(String, Range<usize>)>,
}

impl StoredSegment {
    fn new(summary: &Json) -> Self {
        let text = |value: &Json| value.as_str().unwrap().to_owned();
        let pack = summary.get("pack").map(|place| {
            let start = place["offset"].as_u64().unwrap() as usize;
            (text(&place["id"]), start..start + summary["file_bytes"].as_u64().unwrap() as usize)
        });
        let table: TableName = serde_json::from_value(summary["table"].clone()).unwrap();
        Self { id: text(&summary["id"]), table: table.table, pack }
    }

    /// Whether cleanup has deleted the segment's pack, and so has had to give it a file of its own.
    pub async fn has_outlived_its_pack(&self, objects: &InMemory) -> bool {
        let Some((pack, _)) = &self.pack else { return false };
        objects.head(&path(&format!("segments/{pack}.pack"))).await.is_err()
    }

    async fn file(&self, objects: &InMemory) -> Bytes {
        match &self.pack {
            Some((pack, bytes)) if !self.has_outlived_its_pack(objects).await => {
                get(objects, &format!("segments/{pack}.pack")).await.slice(bytes.clone())
            }
            _ => get(objects, &format!("segments/{}.parquet", self.id)).await,
        }
    }
}

impl StoredLog {
    /// It panics if a commit is missing.
    pub async fn read(objects: &InMemory) -> Self {
        let mut log = Self::default();
        let checkpoint = highest_number(objects, "checkpoints").await;
        if checkpoint > 0 {
            let zipped = get(objects, &format!("checkpoints/{checkpoint:020}.json.gz")).await;
            let text = std::io::read_to_string(GzDecoder::new(&zipped[..])).unwrap();
            log.apply(text.as_bytes());
        }
        for number in checkpoint + 1..=highest_number(objects, "commits").await {
            log.apply(&get(objects, &commit_name(number)).await);
        }
        log
    }

    fn apply(&mut self, commit: &[u8]) {
        let commit: Json = serde_json::from_slice(commit).unwrap();
        let list = |name: &str| commit["content"][name].as_array().into_iter().flatten();
        self.segments.retain(|segment| !list("replaced").any(|replaced| *replaced == *segment.id));
        self.segments.extend(list("segments").map(StoredSegment::new));
    }

    /// How often each event of a table is stored. It panics if a segment's file is missing.
    pub async fn count_events(&self, objects: &InMemory, table: &str) -> BTreeMap<EventId, u32> {
        let mut counts = BTreeMap::new();
        for segment in self.segments.iter().filter(|segment| segment.table == table) {
            for event in events_in(segment.file(objects).await) {
                *counts.entry(event).or_default() += 1;
            }
        }
        counts
    }
}

/// Adds commits that hold nothing, as another writer might. It is the cheapest way to make a checkpoint due.
pub async fn add_empty_commits(objects: &InMemory, count: u64) {
    let version = highest_number(objects, "commits").await.max(highest_number(objects, "checkpoints").await);
    for number in version + 1..=version + count {
        objects.put(&path(&commit_name(number)), EMPTY_COMMIT.into()).await.unwrap();
    }
}

fn events_in(segment: Bytes) -> Vec<EventId> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(segment).unwrap();
    let after_images = ProjectionMask::columns(builder.parquet_schema(), ["after"]);
    let mut events = Vec::new();
    for batch in builder.with_projection(after_images).build().unwrap() {
        for image in batch.unwrap().column(0).as_string::<i32>() {
            let row: Json = serde_json::from_str(image.unwrap()).unwrap();
            events.push(row["id"].as_u64().unwrap() as EventId);
        }
    }
    events
}

/// Zero if the folder is empty. A listing of a store in memory is sorted.
async fn highest_number(objects: &InMemory, folder: &str) -> u64 {
    let files: Vec<ObjectMeta> = objects.list(Some(&path(folder))).try_collect().await.unwrap();
    let Some(last) = files.last() else { return 0 };
    last.location.filename().unwrap().split('.').next().unwrap().parse().unwrap()
}

async fn get(objects: &InMemory, name: &str) -> Bytes {
    let found = objects.get(&path(name)).await.unwrap_or_else(|_| panic!("the log needs {name}, which is gone"));
    found.bytes().await.unwrap()
}

fn commit_name(number: u64) -> String {
    format!("commits/{number:020}.json")
}

fn path(name: &str) -> Path {
    Path::parse(format!("{ROOT}/{name}")).unwrap()
}
