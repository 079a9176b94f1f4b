//! Bad input must not stop the upkeep of the log, nor grow it without bound, nor hold up other writers.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use futures::TryStreamExt;
use serde_json::{Value, json};
use snapflight_engine::request::{Headers, Request, SessionOptions};
use snapflight_engine::settings::{Settings, SourceSettings};
use snapflight_engine::{Batch, Delivery, Engine, Message, Progress, RejectAction};
use tempfile::TempDir;

const ORIGIN: &str = "main.shop.t+0";
const GTID: &str = "7d1e2c90-55aa-4c3b-8e21-0242ac110002";

async fn open(folder: &TempDir) -> Arc<Engine> {
    let url = |name: &str| folder.path().join(name).display().to_string();
    std::fs::create_dir_all(url("changes")).unwrap();
    Engine::open(Settings::new(url("state"), vec![SourceSettings::new(None, Some(url("changes")))])).await.unwrap()
}

/// An insert that is a transaction of its own, `number` seconds after 1970.
fn insert(number: u64) -> String {
    let gtid = format!("{GTID}:{number}");
    let source = json!({"db": "shop", "table": "t", "ts_sec": number, "file": "bin.1", "pos": number, "gtid": gtid});
    json!({"op": "c", "after": {"id": number}, "source": source}).to_string()
}

fn end_marker(number: u64) -> String {
    let counts = [json!({"data_collection": "shop.t", "event_count": 1})];
    json!({"status": "END", "id": format!("{GTID}:{number}"), "data_collections": counts, "ts_ms": number * 1000})
        .to_string()
}

async fn append(engine: &Engine, offset: u64, value: String) {
    let messages = vec![Message { offset, value: value.into(), ..Message::default() }];
    let deliveries = vec![Delivery { origin: ORIGIN.into(), messages }];
    let batch = Batch { deliveries, offsets: BTreeMap::from([(ORIGIN.into(), offset + 1)]), ..Batch::default() };
    engine.intake().append(SourceSettings::DEFAULT_NAME, &batch).await.unwrap();
}

struct Reply {
    rows: usize,
    is_complete: bool,
}

async fn ask(engine: &Engine, request: Value) -> Reply {
    let request = Request::parse(request.to_string().as_bytes()).unwrap();
    let session = engine.session(&request.options, &Headers::default()).await.unwrap();
    let answer = engine.answer(&session, &request.operation).await.unwrap();
    let batches: Vec<_> = answer.batches.try_collect().await.unwrap();
    Reply { rows: batches.iter().map(|batch| batch.num_rows()).sum(), is_complete: answer.receipt.complete }
}

async fn is_complete_at(engine: &Engine, second: u64) -> bool {
    ask(engine, json!({"table": "t", "at": format!("1970-01-01T00:00:{second:02}Z")})).await.is_complete
}

async fn settle(engine: &Engine, action: RejectAction) {
    let session = engine.session(&SessionOptions::default(), &Headers::default()).await.unwrap();
    engine.intake().settle_rejects(&session, None, action).await.unwrap();
}

fn file_count(folder: &Path) -> usize {
    std::fs::read_dir(folder).map_or(0, Iterator::count)
}

#[tokio::test]
async fn segments_are_joined_on_either_side_of_a_reject_with_no_time() {
    let folder = TempDir::new().unwrap();
    let engine = open(&folder).await;
    for number in 1..=21 {
        let text = if number == 11 { "no event".to_owned() } else { insert(number) };
        std::fs::write(folder.path().join(format!("changes/{number}.json")), text).unwrap();
        engine.sync(&Progress::default()).await.unwrap();
    }
    engine.maintain().await.unwrap();
    let compaction = std::fs::read(folder.path().join(format!("state/sources/main/commits/{:020}.json", 22))).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&compaction).unwrap()["content"]["segments"].as_array().unwrap().len(),
        2
    );
    assert!(is_complete_at(&engine, 10).await && !is_complete_at(&engine, 11).await);
}

#[tokio::test]
async fn an_unreadable_topic_keeps_few_rejects_and_all_its_messages() {
    let folder = TempDir::new().unwrap();
    let engine = open(&folder).await;
    for offset in 0..250 {
        append(&engine, offset, "no event".into()).await;
    }
    assert_eq!(ask(&engine, json!({"rejects": true})).await.rows, 51);
    settle(&engine, RejectAction::Retry).await;
    assert_eq!(ask(&engine, json!({"rejects": true})).await.rows, 250);
}

#[tokio::test]
async fn a_shortfall_outlives_compaction_and_a_checkpoint_and_ends_with_its_event() {
    let folder = TempDir::new().unwrap();
    let engine = open(&folder).await;
    for number in 1..=130 {
        let event = if number == 5 { String::new() } else { insert(number) };
        append(&engine, number, event + &end_marker(number)).await;
    }
    engine.maintain().await.unwrap();
    assert_eq!(file_count(&folder.path().join("state/sources/main/checkpoints")), 1);

    let engine = open(&folder).await;
    assert!(is_complete_at(&engine, 4).await && !is_complete_at(&engine, 5).await);
    append(&engine, 131, insert(5) + &end_marker(6)).await;
    assert!(is_complete_at(&engine, 30).await);
}

#[tokio::test]
async fn dismissing_a_reject_also_accepts_what_its_marker_counted() {
    let folder = TempDir::new().unwrap();
    let engine = open(&folder).await;
    append(&engine, 0, [insert(1), "no event".into(), end_marker(2), insert(3)].join("\n")).await;
    settle(&engine, RejectAction::Dismiss).await;
    assert!(is_complete_at(&engine, 2).await);
}

#[tokio::test]
async fn messages_of_a_commit_that_was_not_known_to_have_landed_are_stored_once() {
    let folder = TempDir::new().unwrap();
    let unaware = open(&folder).await;
    append(&*open(&folder).await, 0, insert(1)).await;
    append(&unaware, 0, insert(1)).await;
    let second = std::fs::read_to_string(folder.path().join(format!("state/sources/main/commits/{:020}.json", 2)));
    assert!(second.unwrap().contains(r#""segments":[]"#));
}

#[tokio::test]
async fn a_batch_is_committed_while_a_large_file_is_read() {
    let folder = TempDir::new().unwrap();
    let engine = open(&folder).await;
    let lines: Vec<String> = (1..100_000).map(insert).collect();
    std::fs::write(folder.path().join("changes/large.json"), lines.join("\n")).unwrap();
    let progress = Progress::default();
    let append_once_reading_began = async {
        while progress.done_and_total().1 == 0 {
            tokio::task::yield_now().await;
        }
        engine.intake().append(SourceSettings::DEFAULT_NAME, &Batch::default()).await.unwrap();
    };
    let (synced, ()) = tokio::join!(engine.sync(&progress), append_once_reading_began);
    synced.unwrap();
    let second = std::fs::read_to_string(folder.path().join(format!("state/sources/main/commits/{:020}.json", 2)));
    assert!(second.unwrap().contains("large.json"));
}
