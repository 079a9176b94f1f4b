//! Writes events through a store that fails, stalls and crashes the server, and checks that none is lost or doubled.
//!
//! A seed fixes the operations and the sequence of faults. Where operations overlap, the engine's own threads can
//! change which request meets which fault, so a seed that has failed once may need a few runs to fail again.

mod ledger;
mod simulation;
mod store;
mod stored_log;

use self::simulation::{Simulation, Start};
use crate::seeds::Seeds;

const DEFAULT_SEEDS: u64 = 300;

/// Things that a full run must have done. It would otherwise pass without testing them.
const MUST_HAPPEN: &[&str] = &[
    "put: Failed",
    "put: Unclear",
    "put: Repeated",
    "put: Slow",
    "put: TimedOut",
    "put: CrashBefore",
    "put: CrashInFlight",
    "put: CrashAfter",
    "late put: landed",
    "put into checkpoints",
    "put into floors",
    "delete from commits",
    "delete from checkpoints",
    "delete from segments",
    "seeds with a compaction",
    "segments taken out of a pack",
    "events acknowledged",
    "events unacknowledged and stored",
    "events unacknowledged and not stored",
];

#[test]
fn every_acknowledged_event_is_stored_exactly_once() {
    let start = tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(Start::prepare());
    let seeds = Seeds::new("faults::", DEFAULT_SEEDS);
    let tally = seeds.run(async |random| Simulation::new(&start, random).run().await);
    if seeds.is_full_run() {
        for what in MUST_HAPPEN {
            assert!(tally.get(what) > 0, "no seed had {what:?}");
        }
    }
}
