//! Progress bars. They are drawn on stderr, only on a terminal, and only once work has taken a moment.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use snapflight_engine::Progress;

const TICK: Duration = Duration::from_millis(250);

fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// A bar that counts rows, or a spinner where their number is not known.
pub fn rows(total: Option<u64>) -> ProgressBar {
    match total {
        Some(_) => bar(total, "{wide_bar} {human_pos} of {human_len} rows, {eta} left"),
        None => bar(None, "{spinner} {human_pos} rows in {elapsed}"),
    }
}

/// Runs `work`, and calls `tick` each time that it has taken another moment.
async fn ticking<T>(work: impl Future<Output = T>, tick: impl Fn()) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => tick(),
        }
    }
}

/// Shows how many bytes of change files `work` has read.
pub async fn while_reading<T>(bytes: &Progress, work: impl Future<Output = T>) -> T {
    showing(bytes, "reading changes {wide_bar} {bytes} of {total_bytes}, {eta} left", work).await
}

/// Shows how many rows of MySQL's tables `work` has read.
pub async fn while_reading_tables<T>(rows: &Progress, work: impl Future<Output = T>) -> T {
    showing(rows, "reading tables {wide_bar} {human_pos} of about {human_len} rows, {eta} left", work).await
}

async fn showing<T>(progress: &Progress, template: &str, work: impl Future<Output = T>) -> T {
    let bar = bar(Some(0), template);
    let tick = || {
        let (done, total) = progress.done_and_total();
        bar.set_length(total.max(done));
        bar.set_position(done);
    };
    ticking(work, tick).await
}

/// Shows a spinner until the server has answered `work`.
pub async fn while_waiting<T>(work: impl Future<Output = T>) -> T {
    let bar = bar(None, "{spinner} waiting for the server, {elapsed}");
    ticking(work, || bar.tick()).await
}
