//! Runs a randomized test once for each seed, on every core. `SNAPFLIGHT_SEEDS=FIRST..END` picks other seeds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;

const VARIABLE: &str = "SNAPFLIGHT_SEEDS";
/// No further seed is started once this many have failed.
const MOST_FAILURES: usize = 10;
/// A seed that takes longer than this is taken to hang.
const TIME_LIMIT: Duration = Duration::from_secs(300);
/// Planning SQL takes a deep stack in a debug build.
const STACK_BYTES: usize = 32 << 20;

/// How often each thing happened, so that a test can show that it did not pass by doing nothing.
#[derive(Clone, Debug, Default)]
pub struct Tally(BTreeMap<String, u64>);

impl Tally {
    pub fn count(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    pub fn add(&mut self, other: Self) {
        for (what, count) in other.0 {
            *self.0.entry(what).or_default() += count;
        }
    }

    pub fn get(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }
}

#[derive(Default)]
struct Outcome {
    tally: Tally,
    failed_seeds: Vec<u64>,
}

/// The seeds of one test.
pub struct Seeds {
    /// The filter with which `cargo test` runs that test.
    filter: &'static str,
    range: Range<u64>,
    default_count: u64,
}

impl Seeds {
    pub fn new(filter: &'static str, default_count: u64) -> Self {
        let range = std::env::var(VARIABLE).map_or(0..default_count, |text| parse_range(&text));
        Self { filter, range, default_count }
    }

    /// Whether there are enough seeds to expect that each kind of thing happens in some of them.
    pub fn is_full_run(&self) -> bool {
        self.range.end.saturating_sub(self.range.start) >= self.default_count
    }

    /// Runs `case` for each seed, and returns the sum of the tallies. It panics if any seed does.
    pub fn run(&self, case: impl AsyncFn(StdRng) -> Tally + Sync) -> Tally {
        let waiting = Mutex::new(self.range.clone());
        let outcome = Mutex::new(Outcome::default());
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
                let worker = || self.work(&case, &waiting, &outcome);
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, worker).unwrap();
            }
        });
        let Outcome { tally, failed_seeds } = outcome.into_inner();
        assert!(failed_seeds.is_empty(), "seeds {failed_seeds:?} failed");
        println!("seeds {:?} passed: {:#?}", self.range, tally.0);
        tally
    }

    fn work(&self, case: &impl AsyncFn(StdRng) -> Tally, waiting: &Mutex<Range<u64>>, outcome: &Mutex<Outcome>) {
        while outcome.lock().failed_seeds.len() < MOST_FAILURES {
            let Some(seed) = waiting.lock().next() else { return };
            match catch_unwind(AssertUnwindSafe(|| run_seed(case, seed))) {
                Ok(tally) => outcome.lock().tally.add(tally),
                Err(_) => {
                    let command = format!("{VARIABLE}={seed}..{} cargo test --lib {}", seed + 1, self.filter);
                    eprintln!("Seed {seed} failed. To repeat it: {command}\n");
                    outcome.lock().failed_seeds.push(seed);
                }
            }
        }
    }
}

/// Each seed has a runtime of its own, so that none of its tasks outlives it.
fn run_seed(case: &impl AsyncFn(StdRng) -> Tally, seed: u64) -> Tally {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let limited = async { tokio::time::timeout(TIME_LIMIT, case(StdRng::seed_from_u64(seed))).await };
    runtime.block_on(limited).expect("the seed hangs")
}

fn parse_range(text: &str) -> Range<u64> {
    let range = text.split_once("..").and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?));
    range.unwrap_or_else(|| panic!("{VARIABLE} must be a range such as 0..1000, not {text:?}"))
}
