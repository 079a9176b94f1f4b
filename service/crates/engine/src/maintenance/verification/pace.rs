//! Says when large background work may run, so that readers come first and it still gets done.

use std::time::{Duration, Instant};

use crate::source::Source;

/// No work begins once a round has taken this long, while there are no reads and while there are.
pub const QUIET_ROUND: Duration = Duration::from_secs(5);
pub const BUSY_ROUND: Duration = Duration::from_millis(50);
/// Large work waits for a pause in the reads that is this long.
const PAUSE_FOR_LARGE: Duration = Duration::from_secs(3);
/// With no such pause, one large comparison runs after a wait of this many times the last one's length, or a minute.
const WAITS_PER_LARGE: u32 = 20;
const LEAST_WAIT_FOR_LARGE: Duration = Duration::from_secs(60);
/// The version store is built for the very reads that do not pause, so its work waits only this long between rounds.
const WAIT_FOR_RUNS: Duration = Duration::from_secs(15);

pub struct Pace {
    last_read: Option<Instant>,
    /// When a large comparison runs even though reads go on.
    comparison_is_due: Instant,
    /// Since when large work on the version store has been waiting.
    runs_wait_since: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { last_read: None, comparison_is_due: Instant::now() + LEAST_WAIT_FOR_LARGE, runs_wait_since: None }
    }
}

impl Pace {
    pub fn take_note_of_reads(&mut self, source: &Source) {
        if source.usage.reads.take_activity() {
            self.last_read = Some(Instant::now());
        }
    }

    pub fn reads_have_paused(&self) -> bool {
        self.last_read.is_none_or(|last_read| last_read.elapsed() >= PAUSE_FOR_LARGE)
    }

    pub fn allows_large_comparison(&self) -> bool {
        self.reads_have_paused() || self.comparison_is_due <= Instant::now()
    }

    pub fn note_large_comparison(&mut self, length: Duration) {
        self.comparison_is_due = Instant::now() + LEAST_WAIT_FOR_LARGE.max(length * WAITS_PER_LARGE);
    }

    /// Whether large work on the version store may begin. Asking starts the wait for it.
    pub fn allows_large_work_on_runs(&mut self) -> bool {
        self.reads_have_paused() || self.runs_wait_since.get_or_insert_with(Instant::now).elapsed() >= WAIT_FOR_RUNS
    }

    /// Notes the end of a round that did not have to wait.
    pub fn note_work_on_runs(&mut self) {
        self.runs_wait_since = None;
    }
}
