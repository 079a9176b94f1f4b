//! Hands a database to an engine as badly as a real pipeline might.

use std::path::Path;
use std::sync::Arc;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use snapflight::demo::lake::{Event, write_export, write_lines};
use snapflight_engine::settings::{Memory, Settings, SourceSettings};
use snapflight_engine::{Batch, Delivery, Engine, Message, Progress};

use crate::model::{Database, START};

/// No cache, one that keeps evicting, or one that holds everything; and an index in memory, in layers or in passes on disk.
fn settings(folder: &Path, random: &mut StdRng) -> Settings {
    let [exports, changes, state] = ["exports", "changes", "state"].map(|name| folder.join(name).display().to_string());
    let mut settings = Settings::new(state, vec![SourceSettings::new(Some(exports), Some(changes))]);
    let (cache, indexes) =
        ([0, 60 << 10, 64 << 20][random.random_range(0..3)], [8 << 10, 32 << 20][random.random_range(0..2)]);
    settings.sources[0].push = random.random_bool(0.6);
    settings.memory = Memory { cache, indexes, ..settings.memory };
    settings
}

/// The events in files of any length, some of them twice, the files in any order and some shuffled within.
fn files(database: &Database, random: &mut StdRng) -> Vec<Vec<String>> {
    let (mut files, mut next) = (vec![vec![database.table.announcement(START)]], 0_usize);
    while next < database.events.len() {
        let first = if random.random_bool(0.3) { next.saturating_sub(random.random_range(1..40)) } else { next };
        next = database.events.len().min(next + random.random_range(1..60));
        let mut lines: Vec<String> = database.events[first..next].iter().map(Event::json).collect();
        if random.random_bool(0.3) {
            lines.shuffle(random);
        }
        files.push(lines);
    }
    files.shuffle(random);
    files
}

/// Returns an engine that has been given all of the database, bit by bit and with restarts.
pub async fn deliver(database: &Database, folder: &Path, random: &mut StdRng) -> Arc<Engine> {
    ["exports", "changes"].iter().for_each(|name| std::fs::create_dir(folder.join(name)).unwrap());
    let files = files(database, random);
    let mut arrivals: Vec<usize> = (0..files.len() + database.exports.len()).collect();
    arrivals.shuffle(random);
    let mut engine = Engine::open(settings(folder, random)).await.unwrap();
    for arrival in arrivals {
        if let Some(lines) = files.get(arrival).filter(|_| random.random_bool(0.3)) {
            // Many small commits leave segments for the upkeep to join.
            for lines in lines.chunks(4) {
                let messages = vec![Message { value: lines.join("\n").into(), ..Message::default() }];
                let deliveries = vec![Delivery { origin: "push".into(), messages }];
                engine.append(SourceSettings::DEFAULT_NAME, &Batch { deliveries, ..Batch::default() }).await.unwrap();
            }
        } else if let Some(lines) = files.get(arrival) {
            let name = format!("changes/{arrival}.json{}", ["", ".gz"][arrival % 2]);
            write_lines(&folder.join(name), lines.clone()).unwrap();
        } else {
            let export = &database.exports[arrival - files.len()];
            let mut rows: Vec<_> = database.states[export.cut].values().collect();
            if random.random_bool(0.5) {
                rows.shuffle(random);
            }
            let rows_per_group = random.random_range(4..40);
            write_export(&folder.join("exports"), export.started, &[(database.table, rows)], rows_per_group).unwrap();
        }
        if random.random_bool(0.15) {
            engine = Engine::open(settings(folder, random)).await.unwrap();
        }
        if random.random_bool(0.5) {
            engine.sync(&Progress::default()).await.unwrap();
            engine.upkeep().await.unwrap();
            // What a read of the partial log leaves in the cache must not show later. The read itself may be refused.
            let request = serde_json::json!({"table": "items", "at": database.any_instant(random).to_string()});
            crate::properties::try_ask(&engine, request).await.ok();
        }
    }
    engine.sync(&Progress::default()).await.unwrap();
    engine
}
