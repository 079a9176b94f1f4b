//! Holds the engine to the model: an answer that calls itself complete has exactly the model's rows.

mod compare;
mod delivery;
mod reads;
mod sampling;
mod streams;

use rand::RngExt;
use rand::rngs::StdRng;

use self::delivery::Pipeline;
use self::reads::Reads;
use self::streams::Streams;
use crate::model::{Database, random_database, random_quiet_database};
use crate::seeds::{Seeds, Tally};

const DEFAULT_SEEDS: u64 = 20;
/// Of each kind of answer, at least this share must be complete. Refusing everything would otherwise pass.
const LEAST_COMPLETE_PERCENT: u64 = 60;

#[test]
fn complete_answers_equal_the_model() {
    let seeds = Seeds::new("properties::", DEFAULT_SEEDS);
    let tally = seeds.run(check_database);
    if !seeds.is_full_run() {
        return;
    }
    for kind in reads::KINDS.iter().chain(streams::KINDS) {
        let asked = tally.get(&format!("{kind}: asked"));
        let compared = tally.get(&format!("{kind}: compared"));
        assert!(asked > 0 && compared * 100 >= asked * LEAST_COMPLETE_PERCENT, "{kind}: {compared} of {asked}");
    }
}

#[test]
fn reads_through_the_version_store_and_around_it_equal_the_model() {
    let seeds = Seeds::new("properties::", DEFAULT_SEEDS);
    let tally = seeds.run(check_runs);
    if !seeds.is_full_run() {
        return;
    }
    for kind in reads::SMALL_KINDS {
        let from_runs = tally.get(&format!("{kind}: read from a run"));
        let compared = tally.get(&format!("{kind}: compared"));
        assert!(0 < from_runs && from_runs < compared, "{kind}: {from_runs} of {compared} were read from a run");
    }
    assert!(tally.get(reads::WHILE_ARRIVING) > 0);
}

/// Builds runs while events are still to come, so that some go stale, and reads before and after they are built anew.
async fn check_runs(mut random: StdRng) -> Tally {
    let random = &mut random;
    let database = random_quiet_database(random);
    let mut pipeline = Pipeline::new(&database, random).await;
    let mut tally = Tally::default();
    pipeline.restart_with_ample_cache(random).await;
    while pipeline.deliver_next(random).await {
        if random.random_bool(0.2) {
            pipeline.catch_up().await;
            Reads::new(&database, pipeline.server(), random, &mut tally).check_store_while_arriving().await;
            pipeline.verify().await;
        }
    }
    pipeline.deliver_later_event().await;
    pipeline.catch_up().await;
    for _ in 0..2 {
        pipeline.verify().await;
        Reads::new(&database, pipeline.server(), random, &mut tally).check_small_reads().await;
    }
    pipeline.verify().await;
    pipeline.restart_with_ample_cache(random).await;
    Reads::new(&database, pipeline.server(), random, &mut tally).check_small_reads().await;
    Reads::new(&database, pipeline.server(), random, &mut tally).check_all().await;
    tally
}

/// Delivers a random database bit by bit, with reads and restarts on the way, and then asks for everything.
async fn check_database(mut random: StdRng) -> Tally {
    let random = &mut random;
    let database = random_database(random);
    let mut pipeline = Pipeline::new(&database, random).await;
    let mut streams = Streams::new(&database);
    let mut tally = Tally::default();
    while pipeline.deliver_next(random).await {
        if random.random_bool(0.15) {
            pipeline.restart(random).await;
            tally.count("restarts");
        }
        if random.random_bool(0.5) {
            pipeline.catch_up().await;
            read_midway(&database, &pipeline, random, &mut tally).await;
            streams.step(&pipeline, random, &mut tally).await;
        }
    }
    pipeline.deliver_later_event().await;
    pipeline.catch_up().await;
    Reads::new(&database, pipeline.server(), random, &mut tally).check_all().await;
    streams.consume(&pipeline, &mut tally).await;
    tally
}

async fn read_midway(database: &Database, pipeline: &Pipeline<'_>, random: &mut StdRng, tally: &mut Tally) {
    let mut reads = Reads::new(database, pipeline.server(), random, tally);
    if pipeline.delivered_prefix().is_none() {
        reads.warm_cache().await;
    } else {
        reads.check_while_arriving().await;
    }
}
