//! The loops that poll the inputs and keep the log in shape.

use std::sync::Arc;
use std::time::Duration;

use snapflight_engine::request::{Headers, Request};
use snapflight_engine::{Engine, Progress};
use tokio::time::{Instant, sleep};

use super::Complaints;

const LONGEST_UPKEEP_PAUSE: Duration = Duration::from_secs(2);
/// Old versions expire even if nothing is committed.
const LONGEST_IDLE: Duration = Duration::from_secs(600);

/// Polls the inputs. A large lake is listed less often, so that looking for nothing takes a tenth of the time at most.
pub async fn follow(engine: Arc<Engine>, interval: Duration) {
    let (mut pause, mut complaints) = (interval, Complaints::default());
    loop {
        sleep(pause).await;
        let (began, read) = (Instant::now(), Progress::default());
        let failed = complaints.note("reading the inputs", engine.sync(&read).await.map_err(Into::into));
        pause = if read.done_and_total().1 == 0 && !failed { interval.max(began.elapsed() * 10) } else { interval };
    }
}

/// Does `work` after the log has changed, for a quarter of the time at most.
pub async fn keep_up<F>(engine: Arc<Engine>, interval: Duration, name: &str, work: impl Fn(Arc<Engine>) -> F)
where
    F: Future<Output = snapflight_core::Result<()>>,
{
    let (mut complaints, mut done) = (Complaints::default(), None);
    loop {
        let began = Instant::now();
        let versions =
            engine.session(&Request::default(), &Headers::default()).await.map(|session| session.log_versions());
        if done.as_ref().is_none_or(|(then, at)| *then != versions || began - *at > LONGEST_IDLE) {
            let failed = complaints.note(name, work(Arc::clone(&engine)).await.map_err(Into::into));
            done = (!failed).then_some((versions, began));
        }
        sleep(interval.min(LONGEST_UPKEEP_PAUSE).max(began.elapsed() * 3)).await;
    }
}
