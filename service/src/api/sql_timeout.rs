//! The time limit of SQL.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use snapflight_core::{ErrorKind, Result};
use snapflight_engine::read::Answer;
use tokio::time::{Instant, timeout};

/// Runs `work` for the time that is left at most, and takes off what it took.
async fn spend<T>(time_left: &mut Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let outcome = timeout(*time_left, work).await;
    *time_left = time_left.saturating_sub(began.elapsed());
    outcome.map_err(|_| ErrorKind::TooLarge.error("the SQL ran for longer than sql_timeout; narrow it"))?
}

/// An answer that fails once planning it and making its batches have taken `limit` in all. The time in which the
/// client reads does not count.
pub async fn within(limit: Duration, answer: impl Future<Output = Result<Answer>>) -> Result<Answer> {
    let mut time_left = limit;
    let Answer { schema, receipt, mut batches } = spend(&mut time_left, answer).await?;
    let batches = async_stream::try_stream! {
        while let Some(batch) = spend(&mut time_left, batches.try_next()).await? {
            yield batch;
        }
    };
    Ok(Answer { schema, receipt, batches: batches.boxed() })
}
